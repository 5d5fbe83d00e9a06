"""Take a stack at every machine instruction, so that no window is too narrow to be met."""

import contextlib
import ctypes
import os

from gdbprof.analysis.display import Display, frame_label, visible
from gdbprof.builds.interpreter import InterpreterFinder
from gdbprof.gdb.resolver import Resolver
from gdbprof.linux import ptrace
from gdbprof.model.samples import State
from gdbprof.model.snapshots import Options
from gdbprof.session.recorder import Spaces, native_stack, tidy_merge
from gdbprof.symbols.address_space import Libraries
from gdbprof.targets import reader
from gdbprof.targets.live import FollowedProcess
from gdbprof.targets.live_thread import stopped_context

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
        contextlib.closing(Resolver("gdb")) as resolver,
        contextlib.closing(Libraries(resolver, ())) as libraries,
    ):
        image = Spaces(libraries).attach(process.image())
        ptrace.Interrupter().interrupt(pid, pid)
        for _ in range(steps):
            os.waitpid(pid, 0)
            context = stopped_context(State.RUNNING, ptrace.registers(pid), thread.home)
            copy = reader.copy_thread(process.memory, process.runtime, context, Options())
            snapshot = reader.snapshot_of(copy, pid, pid, "")
            merged = tidy_merge(native_stack(snapshot, image), snapshot.python, collecting=False)
            yield merged.quality, [frame_label(f, display) for f in visible(merged.frames, display)]
            step(_SINGLE_STEP, pid, None, None)
        os.waitpid(pid, 0)
