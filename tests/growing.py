"""A make-believe process that grows in known ways, and writes what a probe would have seen."""

import random

from gdbprof.model.frames import Merge, NativeStack, PythonStack, Quality
from gdbprof.model.growth import Page, Release, Resident, Timing, Touch
from gdbprof.recording.growth import StoredTouch
from tests.recordings import HOLDING, MAIN, py

PAGE, MB, HUGE = 4096, 1 << 20, 2 << 20
_FAULT, _HUGE_FAULT = 2e-6, 2e-4  # seconds


class Growing:
    """`period` is the number of faults for each sampled one; without it, nothing samples faults."""

    def __init__(self, run, period=None, thread=MAIN, baseline=20 * MB, inherited=None):
        self.time, self.anonymous, self.mapped = 0.0, baseline, 0
        self._writer, self._period, self._thread = run.writer, period, thread
        self._faults, self._top = 0, 1 << 40
        self._sampled = {}  # the time of each sampled fault that is still resident, by address
        self.read(inherited)

    def read(self, inherited=None):
        self.time += 1e-6
        pid = self._thread.process.pid
        self._writer.add_memory(
            Resident(self.time, pid, self.anonymous, self.mapped, inherited=inherited)
        )

    def allocate(self, function, size, huge=False, page=Page.NEW, at=None, proven=True):
        """Touch that many bytes from end to end, and give their addresses."""
        if at is None:
            self._top += size + 8 * MB + random.Random(self._top).randrange(512) * PAGE
        start = address = self._top if at is None else at
        while address < start + size:
            step = HUGE if huge and not address % HUGE and address + HUGE <= start + size else PAGE
            self.time += _HUGE_FAULT if step == HUGE else _FAULT
            self.mapped += step * (page is Page.MAPPED)
            self.anonymous += step * (page is Page.NEW)
            self._faults += 1
            if self._faults == self._period:
                self._sampled[address] = self.time
                self.seen(
                    function, Timing.AT_FAULT if proven else Timing.AFTER_FAULT, address, page
                )
            address += step
        return range(start, start + size)

    def free(self, addresses, is_noticed=True):
        """If it is not noticed, the pages are in use again before anyone looks."""
        self.anonymous -= len(addresses)
        self.read()
        for address in [each for each in self._sampled if each in addresses]:
            since = self._sampled.pop(address)
            if is_noticed:
                pid = self._thread.process.pid
                self._writer.add_memory(Release(self.time + 1e-4, pid, address, since))
        self.time += 2e-4

    def seen(self, function, timing=Timing.GROWING, address=0, page=Page.UNKNOWN):
        """Sample the stack, which is in that function of the program's."""
        writer, self.time = self._writer, self.time + 1e-6
        stack = py("main", 1), py(function, 2 + len(function))
        merge = writer.merge_id(Merge(stack, Quality.EXACT, None), NativeStack(), PythonStack())
        faulted = self._faults * PAGE if address or not self._period else 0
        self._faults *= not faulted
        touch = Touch(self.time, timing, self.anonymous, self.mapped, faulted, address, page)
        ids = writer.thread_id(self._thread), writer.status_id(HOLDING), merge
        writer.add_memory(StoredTouch(*ids, touch))

    def end(self):
        self.anonymous = self.mapped = 0
        self.read()
