"""A thread's Python frames: those of all its states, in every copy of CPython that is loaded."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gdbprof.cpython.frame_groups import PythonCopy, interleave
from gdbprof.cpython.ownership import Ownership, ThreadStack
from gdbprof.cpython.runtime import Runtime
from gdbprof.cpython.stack import ThreadState
from gdbprof.cpython.thread_extras import Extras, ExtrasCopy
from gdbprof.model.frames import Proof, PythonStack, Reason
from gdbprof.model.log import ignored
from gdbprof.model.memory import read_int
from gdbprof.model.snapshots import Block, ThreadContext
from gdbprof.targets.target import Target

_BETWEEN_SURVEYS = 1.0  # seconds


class FramesCopy(NamedTuple):
    states: list[ThreadState]  # in the first runtime
    copies: list[tuple[Runtime, PythonCopy]]
    stack: ThreadStack

    @property
    def first(self) -> PythonCopy:
        return self.copies[0][1]

    def decode(self, extras_copy: ExtrasCopy | None) -> Extras:
        (runtime, first), *others = self.copies
        extras = Extras(runtime.stacks.decoder.decode(first, self._places(runtime)))
        if extras_copy:
            extras = runtime.extras.decode(extras.python, first, extras_copy)
        for other, copy in others:
            place_of = self._places(other)
            extras = _joined(extras, other.stacks.decoder.decode(copy, place_of), place_of)
        return extras

    def _places(self, runtime: Runtime) -> Callable[[int], int]:
        return self.stack.place_of if runtime.stacks.decoder.proof is Proof.HELD else int


class PythonFrames:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._owners: dict[Runtime, Ownership] = {}
        self._first = 0  # the thread pointer of the process's first thread
        self._next_survey = 0.0

    def prepare(self, runtimes: Sequence[Runtime]) -> None:
        if runtimes[0] in self._owners and time.monotonic() < self._next_survey:
            return
        pointers = {}
        for tid in self._target.thread_ids():
            with ignored(OSError):
                pointers[tid] = self._target.thread_pointer(tid)
        self._first = pointers.get(self._target.pid, 0)
        self._owners = {runtime: self._owner(runtime) for runtime in runtimes}
        for owner in self._owners.values():
            owner.survey(set(pointers.values()))
        self._next_survey = time.monotonic() + _BETWEEN_SURVEYS

    def copy(
        self, runtimes: Sequence[Runtime], context: ThreadContext, sp: int, blocks: Sequence[Block]
    ) -> FramesCopy:
        """Copy a thread's frames in every runtime. Raises Unreadable."""
        pointer, block = context.thread_pointer, blocks[-1] if blocks else Block(0, b"")
        stack = ThreadStack(self._target.memory, context.stack_range, sp, *block)
        stack.may_be_inherited = not sp and pointer == self._first
        found = [self._owner(runtime).copy(pointer, stack) for runtime in runtimes]
        copies = [
            (runtime, runtime.stacks.with_codes([copy for _, copy in states]))
            for runtime, states in zip(runtimes, found, strict=True)
        ]
        if sum(map(len, found)) > 1 and any(r.stacks.decoder.proof is Proof.HELD for r in runtimes):
            stack.fetch()  # it gives the order of their frames
        return FramesCopy([state for state, _ in found[0]], copies, stack)

    def _owner(self, runtime: Runtime) -> Ownership:
        return self._owners.get(runtime) or Ownership(runtime, self._is_on_a_stack, self._has_id)

    def _is_on_a_stack(self, address: int) -> bool:
        for tid in self._target.thread_ids():
            with ignored(OSError):
                if address in (self._target.stack_range(tid) or ()):
                    return True
        return False

    def _has_id(self, pointer: int, tid: int) -> bool:
        """True if this pointer's thread has that id, or had it before it forked this process."""
        memory, places = self._target.memory, self._target.arch.tid_in_descriptor
        return pointer == self._first or any(read_int(memory, pointer + at) == tid for at in places)


def _joined(extras: Extras, other: PythonStack, place_of: Callable[[int], int]) -> Extras:
    """Add the frames of another copy of CPython. Locals are read only in the first copy."""
    own = extras.python
    if not other.runs:
        return extras
    if not own.runs:
        return extras._replace(python=other)
    if own.proof is not other.proof:
        return extras._replace(
            python=own._replace(damage=own.damage or Reason.NO_THREAD_STATE, is_unbegun=False)
        )
    groups, values, variables = (
        interleave([own.runs, other.runs], place_of),
        iter(extras.locals),
        [],
    )
    for group in groups if extras.locals else ():
        variables += [next(values, ()) if group in own.runs else () for _ in group.frames]
    joined = own._replace(runs=groups, damage=own.damage or other.damage, is_unbegun=False)
    return extras._replace(python=joined, locals=tuple(variables))
