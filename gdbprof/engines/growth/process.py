"""Poll one process's resident size, and find out which of its threads are faulting."""

from __future__ import annotations

import mmap
import os
import random
import time
from collections.abc import Callable

from gdbprof.engines.growth.pages import SampledPages
from gdbprof.engines.probe.resident import ResidentMeter
from gdbprof.linux import proc, resident
from gdbprof.linux.resident import Sizes
from gdbprof.model.growth import Release
from gdbprof.model.log import ignored
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader

_FALL = 256 << 10  # bytes by which the size must fall for a reading to be sent at once
_STEP = 16 << 10, 128 << 10  # the range of the growth, in bytes, that prompts a sample
_FEW_THREADS = 4
_HOT = 5.0  # seconds for which a thread counts as one that faults
_SHARE = 0.02  # of the time, for reading all threads, and again for measuring inherited memory
_INHERITED_GAP = 0.05  # seconds, at least


class GrowingProcess:
    """One process's memory.

    The methods raise OSError once the process has ended. After an exec, make a new instance.
    """

    def __init__(
        self,
        reader: TargetReader,
        meter: ResidentMeter,
        epoch: float,
        tell: Callable[[Release], None],
    ) -> None:
        assert isinstance(reader.target, LiveProcess)
        self.reader, self.process, self.pid = reader, reader.target, reader.target.pid
        self.program = self.process.program
        self._meter, self._tell = meter, tell
        self._tid = proc.live_thread(self.pid)
        stat = proc.stat(self.pid)
        self._is_forked, self._faults, self._faults_charged = stat.has_not_execed, 0, 0
        self.pages = SampledPages(self.pid, self._tid, epoch)
        try:
            self.statm = os.open(f"/proc/{self._tid}/statm", os.O_RDONLY)
        except OSError:
            self.pages.map.close()
            raise
        self.sizes = self._floor = self._top = Sizes(0, 0)
        self.changed_at = 0.0
        self._step = 0
        self._counts: dict[int, int] = {}  # by thread, its faults when they were last read
        self.hot: dict[int, float] = {}  # by thread, when it was last seen to have faulted
        self._next_scan = self._next_inherited = 0.0
        self._faults_measured = -1

    def close(self) -> None:
        os.close(self.statm)
        self.pages.map.close()

    def begin(self) -> None:
        """Take the baseline: memory that the process already has is not growth."""
        self.poll(time.monotonic())
        self.faulting_threads()
        self.hot.clear()
        self.charge(self.sizes)
        self._meter.read(self.pid)

    def poll(self, now: float) -> None:
        sizes = resident.parse_statm(os.pread(self.statm, 128, 0))
        if self._is_forked:  # copy-on-write leaves the resident size as it is
            before, self._faults = self._faults, self.process.stat().faults
            self.changed_at = now if self._faults != before else self.changed_at
            self._measure_inherited(now)
        if sizes != self.sizes:
            self.sizes, self.changed_at = sizes, now
            self._floor = Sizes(*map(min, self._floor, sizes))
            self._top = Sizes(*map(max, self._top, sizes))
            if sum(self._top) - sum(sizes) >= _FALL:
                self._top = sizes
                self._meter.read(self.pid)
                self.pages.suspect()
        for release in self.pages.check():
            self._tell(release)

    def finish(self) -> None:
        self._next_inherited = 0.0
        self.poll(time.monotonic())
        for release in self.pages.check(is_last=True):
            self._tell(release)

    def is_due(self, beyond: int = 0) -> bool:
        """True if the process has grown enough for a sample, not counting `beyond` bytes."""
        copied = (self._faults - self._faults_charged) * mmap.PAGESIZE
        return max(sum(self.sizes) - sum(self._floor), copied) >= beyond + self._step

    def has_grown_since(self, size: int) -> bool:
        """True if the process has grown since a sample at which its resident size was `size`."""
        return sum(self.sizes) > size or self._faults > self._faults_charged

    def charge(self, sizes: Sizes) -> int:
        """A sample stands for the growth up to these sizes.

        For a forked process, returns the faults since the last call as bytes of small pages.
        """
        faults, self._faults_charged = self._faults - self._faults_charged, self._faults
        self._floor, self._step = sizes, random.randint(*_STEP)
        return faults * mmap.PAGESIZE

    def faulting_threads(self) -> dict[int, int]:
        """By thread, its page faults since they were last read. Those with none are left out."""
        began, found = time.monotonic(), {}
        self.hot = {tid: last for tid, last in self.hot.items() if last > began - _HOT}
        reads_all = began >= self._next_scan or len(self.process.threads) <= _FEW_THREADS
        for tid in list(self.process.threads if reads_all else self.hot):
            if faults := self.new_faults(tid):
                found[tid] = faults
        if reads_all:
            self._counts = {t: n for t, n in self._counts.items() if t in self.process.threads}
            self._next_scan = began + (time.monotonic() - began) / _SHARE
        return found

    def new_faults(self, tid: int) -> int:
        """A thread's page faults since they were last read; zero if the thread has ended."""
        with ignored(OSError):
            if thread := self.process.threads.get(tid):
                before, self._counts[tid] = self._counts.get(tid, 0), thread.stat().faults
                if self._counts[tid] > before:
                    self.hot[tid] = time.monotonic()
                    return self._counts[tid] - before
        return 0

    def _measure_inherited(self, now: float) -> None:
        if now >= self._next_inherited and self._faults != self._faults_measured:
            self._faults_measured = self._faults
            with ignored(FileNotFoundError):  # before Linux 4.14
                self._meter.read(self.pid, resident.inherited(self._tid))
            self._next_inherited = now + max((time.monotonic() - now) / _SHARE, _INHERITED_GAP)
