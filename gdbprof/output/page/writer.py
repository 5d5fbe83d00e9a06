"""One self-contained page: a flame graph, timelines and tables that filter in the browser.

The samples travel as compressed columns of 32-bit integers, and every name as JSON that scripts
put on the page as text only. The page also holds the samples of the states that were not
selected, so that its menu can offer them; it opens on the selected ones.
"""

from __future__ import annotations

import base64
import heapq
import sys
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import BinaryIO, NamedTuple

from gdbprof.analysis.lanes import Lane
from gdbprof.analysis.my_lines import LineAttributor, LineState, MyLines
from gdbprof.analysis.overview import survey
from gdbprof.analysis.profile import Batch, Part, Profile
from gdbprof.analysis.stalls import LOOP, Stall, finders
from gdbprof.analysis.tables import library_of
from gdbprof.analysis.wait_objects import is_waiting
from gdbprof.model.frames import Kind
from gdbprof.model.samples import Gil, Status, Trait, labels_of
from gdbprof.output import remarks
from gdbprof.output.header import header_of
from gdbprof.output.page import charts, document, my_lines, runs
from gdbprof.output.text import printable
from gdbprof.recording.reader import Grade
from gdbprof.stacks.reasons import ACCOUNTS

MOST_TIMED = 2_000_000  # samples; beyond this, equal samples that are close in time are added up
_TIME_STEPS = 300  # the slices of time that are then told apart
_SCRIPTS: tuple[str, ...] = (
    "elements",
    "model",
    "flame",
    "stacks",
    "charts",
    "timeline",
    "tables",
    "shares",
)
_SCRIPTS += ("source", "menus", "controls")
_MOST_STALLS = 1000  # of one recording
_LATEST = (1 << 31) - 1  # milliseconds


def write(profile: Profile, out: BinaryIO) -> None:
    start, end = document.around("page", _SCRIPTS, profile.display.cell or profile.title)
    out.write(start)
    _Page(profile, out).write()
    out.write(end)


class _SampleState(NamedTuple):
    status: Status
    is_bystander: bool
    labels: tuple[str, ...]
    cpu_wait: bool  # of the thread whose stack is shown, which for contention is the GIL's holder
    wait: str  # the object that it waits for, unless it is idle
    is_idle: bool  # it only waits for work


def _sample_state(
    part: Part, status: int, cpu_wait: bool, wait: str, is_idle: bool
) -> _SampleState:
    recording = part.recording
    labels = (printable(f"{k}={v}") for k, v in labels_of(recording.spans[status]).items())
    is_bystander = Trait.BYSTANDER in recording.traits[status]
    return _SampleState(
        recording.statuses[status], is_bystander, tuple(labels), cpu_wait, wait, is_idle
    )


def _wait(part: Part, status: int, merge: int) -> tuple[str, bool]:
    """What a sample's thread waits for, and whether it is only an idle worker."""
    own = part.recording.statuses[status]
    if not is_waiting(own) or own.gil is Gil.WAITING:
        return "", False
    if part.idle.reason(status, merge):
        return "", True
    return printable(part.wait_objects.of(status, merge).object.title), False


def _identity(lane: Lane) -> tuple[object, ...]:
    """A key for a thread that is the same in each file of a rotated run."""
    return lane.source, lane.process.pid, lane.process.command, lane.tid, lane.suspended


