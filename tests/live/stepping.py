"""Take a stack at every machine instruction, so that no window is too narrow to be met."""

import contextlib
import ctypes
import os

from gdbprof.analysis.display import Display, frame_label, visible
from gdbprof.debugger.unwinder import Unwinder
from gdbprof.probe import copying, ptrace
from gdbprof.probe.process import FollowedProcess
from gdbprof.probe.threads import stopped_posture
from gdbprof.samples import State
from gdbprof.sampling.recorder import Spaces, native_stack, tidy_merge
from gdbprof.snapshots import Options
from gdbprof.symbols.address_space import Libraries
from gdbprof.target.interpreter import InterpreterFinder

_SINGLE_STEP = 9


def stacks_at_each_instruction(pid, steps):
    """The quality and labels of each, for a child of one thread. It is left stopped."""
    process = FollowedProcess(pid, InterpreterFinder())
    process.list_threads()
    process.find_interpreter()
    thread = process.threads[pid]
    process.locate(thread)
    step, display = ctypes.CDLL(None).ptrace, Display()
    with (
        contextlib.closing(process),
        contextlib.closing(Unwinder("gdb")) as unwinder,
        contextlib.closing(Libraries(unwinder, ())) as libraries,
    ):
        image = Spaces(libraries).attach(process.image())
        ptrace.Interrupter().interrupt(pid, pid)
        for _ in range(steps):
            os.waitpid(pid, 0)
            posture = stopped_posture(State.RUNNING, ptrace.registers(pid), thread.home)
            copy = copying.copy_thread(process.memory, process.runtime, posture, Options())
            snapshot = copying.snapshot_of(copy, pid, pid, "")
            merged = tidy_merge(native_stack(snapshot, image), snapshot.python, collecting=False)
            yield merged.quality, [frame_label(f, display) for f in visible(merged.frames, display)]
            step(_SINGLE_STEP, pid, None, None)
        os.waitpid(pid, 0)
