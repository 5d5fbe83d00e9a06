"""Take a stack at every machine instruction, so that no window is too narrow to be met."""

import contextlib
import ctypes
import os

from gdbprof.analysis.display import Display, frame_label, visible
from gdbprof.builds.interpreter import BuildOptions, InterpreterFinder
from gdbprof.linux import ptrace
from gdbprof.model.samples import State
from gdbprof.stacks.pairing import settled
from gdbprof.stacks.plumbing import tidy_merge
from gdbprof.stacks.unwind import unwind
from gdbprof.symbols.address_space import Libraries, SymbolOptions
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import CopyOptions, TargetReader

_SINGLE_STEP = 9


def stacks_at_each_instruction(pid, steps):
    """The quality and labels of each, for a child of one thread. It is left stopped."""
    process = LiveProcess(pid)
    process.update_threads()
    reader = TargetReader(process, InterpreterFinder(BuildOptions()), CopyOptions())
    reader.find_interpreter()
    stack_range = process.located(pid).stack_range
    step, display = ctypes.CDLL(None).ptrace, Display()
    with (
        contextlib.closing(process),
        contextlib.closing(Libraries(process.arch, SymbolOptions())) as libraries,
    ):
        code = libraries.address_space(process.mappings, process, None)
        ptrace.Interrupter().interrupt(pid, pid)
        for _ in range(steps):
            os.waitpid(pid, 0)
            context = process.arch.kernel_context(State.RUNNING, ptrace.registers(pid), stack_range)
            snapshot = reader.decode(pid, reader.copy(context))
            native = unwind(snapshot.native, code, snapshot.python)
            merged = tidy_merge(native, settled(snapshot.python, native), collecting=False)
            yield merged.quality, [frame_label(f, display) for f in visible(merged.frames, display)]
            step(_SINGLE_STEP, pid, None, None)
        os.waitpid(pid, 0)
