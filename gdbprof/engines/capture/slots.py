"""Hand a plan to the C library, and read its result."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct

from gdbprof.arch import host_architecture
from gdbprof.engines.capture import library
from gdbprof.engines.capture.plan import Capture, Guard, Look, Observer, Place, Plan, Stopped
from gdbprof.linux.threads import LiveThread
from gdbprof.model.chains import FrameChain
from gdbprof.model.memory import PAGE, SPAN, WORD

_FIRST_CAPACITY, _MAX_CAPACITY = 1 << 10, 1 << 14  # pages; those that stay unused cost nothing
_HAZARD, _PLACE = struct.Struct("6Q"), struct.Struct("3Q")
_NUMBERS = struct.Struct("8q10Q")  # the start of a result


class Slot:
    """Memory for one thread's plan and result. It keeps alive all that the C code points to."""

    def __init__(self, functions: ctypes.PyDLL) -> None:
        self._functions = functions
        self._slot = library.Slot()
        self._plan, self._result = self._slot.plan, self._slot.result
        self.address = ctypes.addressof(self._slot)
        self._loaded = Plan()
        arch, plan = host_architecture(), self._plan
        plan.sets = tuple(number for each in arch.register_sets for number in each)
        plan.sp_index = arch.kernel_registers.index(arch.registers[arch.sp])
        plan.result_index = arch.kernel_result
        self._reserve(_FIRST_CAPACITY)

    @property
    def status(self) -> int:
        return int(self._functions.capture_status(self.address))

    def load(self, plan: Plan, thread: LiveThread, cpu: int = -1) -> bool:
        """Store a plan.

        False if the library cannot watch this thread. `cpu` is where the thread was last seen.
        """
        if not (descriptors := thread.descriptors()):
            return False
        own, before = self._plan, self._loaded
        own.pid, own.tid, own.cpu = thread.pid, thread.tid, cpu
        own.schedstat, own.syscall, own.stat, own.sched = descriptors
        line, own.known_runs = plan.known or (None, b"")
        own.known_line = line or b""
        if plan.spans is not before.spans:
            own.spans, own.span_count = plan.spans, len(plan.spans) // SPAN.size
        if plan.stack != before.stack:
            own.wants_stack, own.stack = bool(plan.stack), plan.stack or ()
        if plan.chain != before.chain:
            own.chain = _chain(plan.chain)
        if plan.event is not before.event:
            own.ring, own.ring_page, own.sp_from_end = plan.event.ring if plan.event else (0, 0, 0)
        if plan.guard != before.guard or plan.gil != before.gil:
            own.guard = _guard(plan.guard, [number for test in plan.gil for number in test])
        self._loaded = plan
        return True

    def capture_now(self, observer: Observer) -> Capture:
        """Execute the plan once in the calling thread, which never stops the target."""
        self._functions.capture_now(self.address, observer.cpu, observer.last_switch)
        try:
            capture = self.capture()
        finally:
            if self._loaded.event:  # the slot must not keep the event of a thread that ends
                self._plan.ring, self._loaded = 0, self._loaded._replace(event=None)
        return capture._replace(look=capture.look._replace(delay=observer.delay))

    def capture(self) -> Capture:
        """Read the result, unless the status is STOPPING. Raises OSError if the thread ended."""
        status, result, plan = self.status, self._result, self._loaded
        if status == library.FAILED:
            raise OSError(result.error, os.strerror(result.error))
        if status == library.UNMOVED and plan.known:
            return Capture(Look(plan.known[1], plan.known[0]), is_unmoved=True)
        if status != library.CAPTURED:  # the thread ran on a CPU that was not captured
            return Capture(Look(b"", cpu=max(self._plan.cpu, 0)))
        numbers = _NUMBERS.unpack_from(result)
        _, cpu, is_here, gap, delay, sleeps, is_still, held = numbers[:8]
        holds_gil, code, position, depth, count, is_full = numbers[8:14]
        was_stopped, is_job_stop, has_signal, size = numbers[14:]
        look = Look(result.runs, result.line or None, cpu, bool(is_here), gap, delay / 1e9, sleeps)
        switch = stopped = None
        if plan.event and result.switch_size:
            switch = plan.event.parse(bytes(result.switch_record))
        if was_stopped:
            stopped = Stopped(result.registers[:size], bool(is_job_stop), bool(has_signal))
        place, pages = Place(bool(holds_gil), code, position), self._pages(count)
        if is_full and self._slot.capacity < _MAX_CAPACITY:
            self._reserve(4 * self._slot.capacity)
        return Capture(look, bool(is_still), pages, place, depth, switch, stopped, held / 1e9)

    def _pages(self, count: int) -> dict[int, bytes | memoryview]:
        buffer, start = self._buffer, 2 * WORD * self._slot.capacity
        content = memoryview(buffer[start : start + count * PAGE])
        return {
            address & -PAGE: b"" if address & library.UNREADABLE else content[at : at + PAGE]
            for at, address in zip(
                range(0, count * PAGE, PAGE),
                memoryview(buffer[: count * WORD]).cast("Q"),
                strict=True,
            )
            if not address & library.SKIPPED
        }

    def _reserve(self, capacity: int) -> None:
        """The buffer holds the pages' addresses, then the hash table, and then the pages."""
        slot = self._slot
        self._buffer = mmap.mmap(-1, capacity * (2 * WORD + PAGE), flags=mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._buffer))
        slot.capacity, slot.addresses = capacity, start
        slot.table, slot.pages = start + WORD * capacity, start + 2 * WORD * capacity


def _chain(chain: FrameChain | None) -> library.Chain:
    return library.Chain(*chain, len(chain.settled) // WORD) if chain else library.Chain()


def _guard(guard: Guard | None, gil: list[int]) -> library.Guard:
    if guard is None:
        return library.Guard(gil=tuple(gil))
    hazards = b"".join(_HAZARD.pack(*hazard.place, *hazard[1:]) for hazard in guard.hazards)
    cleared = b"".join(_PLACE.pack(*place) for place in guard.cleared)
    counts = len(guard.hazards), len(guard.cleared)
    return library.Guard(True, guard.sleeps, tuple(gil), hazards, counts[0], cleared, counts[1])
