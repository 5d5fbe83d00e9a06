"""The page's charts, which share the timeline's time axis."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import add

from gdbprof.analysis import over_time, resident
from gdbprof.analysis.charts import Chart
from gdbprof.analysis.profile import Profile
from gdbprof.output.text import printable

# Each gets the page's profile, which selects samples in every state.
_CHARTS: Sequence[Callable[[Profile], Iterable[Chart]]] = (over_time.thread_charts, resident.charts)
_SLICES = 600
_MOST_SERIES = 400  # beyond this, processes are added together and cannot be picked


def describe(profile: Profile, start: float, end: float) -> list[dict[str, object]]:
    finders = (resident.charts,) if profile.selection.memory else _CHARTS
    charts = (chart for find in finders for chart in find(profile))
    return [
        _describe(chart, start, end)
        for chart in charts
        if any(any(series.values) for series in chart.series)
    ]


def _describe(chart: Chart, start: float, end: float) -> dict[str, object]:
    by_process = len({(each.name, each.pid, each.source) for each in chart.series}) <= _MOST_SERIES
    inks: dict[str, str] = {}
    sums: dict[tuple[str, int, str], list[float]] = {}
    for series in chart.series:
        if any(series.values):
            inks.setdefault(series.name, series.ink)
            key = (series.name, series.pid, series.source) if by_process else (series.name, 0, "")
            before = sums.get(key, [0.0] * _SLICES)
            sums[key] = list(map(add, before, series.means(start, end, _SLICES)))
    names = list(inks)
    return {
        "title": printable(chart.title),
        "hint": printable(chart.hint),
        "unit": chart.unit,
        "layers": [{"name": printable(name), "ink": ink} for name, ink in inks.items()],
        "series": [
            {
                "layer": names.index(name),
                "pid": pid,
                "source": printable(source),
                "values": [round(value, 3 if chart.unit == "threads" else None) for value in means],
            }
            for (name, pid, source), means in sums.items()
        ],
    }
