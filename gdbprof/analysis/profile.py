"""The selected samples of some recordings, with their stacks as they are shown.

Every format and table reads from here, which is why they agree. Recordings are opened one at a
time and samples pass in batches, so only the tree of distinct stacks stays in memory.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from gdbprof.analysis.callers import reshaper
from gdbprof.analysis.contention import Holders
from gdbprof.analysis.display import Display, Label
from gdbprof.analysis.lanes import Lane, Lanes
from gdbprof.analysis.pools import Pools
from gdbprof.analysis.selection import Selection, matches
from gdbprof.analysis.shown import ShownStacks
from gdbprof.analysis.tables import add_weights
from gdbprof.analysis.tree import CallTree
from gdbprof.model.frames import Kind
from gdbprof.model.samples import State, Trait, labels_of
from gdbprof.recording.reader import Columns, RecordingReader, open_recording

_WANTED, _UNWANTED = 1, 2
_NO_HOLDER = Label(Kind.MARKER, "[GIL changing hands, or its holder not sampled]")

_Blame = Callable[[Columns, Sequence[Lane | None]], tuple[Sequence[int], Iterable[int]]]


class Batch(NamedTuple):
    """Some thousand selected samples, column by column. Times are microseconds."""

    times: Sequence[int]
    ticks: Sequence[int]
    lanes: Sequence[Lane]
    statuses: Sequence[int]  # keys of `RecordingReader.statuses`
    merges: Sequence[int]  # indexes into `RecordingReader.merges`
    nodes: Sequence[int]  # of the profile's tree
    threads: Sequence[int]  # keys of `RecordingReader.threads`
    weights: Sequence[int]  # in the part's `unit`


def _clock(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(max(unix_time, 0), 1e11)))


class Profile:
    def __init__(self, paths: Sequence[Path], display: Display, selection: Selection) -> None:
        self.paths = paths
        self.display = display
        self.selection = selection
        self.has_samples = False  # known once its parts have been read
        self.is_weighted = False  # likewise: some sample stands for more than one tick or task
        self.start_afresh()

    def start_afresh(self) -> None:
        """Drop the tree. Between parts, this keeps memory to what one recording needs."""
        self.tree = CallTree()
        self._label_marks = bytearray()
        self._node_marks = bytearray(1)

    @property
    def title(self) -> str:
        """The command that was profiled."""
        with open_recording(self.paths[0], self.display.redact) as recording:
            first = recording.processes.get(1)
            title = first.command if first and first.command else self.paths[0].stem
        return title if len(self.paths) == 1 else f"{title} ({len(self.paths)} recordings)"

    @property
    def filters(self) -> list[str]:
        """In words, whatever leaves samples or frames out, other than their state."""
        chosen, display = self.selection, self.display
        since = f"from {chosen.start:g} s" * bool(chosen.start)
        until = f"up to {chosen.end:g} s" * (chosen.end < math.inf)
        since += f"from {_clock(chosen.since)}" if math.isfinite(chosen.since) else ""
        until += f"up to {_clock(chosen.until)}" if math.isfinite(chosen.until) else ""
        described = {
            "threads matching": " or ".join(chosen.threads),
            "processes matching": " or ".join(chosen.processes),
            "samples labelled": " and ".join(chosen.labels),
            "the time": f"{since} {until}".strip(),
            "stacks with": chosen.frame,
            "stacks without": chosen.without_frame,
            "stacks from": display.root_at,
            "the callers of": display.callers,
        }
        return [f"{words} {what}" for words, what in described.items() if what]

    def delays(self) -> list[float]:
        """For each part, how long after the first it began, if all are of one job."""
        runs = [part.facts for part in self.parts()]
        starts = [run.started for run in runs]
        together = max(starts) < min(run.started + run.duration for run in runs)
        together |= all(run.piece for run in runs)
        return [start - min(starts) if together else 0.0 for start in starts]

    def parts(self) -> Iterator[Part]:
        """Each part can be read until the next one is asked for."""
        taken: Counter[str] = Counter()
        for path in self.paths:
            with open_recording(path, self.display.redact) as recording:
                rank = recording.facts.rank
                name = path.stem if rank is None else f"rank {rank}"
                taken[name] += 1
                yield Part(self, recording, f"{name} #{taken[name]}" if taken[name] > 1 else name)

    def counts(self) -> dict[tuple[Label, ...], Counter[int]]:
        """The weight of each node, apart for each distinct run of root frames."""
        counts: dict[tuple[Label, ...], Counter[int]] = {}
        for part in self.parts():
            counts_of = cache(lambda lane: counts.setdefault(lane.roots, Counter()))
            for batch in part.batches():
                if len({lane.roots for lane in set(batch.lanes)}) == 1:
                    add_weights(counts_of(batch.lanes[0]), batch.nodes, batch.weights)
                    continue
                pairs: Counter[tuple[Lane, int]] = Counter()
                add_weights(pairs, zip(batch.lanes, batch.nodes, strict=True), batch.weights)
                for (lane, node), n in pairs.items():
                    own = counts_of(lane)
                    own[node] = own.get(node, 0) + n
        return counts

    def rooted_counts(self) -> tuple[CallTree, Counter[int]]:
        """A tree with the root frames in it, and the weight of each of its nodes."""
        counts = self.counts()
        if list(counts) == [()]:
            return self.tree, counts[()]
        rooted, own = CallTree(), Counter[int]()
        for roots, below in counts.items():
            copy = rooted.grafter(self.tree, rooted.add(roots))
            own.update({copy(node): count for node, count in below.items()})
        return rooted, own

    def passes_frame_patterns(self, node: int) -> bool:
        tree, wanted, unwanted = self.tree, self.selection.frame, self.selection.without_frame
        labels, nodes = self._label_marks, self._node_marks
        if node >= len(nodes):
            for label in tree.labels[len(labels) :]:
                labels.append(
                    _WANTED * matches(wanted, label.text)
                    | _UNWANTED * bool(unwanted and matches(unwanted, label.text))
                )
            for new in range(len(nodes), len(tree)):
                nodes.append(nodes[tree.parents[new]] | labels[tree.label_ids[new]])
        return nodes[node] == _WANTED


class Part:
    """What one recording adds to a profile."""

    def __init__(self, profile: Profile, recording: RecordingReader, name: str) -> None:
        self.recording = recording
        self.facts = recording.facts
        self.unit = recording.unit  # seconds in a weight of one
        self.name = name
        self._profile = profile

    def batches(self, after: int = 0) -> Iterator[Batch]:
        for batch, _ in self.batches_among_all(after):
            if batch.nodes:
                yield batch

    def batches_among_all(self, after: int = 0) -> Iterator[tuple[Batch, Columns]]:
        """Each batch beside all the samples, selected or not, that it was taken from."""
        profile, recording, selection = self._profile, self.recording, self._profile.selection
        lanes = Lanes(recording, self.name, profile.display, selection)
        node_of = self.merge_nodes().__getitem__
        start, end = (seconds * 1e6 for seconds in selection.times_in(self.facts))

        @cache
        def lane_of(thread: int, status_id: int) -> Lane | None:
            status = recording.statuses[status_id]
            is_extra = Trait.BYSTANDER in recording.traits[status_id] and not selection.bystanders
            if is_extra or not selection.takes_status(status):
                return None
            if selection.labels and not selection.takes_labels(
                labels_of(recording.spans[status_id])
            ):
                return None
            return lanes.lane(thread, status.state is State.SUSPENDED)

        display, reshape = profile.display, None
        blame = self._blamer(lanes) if selection.contention else None
        if display.attribute_workers and not blame:
            blame = self._attributer()
        if function := display.callers or display.root_at:
            reshape = reshaper(profile.tree, function, bool(display.callers))
        keys = self.facts.group_by if display.group_by is None else display.group_by
        group = self._grouper(keys) if keys else None
        for page in recording.columns(after):
            chosen = list(map(lane_of, page.threads, page.statuses))
            merges, nodes = (
                blame(page, chosen) if blame else (page.merges, map(node_of, page.merges))
            )
            nodes = list(nodes)
            keep: list[Any] = chosen
            if min(page.times) < start or max(page.times) >= end:
                keep = [k and start <= t < end for k, t in zip(keep, page.times, strict=True)]
            if selection.frame or selection.without_frame:
                passes = profile.passes_frame_patterns
                keep = [k and passes(node) for k, node in zip(keep, nodes, strict=True)]
            if reshape:
                nodes = list(map(reshape, nodes))
                keep = [k and node for k, node in zip(keep, nodes, strict=True)]
            if group:
                nodes = list(map(group, page.statuses, nodes))
            columns: list[Any] = [
                page.times,
                page.ticks,
                chosen,
                page.statuses,
                merges,
                nodes,
                page.threads,
                page.weights,
            ]
            if not all(keep):
                columns = [list(compress(column, keep)) for column in columns]
            profile.has_samples |= any(keep)
            profile.is_weighted |= max(columns[-1], default=1) > 1
            yield Batch(*columns), page

    def _blamer(self, lanes: Lanes) -> _Blame:
        """A function that gives a page's waiters the merges and nodes of the GIL's holders."""
        tree, holders, nodes = self._profile.tree, Holders(self.recording), self.merge_nodes()
        under = cache(lambda thread: tree.grafter(tree, tree.add([lanes.holder_label(thread)])))
        nobody = tree.add([_NO_HOLDER])

        def blame(page: Columns, chosen: Sequence[Lane | None]) -> tuple[list[int], list[int]]:
            merges, blamed = list(page.merges), [nobody] * len(chosen)
            for row in compress(range(len(chosen)), chosen):
                if holder := holders.blocking(page.threads[row], page.ticks[row]):
                    merges[row] = holder.merge
                    blamed[row] = under(holder.thread)(nodes[holder.merge])
            return merges, blamed

        return blame

    def _grouper(self, keys: Sequence[str]) -> Callable[[int, int], int]:
        """A function from a status and a node to that stack below the markers of its labels."""
        tree = self._profile.tree
        under = cache(lambda top: tree.grafter(tree, top))

        @cache
        def top_of(status: int) -> int:
            labels = labels_of(self.recording.spans[status])
            found = [f"[{key}={labels[key]}]" for key in keys if key in labels]
            return tree.add(Label(Kind.MARKER, name) for name in found or [f"[no {keys[0]}]"])

        return lambda status, node: under(top_of(status))(node)

    def _attributer(self) -> _Blame:
        """A function that gives a page's workers the nodes of their stacks below their callers."""
        nodes, stacks, callers = (
            self.merge_nodes(),
            self.recording.merges.stacks,
            self.pools.callers,
        )
        under = cache(self.shown.under)

        def attribute(page: Columns, _: Sequence[Lane | None]) -> tuple[Sequence[int], list[int]]:
            found = map(callers.get, zip(page.threads, page.ticks, strict=True))
            statuses = map(self.recording.statuses.__getitem__, page.statuses)
            return page.merges, [
                under(caller, stacks[merge])
                if caller and status.state is State.RUNNING
                else nodes[merge]
                for caller, status, merge in zip(found, statuses, page.merges, strict=True)
            ]

        return attribute

    @cached_property
    def shown(self) -> ShownStacks:
        return ShownStacks(self._profile.tree, self.recording, self._profile.display)

    @cached_property
    def pools(self) -> Pools:
        return Pools(self.recording)

    def merge_nodes(self) -> Sequence[int]:
        """For each of the recording's merges, its node in the profile's tree."""
        return self.shown.of_merges()
