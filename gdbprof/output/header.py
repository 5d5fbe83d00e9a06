"""What every answer begins with: which samples were selected, and how far to trust them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gdbprof.analysis.overview import overview_of
from gdbprof.analysis.profile import Profile
from gdbprof.model.frames import Quality
from gdbprof.model.samples import Gil
from gdbprof.output import remarks
from gdbprof.output.spans import Line, Span
from gdbprof.output.text import printable


class Pause(NamedTuple):
    """Seconds that a thread lost to a sample, among the samples that cost it any."""

    median: float
    p99: float
    longest: float


class Header(NamedTuple):
    """Figures of the selected samples. The GIL and CPU waits cover threads in any state."""

    title: str
    recordings: list[str]
    subject: str
    filters: list[str]
    samples: int
    seconds: float  # that the samples stand for; two busy threads make two in each second
    duration: float  # seconds of wall time
    unsampled: float  # seconds of `duration` without samples, in the run that has most of them
    rate: tuple[float, float] | None  # ticks a second: the lowest and highest of the recordings
    stacks: dict[str, int]  # samples by the quality of their merge
    gil: str  # "contended", "free", "absent" or "unknown"
    gil_wait: float  # the share of the time in which threads ran or wanted the GIL
    cpu_wait: float  # the share of the time in which threads were runnable
    counts_cpu_wait: bool
    idle_workers: dict[str, float]  # seconds that are left out, by the kind of thread
    pause: Pause | None
    engines: list[str]
    notes: list[str]
    why_empty: str  # empty if any sample was selected


def header_of(profile: Profile) -> Header:
    overview, selection = overview_of(profile), profile.selection
    rates = [each.achieved for each in overview.coverage if each.achieved]
    states = {Gil.WAITING: "contended", Gil.HELD: "free", Gil.NEITHER: "free", Gil.ABSENT: "absent"}
    header = Header(
        title=profile.title,
        recordings=[str(path) for path in profile.paths],
        subject=selection.subject,
        filters=profile.filters,
        samples=overview.samples,
        seconds=overview.seconds,
        duration=overview.duration,
        unsampled=overview.unsampled,
        rate=(min(rates), max(rates)) if rates else None,
        stacks={quality.value: overview.of_quality(quality) for quality in Quality},
        gil=next((word for gil, word in states.items() if overview.with_gil(gil)), "unknown"),
        gil_wait=overview.gil_wait_share,
        cpu_wait=overview.cpu_wait_share,
        counts_cpu_wait=not selection.cpu,
        idle_workers=overview.idle,
        pause=Pause(*map(overview.pause_at, (0.5, 0.99, 1))) if overview.pauses else None,
        engines=sorted({run.engine for run in overview.runs}),
        notes=remarks.notes(overview, selection),
        why_empty="" if overview.samples else remarks.why_empty(overview, selection),
    )
    if not selection.memory:
        return header
    # The samples are blocks of memory, so the figures about time and the GIL do not apply.
    notes = remarks.warnings(overview.runs)
    if len(overview.runs) > 1 and selection.memory != "touched":
        notes.append(f"Each recording is counted at its own {selection.memory}.")
    why_empty = "" if header.samples else f"There is no {selection.subject} in this selection."
    return header._replace(
        seconds=0.0, unsampled=0.0, rate=None, gil="unknown", notes=notes, why_empty=why_empty
    )


def header_lines(header: Header) -> Iterator[Line]:
    yield [Span(printable(header.title), "heading")]
    yield [Span(f"{extent(header)}, of {header.subject}")]
    if header.filters:
        yield [Span(printable(f"Only {'; '.join(header.filters)}"))]
    if header.samples:
        yield [Span(f"Stacks: {qualities(header)}")]
    if waiting := gil_waiting(header):
        yield [Span(f"GIL: {waiting}")]
    if waiting := cpu_waiting(header):
        yield [Span(f"CPU: {waiting}")]
    for note in header.notes:
        yield [Span("Note: ", "warning"), Span(printable(note))]
    yield []


def extent(header: Header) -> str:
    text = f"{remarks.plural(header.samples, 'sample')} in {header.duration:,.1f} s"
    if header.rate:
        low, high = map(remarks.hertz, header.rate)
        text += f" at {low}" if low == high else f" at {low} to {high}"
    count = len(header.recordings)
    return f"{text}, from {count} recordings" if count > 1 else text


def qualities(header: Header) -> str:
    return ", ".join(f"{count:,} {quality}" for quality, count in header.stacks.items())


def gil_waiting(header: Header) -> str | None:
    return {
        "contended": f"threads waited for the GIL {header.gil_wait:.1%} of their active time",
        "free": "no thread was seen waiting for the GIL",
        "absent": "none: this is a free-threaded build",
    }.get(header.gil)


def cpu_waiting(header: Header) -> str | None:
    if not header.cpu_wait:
        return None
    what = "included; --cpu leaves it out" if header.counts_cpu_wait else "left out"
    return f"runnable threads waited for a CPU {header.cpu_wait:.1%} of the time, which is {what}"
