"""Stay attached to every thread, and copy them all when a signal is about to end their process.

A signal that the program handles is passed on at once: it may be no crash at all. Its details are
kept, because a handler that raises the signal again, as faulthandler's does, overwrites them.
"""

from __future__ import annotations

import bisect
import logging
import signal
import struct
import time
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from gdbprof.arch import host_architecture
from gdbprof.engines.sampler import Sampler
from gdbprof.linux import fatal_signals, proc, ptrace
from gdbprof.linux.threads import LiveThread
from gdbprof.model.dumps import signal_name
from gdbprof.model.frames import PythonStack, Reason
from gdbprof.model.log import ignored
from gdbprof.model.memory import PAGE, WORD, Memory, whole_words
from gdbprof.model.samples import State, Status
from gdbprof.model.snapshots import Block, Fatal, Handled, NativeCopy, Note, Snapshot, ThreadContext
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import MAX_STACK, TargetReader

_STOPPING = 1.0  # seconds to wait for running threads to stop
# Signals remembered for each thread, and threads remembered.
_MAX_HANDLED, _MAX_HANDLING_THREADS = 4, 1024
_HANDLER = 256 << 10  # bytes of stack that a signal's handler is taken to use at most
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
        self._handled: dict[int, deque[Handled]] = {}  # by tid, the latest thread last

    def expect(self, reader: TargetReader) -> None:
        """From now on a fatal signal waits until its process has been copied."""
        self._readers[reader.target.pid] = reader

    def watch(self, reader: TargetReader, tid: int) -> None:
        """Seize a thread. Any thread that it starts is seized automatically."""
        process = reader.target
        assert isinstance(process, LiveProcess)
        if (thread := process.threads.get(tid)) and thread not in self._seized:
            self._seized.add(thread)
            self.expect(reader)
            self.interrupter.seize(process.pid, tid)

    def victim(self, stop: ptrace.Stop) -> TargetReader | None:
        """The process that this signal will end, unless its crash has been reported."""
        if stop.signal in fatal_signals.DUMPING_CORE:
            with ignored(OSError, LookupError):
                status, (code, _) = proc.status(stop.tid), ptrace.signal_details(stop.tid)
                reader = self._readers[int(status["Tgid"])]
                if fatal_signals.is_fatal(status, stop.signal, code):
                    return None if reader in self._crashed else reader
        return None

    def let_go(self, stop: ptrace.Stop) -> None:
        """Resume a thread with its signal. It stays seized, unless that would keep it alive."""
        is_in_the_way = False
        try:
            if stop.signal in fatal_signals.DUMPING_CORE:
                with ignored(OSError, LookupError):
                    status = proc.status(stop.tid)
                    code, address = _details(stop.tid, status)
                    if fatal_signals.is_fatal(status, stop.signal, code):
                        is_in_the_way = fatal_signals.inner_pid(status) == 1
                    else:
                        self._remember(stop, code, address)
        finally:
            (ptrace.release if is_in_the_way else ptrace.resume)(stop)

    def report(self, reader: TargetReader, stop: ptrace.Stop) -> None:
        """Send all stacks while the thread is stopped.

        The signal is passed on even if this fails.
        """
        assert self.sampler
        self._crashed.add(reader)
        options, pid = reader.options, reader.target.pid
        reader.options = options._replace(extras=options.extras._replace(locals=self._with_locals))
        try:
            fatal = Fatal(pid, stop.tid, stop.signal, *_details(stop.tid, proc.status(stop.tid)))
            snapshots = tuple(self._snapshots(reader, stop.tid))
            handled = tuple(each for s in snapshots for each in self._handled.pop(s.tid, ()))
            self.sampler.announce(reader.image())
            home = reader.target.home()
            self.sampler.tell(fatal._replace(snapshots=snapshots, handled=handled, home=home))
        except Exception:
            _log.exception("copying process %d at its crash failed", pid)
            self.sampler.tell(
                Note(
                    f"Thread {stop.tid} of process {pid} got {signal_name(stop.signal)}, but its"
                    " stacks could not be copied. Record again with --log FILE to see why."
                )
            )
        finally:
            reader.options = options

    def _remember(self, stop: ptrace.Stop, code: int | None, address: int) -> None:
        arch = host_architecture()
        if (kernel := ptrace.registers(stop.tid, arch)) is None:
            return
        pc, sp = (
            kernel[arch.kernel_registers.index(arch.registers[n])] for n in (arch.pc, arch.sp)
        )
        own = self._handled.pop(stop.tid, None) or deque(maxlen=_MAX_HANDLED)
        own.append(Handled(stop.tid, stop.signal, code, address, pc, sp))
        self._handled[stop.tid] = own
        if len(self._handled) > _MAX_HANDLING_THREADS:
            del self._handled[next(iter(self._handled))]

    def _snapshots(self, reader: TargetReader, first: int) -> Iterator[Snapshot]:
        process = reader.target
        assert isinstance(process, LiveProcess)
        process.update_threads()
        process.refresh()
        others = [tid for tid in process.threads if tid != first]
        for tid in others:
            with ignored(OSError):
                if not process.threads[tid].sleep_line():  # a sleeping thread is not woken
                    self.interrupter.interrupt(process.pid, tid)
        reader.find_interpreter()
        deadline = time.monotonic() + _STOPPING
        for tid in first, *others:
            with ignored(OSError):  # the thread has ended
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
                native, handled = snapshot.native, self._handled.get(tid, ())
                if native and (is_first or handled):
                    native = _with_overflowed_stack(native, process, context, handled)
                if handled:
                    current = (e for e in handled if _may_be_current(e, process, context, native))
                    self._handled[tid] = deque(current, _MAX_HANDLED)
                if native and (is_first or handled or self._with_locals):
                    native = native._replace(pointees=_pointees(native, process.memory))
                return snapshot._replace(native=native and native._replace(has_crashed=True))
        return None


