"""A live CPython runtime: its interpreters, their thread states, the GIL and the collector."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from gdbprof.cpython.layout import Layout
from gdbprof.cpython.stack import StackReader, ThreadState
from gdbprof.cpython.thread_extras import ThreadExtras
from gdbprof.model.chains import Comparison
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.memory import (
    WORD,
    Memory,
    Unreadable,
    Witness,
    read,
    read_int,
    read_word,
    whole_words,
)
from gdbprof.model.samples import Gil

MAX_THREAD_STATES = 50_000
MAX_INTERPRETERS = 1_000
_LOCK_SIZE = 48  # of a pthread_cond_t, the largest of the locks that an old GIL is made of
_OLD_LOCKS = ("gil_cond", "gil_mutex", "switch_cond", "switch_mutex")
_CHECKS = 40
_MUSL_BARRIER = 20  # in its `struct waiter`, after two links and a state
_MAX_WAITERS = 1_000


class _Listing(NamedTuple):
    by_pointer: dict[int, list[ThreadState]]
    heads: Witness  # where a new interpreter or thread state would show
    links: Witness


class Runtime:
    def __init__(
        self, memory: Memory, layout: Layout, variables: Mapping[str, int], cache: bool = True
    ) -> None:
        """`variables` holds the addresses of the runtime's globals in the process."""
        self.memory = memory
        self.layout = layout
        self.variables = variables
        self.stacks = StackReader(memory, layout, cache)
        self.is_on_musl = False
        self._cache = cache
        self._listing: _Listing | None = None
        if "runtime.interpreters" in layout:
            self._head = variables.get("_PyRuntime", 0) + layout["runtime.interpreters"]
        else:
            self._head = variables.get("interp_head", 0)

    @cached_property
    def extras(self) -> ThreadExtras:
        return ThreadExtras(self.memory, self.layout, self.stacks, self._cache)

    def thread_name(self, states: list[ThreadState]) -> str:
        """The thread's name in `threading`, or empty."""
        try:
            main = self.interpreters()[-1:]
        except Unreadable as error:
            log_ignored(error)
            return ""
        return self.extras.name(states, main[0]) if main else ""

    def interpreters(self, memory: Memory | None = None) -> list[int]:
        memory, found = memory or self.memory, list[int]()
        address = read_word(memory, self._head)
        while address:
            if len(found) > MAX_INTERPRETERS:
                raise Unreadable("a cycle of interpreters")
            found.append(address)
            address = read_word(memory, address + self.layout["interpreter.next"])
        return found

    def thread_states(self) -> dict[int, list[ThreadState]]:
        """All thread states, by thread pointer. Unreadable may be transient, as threads run on."""
        listing = self._listing
        if not (listing and self._cache and listing.heads.holds() and listing.links.holds()):
            listing = self._listing = self._list()
        return listing.by_pointer

    @property
    def last_listing(self) -> Mapping[int, list[ThreadState]]:
        """What `thread_states` last gave; the same object until that changes."""
        return self._listing.by_pointer if self._listing else {}

    def gil_holders(self) -> list[ThreadState]:
        """The state that holds the main interpreter's GIL, in a list; empty if none does."""
        layout, memory = self.layout, self.memory
        with ignored(Unreadable):
            address = 0
            if "gil.holder" in layout:
                for lock in self._gils([]):
                    if read_int(memory, lock + layout["gil.locked"]) == 1:
                        address = read_word(memory, lock + layout["gil.holder"])
            elif "_PyThreadState_Current" in self.variables:
                address = read_word(memory, self.variables["_PyThreadState_Current"])
            if address:
                pointer = read_word(memory, address + layout["thread.pointer"])
                return [s for s in self.last_listing.get(pointer, ()) if s.address == address]
        return []

    def gil_tests(self, states: list[ThreadState]) -> tuple[Comparison, ...]:
        """Tests that hold while the first of these states has its GIL. Raises Unreadable."""
        layout, current = self.layout, self.variables.get("_PyThreadState_Current")
        if "gil.holder" not in layout:
            return (Comparison(current, WORD, states[0].address),) if current and states else ()
        for lock in self._gils(states[:1]) if states else ():
            if layout.free_threaded and not read_int(self.memory, lock + layout["gil.enabled"]):
                break
            holder = Comparison(lock + layout["gil.holder"], WORD, states[0].address)
            return holder, Comparison(lock + layout["gil.locked"], 4, 1)
        return ()

    def gil_switches(self, states: list[ThreadState]) -> int | None:
        """How often these states' GIL has changed hands. The count follows `locked` in memory."""
        with ignored(Unreadable):
            for lock in self._gils(states) if "gil.locked" in self.layout else ():
                return read_word(self.memory, lock + self.layout["gil.locked"] + WORD)
        return None

    def _gils(self, states: list[ThreadState]) -> list[int]:
        layout = self.layout
        if "runtime.gil" in layout:
            return [self.variables["_PyRuntime"] + layout["runtime.gil"]]
        if "interpreter.gil" not in layout:
            return []
        interpreters = [state.interpreter for state in states] or self.interpreters()[-1:]
        return [read_word(self.memory, at + layout["interpreter.gil"]) for at in interpreters]

    def states_of(self, pointer: int) -> list[ThreadState]:
        """One thread's states, at a cost that does not grow with the number of threads."""
        listing, memory, layout = self._listing, self.memory, self.layout
        if listing and self._cache and listing.heads.holds():
            states = listing.by_pointer.get(pointer)
            with ignored(Unreadable):
                if states and all(
                    read_word(memory, state.address + layout["thread.pointer"]) == pointer
                    for state in states
                ):
                    return states
        return self.thread_states().get(pointer, [])

    def _list(self) -> _Listing:
        layout, heads, links = self.layout, Witness(self.memory), Witness(self.memory)
        by_pointer: dict[int, list[ThreadState]] = {}
        seen: set[int] = set()
        for interpreter in self.interpreters(heads):
            address = first = read_word(heads, interpreter + layout["interpreter.threads"])
            while address:
                owner = read_word(self.memory, address + layout["thread.interpreter"])
                if owner != interpreter or address in seen or len(seen) > MAX_THREAD_STATES:
                    raise Unreadable("a broken list of thread states")
                seen.add(address)
                witness = heads if address == first else links
                pointer = read_word(witness, address + layout["thread.pointer"])
                by_pointer.setdefault(pointer, []).append(ThreadState(address, owner, pointer))
                address = read_word(witness, address + layout["thread.next"])
        return _Listing(by_pointer, heads, links)

    def gil(self, states: list[ThreadState], futex: int | None) -> Gil:
        """Whether a thread holds or waits for the GIL.

        `futex` is the address it sleeps on, if any.
        """
        layout, memory = self.layout, self.memory
        try:
            if "gil.holder" not in layout:
                return self._old_gil(states, futex)
            if not (locks := self._gils(states)):
                return Gil.UNKNOWN
            for lock in locks:
                if layout.free_threaded and not read_int(memory, lock + layout["gil.enabled"]):
                    return Gil.ABSENT
                holder = read_word(memory, lock + layout["gil.holder"])
                is_last_holder = any(state.address == holder for state in states)
                if is_last_holder and read_int(memory, lock + layout["gil.locked"]) == 1:
                    return Gil.HELD
                if futex is not None and 0 <= futex - lock < layout["gil.size"]:
                    return Gil.WAITING
                if (
                    futex
                    and self.is_on_musl
                    and awaits_on_musl(memory, futex, lock, layout["gil.size"])
                ):
                    return Gil.WAITING
        except Unreadable as error:
            log_ignored(error)
            return Gil.UNKNOWN
        return Gil.NEITHER

    def _old_gil(self, states: list[ThreadState], futex: int | None) -> Gil:
        """Before 3.7 the GIL is a few static variables, which a stripped build does not name."""
        variables = self.variables
        if "_PyThreadState_Current" not in variables:
            return Gil.UNKNOWN
        current = read_word(self.memory, variables["_PyThreadState_Current"])
        if any(state.address == current for state in states):
            return Gil.HELD
        if futex is None:
            return Gil.NEITHER
        locks = [variables[n] for n in _OLD_LOCKS if n in variables]
        if any(0 <= futex - lock < _LOCK_SIZE for lock in locks):
            return Gil.WAITING
        if "interpreter_lock" in variables:
            lock = read_word(self.memory, variables["interpreter_lock"])
            return Gil.WAITING if 0 <= futex - lock < 8 else Gil.NEITHER
        return Gil.NEITHER if locks and not self.is_on_musl else Gil.UNKNOWN

    def is_collecting(self, states: list[ThreadState]) -> bool | None:
        """Whether some thread of this one's interpreter is in the collector; None if unknown."""
        layout = self.layout
        if "interpreter.collecting" in layout:
            flags = [state.interpreter + layout["interpreter.collecting"] for state in states]
        elif "runtime.collecting" in layout:
            flags = [self.variables["_PyRuntime"] + layout["runtime.collecting"]]
        else:
            return None
        try:
            return any(read_int(self.memory, flag) == 1 for flag in flags)
        except Unreadable as error:
            log_ignored(error)
            return None

    def fits(self) -> bool | None:
        """Check the layout against live objects. None while there is no Python frame to check.

        The target runs meanwhile, so one whole stack is proof, and one torn stack is not a
        refutation.
        """
        for _ in range(_CHECKS):
            with ignored(Unreadable):
                states = [each for found in self.thread_states().values() for each in found]
                stacks = (self.stacks.decoder.decode(self.stacks.copy([s.address])) for s in states)
                damaged = False
                for stack in stacks:
                    frames = sum(len(group.frames) for group in stack.runs)
                    # A link has been followed, to a frame or to the end.
                    if frames > bool(stack.damage):
                        return True
                    damaged |= bool(stack.damage)
                if not damaged:
                    return None
        return False


def awaits_on_musl(memory: Memory, futex: int, start: int, size: int) -> bool:
    """True if a musl thread waits on a condition variable that lies in those bytes.

    musl's waiter sleeps on a node in its own stack, so the list of waiters is followed to its end.
    """
    node, ends = futex - _MUSL_BARRIER, whole_words(read(memory, start, size))
    for _ in range(_MAX_WAITERS):
        if node in ends:
            return True
        earlier = int.from_bytes(memory.read_some(node, WORD), "little")
        if not earlier or memory.read_some(earlier + WORD, WORD) != node.to_bytes(WORD, "little"):
            break
        node = earlier
    return False
