"""For a recording: the Python object that a thread is blocked on, and the locks that it holds.

`Locks` knows how the standard library waits. This adds what a long run needs: it reads only the
few frames that matter, and it notices when a code object's address has become another's.
"""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gdbprof.cpython.code import Code
from gdbprof.cpython.concurrency.locks import Locks, is_machinery
from gdbprof.cpython.frame_contents import FrameContents, LiveFrame
from gdbprof.cpython.frame_groups import Chain, PythonCopy, StateCopy
from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.stack import StackReader
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Memory, Unreadable, whole_words
from gdbprof.model.waits import Awaited
from gdbprof.waits.object_names import ObjectNames, Scope

_INNERMOST = 12  # frames, among which the wait and the object's name are sought
_SCOPES = 3  # frames outside the standard library's machinery that are searched for a name
_MAX_REMEMBERED = 20_000
_STALE_VALUES = 24  # of the innermost frame's stack, among which the lock is sought
_C_STACK = 2048  # bytes of the C stack, in which the lock is also sought
_FRESH = 2.0  # seconds for which the object at one address, awaited at one place, keeps its name
_NEAR = 1 << 16  # bytes above the stack pointer in which a futex is the waiter's own


class Sighting(NamedTuple):
    """All that must be read while the thread is still in its wait. The name can come later."""

    awaited: Awaited
    scopes: Sequence[Scope]
    place: Hashable
    around: Sequence[int] = ()  # objects of the machinery that the lock may be a part of


