"""One self-contained page: a flame graph, timelines and tables that filter in the browser.

The samples travel as compressed columns of 32-bit integers, and every name as JSON that scripts
put on the page as text only. The page also holds the samples of the states that were not
selected, so that its menu can offer them; it opens on the selected ones.
"""

from __future__ import annotations

import base64
import hashlib
import heapq
import json
import sys
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from typing import BinaryIO, NamedTuple

from gdbprof.analysis.lanes import Lane
from gdbprof.analysis.my_lines import MyLines, Spot, Spotter
from gdbprof.analysis.overview import Overview
from gdbprof.analysis.profile import Batch, Part, Profile
from gdbprof.analysis.selection import Selection
from gdbprof.analysis.stalls import Stall, finders
from gdbprof.analysis.tables import library_of
from gdbprof.model.frames import Kind
from gdbprof.model.samples import Gil, Status, Trait, labels_of
from gdbprof.output import remarks
from gdbprof.output.page import charts, my_lines
from gdbprof.output.text import printable
from gdbprof.recording.reader import Grade
from gdbprof.stacks.reasons import ACCOUNTS

MOST_TIMED = 2_000_000  # samples; of more, equal ones close in time are added up
_TIME_STEPS = 300  # the slices of time that are then told apart
_SCRIPTS = ("model", "flame", "charts", "timeline", "tables", "source", "menus", "controls")
_MOST_STALLS = 1000  # of one recording
_LATEST = (1 << 31) - 1  # milliseconds


