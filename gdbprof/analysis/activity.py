"""Follow a growing recording: what ran since the last refresh, and since the start.

Samples are counted by merge, not by what is shown of them, so the display can change at any time.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gdbprof.analysis.display import Display, FileNames, Label
from gdbprof.analysis.file_names import Files
from gdbprof.analysis.profile import Part, Profile
from gdbprof.analysis.selection import Selection
from gdbprof.analysis.tables import add_weights, tabulate
from gdbprof.model.samples import Gil, State, Status, Thread
from gdbprof.recording.reader import RecordingReader


class Usage(NamedTuple):
    """One row of `top`. Shares are of the last interval's ticks, so two busy threads make 200%."""

    own_share: float
    total_share: float
    own_seconds: float
    total_seconds: float
    label: Label
    cpu_wait: float  # the part of `own_share` in which threads waited for a CPU


@dataclass(slots=True)
class ThreadActivity:
    """One thread in the last interval."""

    thread: Thread
    status: Status  # the latest
    merge: int = 0  # the latest; 0 if it was not sampled
    statuses: Counter[Status] = field(default_factory=Counter)

    @property
    def running(self) -> int:
        return sum(n for status, n in self.statuses.items() if status.state is State.RUNNING)

    def with_gil(self, gil: Gil) -> int:
        return sum(n for status, n in self.statuses.items() if status.gil is gil)


class Activity:
    def __init__(self, recording: RecordingReader, selection: Selection) -> None:
        self.recording = recording
        self.threads: dict[int, ThreadActivity] = {}
        self.ticks = 0  # in the last interval, skipped ones too
        self.samples: Counter[int] = Counter()  # so far, of each merge
        self._all: Counter[int] = Counter()  # their weights
        self._recent: Counter[int] = Counter()
        self._selection = selection
        self._views: dict[Display, tuple[Profile, Part]] = {}
        self._files, self._file_names, self._frames_read = Files(), FileNames({}, {}), 0
        # The part of `samples` and of `_all` that lacks its native frames as yet.
        self._early: tuple[Counter[int], Counter[int]] = Counter(), Counter()
        self._samples_read = self._final_read = self._ticks_read = 0

    def update(self, display: Display) -> bool:
        """Begin a new interval with what has been committed since, if anything has."""
        recording = self.recording
        recording.refresh()
        ticks = recording.facts.ticks + recording.facts.missed
        final = recording.sample_count - len(recording.early.times)
        if (ticks, final) == (self._ticks_read, self._final_read):
            return False
        self._name_files()
        part = self._view(display)[1]
        self.samples, self._all = self.samples - self._early[0], self._all - self._early[1]
        self._early = Counter(), Counter()
        for batch, page in part.batches_among_all(self._final_read):
            sums = [(self.samples, self._all), *[self._early] * (page is recording.early)]
            for samples, weights in sums:
                samples.update(batch.merges)
                add_weights(weights, batch.merges, batch.weights)
        if ticks != self._ticks_read:
            self.ticks = ticks - self._ticks_read
            self.threads, self._recent = {}, Counter()
            for batch, page in part.batches_among_all(self._samples_read):
                add_weights(self._recent, batch.merges, batch.weights)
                columns = page.threads, page.statuses, page.merges, page.weights
                for row, status_id, merge, weight in zip(*columns, strict=True):
                    self._see(recording.threads[row], recording.statuses[status_id], merge, weight)
        self._samples_read, self._final_read = recording.sample_count, final
        self._ticks_read = ticks
        return True

    def reset(self) -> None:
        for counts in self.samples, self._all, self._recent, *self._early:
            counts.clear()

    def usage(self, display: Display, by: str) -> list[Usage]:
        profile, part = self._view(display)
        nodes, tables = part.merge_nodes(), []
        waiting = {merge: n for merge, n in self._recent.items() if part.ends_in_cpu_wait(merge)}
        for merges in self._recent, self._all, waiting:
            counts: Counter[int] = Counter()
            for merge, count in merges.items():
                counts[nodes[merge]] += count
            tables.append({label: both for label, *both in tabulate(profile.tree, counts, by)})
        ticks, period = self.ticks or 1, self.recording.unit
        found = []
        for label, (own, total) in tables[1].items():
            own_now, total_now = tables[0].get(label, (0, 0))
            waited = tables[2].get(label, (0, 0))[0] / ticks
            found.append(
                Usage(
                    own_now / ticks, total_now / ticks, own * period, total * period, label, waited
                )
            )
        return found

    def innermost(self, merge: int, display: Display) -> Label:
        profile, part = self._view(display)
        return profile.tree.label(part.merge_nodes()[merge])

    def _see(self, thread: Thread, status: Status, merge: int, weight: int) -> None:
        if status.state is not State.SUSPENDED:
            seen = self.threads.setdefault(thread.tid, ThreadActivity(thread, status))
            seen.thread, seen.status, seen.merge = thread, status, merge
            seen.statuses[status] += weight

    def _name_files(self) -> None:
        """Update the files' short names, since a new file may share a base name with an old one."""
        if self._frames_read == (count := len(self.recording.tree.frames)):
            return
        self._files.add(self.recording, self._frames_read)
        self._frames_read = count
        if (names := self._files.names()) != self._file_names:
            self._file_names, self._views = names, {}

    def _view(self, display: Display) -> tuple[Profile, Part]:
        if display not in self._views:
            named = replace(display, file_names=self._file_names)
            profile = Profile([self.recording.path], named, self._selection)
            self._views[display] = profile, Part(profile, self.recording, *profile.catalog.entries)
        return self._views[display]
