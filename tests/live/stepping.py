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
from gdbprof.symbols.libraries import Libraries, SymbolOptions
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import CopyOptions, TargetReader

_SINGLE_STEP = 9


def snapshots_at_each_instruction(process, steps):
    """For a child of one thread. It is left stopped."""
    pid, arch, step = process.pid, process.arch, ctypes.CDLL(None).ptrace
    reader = TargetReader(process, InterpreterFinder(BuildOptions()), CopyOptions())
    reader.find_interpreter()
    stack_range = process.located(pid).stack_range
    ptrace.Interrupter().interrupt(pid, pid)
    for _ in range(steps):
        os.waitpid(pid, 0)
        kernel = ptrace.registers(pid, arch)
        context = arch.kernel_context(State.RUNNING, kernel, stack_range, process.memory)
        yield reader.decode(pid, reader.copy(context))
        step(_SINGLE_STEP, pid, None, None)
    os.waitpid(pid, 0)


def stacks_of(snapshots, process):
    """The native stack of each, and the quality and labels of the merged one."""
    display = Display()
    with contextlib.closing(Libraries(process.arch, SymbolOptions())) as libraries:
        code = libraries.address_space(process.mappings, process, None)
        for snapshot in snapshots:
            native = unwind(snapshot.native, code, snapshot.python)
            merged = tidy_merge(native, settled(snapshot.python, native), collecting=False)
            labels = [frame_label(frame, display) for frame in visible(merged.frames, display)]
            yield native, merged.quality, labels


def stacks_at_each_instruction(pid, steps):
    """The quality and labels of each."""
    with contextlib.closing(LiveProcess(pid)) as process:
        process.update_threads()
        for _, quality, labels in stacks_of(snapshots_at_each_instruction(process, steps), process):
            yield quality, labels
