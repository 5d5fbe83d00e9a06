"""Copy the threads that gdb has stopped, and resume them."""

from __future__ import annotations

import errno
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

from gdbprof.arch.architecture import RESTARTING
from gdbprof.engines.attached.debugger import JOB_SIGNALS, Debugger, GdbStop
from gdbprof.engines.probe.bias import BiasWatch
from gdbprof.engines.sampler import Copied, Outcome, Request, Unwanted, failed, is_wanted
from gdbprof.gdb.link import GdbMemory
from gdbprof.gdb.mi import GdbLost
from gdbprof.linux.threads import LiveThread
from gdbprof.model.log import ignored
from gdbprof.model.memory import PAGE, SPAN, page_ranges
from gdbprof.model.samples import State
from gdbprof.model.snapshots import CutCall, Event, ThreadContext
from gdbprof.targets.linux_process import LinuxProcess
from gdbprof.targets.reader import ThreadCopy

_MAX_PAGES = 4096


class PendingStop(NamedTuple):
    request: Request
    number: int  # gdb's number for the thread
    since: float
    sent: float  # when the latest interrupt was sent
    was_running: bool  # when it was last looked at, on its own CPU
    waits_for_cpu: bool
    is_preempted: bool


def process_of(request: Request) -> LinuxProcess:
    assert isinstance(request.reader.target, LinuxProcess)
    return request.reader.target


def context_of(process: LinuxProcess, tid: int, kernel: list[int]) -> ThreadContext:
    """Build a stopped thread's context. Its registers also tell whether the stop woke it."""
    context = process.arch.kernel_context(State.RUNNING, kernel, None, process.memory)
    if thread := process.threads.get(tid):
        pointer = context.thread_pointer or thread.thread_pointer or process.pointer_by_id(tid)
        thread.thread_pointer = pointer
        stack_range = process.located(tid).stack_range
        context = context._replace(thread_pointer=pointer, stack_range=stack_range)
        process.remember_sleep(tid, context)
    is_asleep = context.result in (*RESTARTING, -errno.EINTR)
    return context._replace(state=State.SLEEPING) if is_asleep else context


class PagedCopier:
    """Each read through gdb is a round trip, so a thread's usual pages are fetched in one."""

    def __init__(self) -> None:
        self._pages: weakref.WeakKeyDictionary[LiveThread, set[int]] = weakref.WeakKeyDictionary()

    def copy(self, request: Request, context: ThreadContext) -> ThreadCopy:
        process = process_of(request)
        memory, thread = process.memory, process.located(request.tid)
        ranges = page_ranges(self._pages.get(thread, ()))
        memory.begin()
        try:
            if ranges and isinstance(memory.behind, GdbMemory):
                spans = b"".join(SPAN.pack(each.start, len(each)) for each in ranges)
                for each, content in zip(ranges, memory.behind.read_each(spans), strict=False):
                    memory.put(each.start, content[: len(content) & -PAGE])
            return request.reader.copy(context)
        finally:
            memory.end()
            self._pages[thread] = memory.used if len(memory.used) < _MAX_PAGES else set()


class Stops:
    def __init__(self, debugger: Debugger, idle: bool, tell: Callable[[Event], None]) -> None:
        self.asked: dict[int, PendingStop] = {}  # by tid
        self.outcomes: list[Outcome] = []
        self.processes: weakref.WeakValueDictionary[int, LinuxProcess]
        self.processes = weakref.WeakValueDictionary()
        self.copier = PagedCopier()
        self.on_job_stop: Callable[[int, str], None] = lambda pid, name: None
        self.on_stuck: Callable[[int], None] = lambda pid: None  # only a detach can resume it
        self._debugger = debugger
        self._idle = idle
        self._tell = tell
        self._bias = BiasWatch()

    def serve(self, seconds: float = 0.0) -> None:
        """Copy and resume every stopped thread. Wait up to `seconds` for one to stop."""
        debugger = self._debugger
        debugger.wait(seconds)
        while debugger.stops:
            self._serve(debugger.stops.popleft())
            debugger.wait(0)

    def _serve(self, stop: GdbStop) -> None:
        asked = context = None
        with ignored(OSError, StopIteration):  # the thread was killed, or gdb refused
            arch = next(iter(self.processes.values())).arch
            pid, tid, kernel = self._debugger.link.registers(stop.number, arch)
            if stop.signal in JOB_SIGNALS:
                self.on_job_stop(pid, stop.signal)
                return
            if self._debugger.must_detach_to_die(pid, stop):
                self.on_stuck(pid)
                return
            if process := self.processes.get(pid):
                context = context_of(process, tid, kernel)
                if not stop.signal and context.result == -errno.EINTR:
                    self._tell(CutCall(context.syscall))
                if asked := self.asked.pop(tid, None):
                    self.outcomes.append(self._copy(asked, context))
        if not self._debugger.resume(stop) and (stuck := self._debugger.pid_of(stop.number)):
            self.serve()
            self.on_stuck(stuck)
        if asked and context and (asked.was_running or context.state is State.RUNNING):
            asked.request.pause += time.monotonic() - asked.since
            with ignored(OSError):
                thread = process_of(asked.request).located(asked.request.tid)
                if not asked.is_preempted and (
                    note := self._bias.add(thread, bool(context.syscall))
                ):
                    self._tell(note)

    def _copy(self, asked: PendingStop, context: ThreadContext) -> Outcome:
        request, process = asked.request, process_of(asked.request)
        if asked.was_running:
            context = context._replace(state=State.RUNNING, waits_for_cpu=asked.waits_for_cpu)
        try:
            if is_pinned := process.has_unloaded:
                process.refresh()
            copy = self.copier.copy(request, context)
        except (GdbLost, OSError):
            self.asked[request.tid] = asked
            raise
        except Exception:
            return failed(request, context)
        if context.state is State.SLEEPING and not is_wanted(self._idle, copy.gil):
            return Unwanted(request, None)
        return Copied(request, copy, process.mappings, is_pinned)
