"""All that the probe keeps about one thread, and how a capture of it becomes a copy.

A capture is a set of pages. `TargetReader` then copies the thread from those pages as if they were
its memory. A page that the reader needs and the capture lacks is a miss. The copy then counts only
if the thread has still not run, and later plans include that page.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from gdbprof.engines.capture.plan import Capture, Guard, Place, Plan
from gdbprof.engines.capture.slots import Slot
from gdbprof.engines.probe.breakable import CallHistory
from gdbprof.engines.probe.classify import Found
from gdbprof.engines.probe.load import ThreadLoad
from gdbprof.engines.probe.pinning import Pinning
from gdbprof.engines.sampler import Copied, Request
from gdbprof.linux import proc
from gdbprof.linux.perf import SwitchEvent
from gdbprof.linux.threads import LiveThread
from gdbprof.model.mappings import Mapping
from gdbprof.model.memory import PAGE, SPAN, page_ranges
from gdbprof.model.samples import State
from gdbprof.model.snapshots import ThreadContext
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader

_LATELY = 5.0  # seconds
_FEW_PAGES, _MAX_PAGES = 32, 8192  # a plan drops no page until it has more than `_FEW_PAGES`
_MISS_WEIGHT, _MANY_MISSES = 0.1, 0.25  # for the moving share of captures that lacked a page


class _Reserve(NamedTuple):
    capture: Capture
    context: ThreadContext
    mappings: tuple[Mapping, ...]


class SampledThread:
    def __init__(self, reader: TargetReader, thread: LiveThread, pinning: Pinning) -> None:
        assert isinstance(reader.target, LiveProcess)
        self.reader, self.process, self.thread = reader, reader.target, thread
        self.pinning = pinning
        self.load = ThreadLoad()
        self.outweighs_us = False  # the thread's CPU weight would starve the probe
        self.slot: Slot | None = None  # while the capture threads watch it
        self.cpu = -1  # where it was last seen
        self.cpus: dict[int, float] = {}  # by CPU, when the thread was last seen there
        self.stat: proc.Stat | None = None  # as `locate` last read it
        self.known: tuple[bytes | None, bytes] | None = None  # the signature of its last copy
        self.last_plan = Plan()
        self._mappings = self.process.mappings  # as they were when `last_plan` was made
        self._history: CallHistory | None = None
        # Pages that captures have lacked, and when each was last used.
        self._pages: dict[int, float] = {}
        self._spans = b""
        self._miss_rate = 0.0
        self._volatile_at = self._got_away_at = -math.inf
        self.request: Request | None = None
        self.begin(None)

    def begin(self, request: Request | None) -> None:
        """Start a new sample, or finish the current one if `request` is None."""
        self.request = request
        # Looks so far, and copies that the thread spoiled by running.
        self.rounds = self.escapes = 0
        self.needs_visit = request is not None and request.attempt > 1
        self.is_out_of_reach = False  # no capture thread got its CPU
        self.fallback: tuple[Copied, Place] | None = None  # Python frames, if no stop is harmless
        self.reserve: _Reserve | None = None
        # The run count and the time at which its perf event was found empty.
        self.awaited: tuple[bytes, float] | None = None

    @property
    def first(self) -> Found | None:
        """What the first look for this sample found."""
        found = self.request.found if self.request else None
        return found if isinstance(found, Found) else None

    @property
    def history(self) -> CallHistory:
        if self._history is None or self._history.program != self.process.program:
            self._history = CallHistory(self.reader, self.process, self.thread)
        return self._history

    def seen_on(self, cpu: int, now: float) -> None:
        if cpu != self.cpu or len(self.cpus) > 1:
            self.cpus = {each: last for each, last in self.cpus.items() if last > now - _LATELY}
        self.cpu, self.cpus[cpu] = cpu, now

    def locate(self, now: float) -> None:
        """Read the thread's CPU and state. Raises OSError."""
        self.stat = self.thread.stat()
        self.seen_on(self.stat.cpu, now)

    def must_be_visited(self, now: float) -> bool:
        """True if no plan can predict which pages the thread's stack will need.

        Where a program has labels, they are the likely cause of misses. A capture at the tick
        still proves the stack then, and a visit follows only if the labels got away.
        """
        return (
            self.needs_visit
            or (self._misses_often(now) and not self.reader.has_labels)
            or self.reader.reads_objects(self.thread.thread_pointer)
            or self.pinning.is_needed(now)
        )

    def plan(self, event: SwitchEvent | None, guard: Guard | None) -> Plan:
        if (thread := self.process.located(self.thread.tid)) is not self.thread:
            raise ProcessLookupError(f"thread {thread.tid} has ended, and another has its id")
        chain, gil = self.reader.frame_chain(thread.thread_pointer)
        stack = self.reader.stack_extent(thread.thread_pointer, thread.stack_range)
        known = None if self.first else self.known
        self._mappings = self.process.mappings
        self.last_plan = Plan(self._spans, stack, chain, gil, event, guard, known)
        return self.last_plan

    @contextlib.contextmanager
    def replaying(self, capture: Capture) -> Iterator[None]:
        """Within this block, reads of the process's memory are served from the captured pages."""
        self.process.memory.begin(capture.pages)
        try:
            yield
        finally:
            self.process.memory.end()

    def copy(self, capture: Capture, context: ThreadContext) -> Copied | None:
        """Copy the thread from a capture. None if pages are missing, and the thread has run."""
        request, memory, now = self.request, self.process.memory, time.monotonic()
        assert request
        is_held = not capture.held  # the probe has captured it just now, and not a capture thread
        # Reading many scattered objects in place is faster than fetching their pages.
        is_live = is_held and self._is_volatile(now) and now > self._got_away_at + _LATELY
        if not is_live:
            memory.begin(capture.pages)
        try:
            if is_held:
                copied = self.pinning.copy(request, context, now)
            else:
                copied = Copied(request, self.reader.copy(context), self._mappings, False)
        finally:
            memory.end()
        is_whole = not (is_live or memory.missed)
        if not is_live:
            self._revise_pages(memory.used, memory.missed, now)
        if is_whole and not is_held:
            return copied
        if not capture.stopped and self.thread.run_count() == capture.look.runs:
            return copied
        if is_whole and not self.pinning.has_unloaded(now):
            return copied._replace(mappings=self._mappings, is_pinned=False)
        self.needs_visit, self._got_away_at = True, now
        self.keep_in_reserve(capture, context)
        return None

    def keep_in_reserve(self, capture: Capture, context: ThreadContext) -> None:
        """Remember the first capture that held still, in case no later look succeeds."""
        self.reserve = self.reserve or _Reserve(capture, context, self._mappings)

    def copy_reserve(self, with_labels: bool) -> Copied | None:
        """Copy the thread from the capture in reserve. None if that lacks a page."""
        if not (self.request and self.reserve) or self.pinning.has_unloaded(time.monotonic()):
            return None
        capture, context, mappings = self.reserve
        with self.replaying(capture):
            copy = self.reader.copy(context, with_labels)
        if self.process.memory.missed:
            return None
        return Copied(self.request, copy, mappings, is_pinned=False)

    def context_without_registers(self, waits: bool) -> ThreadContext:
        """A runnable thread's context that is enough for its Python frames."""
        pointer, stack = self.thread.thread_pointer, self.thread.stack_range
        return ThreadContext(State.RUNNING, (), "", None, pointer, stack, waits)

    def stopped_context(self, kernel: list[int], is_job_stop: bool, waits: bool) -> ThreadContext:
        """Build the thread's context from the registers that a ptrace stop has shown."""
        process, thread = self.process, self.thread
        state = State.STOPPED if is_job_stop else State.RUNNING
        memory = process.memory.behind
        context = process.arch.kernel_context(state, kernel, thread.stack_range, memory)
        thread.thread_pointer = context.thread_pointer or thread.thread_pointer
        waits = waits and not is_job_stop
        return context._replace(waits_for_cpu=waits, thread_pointer=thread.thread_pointer)

    def _is_volatile(self, now: float) -> bool:
        """True if the thread's copies read different pages each time, as for asyncio tasks."""
        return self._misses_often(now) or self.reader.reads_objects(self.thread.thread_pointer)

    def _misses_often(self, now: float) -> bool:
        """True if many of the thread's captures have lately lacked a page."""
        return now < self._volatile_at + _LATELY

    def _revise_pages(self, used: set[int], missed: set[int], now: float) -> None:
        pages, count = self._pages, len(self._pages)
        self._miss_rate += _MISS_WEIGHT * (bool(missed) - self._miss_rate)
        if self._miss_rate > _MANY_MISSES:
            self._volatile_at, self._miss_rate = now, 0.0
        pages.update(dict.fromkeys(missed | (used & pages.keys()), now))
        if len(pages) > _FEW_PAGES:
            latest = sorted(pages, key=pages.__getitem__)[-_MAX_PAGES:]
            self._pages = {page: pages[page] for page in latest if pages[page] > now - _LATELY}
        if missed or len(self._pages) != count:
            ranges = page_ranges(page for page in self._pages if page >= PAGE)
            self._spans = b"".join(SPAN.pack(each.start, len(each)) for each in ranges)
