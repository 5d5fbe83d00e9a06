"""Read a recording as if its samples were blocks of memory, weighted in bytes.

Every filter, tree and format then works on memory as it does on time. What is special about a
block shows as a marker in its stack, so that no output can lose it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from gdbprof.growth.account import Backing, Block, Certainty
from gdbprof.growth.ledger import Ledger
from gdbprof.growth.sizes import readings_by_process, shutdowns
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Frame, Kind, Quality, marker
from gdbprof.model.growth import Release
from gdbprof.model.samples import NO_TRAITS, Process, RunFacts, Status, Thread
from gdbprof.recording.database import PAGE_ROWS, Database
from gdbprof.recording.growth import StoredTouch
from gdbprof.recording.reader import Columns, Grade, RecordingReader, open_recording

ESTIMATED, LATER = marker("estimated"), marker("grew shortly before this")
COPIED, MAPPED = marker("copy-on-write"), marker("file or shared memory")
UNSEEN = marker("no stack was sampled")
MARKERS = (ESTIMATED, LATER, COPIED, MAPPED)
_PIECE = 1 << 30  # bytes of one sample, since the HTML page has weights of 32 bits
_BACKING_MARKERS = {Backing.ANONYMOUS: (), Backing.COPIED: (COPIED,), Backing.MAPPED: (MAPPED,)}
_CERTAINTY_MARKERS = {
    Certainty.EXACT: (),
    Certainty.ESTIMATED: (ESTIMATED,),
    Certainty.LATER: (LATER,),
}


class _Growth(NamedTuple):
    """The growth of one process."""

    ledger: Ledger
    touches: list[StoredTouch]
    shutdown: float | None


def open_by_bytes(
    path: Path, redact: bool, measure: str, times_in: Callable[[RunFacts], tuple[float, float]]
) -> ByteWeighted:
    """`measure` is "end", "peak" or "touched". `times_in` gives the selected time of a run."""
    database = Database(path)
    try:
        return ByteWeighted(database, redact, measure, times_in)
    except BaseException:
        database.close()
        raise


class ByteWeighted(RecordingReader):
    """A reader whose samples are blocks of memory. It cannot be refreshed once it is open."""

    def __init__(
        self,
        database: Database,
        redact: bool,
        measure: str,
        times_in: Callable[[RunFacts], tuple[float, float]],
    ) -> None:
        # First, so that every id in the ledgers is among those that are loaded next.
        stat = database.path.stat()
        growths = _growths(database.path, (stat.st_ino, stat.st_size, stat.st_mtime_ns))
        super().__init__(database, redact)
        self.is_estimate = not any(
            each.touch.timing.is_of_fault for growth in growths.values() for each in growth.touches
        )
        self.blocks: dict[int, Block] = {}  # by merge, the first; the others are of its sort
        self._merge_of: dict[tuple[int, Backing, Certainty], int] = {}
        self._marker_ids: dict[Frame, int] = {}
        self._nodes: dict[tuple[int, int], int] = {}
        self._rows: list[tuple[int, ...]] = []
        start, end = times_in(self.facts)
        for pid, (ledger, touches, shutdown) in growths.items():
            if measure == "touched":
                sizes = ledger.touched()
            elif measure == "peak":
                sizes = ledger.held(ledger.peak_time(start, end))
            else:
                sizes = ledger.held(end if shutdown is None else min(end, shutdown))
            for block, size in sizes.items():
                thread, status, merge = (
                    self._unsampled_ids(pid) if block.touch is None else touches[block.touch][:3]
                )
                time, merge = round(block.time * 1e6), self._marked(merge, block)
                piece = max(_PIECE, size >> 10)
                for start_at in range(0, size, piece):
                    weight = min(size - start_at, piece)
                    self._rows.append((time, len(self._rows), thread, status, merge, 0, weight))
        self._rows.sort()
        self.sample_count = len(self._rows)

    @property
    def unit(self) -> float:
        return 1.0

    def columns(self, after: int = 0) -> Iterator[Columns]:
        for start in range(after, len(self._rows), PAGE_ROWS):
            yield Columns(*zip(*self._rows[start : start + PAGE_ROWS], strict=True))

    def _unsampled_ids(self, pid: int) -> tuple[int, int, int]:
        """The ids for growth during which no thread of the process was sampled."""
        known = [each for each in self.processes.values() if each.pid == pid]
        thread = Thread(known[-1] if known else Process(pid, ""), pid)
        if self.threads.get(len(self.threads)) != thread:
            self.threads[len(self.threads) + 1] = thread
            new = len(self.statuses) + 1
            self.statuses[new], self.traits[new], self.spans[new] = Status(), NO_TRAITS, ()
            self.causes[new], self.locks[new] = None, ()
        return len(self.threads), len(self.statuses), 0

    def _marked(self, merge: int, block: Block) -> int:
        """A new merge that is the given one with the block's markers."""
        key = merge, block.backing, block.certainty
        if key not in self._merge_of:
            stacks, verdict_ids, verdicts = self.merges
            doubt = _CERTAINTY_MARKERS[block.certainty] if merge else (UNSEEN,)
            node = stacks[merge]
            if self.is_estimate:  # one marker at the root then says it for all
                node, doubt = self._rooted(node), () if doubt == (ESTIMATED,) else doubt
            for frame in *doubt, *_BACKING_MARKERS[block.backing]:
                node = self._child(node, self._marker_id(frame))
            if not merge:
                verdicts[len(verdicts) + 1] = Grade(Quality.PARTIAL, None)
            stacks.append(node)
            verdict_ids.append(verdict_ids[merge] if merge else len(verdicts))
            self._merge_of[key] = len(stacks) - 1
            self.blocks[len(stacks) - 1] = block
        return self._merge_of[key]

    def _rooted(self, stack: int) -> int:
        parents, frame_ids, _ = self.tree
        path = []
        while stack:
            path.append(frame_ids[stack])
            stack = parents[stack]
        for frame_id in self._marker_id(ESTIMATED), *reversed(path):
            stack = self._child(stack, frame_id)
        return stack

    def _marker_id(self, frame: Frame) -> int:
        frames = self.tree.frames
        found = self._marker_ids.setdefault(frame, len(frames) + 1)
        frames[found] = frame
        return found

    def _child(self, parent: int, frame_id: int) -> int:
        parents, frame_ids, _ = self.tree
        node = self._nodes.setdefault((parent, frame_id), len(parents))
        if node == len(parents):
            parents.append(parent)
            frame_ids.append(frame_id)
        return node


