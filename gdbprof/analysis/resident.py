"""The resident memory of a profile's processes: as a chart, and as a few figures for each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gdbprof.analysis.catalog import Entry
from gdbprof.analysis.charts import Chart, Series
from gdbprof.analysis.profile import Profile
from gdbprof.growth.sizes import readings_by_process, shutdowns, size_of
from gdbprof.model.growth import Resident
from gdbprof.model.samples import Process
from gdbprof.recording.reader import RecordingReader

_HINT = (
    "The resident set size. With several processes the sizes are added up, so pages that they share"
    " count more than once."
)


class ProcessSize(NamedTuple):
    """A process's resident set size within the selected time, in bytes."""

    pid: int
    command: str
    recording: str
    first: int
    last: int  # before its shutdown, if it exited
    peak: int
    peak_time: float  # seconds on the profile's time axis
    swapped: int  # at the time of `last`


def charts(profile: Profile) -> list[Chart]:
    series = []
    for entry, recording in _recordings(profile):
        for process, readings in _selected(profile, recording):
            times = [entry.delay + each.time for each in readings]
            times.append(max(times[-1], entry.delay + recording.facts.duration))
            for name in "anonymous", "file", "shared":
                values = [getattr(each, name) for each in readings]
                series.append(Series(name, times, values, process.pid, source=entry.name))
    return [Chart("Resident memory", "bytes", series, _HINT)]


def process_sizes(profile: Profile) -> list[ProcessSize]:
    """Each process's RSS, the largest rise first. A process may span a rotated run's files."""
    found: dict[tuple[int, str], ProcessSize] = {}
    for entry, recording in _recordings(profile):
        start, end = profile.selection.times_in(recording.facts)
        ends = shutdowns(recording, readings_by_process(recording))
        for process, readings in _selected(profile, recording):
            whole = size_of(readings, start, end)
            if whole is None:
                continue
            last = (size_of(readings, start, min(end, ends.get(process.pid, end))) or whole).last
            size = ProcessSize(
                process.pid,
                process.command,
                entry.name,
                whole.first.total,
                last.total,
                whole.peak,
                whole.peak_time + entry.delay,
                last.swapped,
            )
            if earlier := found.get(key := (process.pid, entry.name)):
                top = max(earlier, size, key=lambda each: each.peak)
                size = size._replace(first=earlier.first, peak=top.peak, peak_time=top.peak_time)
            found[key] = size
    return sorted(found.values(), key=lambda each: each.first - each.peak)


def _recordings(profile: Profile) -> Iterator[tuple[Entry, RecordingReader]]:
    for entry in sorted(profile.catalog.entries, key=lambda entry: entry.delay):
        with profile.catalog.open(entry.path) as recording:
            yield entry, recording


def _selected(profile: Profile, recording: RecordingReader) -> list[tuple[Process, list[Resident]]]:
    known = {each.pid: each for each in recording.processes.values()}
    found = (
        (known.get(pid) or Process(pid, ""), readings)
        for pid, readings in readings_by_process(recording).items()
    )
    return [pair for pair in found if profile.selection.takes_process(pair[0])]
