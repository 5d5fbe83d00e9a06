"""What each reason for a less than exact sample means, and what can be done about it."""

from __future__ import annotations

from typing import NamedTuple

from gdbprof.model.frames import Reason

_REPORT = "If it is frequent, save a sample with `gdbprof explain --save FILE` and report it."


class Account(NamedTuple):
    gap: str  # the marker that stands where frames are missing
    meaning: str
    remedy: str


ACCOUNTS = {
    Reason.NO_UNWIND_DATA: Account(
        "native callers unknown: no unwind data",
        "A native function has no unwind data, and its instructions did not prove its callers.",
        "Rebuild its library with -fasynchronous-unwind-tables; assembly needs .cfi directives.",
    ),
    Reason.UNKNOWN_CODE: Account(
        "native callers unknown: generated code",
        "The thread was in code that was made at run time, whose callers were not proven.",
        "The Python frames are whole. A JIT can register unwind data through gdb's interface.",
    ),
    Reason.UNREADABLE_LIBRARY: Account(
        "native callers unknown: unreadable library",
        "A library's file could not be opened, or is no longer the one that was mapped.",
        "Run gdbprof as root, or restart the program. For a core file, use --root DIR.",
    ),
    Reason.UNKNOWN_REGISTER: Account(
        "native callers unknown: register not visible",
        "Unwinding needs a register that the kernel does not show of a sleeping thread.",
        "gdbprof does not wake a thread for it. Make that function static, or avoid alloca in it.",
    ),
    Reason.BROKEN_NATIVE_STACK: Account(
        "native callers unknown: broken stack",
        "The unwind data led outside the stack or to an address that holds no code.",
        f"This is normal while a stack is being switched. {_REPORT}",
    ),
    Reason.UNWINDER_FAILED: Account(
        "native callers unknown: gdb failed",
        "gdb could not load a library, or crashed or hung on it twice.",
        "Try a newer gdb with --gdb PATH.",
    ),
    Reason.TOO_DEEP: Account(
        "frames left out: too deep",
        "The stack is past a limit: 100,000 frames, or 16 MB of C stack.",
        "Root and leaf are kept. Look for runaway recursion.",
    ),
    Reason.JUMPING: Account(
        "native callers unknown: non-local jump",
        "An exception or longjmp was about to land, and had overwritten the way to its callers.",
        "Nothing is wrong. It lasts for a moment at the end of each throw.",
    ),
    Reason.STACK_SWITCH: Account(
        "native callers unknown: stack switch",
        "A function has moved to another stack, as Go's do, and its unwind data does not say where"
        " from.",
        "Nothing is wrong. The frames on this stack and all Python frames are there.",
    ),
    Reason.GREENLET_SWITCH: Account(
        "native callers unknown: greenlet switch",
        "greenlet was swapping the C stack, so that it belonged to no greenlet.",
        "Nothing is wrong. This is the time that switching takes.",
    ),
    Reason.BROKEN_PYTHON_STACK: Account(
        "Python callers unknown: broken chain",
        "The chain of Python frames was damaged or cyclic each time that it was read.",
        "Look for memory corruption, and check the layout with `gdbprof doctor --pid N`.",
    ),
    Reason.NO_LAYOUT: Account(
        "Python frames unknown: no layout",
        "No known layout fits this build of Python.",
        "Install its debug symbols, or make a layout with `gdbprof layout` and pass --layout.",
    ),
    Reason.NO_THREAD_STATE: Account(
        "Python frames unknown: no thread state",
        "An interpreter loop is on the stack, and no thread state has its frames.",
        "This is normal for a daemon thread while Python shuts down. Otherwise the process may have"
        " a second Python; see `gdbprof doctor --pid N`.",
    ),
    Reason.NO_ANCHOR: Account(
        "",
        "No address ties the Python frames to the loop's frames, so they were paired by order.",
        f"The counts agree, so the stack is very likely right. {_REPORT}",
    ),
    Reason.STACKS_DISAGREE: Account(
        "native frames, order among Python frames unknown",
        "The Python frames and the loop's frames match neither by address nor by count.",
        f"Both stacks are kept, one after the other. {_REPORT}",
    ),
    Reason.NOT_COPIED: Account(
        "thread could not be copied",
        "The thread moved on before each copy was done, another tracer had it, or it changed its"
        " user.",
        "A few are normal where threads wake or sleep for microseconds. For many, see the notes.",
    ),
    Reason.NOT_STOPPED: Account(
        "native frames not read: thread not stopped",
        "Reading the thread's registers needed a stop, which might have cut a system call short.",
        "The Python frames are whole. `--engine perf` needs no stop; see `gdbprof doctor`.",
    ),
    Reason.NOT_UNWOUND: Account(
        "native frames not unwound",
        "The sample was still waiting for gdb when the run was cut off, or is waiting now.",
        "The Python frames are whole. Let gdbprof finish, and it adds the native frames.",
    ),
    Reason.INTERNAL_ERROR: Account(
        "stack unknown: error in gdbprof",
        "gdbprof met an error that it did not expect while it read this stack.",
        "Record again with --log FILE, which then holds the traceback, and report it.",
    ),
}
