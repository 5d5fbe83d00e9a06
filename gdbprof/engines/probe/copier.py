"""Copy a local thread, and prove by its run count that it held still meanwhile.

A sleeper may wake, and an idle CPU may take a preempted thread. If only short copies succeeded,
deep stacks and short sleeps would lose their share. So once a thread has got away, the pages that
its copies need are fetched in one system call. It must hold still only for that, and the walk
through its frames is made on the fetched pages.
"""

from __future__ import annotations

import contextlib
import itertools
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gdbprof.engines.sampler import Copied, Request
from gdbprof.linux.threads import LiveThread
from gdbprof.model.log import ignored
from gdbprof.model.memory import PAGE, SPAN, WORD, page_runs
from gdbprof.model.snapshots import ThreadContext
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import ThreadCopy

_FIRST_COPIES = 16  # of a process; until then it may unload libraries without our knowing
_UNPINNED_ATTEMPTS = 2  # with many mappings; one change to them must not cost a long pause
_MEMORY = 5.0  # seconds for which a plan, and a page in it, outlast their last use
_FEW_CHUNKS = 16
_MAX_PAGES, _MAX_RUNS = 8192, 1024


def process_of(request: Request) -> LiveProcess:
    assert isinstance(request.reader.target, LiveProcess)
    return request.reader.target


class _Plan:
    """The pages that a thread's copies have needed lately."""

    def __init__(self) -> None:
        self.needed_at = time.monotonic()  # when the thread last got away
        self.chunks: list[range] = []  # of a deep Python stack, for as long as they suffice
        self._used: dict[int, float] = {}
        self._set([])

    def revise(self, used: set[int], lost: range) -> None:
        now, before = time.monotonic(), self._used.keys() - ()
        times = {
            page: last
            for page, last in self._used.items()
            if last > now - _MEMORY and page not in lost
        }
        self._used = times | dict.fromkeys(used, now)
        if self._used.keys() != before:
            latest = sorted(self._used, key=self._used.__getitem__)[-_MAX_PAGES:]
            self._set(page_runs(latest)[:_MAX_RUNS])

    def _set(self, runs: list[range]) -> None:
        self.runs = runs
        self.spans = b"".join(SPAN.pack(run.start, len(run)) for run in runs)
        self.size = sum(map(len, runs))


class Fetched(NamedTuple):
    """A plan's pages, as they were while the thread held still."""

    plan: _Plan
    content: bytes
    chunks: Sequence[tuple[int, bytes]] = ()  # further pages, each stretch with its address


class Copier:
    def __init__(self) -> None:
        self._copies: weakref.WeakKeyDictionary[LiveProcess, int] = weakref.WeakKeyDictionary()
        self._plans: weakref.WeakKeyDictionary[LiveThread, _Plan] = weakref.WeakKeyDictionary()
        self._replayed: Fetched | None = None

    @property
    def is_replaying(self) -> bool:
        return self._replayed is not None

    def copy_stopped(self, request: Request, context: ThreadContext) -> Copied:
        process, is_pinned = process_of(request), False
        if self._may_swap_libraries(request):
            if process.has_many_mappings and request.attempt <= _UNPINNED_ATTEMPTS:
                copy = request.reader.copy(context)
                if process.still_maps(_words_of(copy)):
                    return Copied(request, copy, process.mappings, is_pinned=False)
            with ignored(OSError):
                process.refresh()
                process.located(request.tid)
                is_pinned = True
        return Copied(request, request.reader.copy(context), process.mappings, is_pinned)

    def copy_still(self, request: Request, context: ThreadContext, runs: bytes) -> Copied | None:
        """For a thread that is off its CPU, and had that run count then. None if it ran."""
        process = process_of(request)
        thread = process.located(request.tid)
        if not self._replayed and (fetched := self.fetch(process, thread)):
            plan, pointer = fetched.plan, context.thread_pointer
            # Walking a deep stack's chunks takes long enough for another CPU to take the thread.
            extents = plan.chunks or list(map(_pages_of, request.reader.frame_chunks(pointer)))
            plan.chunks = extents if len(extents) > _FEW_CHUNKS else []
            spans = b"".join(SPAN.pack(each.start, len(each)) for each in extents[:_MAX_RUNS])
            content = process.memory.behind.gather(spans, sum(map(len, extents[:_MAX_RUNS])))
            if thread.run_count() != runs:
                plan.needed_at = time.monotonic()
                return None
            with self.replaying(process, fetched._replace(chunks=_split(content, extents))):
                copied = self.copy_still(request, context, runs)
                if process.memory.misses:
                    plan.chunks = []
                return copied
        copied = self.copy_stopped(request, context)
        if thread.run_count() == runs:
            return copied
        self.plan_for(thread)
        # Without a look at the mappings while it held still, a library may have come and gone.
        if self._replayed and not process.memory.misses and not process.has_unloaded:
            return copied._replace(is_pinned=False)
        return None

    def plan_for(self, thread: LiveThread) -> None:
        """The thread has got away, or is likely to."""
        plan = self._plans.get(thread) or self._plans.setdefault(thread, _Plan())
        plan.needed_at = time.monotonic()

    def fetch(self, process: LiveProcess, thread: LiveThread) -> Fetched | None:
        """None if the thread has no plan. The caller must show that it held still meanwhile."""
        plan = self._plans.get(thread)
        if plan is None or time.monotonic() > plan.needed_at + _MEMORY:
            self._plans.pop(thread, None)
            return None
        return Fetched(plan, process.memory.behind.gather(plan.spans, plan.size))

    @contextlib.contextmanager
    def replaying(self, process: LiveProcess, fetched: Fetched) -> Iterator[None]:
        """Meanwhile the process's memory reads as it was fetched, as far as it was."""
        memory, left, lost = process.memory, memoryview(fetched.content), range(0)
        memory.begin()
        for run in fetched.plan.runs:
            memory.put(run.start, left[: len(run)])
            if len(left) < len(run):  # it has been unmapped
                lost = run[len(left) :]
                break
            left = left[len(run) :]
        in_chunks: set[int] = set()
        for start, content in fetched.chunks:
            memory.put(start, content)
            in_chunks.update(range(start, start + len(content), PAGE))
        self._replayed = fetched
        try:
            yield
        finally:
            self._replayed = None
            memory.end()
            fetched.plan.revise(memory.used - in_chunks, lost)

    def _may_swap_libraries(self, request: Request) -> bool:
        """Where one library can take another's place, only a look during the pause will do."""
        process = process_of(request)
        copies = self._copies[process] = self._copies.get(process, 0) + 1
        return request.attempt > 1 or process.has_unloaded or copies <= _FIRST_COPIES


def _split(content: bytes, extents: Sequence[range]) -> list[tuple[int, bytes]]:
    """What was gathered ends early if a stretch has been unmapped."""
    offsets = itertools.accumulate(map(len, extents), initial=0)
    pieces = ((e.start, content[at : at + len(e)]) for e, at in zip(extents, offsets, strict=False))
    return [piece for piece in pieces if piece[1]]


def _words_of(copy: ThreadCopy) -> set[int]:
    """Every address of code that unwinding can come upon is among them."""
    words = set(filter(None, copy.context.registers))
    for start, content in copy.stacks:
        aligned = memoryview(content)[-start % WORD :]
        words.update(aligned[: len(aligned) & -WORD].cast("Q"))
    return words


def _pages_of(extent: range) -> range:
    return range(extent.start & -PAGE, (extent.stop + PAGE - 1) & -PAGE)