@lru_cache(maxsize=1)  # a report reads one recording several times over
def _growths(path: Path, version: Hashable) -> dict[int, _Growth]:
    """Each process's growth, by pid. `version` is any value that changes with the file."""
    with open_recording(path) as recording:
        if not recording.facts.memory:
            raise GdbprofError(
                f"{path} was recorded without --memory, so it has no stacks for memory growth.",
                "Record again with `gdbprof record --memory`.",
            )
        readings = readings_by_process(recording)
        touches: dict[int, list[StoredTouch]] = {pid: [] for pid in readings}
        for each in sorted(recording.touches(), key=lambda each: each.touch.time):
            touches.setdefault(recording.threads[each.thread].process.pid, []).append(each)
        releases: dict[int, list[Release]] = {}
        for release in recording.releases():
            releases.setdefault(release.pid, []).append(release)
        ends, numbers = shutdowns(recording, readings), dict[Hashable, int]()

        @cache
        def place(merge: int) -> int:
            stack = recording.stack(recording.merges.stacks[merge])
            return numbers.setdefault(_place(stack), len(numbers))

        return {
            pid: _Growth(
                Ledger(
                    readings.get(pid, []),
                    [each.touch for each in own],
                    [place(each.merge) for each in own],
                    releases.get(pid, []),
                ),
                own,
                ends.get(pid),
            )
            for pid, own in touches.items()
        }


def _place(stack: Sequence[Frame]) -> Hashable:
    """Stacks are at the same place if their Python lines are, or else their native functions."""
    python = tuple(frame for frame in stack if frame.kind is Kind.PYTHON)
    return python or tuple(frame.name for frame in stack)
