"""Copy a thread that is holding still, and afterwards make a snapshot of the copy."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from gdbprof.cpython.concurrency.greenlet_search import Heap
from gdbprof.cpython.runtime import Runtime, ThreadState
from gdbprof.cpython.stack import PythonCopy
from gdbprof.cpython.surroundings import SurroundingsCopy
from gdbprof.frames import PythonStack, Reason
from gdbprof.memory import Memory, Unreadable, whole_words
from gdbprof.samples import Gil, State, Status
from gdbprof.snapshots import Block, NativeCopy, Options, Snapshot
from gdbprof.target import cpu

MAX_STACK = 16 << 20  # bytes of one C stack
_FOREIGN_STACK = 256 << 10  # bytes of a stack whose end is not known


class Posture(NamedTuple):
    """What the kernel shows of a thread."""

    state: State
    registers: tuple[int | None, ...]
    syscall: int
    futex: int | None
    pointer: int
    home: range | None


class Copy(NamedTuple):
    posture: Posture
    runtime: Runtime | None
    stacks: tuple[Block, ...]
    truncated: bool
    states: list[ThreadState]
    python: PythonCopy | None  # None if the runtime's list of threads could not be read
    gil: Gil
    collecting: bool
    surroundings: SurroundingsCopy | None

    @property
    def is_lasting(self) -> bool:
        """It can stand for the thread until that moves."""
        return self.surroundings is None or self.surroundings.is_lasting


def prepare(runtime: Runtime | None, pointer: int, options: Options, heap: Heap) -> None:
    """Before `copy_thread`, while the thread still runs: find its tasks and greenlets."""
    if runtime:
        with contextlib.suppress(Unreadable):
            runtime.surroundings.prepare(runtime.states_of(pointer), options, heap)


def rehearse(memory: Memory, runtime: Runtime | None, earlier: Posture) -> None:
    """Go through a copy while the thread still runs, and throw it away.

    After a tick's sleep the CPU's caches are cold, which would double the pause. Code objects
    that are new get read now too.
    """
    sp = earlier.registers[cpu.SP] or 0
    if runtime and earlier.home and 0 < earlier.home.stop - sp < _FOREIGN_STACK:
        with contextlib.suppress(Unreadable):
            start, content = _block(memory, sp, earlier.home.stop)
            states = runtime.states_of(earlier.pointer)
            runtime.stacks.copy([state.address for state in states], content, start)
            runtime.gil(states, None)
            runtime.is_collecting(states)


def python_name(runtime: Runtime | None, pointer: int) -> str:
    try:
        return runtime.thread_name(runtime.states_of(pointer)) if runtime else ""
    except Unreadable:
        return ""


def copy_thread(
    memory: Memory, runtime: Runtime | None, posture: Posture, options: Options
) -> Copy:
    """All that runs here adds to the pause."""
    stacks, truncated = _copy_stacks(memory, posture) if options.native else ((), False)
    states: list[ThreadState] = []
    python, gil, collecting, surroundings = None, Gil.UNKNOWN, False, None
    if runtime:
        try:
            states = runtime.states_of(posture.pointer)
        except Unreadable:
            pass
        else:
            start, content = stacks[-1] if stacks else (0, b"")
            python = runtime.stacks.copy([state.address for state in states], content, start)
            gil = runtime.gil(states, posture.futex)
            flag = runtime.is_collecting(states)
            # The flag is the interpreter's. The native stack shows which thread it is about.
            collecting = flag is not False if options.native else bool(flag) and gil is Gil.HELD
            sp = posture.registers[cpu.SP] or 0
            surroundings = runtime.surroundings.copy(states, python, sp, options)
    return Copy(posture, runtime, stacks, truncated, states, python, gil, collecting, surroundings)


def _copy_stacks(memory: Memory, posture: Posture) -> tuple[tuple[Block, ...], bool]:
    sp, home = posture.registers[cpu.SP] or 0, posture.home
    if home and sp in home:
        return (_block(memory, sp, min(home.stop, sp + MAX_STACK)),), home.stop > sp + MAX_STACK
    if 0 < posture.pointer - sp < MAX_STACK:  # forked from a thread that was not the first
        block = _block(memory, sp, posture.pointer)
        if block.start + len(block.content) == posture.pointer:
            return (block,), False
    # A signal's alternate stack or a coroutine's. It holds the way back to the thread's own.
    foreign = _block(memory, sp, sp + _FOREIGN_STACK)
    if home:
        words = whole_words(foreign.content[-foreign.start % cpu.WORD :])
        low, high = max(home.start, home.stop - MAX_STACK), home.stop
        for word in sorted({word for word in words if low <= word < high}):
            if (own := _block(memory, word, high)).content:
                return (foreign, own), False
    return (foreign,), False


def _block(memory: Memory, sp: int, end: int) -> Block:
    """With the red zone, where an epilogue's unwind data still looks for saved registers."""
    for start in sp - cpu.RED_ZONE, sp:
        if content := memory.read_some(start, end - start):
            break
    return Block(start, content)


def snapshot_of(copy: Copy, pid: int, tid: int, kernel_name: str) -> Snapshot:
    """The thinking, for which the thread need not hold still."""
    posture = copy.posture
    status = Status(posture.state, cpu.syscall_name(posture.syscall), copy.gil, copy.collecting)
    native = NativeCopy(posture.registers, copy.stacks, copy.truncated) if copy.stacks else None
    runtime = copy.runtime
    name = (runtime and runtime.thread_name(copy.states)) or kernel_name
    snapshot = Snapshot(pid, tid, name, status, _python_stack_of(copy), native)
    if runtime and copy.python and copy.surroundings:
        return runtime.surroundings.enrich(snapshot, copy.python, copy.surroundings)
    return snapshot


def _python_stack_of(copy: Copy) -> PythonStack:
    if copy.runtime is None:
        return PythonStack()
    if copy.python is None:
        return PythonStack(damage=Reason.BROKEN_PYTHON_STACK)
    return copy.runtime.stacks.decode(copy.python)
