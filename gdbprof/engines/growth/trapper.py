"""Give traps to the threads that make memory grow, and page-fault events if allowed."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable

from gdbprof.arch import host_architecture
from gdbprof.engines.capture.traps import Traps
from gdbprof.engines.growth.process import GrowingProcess
from gdbprof.engines.growth.thread import FaultStops, TrappedThread
from gdbprof.linux.faults import FaultEvents, Ring
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.snapshots import Note

_MOST_THREADS = 64
_MOST_EVENTS = 0.25  # of the descriptors that the probe may have
_NO_FAULTS = (
    "Memory growth is estimated from RSS, because page faults cannot be sampled here"
    " (perf_event_open: {}). `gdbprof doctor` says how to allow perf events."
)


class Trapper:
    def __init__(
        self,
        library: ctypes.PyDLL,
        stops: FaultStops,
        may_use_perf: bool,
        tell: Callable[[Note], None],
    ) -> None:
        self.traps, self._stops = Traps(library), stops
        self.faults: FaultEvents | None = None
        try:
            self.faults = FaultEvents(host_architecture()) if may_use_perf else None
        except OSError as error:
            tell(Note(_NO_FAULTS.format(error.strerror)))
        self._rings: dict[int, Ring | None] = {}  # by CPU, for each that has a catching thread
        self.threads: dict[int, TrappedThread] = {}  # by tid
        self._closing: list[TrappedThread] = []

    @property
    def has_room(self) -> bool:
        """True while there are traps to spare for threads that have not faulted yet."""
        return len(self.threads) < _MOST_THREADS // 2

    def trapped(self, owner: GrowingProcess, tid: int, period: int, now: float) -> TrappedThread:
        """Give a thread traps, unless it has some. Raises OSError if the thread has ended."""
        if found := self.threads.get(tid):
            return found
        if len(self.threads) >= _MOST_THREADS:
            self.drop(min(self.threads.values(), key=lambda each: each.owner.hot.get(each.tid, 0)))
        has_switches = self.faults is not None and self.faults.sees_kernel
        each = self.threads[tid] = TrappedThread(owner, tid, self.traps, self._stops, has_switches)
        each.set_traps(now)
        cpus = os.sched_getaffinity(tid)
        events = len(cpus) + sum(len(other.events) for other in self.threads.values())
        if self.faults and events <= _MOST_EVENTS * os.sysconf("SC_OPEN_MAX"):
            for ring in filter(None, map(self.reach, cpus)):
                with ignored(OSError):  # without an event, growth is estimated
                    each.events[ring.cpu] = self.faults.open(tid, ring, period)
        return each

    def reach(self, cpu: int) -> Ring | None:
        """Start the thread that springs traps on that CPU, and give its ring if it has one."""
        if cpu not in self._rings:
            try:
                ring = Ring(cpu) if self.faults else None
            except OSError as error:
                log_ignored(error)
                ring = None
            has_thread = self.traps.start(cpu, *(ring.address, ring.fd) if ring else ())
            self._rings[cpu] = ring if has_thread else None
        return self._rings[cpu]

    def drop(self, each: TrappedThread) -> None:
        del self.threads[each.tid]
        if not each.close():
            self._closing.append(each)

    def drop_ended(self) -> None:
        self._closing = [each for each in self._closing if not each.close()]
        for each in list(self.threads.values()):
            if each.owner.process.threads.get(each.tid) is not each.thread:
                self.drop(each)

    def release(self, owner: GrowingProcess) -> bool:
        """Drop a process's threads. False if a trap may still read one of its descriptors."""
        for each in [each for each in self.threads.values() if each.owner is owner]:
            self.drop(each)
        self._closing = [each for each in self._closing if not each.close()]
        return all(each.owner is not owner for each in self._closing)
