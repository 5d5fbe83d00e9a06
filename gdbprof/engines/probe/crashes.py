"""Stay attached to every thread, and copy them all when a signal is about to end their process.

A signal that the program handles is passed on at once: it may be no crash at all. If the handler
raises it again, as faulthandler's does, the stack then still shows where the fault was.
"""

from __future__ import annotations

import logging
import signal
import time
import weakref
from collections.abc import Iterator

from gdbprof.engines.sampler import Sampler
from gdbprof.linux import proc, ptrace
from gdbprof.linux.threads import LiveThread
from gdbprof.model.frames import PythonStack, Reason
from gdbprof.model.log import ignored
from gdbprof.model.memory import PAGE, Memory, whole_words
from gdbprof.model.samples import State, Status
from gdbprof.model.snapshots import Block, Fatal, NativeCopy, Snapshot, ThreadContext
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader

_DUMPING_CORE = {
    *(signal.SIGQUIT, signal.SIGILL, signal.SIGTRAP, signal.SIGABRT, signal.SIGBUS),
    *(signal.SIGFPE, signal.SIGSEGV, signal.SIGSYS, signal.SIGXCPU, signal.SIGXFSZ),
}
_STOPPING = 1.0  # seconds for the threads that run
_MAX_POINTEES, _POINTEE, _SEARCHED = 2000, 256, 64 << 10  # the last two in bytes
_log = logging.getLogger(__name__)


class CrashWatch:
    def __init__(self, with_locals: bool) -> None:
        self.interrupter = ptrace.Interrupter(stays=True)
        self.sampler: Sampler | None = None
        self._with_locals = with_locals
        self._readers: weakref.WeakValueDictionary[int, TargetReader] = (
            weakref.WeakValueDictionary()
        )
        self._seized: weakref.WeakSet[LiveThread] = weakref.WeakSet()
        self._crashed: weakref.WeakSet[TargetReader] = weakref.WeakSet()

    def expect(self, reader: TargetReader) -> None:
        """From now on a fatal signal waits until its process has been copied."""
        self._readers[reader.target.pid] = reader

    def watch(self, reader: TargetReader, tid: int) -> None:
        """A thread that it starts is seized from its birth."""
        process = reader.target
        assert isinstance(process, LiveProcess)
        if (thread := process.threads.get(tid)) and thread not in self._seized:
            self._seized.add(thread)
            self.expect(reader)
            self.interrupter.seize(process.pid, tid)

    def victim(self, stop: ptrace.Stop) -> TargetReader | None:
        """The process that this signal will end."""
        if stop.signal in _DUMPING_CORE:
            with ignored(OSError, LookupError):
                status = proc.status(stop.tid)
                survived = int(status["SigCgt"], 16) | int(status["SigIgn"], 16)
                reader = self._readers[int(status["Tgid"])]
                if not survived >> stop.signal - 1 & 1 and reader not in self._crashed:
                    return reader
        return None

    def report(self, reader: TargetReader, stop: ptrace.Stop) -> None:
        """While the thread is held. Whatever goes wrong here, the signal is still passed on."""
        assert self.sampler
        self._crashed.add(reader)
        options, pid = reader.options, reader.target.pid
        reader.options = options._replace(extras=options.extras._replace(locals=self._with_locals))
        try:
            fatal = Fatal(pid, stop.tid, stop.signal, *ptrace.signal_details(stop.tid))
            snapshots = tuple(self._snapshots(reader, stop.tid))
            self.sampler.announce(reader.image())
            self.sampler.tell(fatal._replace(snapshots=snapshots))
        except Exception:
            _log.exception("copying process %d at its crash failed", pid)
        finally:
            reader.options = options

    def _snapshots(self, reader: TargetReader, first: int) -> Iterator[Snapshot]:
        process, deadline = reader.target, time.monotonic() + _STOPPING
        assert isinstance(process, LiveProcess)
        process.update_threads()
        process.refresh()
        reader.find_interpreter()
        others = [tid for tid in process.threads if tid != first]
        for tid in others:
            with ignored(OSError):
                if not process.threads[tid].sleep_line():  # a sleeper is left to lie
                    self.interrupter.interrupt(process.pid, tid)
        for tid in first, *others:
            with ignored(OSError):  # it has ended
                snapshot = self._copy(reader, tid, tid == first, deadline) or _uncopied(reader, tid)
                yield snapshot._replace(name=snapshot.name or process.thread_info(tid).name)

    def _copy(
        self, reader: TargetReader, tid: int, is_first: bool, deadline: float
    ) -> Snapshot | None:
        process = reader.target
        assert isinstance(process, LiveProcess)
        with ignored(OSError):
            if context := _context(process, tid, deadline):
                reader.prepare(tid)
                snapshot = reader.decode(tid, reader.copy(context))
                if (native := snapshot.native) and (is_first or self._with_locals):
                    native = native._replace(pointees=_pointees(native, process.memory))
                return snapshot._replace(native=native)
        return None


def _uncopied(reader: TargetReader, tid: int) -> Snapshot:
    python = PythonStack(damage=Reason.NOT_COPIED)
    return Snapshot(reader.target.pid, tid, reader.thread_name(tid), Status(), python, None)


def _context(process: LiveProcess, tid: int, deadline: float) -> ThreadContext | None:
    thread = process.located(tid)
    while not isinstance(ptrace.next_stop(tid), ptrace.Stop):
        if thread.stat().state in "SD" and (asleep := process.context(tid)):
            return asleep
        if time.monotonic() > deadline:
            return ThreadContext(
                State.RUNNING, (), "", None, thread.thread_pointer, thread.stack_range
            )
        time.sleep(0.001)
    if (kernel := ptrace.registers(tid, process.arch)) is None:
        return None
    context = process.arch.kernel_context(State.RUNNING, kernel, None, process.memory)
    thread.thread_pointer = context.thread_pointer or thread.thread_pointer
    stack_range = process.located(tid).stack_range
    return context._replace(thread_pointer=thread.thread_pointer, stack_range=stack_range)


def _pointees(native: NativeCopy, memory: Memory) -> tuple[Block, ...]:
    """For the strings that C variables point to. gdb is asked only after the process has gone."""
    words = [value or 0 for value in native.registers]
    for start, content in native.stacks:
        words += whole_words(content[-start % 8 :][:_SEARCHED])
    addresses = list(dict.fromkeys(word for word in words if PAGE <= word < 1 << 52))
    blocks = (Block(at, memory.read_some(at, _POINTEE)) for at in addresses[:_MAX_POINTEES])
    return (Block(0, b""), *(block for block in blocks if block.content))
