"""The resident memory of a profile's processes: as a chart, and as a few figures for each."""

from __future__ import annotations

from typing import NamedTuple

from gdbprof.analysis.charts import Chart, Series
from gdbprof.analysis.profile import Part, Profile
from gdbprof.growth.sizes import Size, readings_by_process, shutdowns, size_of
from gdbprof.model.growth import Resident
from gdbprof.model.samples import Process
from gdbprof.recording.reader import open_recording

_HINT = (
    "The resident set size. With several processes the sizes are added up, so pages that they share"
    " count more than once."
)


class ProcessSize(NamedTuple):
    process: Process
    source: str  # names its recording
    size: Size  # up to its shutdown, if it exited


def charts(profile: Profile) -> list[Chart]:
    series = []
    for delay, part in zip(profile.delays(), profile.parts(), strict=True):
        for process, readings in _selected(profile, part):
            times = [delay + each.time for each in readings]
            times.append(max(times[-1], delay + part.facts.duration))
            for name in "anonymous", "file", "shared":
                values = [getattr(each, name) for each in readings]
                series.append(Series(name, times, values, process.pid, source=part.name))
    return [Chart("Resident memory", "bytes", series, _HINT)]


def process_sizes(profile: Profile) -> list[ProcessSize]:
    """The one that rose most comes first. A process that spans a rotated run's files is one."""
    found: dict[tuple[object, ...], ProcessSize] = {}
    for delay, part in zip(profile.delays(), profile.parts(), strict=True):
        start, end = profile.selection.times_in(part.facts)
        selected = _selected(profile, part)
        with open_recording(part.recording.path) as by_time:
            ends = shutdowns(by_time, readings_by_process(by_time))
        for process, readings in selected:
            whole = size_of(readings, start, end)
            if whole is None:
                continue
            until = size_of(readings, start, min(end, ends.get(process.pid, end))) or whole
            size = whole._replace(last=until.last, peak_time=whole.peak_time + delay)
            key = process.pid, part.facts.host if part.facts.piece else part.name
            if earlier := found.get(key):
                top = max(earlier.size, size, key=lambda each: each.peak)
                size = top._replace(first=earlier.size.first, last=size.last)
            found[key] = ProcessSize(process, part.name, size)
    return sorted(found.values(), key=lambda each: each.size.first.total - each.size.peak)


def _selected(profile: Profile, part: Part) -> list[tuple[Process, list[Resident]]]:
    known = {each.pid: each for each in part.recording.processes.values()}
    found = (
        (known.get(pid) or Process(pid, ""), readings)
        for pid, readings in readings_by_process(part.recording).items()
    )
    return [pair for pair in found if profile.selection.takes_process(pair[0])]