class _Page:
    def __init__(self, selected: Profile, out: BinaryIO) -> None:
        self._selected = selected
        self._selection = selection = selected.selection
        self._profile = profile = selected.variant(selection.in_any_state)
        self._out = out
        self._has_runs = len({entry.name for entry in profile.catalog.entries}) > 1
        self._lanes: dict[tuple[object, ...], int] = {}
        self._lane_facts: list[dict[str, object]] = []
        self._statuses: dict[_SampleState, int] = {}
        self._verdicts: dict[Grade, int] = {}
        self._mine = MyLines(profile.display, selection)
        self._line_states: dict[LineState | None, int] = {None: 0}
        self._stalls: list[dict[str, object]] = []

    def write(self) -> None:
        profile = self._profile
        start, end = self._axis()
        too_many = sum(part.recording.sample_count for part in profile.parts()) > MOST_TIMED
        grain = max(1, round(1000 * (end - start) / _TIME_STEPS)) if too_many else 0
        for part in profile.parts():
            attributor = LineAttributor(self._mine, part)
            for batch in part.batches():
                line_states = [
                    self._line_states.setdefault(s, len(self._line_states))
                    for s in attributor.add(batch)
                ]
                self._write_columns("samples", self._columns(part, batch, line_states, grain))
        for part, finder in () if self._selection.memory else finders(profile):
            self._add_stalls(finder.find(), part.delay)
        self._write_columns("tree", [profile.tree.parents, profile.tree.label_ids])
        self._out.write(document.facts(self._summary() | self._facts(start, end, grain)))

    def _axis(self) -> tuple[float, float]:
        """The seconds at which the selected time begins and ends."""
        spans = []
        for part in self._profile.parts():
            start, end = self._selection.times_in(part.facts)
            if start < (end := min(end, part.facts.duration)):
                spans.append((part.delay + start, part.delay + end))
        starts, ends = zip(*spans or [(0.0, 0.0)], strict=True)
        return min(starts), max(ends)

    def _add_stalls(self, stalls: Sequence[Stall], delay: float) -> None:
        cell = self._profile.display.cell
        for stall in heapq.nlargest(_MOST_STALLS, stalls, key=lambda stall: stall.seconds):
            python = [label for label in stall.stack if label.kind is Kind.PYTHON]
            # Jupyter runs each cell inside one turn of its own event loop.
            is_cell = stall.kind == LOOP and cell and any(each.file == cell for each in python)
            if _identity(stall.lane) in self._lanes and not is_cell:
                self._stalls.append(
                    {
                        "lane": self._lanes[_identity(stall.lane)],
                        "kind": stall.kind,
                        "start": 1000 * (stall.start + delay),
                        "length": 1000 * stall.seconds,
                        "where": printable(python[-1].text) if python else "",
                    }
                )

    def _columns(
        self, part: Part, batch: Batch, line_states: list[int], grain: int
    ) -> list[Iterable[int]]:
        """The columns: milliseconds, lane, status, verdict, node, line state, weight, samples."""
        _, verdict_ids, verdicts = part.recording.merges
        lane_of = {lane: self._number(lane, part) for lane in dict.fromkeys(batch.lanes)}
        rows = list(zip(batch.statuses, batch.merges, part.cpu_waits(batch), strict=True))
        state_of = cache(partial(_sample_state, part))
        status_of = {
            (status, merge, cpu_wait): self._statuses.setdefault(
                state_of(status, cpu_wait, *_wait(part, status, merge)), len(self._statuses)
            )
            for status, merge, cpu_wait in set(rows)
        }
        verdict_of = {
            row: self._verdicts.setdefault(verdict, len(self._verdicts))
            for row, verdict in verdicts.items()
        }
        offset, step = round(part.delay * 1e6), grain or 1
        times = [(time + offset) // (1000 * step) * step for time in batch.times]
        if min(times) < 0 or max(times) > _LATEST:
            times = [min(max(time, 0), _LATEST) for time in times]
        columns: list[Iterable[int]] = [
            times,
            map(lane_of.__getitem__, batch.lanes),
            map(status_of.__getitem__, rows),
            map(verdict_of.__getitem__, map(verdict_ids.__getitem__, batch.merges)),
            batch.nodes,
            line_states,
            (min(weight, _LATEST) for weight in batch.weights),
        ]
        if not grain:
            return [*columns, [1] * len(times)]
        counts = Counter(zip(*columns, strict=True))
        return [*zip(*counts, strict=True), counts.values()]

    def _number(self, lane: Lane, part: Part) -> int:
        """A thread of a rotated run is shown under the last name that it had."""
        number = self._lanes.setdefault(_identity(lane), len(self._lanes))
        if number == len(self._lane_facts):
            self._lane_facts.append(self._describe(lane, part))
        elif lane.name:
            self._lane_facts[number] = self._describe(lane, part)
        return number

    def _describe(self, lane: Lane, part: Part) -> dict[str, object]:
        source = f"{lane.source}: " if self._has_runs else ""
        return {
            "title": printable(lane.title),
            "process": printable(f"{source}{lane.process.pid} {lane.process.command}"),
            "origin": printable(source or f"{lane.process.pid}: "),
            "pid": lane.process.pid,
            "source": printable(lane.source),
            "python": printable(lane.process.python),
            "period": part.unit,
            "scale": part.scale,
            "suspended": lane.suspended,
            "roots": [self._profile.tree.label_id(root) for root in lane.roots],
        }

    def _write_columns(self, role: str, columns: Sequence[Iterable[int]]) -> None:
        values = array("i")
        for column in columns:
            values.extend(column)
        if sys.byteorder == "big":
            values.byteswap()
        packed = base64.b64encode(zlib.compress(values, 1))
        self._out.write(f'<script type="text/plain" class="{role}">'.encode())
        self._out.write(packed + b"</script>\n")

    def _summary(self) -> dict[str, object]:
        """What the terminal says of the selection that the page opens on."""
        profile = self._selected.variant()
        overview = survey(profile)
        header = header_of(profile)
        self._selected.has_samples = bool(header.samples)
        rates = dict.fromkeys(map(remarks.hertz, header.rate or ()))
        notes = [header.why_empty, *header.notes]
        if profile.display.cell and not self._selection.idle:
            is_mostly_asleep = 0 < header.seconds < header.duration / 2
            notes += ["The cell mostly slept. Add --idle to see where."] * is_mostly_asleep
        return runs.describe(overview) | {
            "subject": header.subject,
            "filters": [printable(words) for words in header.filters],
            "duration": header.duration,
            "started": min(run.started for run in overview.runs),
            "hosts": sorted({printable(run.host) for run in overview.runs if run.host}),
            "rate": " to ".join(rates),
            "pause": header.pause and header.pause.median,
            "engines": [printable(engine) for engine in header.engines],
            "warnings": [printable(note) for note in notes if note],
        }

    def _facts(self, start: float, end: float, grain: int) -> dict[str, object]:
        texts: dict[str, int] = {}

        def text(words: str) -> int:
            return texts.setdefault(words, len(texts))

        labels = []
        for label in self._profile.tree.labels:
            kind, name, file, line, _ = label
            group = library_of(label)
            labels.append(
                (kind, text(name), text(file or label.place), line, group.kind, text(group.name))
            )
        return {
            "labels": labels,
            "texts": [printable(words) for words in texts],
            "lanes": self._lane_facts,
            "statuses": [
                status._asdict()
                | {"syscall": printable(status.syscall)}
                | {
                    "selected": self._selection.takes_status(status)
                    and not (is_idle and self._selection.drops_idle_workers),
                    "bystander": is_bystander,
                    "labels": labels,
                    "cpuWait": cpu_wait,
                    "wait": wait,
                    "idle": is_idle,
                }
                for status, is_bystander, labels, cpu_wait, wait, is_idle in self._statuses
            ],
            "verdicts": [
                {"quality": quality, "why": reason and ACCOUNTS[reason].meaning}
                for quality, reason in self._verdicts
            ],
            "mine": my_lines.describe(
                self._mine, list(filter(None, self._line_states)), self._profile
            ),
            "stalls": self._stalls,
            "charts": charts.describe(self._profile, start, end),
            "byFirstLine": self._profile.display.function,
            "cell": printable(self._profile.display.cell),
            "start": start,
            "end": end,
            "grain": grain,
            "unit": "bytes" if self._selection.memory else "seconds",
        }
