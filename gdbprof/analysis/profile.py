"""The selected samples of some recordings, with their stacks as they are shown.

Every format and table reads from here, which is why they agree. Recordings are opened one at a
time and samples pass in batches, so only the tree of distinct stacks stays in memory.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from gdbprof.analysis.callers import reshaper
from gdbprof.analysis.catalog import Catalog, Entry
from gdbprof.analysis.contention import GilHolders
from gdbprof.analysis.display import Display, Label
from gdbprof.analysis.idle import IdleSamples
from gdbprof.analysis.lanes import Lane, Lanes
from gdbprof.analysis.lock_holders import LockHolders
from gdbprof.analysis.mine import Mine
from gdbprof.analysis.native_workers import NativeWorkers
from gdbprof.analysis.selection import Selection, matches
from gdbprof.analysis.shown import ShownStacks
from gdbprof.analysis.tables import add_weights
from gdbprof.analysis.tree import CallTree
from gdbprof.analysis.wait_objects import WaitObjects
from gdbprof.analysis.wait_stacks import wait_marker
from gdbprof.growth.weighted import open_by_bytes
from gdbprof.model.frames import WAITING_FOR_CPU, Kind
from gdbprof.model.samples import State, Trait, labels_of
from gdbprof.recording.reader import Columns, RecordingReader

_WANTED, _UNWANTED = 1, 2
_NO_HOLDER = Label(Kind.MARKER, "[GIL changing hands, or its holder not sampled]")

_ByRoots = dict[tuple[Label, ...], Counter[int]]
_Reassign = Callable[[Columns, Sequence[Lane | None]], tuple[Sequence[int], Iterable[int]]]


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


def _add_by_roots(
    counts: _ByRoots, lanes: Sequence[Lane], nodes: Sequence[int], weights: Sequence[int]
) -> None:
    counts_of = cache(lambda lane: counts.setdefault(lane.roots, Counter()))
    if len({lane.roots for lane in set(lanes)}) == 1:
        add_weights(counts_of(lanes[0]), nodes, weights)
        return
    pairs: Counter[tuple[Lane, int]] = Counter()
    add_weights(pairs, zip(lanes, nodes, strict=True), weights)
    for (lane, node), weight in pairs.items():
        own = counts_of(lane)
        own[node] = own.get(node, 0) + weight


def _clock(unix_time: float, origin: float | None) -> str:
    """Format a time of day. In a rotated run, add the seconds on its time axis."""
    text = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(max(unix_time, 0), 1e11)))
    return text if origin is None else f"{text} ({unix_time - origin:,.1f} s)"


class Profile:
    def __init__(
        self,
        paths: Sequence[Path],
        display: Display,
        selection: Selection,
        catalog: Catalog | None = None,
    ) -> None:
        self.paths = paths
        self.catalog = catalog or Catalog(paths, display.redact, selection.origin)
        self.display = replace(display, file_names=display.file_names or self.catalog.file_names)
        self.selection = selection
        self.has_samples = False  # known once its parts have been read
        self.is_weighted = False  # likewise: some sample stands for more than one tick or task
        self.start_afresh()

    def variant(self, selection: Selection | None = None, **display: Any) -> Profile:
        """The same recordings with another selection, or with some fields of `display` changed."""
        shown = replace(self.display, **display)
        return Profile(self.paths, shown, selection or self.selection, self.catalog)

    def start_afresh(self) -> None:
        """Drop the tree. Between parts, this keeps memory to what one recording needs."""
        self.tree = CallTree()
        self._label_marks = bytearray()
        self._node_marks = bytearray(1)

    @property
    def title(self) -> str:
        """The command that was profiled."""
        return self.catalog.title

    @property
    def filters(self) -> list[str]:
        """In words, whatever leaves samples or frames out, other than their state."""
        chosen, display = self.selection, self.display
        since = f"from {chosen.start:g} s" * bool(chosen.start)
        until = f"up to {chosen.end:g} s" * (chosen.end < math.inf)
        since += (
            f"from {_clock(chosen.since, chosen.origin)}" if math.isfinite(chosen.since) else ""
        )
        until += (
            f"up to {_clock(chosen.until, chosen.origin)}" if math.isfinite(chosen.until) else ""
        )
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

    def parts(self) -> Iterator[Part]:
        """Yield a part for each recording. Each can be read until the next one is asked for."""
        measure, times_in = self.selection.memory, self.selection.times_in
        for entry in self.catalog.entries:
            if measure:
                with open_by_bytes(entry.path, self.display.redact, measure, times_in) as weighted:
                    yield Part(self, weighted, entry._replace(scale=1))
            else:
                with self.catalog.open(entry.path) as recording:
                    yield Part(self, recording, entry)

    def counts(self) -> dict[tuple[Label, ...], Counter[int]]:
        """The weight of each node, kept apart for each distinct sequence of root frames."""
        counts: _ByRoots = {}
        for part in self.parts():
            for batch in part.batches():
                _add_by_roots(counts, batch.lanes, batch.nodes, batch.weights)
        return counts

    def rooted_counts(self) -> tuple[CallTree, Counter[int], Counter[int]]:
        """A tree with the root frames in it, each node's weight, and its weight without a CPU."""
        counts, waits = _ByRoots(), _ByRoots()
        for part in self.parts():
            for batch in part.batches():
                _add_by_roots(counts, batch.lanes, batch.nodes, batch.weights)
                if any(waiting := list(part.cpu_waits(batch))):
                    lanes = [*compress(batch.lanes, waiting)]
                    nodes, weights = ([*compress(c, waiting)] for c in (batch.nodes, batch.weights))
                    _add_by_roots(waits, lanes, nodes, weights)
        if list(counts) == [()]:
            return self.tree, counts[()], waits.get((), Counter())
        rooted, own, waited = CallTree(), Counter[int](), Counter[int]()
        for roots, below in counts.items():
            copy = rooted.grafter(self.tree, rooted.add(roots))
            own.update({copy(node): count for node, count in below.items()})
            waited.update({copy(node): count for node, count in waits.get(roots, {}).items()})
        return rooted, own, waited

    def passes_frame_patterns(self, node: int) -> bool:
        tree, labels, nodes = self.tree, self._label_marks, self._node_marks
        if node >= len(nodes):
            wanted, unwanted = self.selection.frame_patterns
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

    def __init__(self, profile: Profile, recording: RecordingReader, entry: Entry) -> None:
        self.recording = recording
        self.facts = recording.facts
        self.unit = recording.unit / entry.scale  # seconds in a weight of one, in a batch
        self.scale = entry.scale  # a batch's weight for each of the recording's own
        self.name = entry.name  # of its run
        self.delay = entry.delay  # seconds to add to its times, for the profile's time axis
        self._profile = profile

    def batches(self, after: int = 0) -> Iterator[Batch]:
        for batch, _, _ in self.batches_in_scope(after, wants_scope=False):
            if batch.nodes:
                yield batch

    def batches_among_all(self, after: int = 0) -> Iterator[tuple[Batch, Columns]]:
        """Each batch beside all the samples, selected or not, that it was taken from."""
        return ((batch, page) for batch, _, page in self.batches_in_scope(after, False))

    def batches_in_scope(
        self, after: int = 0, wants_scope: bool = True
    ) -> Iterator[tuple[Batch, Columns, Columns]]:
        """Each batch, the samples in any state that pass the other filters, and all samples."""
        profile, recording, selection = self._profile, self.recording, self._profile.selection
        lanes = Lanes(recording, self.name, profile.display, selection)
        node_of = self.merge_nodes().__getitem__
        start, end = (seconds * 1e6 for seconds in selection.times_in(self.facts))
        wants_scope &= selection.is_narrowed

        @cache
        def takes(status_id: int) -> bool:
            is_extra = Trait.BYSTANDER in recording.traits[status_id] and not selection.bystanders
            return not is_extra and selection.takes_status(recording.statuses[status_id])

        @cache
        def lane_of(thread: int, status_id: int) -> Lane | None:
            status = recording.statuses[status_id]
            if not (
                (wants_scope or takes(status_id)) and selection.takes_cpu_wait(status.waits_for_cpu)
            ):
                return None
            if selection.labels and not selection.takes_labels(
                labels_of(recording.spans[status_id])
            ):
                return None
            return lanes.lane(thread, status.state is State.SUSPENDED)

        display, reshape = profile.display, None
        reassign = self._charge_to_gil_holders(lanes) if selection.contention else None
        if display.attribute_workers and not reassign:
            reassign = self._put_under_callers()
        if function := display.callers or display.root_at:
            reshape = reshaper(profile.tree, function, bool(display.callers))
        keys = self.facts.group_by if display.group_by is None else display.group_by
        group = self._grouper(keys) if keys else None
        mark = self._wait_marker() if selection.waits else None
        for page in recording.columns(after):
            if self.scale > 1:
                page = page._replace(weights=[weight * self.scale for weight in page.weights])
            chosen = list(map(lane_of, page.threads, page.statuses))
            merges, nodes = (
                reassign(page, chosen) if reassign else (page.merges, map(node_of, page.merges))
            )
            nodes = list(nodes)
            keep: list[Any] = chosen
            if min(page.times) < start or max(page.times) >= end:
                keep = [k and start <= t < end for k, t in zip(keep, page.times, strict=True)]
            if any(selection.frame_patterns):
                passes = profile.passes_frame_patterns
                keep = [k and passes(node) for k, node in zip(keep, nodes, strict=True)]
            if reshape:
                nodes = list(map(reshape, nodes))
                keep = [k and node for k, node in zip(keep, nodes, strict=True)]
            if mark:
                rows = zip(
                    keep, nodes, page.statuses, merges, page.threads, page.ticks, strict=True
                )
                nodes = [mark(*row) if k and takes(row[1]) else row[0] for k, *row in rows]
            if group:
                nodes = list(map(group, page.statuses, nodes))
            scope = page
            if wants_scope:
                scope = Columns(*(list(compress(column, keep)) for column in page))
                keep = [k and takes(status) for k, status in zip(keep, page.statuses, strict=True)]
            if selection.drops_idle_workers:
                reasons = self.idle.reasons(page.statuses, page.merges)
                keep = [k and not reason for k, reason in zip(keep, reasons, strict=True)]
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
            yield Batch(*columns), scope, page

    def cpu_waits(self, batch: Batch) -> Iterator[bool]:
        """For each sample, whether the thread whose stack it shows was waiting for a CPU."""
        if not self._profile.selection.contention:
            statuses = self.recording.statuses
            waiting = {status for status in set(batch.statuses) if statuses[status].waits_for_cpu}
            return map(waiting.__contains__, batch.statuses)
        # The status is the waiter's, and only the stack is the holder's.
        return map(self.ends_in_cpu_wait, batch.merges)

    def ends_in_cpu_wait(self, merge: int) -> bool:
        (_, frame_ids, frames), stacks = self.recording.tree, self.recording.merges.stacks
        return frames.get(frame_ids[stacks[merge]]) == WAITING_FOR_CPU

    def _charge_to_gil_holders(self, lanes: Lanes) -> _Reassign:
        """A function that gives a page's waiters the merges and nodes of the GIL's holders."""
        tree, holders, nodes = self._profile.tree, GilHolders(self.recording), self.merge_nodes()
        under = cache(lambda thread: tree.grafter(tree, tree.add([lanes.holder_label(thread)])))
        nobody = tree.add([_NO_HOLDER])

        def reassign(page: Columns, chosen: Sequence[Lane | None]) -> tuple[list[int], list[int]]:
            merges, charged = list(page.merges), [nobody] * len(chosen)
            for row in compress(range(len(chosen)), chosen):
                if holder := holders.blocking(page.threads[row], page.ticks[row]):
                    merges[row] = holder.merge
                    charged[row] = under(holder.thread)(nodes[holder.merge])
            return merges, charged

        return reassign

    def _wait_marker(self) -> Callable[[int, int, int, int, int], int]:
        tree, nodes = self._profile.tree, self.merge_nodes()
        return wait_marker(
            tree, self.recording, nodes, self.wait_objects, lambda: self.lock_holders
        )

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

    def _put_under_callers(self) -> _Reassign:
        """A function that gives a page's workers the nodes of their stacks below their callers."""
        nodes, stacks, callers = (
            self.merge_nodes(),
            self.recording.merges.stacks,
            self.native_workers.callers,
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

    @property
    def has_tasks(self) -> bool:
        """True if the recording has samples of suspended tasks or greenlets."""
        return any(each.state is State.SUSPENDED for each in self.recording.statuses.values())

    @cached_property
    def shown(self) -> ShownStacks:
        return ShownStacks(self._profile.tree, self.recording, self._profile.display)

    @cached_property
    def native_workers(self) -> NativeWorkers:
        return NativeWorkers(self.recording)

    @cached_property
    def idle(self) -> IdleSamples:
        return IdleSamples(self.recording)

    @cached_property
    def wait_objects(self) -> WaitObjects:
        return WaitObjects(self.recording, Mine(self._profile.display.mine))

    @cached_property
    def lock_holders(self) -> LockHolders:
        return LockHolders(self.recording, self.wait_objects)

    def merge_nodes(self) -> Sequence[int]:
        """For each of the recording's merges, its node in the profile's tree."""
        return self.shown.of_merges()