class AwaitedObjects(Locks):
    """Finds awaited objects in one Python runtime. Methods raise Unreadable."""

    def __init__(self, objects: Objects, stacks: StackReader) -> None:
        super().__init__(objects, stacks)
        self.objects, self._stacks = objects, stacks
        self._object_names = ObjectNames(objects)
        self._codes: dict[int, Code] = {}  # code objects that `_contents` may have cached
        self._by_key: dict[int, int] = {}  # the lock that each futex last belonged to
        # Names, with their expiry times.
        self._recent: dict[tuple[int, str, Hashable], tuple[str, float]] = {}
        self._without_with: set[Hashable] = set()  # places that are in no `with` block

    def frames(self, chain: Chain, codes: dict[int, Code], limit: int) -> list[LiveFrame]:
        """Up to `limit` of a chain's innermost frames, innermost first."""
        stacks, known, found = self._stacks, self._codes, list[LiveFrame]()
        for address in stacks.without_shims(chain)[:limit]:
            if code := codes.get(stacks.code_of(chain[address])):
                if known.setdefault(code.address, code) is not code or len(known) > _MAX_REMEMBERED:
                    self._forget_codes()
                    return self.frames(chain, codes, limit)
                found.append(LiveFrame(address, code, chain[address]))
        return found

    def innermost(self, python: PythonCopy) -> list[LiveFrame]:
        chain = next((state.chain for state in python.states if state.chain), {})
        return self.frames(chain, python.codes, _INNERMOST)

    def takes_a_lock(self, frames: Sequence[LiveFrame]) -> bool:
        """True if the thread waits for a lock itself, and not for a Condition or the like."""
        return not is_machinery(frames[0])

    def variables(self, frame: LiveFrame) -> dict[str, int]:
        return self._contents.variables(frame)

    def sight(
        self, frames: Sequence[LiveFrame], interpreter: int, futex: int, sp: int, copied: Memory
    ) -> Sighting | None:
        """Find the object that a thread waits for. `copied` serves the C stack from the copy."""
        inner = next((n for n, frame in enumerate(frames) if not is_machinery(frame)), len(frames))
        machinery = [(frame.function.name, self.variables(frame)) for frame in frames[:inner]]
        outside = [frame for frame in frames[inner:] if not is_machinery(frame)]
        waiter = machinery[0][1].get("waiter", 0) if machinery else 0
        # A semaphore is itself the futex. A PyMutex's waiter keeps the address just before it.
        before = copied.read_some(futex - WORD, WORD) if 0 < futex - sp < _NEAR else b""
        keys = [*filter(None, whole_words(before)), futex]
        lock = self._find_lock(keys, self._candidates(waiter, keys[0], frames[:1], sp, copied))
        awaited = self._signal(machinery, lock, interpreter) or self._lock(lock)
        if awaited is None:
            return None
        if awaited.kind == "buffered file":
            awaited = self._buffered(awaited, futex)
        around = [each["self"] for _, each in reversed(machinery) if "self" in each]
        place = self.place(outside[0]) if outside else None
        name, until = self._recent.get((awaited.address, awaited.kind, place), ("", 0.0))
        if name and time.monotonic() < until:
            return Sighting(awaited._replace(name=name), (), place)
        around = around if awaited.address == lock else []
        return Sighting(awaited, self.scopes(outside), place, around)

    def scopes(self, frames: Sequence[LiveFrame]) -> list[Scope]:
        return [Scope(frame.function, self.variables(frame)) for frame in frames[:_SCOPES]]

    def name(self, sighting: Sighting, interpreter: int) -> str:
        awaited, scopes, place, around = sighting
        names = (
            self._object_names.name(address, interpreter, scopes, (place, number))
            for number, address in enumerate((awaited.address, *around))
        )
        if awaited.name:
            return awaited.name
        name = next(filter(None, names), "")
        if "[" not in name:  # a container's next item often reuses the address
            if len(self._recent) >= _MAX_REMEMBERED:
                self._recent.clear()
            self._recent[awaited.address, awaited.kind, place] = name, time.monotonic() + _FRESH
        return name

    def child(self, frames: Sequence[LiveFrame]) -> int:
        """The pid of the Popen that these frames are waiting for, or zero."""
        for frame in frames[:2]:
            if frame.function.name in ("_communicate", "_wait") and frame.function.file.endswith(
                "/subprocess.py"
            ):
                popen = self.variables(frame).get("self", 0)
                return self.objects.integer(dicts.attribute(self.objects, popen, "pid"))
        return 0

    def held(self, python: PythonCopy, is_still: bool) -> tuple[int, ...]:
        """Like `claims`, but without the locks that a Queue or an Event takes briefly inside.

        If `is_still`, the thread has not run since the copy, so what is read is cached for later
        samples at the same place.
        """
        chain: Chain = {}
        waits: Chain = {}  # a Condition's `wait` has let go of the lock of the block around it
        for state in python.states:
            for frame in self.frames(state.chain, python.codes, len(state.chain)):
                function = frame.function
                if function.name == "wait" and is_machinery(frame):
                    waits[frame.address] = frame.raw
                elif (place := self.place(frame)) not in self._without_with:
                    with ignored(Unreadable):
                        if self._may_hold(frame):
                            chain[frame.address] = frame.raw
                        elif is_still and len(self._without_with) < _MAX_REMEMBERED:
                            self._without_with.add(place)
        if not chain:
            return ()
        return self.claims(PythonCopy([StateCopy(waits | chain, [], None)], python.codes))

    def _may_hold(self, frame: LiveFrame) -> bool:
        if is_machinery(frame):
            return frame.function.name == "run" and "/concurrent/" in frame.function.file
        return any(self._contents.managers(frame))

    def place(self, frame: LiveFrame) -> Hashable:
        return frame.code.address, self._stacks.offset_of(frame.raw, frame.code)

    def _forget_codes(self) -> None:
        self._codes.clear()
        self._without_with.clear()
        self._contents = FrameContents(self.objects, self._stacks)

    def _find_lock(self, keys: Sequence[int], candidates: Iterator[int]) -> int:
        """The candidate lock that leads to the very futex on which the thread sleeps, or zero."""
        objects = self.objects
        for address in candidates:
            if address > 4096 and not address % WORD and self._kind(address):
                size, members = objects.type_of(address).size, self._members(address)
                if any(key in members or 0 < key - address < size for key in keys):
                    if len(self._by_key) >= _MAX_REMEMBERED:
                        self._by_key.clear()
                    self._by_key[keys[0]] = address
                    return address
        return 0

    def _candidates(
        self, waiter: int, key: int, frames: Sequence[LiveFrame], sp: int, copied: Memory
    ) -> Iterator[int]:
        """Possible locks, likeliest first. `waiter` is the lock that a Condition made for this."""
        yield waiter or self._by_key.get(key, 0)
        for frame in frames:
            yield from self.variables(frame).values()
            for value in self._contents.values(frame, _STALE_VALUES):
                yield self._contents.bound_to(value) or value
        yield from dict.fromkeys(whole_words(copied.read_some(sp, _C_STACK))) if sp else ()