def write(profile: Profile, out: BinaryIO) -> None:
    files = resources.files(__package__)
    script = "".join((files / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    markup = (files / "page.html").read_text("utf-8")
    style = (files / "page.css").read_text("utf-8")
    title = escape(printable(profile.title))
    out.write(markup.format(title=title, style=style, digest=digest).encode())
    selection = profile.selection
    page = _Page(Profile(profile.paths, profile.display, selection.in_any_state), selection, out)
    page.write()
    profile.has_samples = any(
        selection.takes_status(s) and not extra for s, extra, _ in page.statuses
    )
    out.write(f"<script>{script}</script>\n</body>\n</html>\n".encode())


class _Doing(NamedTuple):
    status: Status
    is_bystander: bool
    labels: tuple[str, ...]


def _doing(part: Part, status: int) -> _Doing:
    recording = part.recording
    labels = (printable(f"{k}={v}") for k, v in labels_of(recording.spans[status]).items())
    is_bystander = Trait.BYSTANDER in recording.traits[status]
    return _Doing(recording.statuses[status], is_bystander, tuple(labels))


def _identity(lane: Lane) -> tuple[object, ...]:
    return lane.source, lane.process.pid, lane.process.command, lane.tid, lane.suspended


class _Page:
    def __init__(self, profile: Profile, selection: Selection, out: BinaryIO) -> None:
        self._profile = profile
        self._selection = selection
        self._out = out
        self._overview = Overview()
        self._lanes: dict[Lane, int] = {}
        self._lane_facts: list[dict[str, object]] = []
        self.statuses: dict[_Doing, int] = {}
        self._verdicts: dict[Grade, int] = {}
        self._mine = MyLines(profile.display, selection)
        self._spots: dict[Spot | None, int] = {None: 0}
        self._stalls: list[dict[str, object]] = []

    def write(self) -> None:
        profile, runs, delays = self._profile, self._overview.runs, self._profile.delays()
        sizes = [(part.recording.sample_count, part.facts.duration) for part in profile.parts()]
        duration = max(delay + seconds for delay, (_, seconds) in zip(delays, sizes, strict=True))
        too_many = sum(samples for samples, _ in sizes) > MOST_TIMED
        grain = max(1, round(1000 * duration / _TIME_STEPS)) if too_many else 0
        for delay, part in zip(delays, profile.parts(), strict=True):
            runs.append(part.facts)
            spotter = Spotter(self._mine, part)
            for batch, everything in part.batches_among_all():
                self._overview.add(part, batch, everything)
                if batch.nodes:
                    spots = [
                        self._spots.setdefault(s, len(self._spots)) for s in spotter.add(batch)
                    ]
                    self._write_columns("samples", self._columns(part, batch, spots, delay, grain))
        for delay, (_, finder) in zip(delays, finders(profile), strict=True):
            self._add_stalls(finder.find(), delay)
        self._write_columns("tree", [profile.tree.parents, profile.tree.label_ids])
        data = json.dumps(self._facts(duration, grain), separators=(",", ":"))
        data = data.replace("<", "\\u003c")  # nothing in it can then close the element
        self._out.write(f'<script type="application/json" id="facts">{data}</script>\n'.encode())

    def _add_stalls(self, stalls: Sequence[Stall], delay: float) -> None:
        lanes = {_identity(lane): number for lane, number in self._lanes.items()}
        for stall in heapq.nlargest(_MOST_STALLS, stalls, key=lambda stall: stall.seconds):
            python = [label for label in stall.stack if label.kind is Kind.PYTHON]
            if _identity(stall.lane) in lanes:
                self._stalls.append(
                    {
                        "lane": lanes[_identity(stall.lane)],
                        "kind": stall.kind,
                        "start": 1000 * (stall.start + delay),
                        "length": 1000 * stall.seconds,
                        "where": printable(python[-1].text) if python else "",
                    }
                )

    def _columns(
        self, part: Part, batch: Batch, spots: list[int], delay: float, grain: int
    ) -> list[Iterable[int]]:
        """Time in milliseconds, lane, status, verdict, node, spot, weight and number of samples."""
        _, verdict_ids, verdicts = part.recording.merges
        for lane in dict.fromkeys(batch.lanes):
            if lane not in self._lanes:
                self._lanes[lane] = len(self._lanes)
                self._lane_facts.append(self._describe(lane, part))
        status_of = {
            row: self.statuses.setdefault(_doing(part, row), len(self.statuses))
            for row in set(batch.statuses)
        }
        verdict_of = {
            row: self._verdicts.setdefault(verdict, len(self._verdicts))
            for row, verdict in verdicts.items()
        }
        offset, step = round(delay * 1e6), grain or 1
        times = [(time + offset) // (1000 * step) * step for time in batch.times]
        if min(times) < 0 or max(times) > _LATEST:
            times = [min(max(time, 0), _LATEST) for time in times]
        columns: list[Iterable[int]] = [
            times,
            map(self._lanes.__getitem__, batch.lanes),
            map(status_of.__getitem__, batch.statuses),
            map(verdict_of.__getitem__, map(verdict_ids.__getitem__, batch.merges)),
            batch.nodes,
            spots,
            (min(weight, _LATEST) for weight in batch.weights),
        ]
        if not grain:
            return [*columns, [1] * len(times)]
        counts = Counter(zip(*columns, strict=True))
        return [*zip(*counts, strict=True), counts.values()]

    def _describe(self, lane: Lane, part: Part) -> dict[str, object]:
        source = f"{lane.source}: " if len(self._profile.paths) > 1 else ""
        return {
            "title": printable(lane.title),
            "process": printable(f"{source}{lane.process.pid} {lane.process.command}"),
            "origin": printable(source or f"{lane.process.pid}: "),
            "pid": lane.process.pid,
            "sources": [printable(lane.source)],
            "python": printable(lane.process.python),
            "period": part.unit,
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

    def _facts(self, duration: float, grain: int) -> dict[str, object]:
        overview, runs = self._overview, self._overview.runs
        texts: dict[str, int] = {}
        if overview.spinning:  # its share is of the selected samples
            overview.weight = (
                sum(
                    n
                    for status, n in overview.statuses.items()
                    if self._selection.takes_status(status)
                )
                or overview.weight
            )
        warnings = remarks.warnings(runs) + remarks.advice(overview)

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
                    "selected": self._selection.takes_status(status),
                    "bystander": is_bystander,
                    "labels": labels,
                }
                for status, is_bystander, labels in self.statuses
            ],
            "verdicts": [
                {"quality": quality, "why": reason and ACCOUNTS[reason].meaning}
                for quality, reason in self._verdicts
            ],
            "mine": my_lines.describe(self._mine, list(filter(None, self._spots)), self._profile),
            "stalls": self._stalls,
            "charts": charts.describe(self._profile, duration),
            "filters": [printable(words) for words in self._profile.filters],
            "byFirstLine": self._profile.display.function,
            "subject": self._selection.subject,
            "duration": duration,
            "grain": grain,
            "started": min(run.started for run in runs),
            "hosts": sorted({printable(run.host) for run in runs if run.host}),
            "rate": remarks.hertz(min(run.achieved_rate or run.rate for run in runs)),
            "pause": overview.pause_at(0.5),
            "cpuWait": overview.cpu_wait_share,
            "engines": sorted({printable(run.engine) for run in runs}),
            "gilWait": overview.gil_wait_share if overview.with_gil(Gil.WAITING) else None,
            "warnings": [printable(warning) for warning in warnings],
        }
