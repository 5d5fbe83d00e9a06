"""The selected samples of some recordings, with their stacks as they are shown.

Every format and table reads from here, which is why they agree. Recordings are opened one at a
time and samples pass in batches, so only the tree of distinct stacks stays in memory.
"""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from gdbprof.analysis.contention import Holders
from gdbprof.analysis.display import Display, Label, is_shown, label_of, stand_in
from gdbprof.analysis.lanes import Lane, Lanes
from gdbprof.analysis.selection import Selection, matches
from gdbprof.analysis.tables import add_weights
from gdbprof.analysis.tree import CallTree
from gdbprof.model.frames import Frame, Kind
from gdbprof.model.samples import State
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
    weights: Sequence[int]  # in the part's `unit`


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
        with open_recording(self.paths[0]) as recording:
            first = recording.processes.get(1)
            title = first.command if first and first.command else self.paths[0].stem
        return title if len(self.paths) == 1 else f"{title} ({len(self.paths)} recordings)"

    def delays(self) -> list[float]:
        """For each part, how long after the first it began, if all are one job running at once."""
        runs = [part.facts for part in self.parts()]
        starts = [run.started for run in runs]
        together = max(starts) < min(run.started + run.duration for run in runs)
        return [start - min(starts) if together else 0.0 for start in starts]

    def parts(self) -> Iterator[Part]:
        """Each part can be read until the next one is asked for."""
        taken: Counter[str] = Counter()
        for path in self.paths:
            with open_recording(path) as recording:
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
        self._nodes = array("i", [0])  # for each of the recording's stacks
        self._label_ids = [-1]  # for each of its frames; -1 if hidden
        self._merge_nodes = array("i", [0])

    def batches(self, after: int = 0) -> Iterator[Batch]:
        for batch, _ in self.batches_among_all(after):
            if batch.nodes:
                yield batch

    def batches_among_all(self, after: int = 0) -> Iterator[tuple[Batch, Columns]]:
        """Each batch beside all the samples, selected or not, that it was taken from."""
        profile, recording, selection = self._profile, self.recording, self._profile.selection
        lanes = Lanes(recording, self.name, profile.display, selection)
        node_of = self.merge_nodes().__getitem__
        start, end = selection.start * 1e6, selection.end * 1e6

        @cache
        def lane_of(thread: int, status_id: int) -> Lane | None:
            status = recording.statuses[status_id]
            if not selection.takes_status(status):
                return None
            return lanes.lane(thread, status.state is State.SUSPENDED)

        blame = self._blamer(lanes) if selection.contention else None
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
            columns: list[Any] = [
                page.times,
                page.ticks,
                chosen,
                page.statuses,
                merges,
                nodes,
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

    def merge_nodes(self) -> Sequence[int]:
        """For each of the recording's merges, its node in the profile's tree."""
        tree, display = self._profile.tree, self._profile.display
        parents, frame_ids, frames = self.recording.tree
        label_ids, nodes, child = self._label_ids, self._nodes, tree.child
        for frame_id in range(len(label_ids), len(frames) + 1):
            frame = frames[frame_id]
            shown = is_shown(frame, display)
            label_ids.append(tree.label_id(label_of(frame, display)) if shown else -1)
        done = len(nodes)
        for parent, frame_id in zip(parents[done:], frame_ids[done:], strict=True):
            label_id = label_ids[frame_id]
            nodes.append(nodes[parent] if label_id < 0 else child(nodes[parent], label_id))

        def stand_in_node(stack: int) -> int:
            leaf: list[Frame] = [frames[frame_ids[stack]]] if stack else []
            return tree.add([label_of(stand_in(leaf), display)])

        stacks = self.recording.merges.stacks[len(self._merge_nodes) :]
        self._merge_nodes.extend(nodes[stack] or stand_in_node(stack) for stack in stacks)
        return self._merge_nodes