def _details(tid: int, status: Mapping[str, str]) -> tuple[int | None, int]:
    """Like `ptrace.signal_details`, but translate the pid of a process that signalled itself."""
    code, address = ptrace.signal_details(tid)
    is_own = code is not None and code <= 0 and address == fatal_signals.inner_pid(status)
    return code, int(status["Tgid"]) if is_own else address


def _may_be_current(
    handled: Handled, process: LiveProcess, context: ThreadContext, native: NativeCopy | None
) -> bool:
    """False if the thread has gone on since that signal, as far as that shows without unwinding.

    The frame of a handler that is still running holds the signal's stack pointer, and then its
    program counter, which the kernel may have moved over a system call.
    """
    now = context.registers[process.arch.sp] if context.registers else None
    if now in (None, handled.sp) or handled.signal == signal.SIGABRT:  # `abort` never returns
        return True
    assert now is not None
    stacks = native.stacks if native else [Block(now, process.memory.read_some(now, _HANDLER))]
    saved = [struct.pack("<QQ", handled.sp, (handled.pc + step) % 2**64) for step in (0, -2, 4)]
    return any(words in content for _, content in stacks for words in saved)


def _with_overflowed_stack(
    native: NativeCopy, process: LiveProcess, context: ThreadContext, handled: Sequence[Handled]
) -> NativeCopy:
    """Add the innermost part of the thread's own stack, if the usual copy has missed it.

    That happens if a large frame has put the stack pointer far beyond the end of the stack, or if
    a handler runs on an alternate stack while the thread's own is deeper than one copy.
    """
    own, memory, first = context.stack_range, process.memory, native.stacks[0]
    now = context.registers[process.arch.sp] or 0
    # A handler's frame on the stack holds the stack pointer at which its signal came.
    saved = (each.sp for each in handled if each.sp.to_bytes(WORD, "little") in first.content)
    for sp in (now, *saved) if own else ():
        assert own
        if any(0 <= sp - start < len(content) for start, content in native.stacks):
            continue
        if sp >= own.stop or (sp < own.start and memory.read_some(sp, 1)):
            continue  # it is on some other stack
        lowest = max(sp - process.arch.red_zone, own.start)
        pages = range(lowest & -PAGE, own.stop, PAGE)
        unreadable = bisect.bisect(pages, False, key=lambda page: bool(memory.read_some(page, 1)))
        start = max(lowest, pages.start + unreadable * PAGE)
        if content := memory.read_some(start, min(own.stop - start, MAX_STACK)):
            stacks = (first,) * bool(first.content) + (Block(start, content),)
            return native._replace(stacks=stacks, truncated=own.stop - start > MAX_STACK)
    return native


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
    """Copy what C variables may point to, since gdb reads them only after the process has gone."""
    words = [value or 0 for value in native.registers]
    for start, content in native.stacks:
        words += whole_words(content[-start % 8 :][:_SEARCHED])
    addresses = list(dict.fromkeys(word for word in words if PAGE <= word < 1 << 52))
    blocks = (Block(at, memory.read_some(at, _POINTEE)) for at in addresses[:_MAX_POINTEES])
    return (Block(0, b""), *(block for block in blocks if block.content))
