"""Which thread states a thread is running, proven by address.

A state bears the id of the thread that made it. But C code may lend it to another thread, as
subinterpreters do before 3.13; and after a fork in C it may outlive its thread, whose id and stack
go to the next thread. So the id is trusted only while nothing contradicts it. The proof is that the
state's anchors lie on the thread's C stack, or up to 3.10 that this stack points to its frames.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from gdbprof.cpython.frame_groups import StateCopy
from gdbprof.cpython.runtime import Runtime
from gdbprof.cpython.stack import ThreadState
from gdbprof.model.memory import WORD, Memory, read_word

MAX_SUSPECTS = 64  # states of other threads that are looked at for one sample
_SEARCHED = 256 << 10  # bytes of a stack that has not been copied


class ThreadStack:
    """Where a thread that holds still has its C stack."""

    def __init__(
        self, memory: Memory, whole: range | None, sp: int, start: int = 0, content: bytes = b""
    ) -> None:
        """`sp` is zero if it is not known. `content` is a copy from `start` on, if there is one."""
        # After a fork by another thread, the process's first thread has a stack that it does not
        # use.
        self.whole = whole if whole and (not sp or sp in whole) else range(0)
        self.may_be_inherited = False  # the same may be so, but without `sp` it cannot be seen
        self.live = range(sp, self.whole.stop) if sp in self.whole else self.whole
        self.start, self.content = start, content
        self._memory = memory

    def fetch(self) -> None:
        """Copy the stack's outer part if there is no copy yet. The thread must be holding still."""
        size = min(len(self.live), _SEARCHED)
        while size and not self.content:
            self.start = self.live.stop - size
            self.content = self._memory.read_some(self.start, size)
            size = size // 2 & -WORD  # the first thread's stack may not have grown so far

    def place_of(self, word: int) -> int:
        """The highest address at which the stack holds this word, or zero."""
        self.fetch()
        start, content = self.start, self.content
        at = content.rfind(word.to_bytes(WORD, "little"), max(self.live.start - start, 0))
        return start + at if at >= 0 else 0


class Ownership:
    def __init__(
        self,
        runtime: Runtime,
        is_elsewhere: Callable[[int], bool],
        was_made_by: Callable[[int, int], bool],
    ) -> None:
        """`is_elsewhere` says whether an address is on any thread's stack.

        `was_made_by` says whether the thread with a given thread pointer has a given tid.
        """
        self._runtime = runtime
        self._stacks = runtime.stacks
        self._is_held = runtime.layout.conventions.anchor == "held"
        self._is_elsewhere = is_elsewhere
        self._was_made_by = was_made_by
        self._lent: set[ThreadState] = set()  # that have been seen on another thread's stack
        self._suspects: list[ThreadState] = []
        self._surveyed: object = None
        self._pointers: Collection[int] = ()

    def survey(self, pointers: Collection[int]) -> None:
        """Note the thread pointers of all live threads. This happens outside the pause."""
        self._pointers, self._surveyed = pointers, None

    def copy(self, pointer: int, stack: ThreadStack) -> list[tuple[ThreadState, StateCopy]]:
        """The thread's states with their frames. Raises Unreadable."""
        found: list[tuple[ThreadState, StateCopy]] = []
        own, taken = self._runtime.states_of(pointer), set[int]()
        for state in own:
            copy = self._stacks.copy_state(state.address, stack.content, stack.start)
            is_newest = all(s.interpreter != state.interpreter for s, c in found if c.chain)
            if not (copy.chain or copy.damage) or (
                self._is_believed(state, copy, stack, is_alone=len(own) == 1)
                if is_newest
                else self._is_proven(state, copy, stack, taken)
            ):
                found.append((state, copy))
                taken.update(self._stacks.anchors(state.address, copy) if own[1:] else ())
        suspects = self._current_suspects()
        if not any(copy.chain for _, copy in found):
            suspects = [*suspects, *self._runtime.gil_holders()]
        if stack.may_be_inherited:
            suspects = [state for state in suspects if state.pointer in self._pointers]
        for state in dict.fromkeys(suspects) if stack.whole else ():
            if state.pointer != pointer and self._may_be_on(state, stack):
                copy = self._stacks.copy_state(state.address, stack.content, stack.start)
                # A lent state is kept even without proof.
                is_torn = state in self._lent and not self._is_held
                if is_torn or self._is_proven(state, copy, stack, taken):
                    found.append((state._replace(pointer=pointer), copy))
                    if state not in self._lent:
                        self._lent, self._surveyed = self._lent | {state}, None
        return found

    def _current_suspects(self) -> list[ThreadState]:
        """The states whose id is shared or belongs to no thread, and those lent before."""
        listing = self._runtime.last_listing
        if listing is not self._surveyed:
            self._lent = {state for state in self._lent if state in listing.get(state.pointer, ())}
            doubtful = (
                state
                for pointer, states in listing.items()
                if states[1:] or (self._pointers and pointer not in self._pointers)
                for state in states
            )
            self._suspects, self._surveyed = [*self._lent, *doubtful][:MAX_SUSPECTS], listing
        return self._suspects

    def _may_be_on(self, state: ThreadState, stack: ThreadStack) -> bool:
        """A quick test of whether a state could be running on this stack."""
        anchor = self._stacks.innermost_anchor(state.address)
        if self._is_held:
            return bool(anchor and (stack.place_of(state.address) or stack.place_of(anchor)))
        return anchor in stack.live

    def _is_believed(
        self, state: ThreadState, copy: StateCopy, stack: ThreadStack, is_alone: bool
    ) -> bool:
        """True if the newest state with frames that bears this thread's id is really its own."""
        if self._is_held:
            is_doubted = stack.whole and (not is_alone or state in self._lent)
            return not is_doubted or self._is_proven(state, copy, stack, ())
        anchor = next(self._stacks.anchors(state.address, copy), 0)
        if anchor and anchor not in stack.whole:
            return not (stack.whole and self._is_elsewhere(anchor))
        if self._is_proven(state, copy, stack, ()) or not stack.whole:
            return True
        # The state was either caught between two stores, or left by an earlier thread with this
        # stack.
        at = state.address + self._runtime.layout["thread.pointer"] + WORD  # native_thread_id
        return self._was_made_by(state.pointer, read_word(self._runtime.memory, at))

    def _is_proven(
        self, state: ThreadState, copy: StateCopy, stack: ThreadStack, taken: Collection[int]
    ) -> bool:
        if self._is_held:
            return bool(copy.chain) and all(map(stack.place_of, list(copy.chain)[-2:]))
        anchors = self._stacks.outer_anchors(state.address, copy)
        return bool(anchors) and all(each in stack.live and each not in taken for each in anchors)
