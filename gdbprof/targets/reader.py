"""Copy a thread that is holding still, and afterwards make a snapshot of the copy."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from gdbprof.arch import x86_64 as cpu
from gdbprof.cpython.concurrency.greenlets import Heap
from gdbprof.cpython.runtime import Runtime, ThreadState
from gdbprof.cpython.stack import PythonCopy
from gdbprof.cpython.thread_extras import ExtrasCopy
from gdbprof.model.frames import PythonStack, Reason
from gdbprof.model.memory import Memory, Unreadable, whole_words
from gdbprof.model.samples import Gil, State, Status
from gdbprof.model.snapshots import Block, NativeCopy, Options, Snapshot

MAX_STACK = 16 << 20  # bytes of one C stack
_FOREIGN_STACK = 256 << 10  # bytes of a stack whose end is not known


class ThreadContext(NamedTuple):
    """What the kernel shows of a thread."""

    state: State
    registers: tuple[int | None, ...]
    syscall: int
    futex: int | None
    pointer: int
    home: range | None


class Copy(NamedTuple):
    context: ThreadContext
    runtime: Runtime | None
    stacks: tuple[Block, ...]
    truncated: bool
    states: list[ThreadState]
    python: PythonCopy | None  # None if the runtime's list of threads could not be read
    gil: Gil
    collecting: bool
    extras: ExtrasCopy | None

    @property
    def is_reusable(self) -> bool:
        """It can stand for the thread until that moves."""
        return self.extras is None or self.extras.is_reusable


def prepare(runtime: Runtime | None, pointer: int, options: Options, heap: Heap) -> None:
    """Before `copy_thread`, while the thread still runs: find its tasks and greenlets."""
    if runtime:
        with contextlib.suppress(Unreadable):
            runtime.extras.prepare(runtime.states_of(pointer), options, heap)


def rehearse(memory: Memory, runtime: Runtime | None, earlier: ThreadContext) -> None:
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
    memory: Memory, runtime: Runtime | None, context: ThreadContext, options: Options
) -> Copy:
    """All that runs here adds to the pause."""
    stacks, truncated = _copy_stacks(memory, context) if options.native else ((), False)
    states: list[ThreadState] = []
    python, gil, collecting, extras = None, Gil.UNKNOWN, False, None
    if runtime:
        try:
            states = runtime.states_of(context.pointer)
        except Unreadable:
            pass
        else:
            start, content = stacks[-1] if stacks else (0, b"")
            python = runtime.stacks.copy([state.address for state in states], content, start)
            gil = runtime.gil(states, context.futex)
            flag = runtime.is_collecting(states)
            # The flag is the interpreter's. The native stack shows which thread it is about.
            collecting = flag is not False if options.native else bool(flag) and gil is Gil.HELD
            sp = context.registers[cpu.SP] or 0
            extras = runtime.extras.copy(states, python, sp, options)
    return Copy(context, runtime, stacks, truncated, states, python, gil, collecting, extras)


def _copy_stacks(memory: Memory, context: ThreadContext) -> tuple[tuple[Block, ...], bool]:
    sp, home = context.registers[cpu.SP] or 0, context.home
    if home and sp in home:
        return (_block(memory, sp, min(home.stop, sp + MAX_STACK)),), home.stop > sp + MAX_STACK
    if 0 < context.pointer - sp < MAX_STACK:  # forked from a thread that was not the first
        block = _block(memory, sp, context.pointer)
        if block.start + len(block.content) == context.pointer:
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
    context = copy.context
    status = Status(context.state, cpu.syscall_name(context.syscall), copy.gil, copy.collecting)
    native = NativeCopy(context.registers, copy.stacks, copy.truncated) if copy.stacks else None
    runtime = copy.runtime
    name = (runtime and runtime.thread_name(copy.states)) or kernel_name
    snapshot = Snapshot(pid, tid, name, status, _python_stack_of(copy), native)
    if runtime and copy.python and copy.extras:
        return runtime.extras.enrich(snapshot, copy.python, copy.extras)
    return snapshot


def _python_stack_of(copy: Copy) -> PythonStack:
    if copy.runtime is None:
        return PythonStack()
    if copy.python is None:
        return PythonStack(damage=Reason.BROKEN_PYTHON_STACK)
    return copy.runtime.stacks.decode(copy.python)
