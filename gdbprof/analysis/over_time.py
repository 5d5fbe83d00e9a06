"""How many threads were doing what, in each interval of a run: for `--every`, and as a chart."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from gdbprof.analysis.charts import Chart, Series
from gdbprof.analysis.my_lines import LineAttributor, MyLines
from gdbprof.analysis.profile import Part, Profile
from gdbprof.analysis.tables import add_weights
from gdbprof.analysis.thread_states import (
    ACTIVE,
    FOR_CPU,
    FOR_GIL,
    FOR_WORK,
    NATIVE,
    PYTHON,
    UNKNOWN,
    ThreadStates,
)
from gdbprof.model.errors import GdbprofError

MAIN_WAITS = 6
OTHER_WAITS = "other waits"
_MOST_INTERVALS = 100_000
_CHART_STEPS, _TICKS_A_STEP = 300, 4
_INKS = {PYTHON: "python", NATIVE: "native", FOR_GIL: "waiting", FOR_CPU: "cpu-wait"}
_INKS |= {UNKNOWN: "marker", OTHER_WAITS: "asleep"}


class Interval(NamedTuple):
    start: float  # seconds on the profile's time axis
    end: float
    threads: dict[str, float]  # the mean number in each state


class OverTime(NamedTuple):
    states: list[str]  # the active ones, then the main waits, the longest first
    intervals: list[Interval]


class _Cell(NamedTuple):
    state: str
    pid: int
    interval: int


def over_time(profile: Profile, step: float) -> OverTime:
    """Count threads in intervals that begin at multiples of `step`, or at `--from`."""
    if step < (period := 1 / max(part.facts.rate for part in profile.parts())):
        raise GdbprofError(
            f"--every {step:g} is shorter than the {period:g} s between two samples.",
            "Give a longer interval, or record with a higher --rate.",
        )
    extents = [_extent(part, profile) for part in profile.parts()]
    start, end = min(start for start, _ in extents), max(end for _, end in extents)
    # A short remainder would have too few samples, so it joins the last whole interval.
    numbers = range(
        int(start / step),
        max(math.ceil((end - max(period, step / 4)) / step), int(start / step) + 1),
    )
    if len(numbers) > _MOST_INTERVALS:
        raise GdbprofError(
            f"--every {step:g} would give {len(numbers):,} rows.",
            "Give a longer interval, or choose a part of the run with --from and --to.",
        )
    seconds: defaultdict[tuple[str, int], float] = defaultdict(float)
    chosen = _with_sleepers(profile)
    for part in chosen.parts():
        for (state, _, number), weight in _count(part, chosen, step)[0].items():
            seconds[state, min(max(number, numbers[0]), numbers[-1])] += weight * part.unit
    totals: defaultdict[str, float] = defaultdict(float)
    for (state, _), amount in seconds.items():
        totals[state] += amount
    shown = _shown_as(totals)
    states, intervals = list(dict.fromkeys(shown.values())), {}
    for number in numbers:
        stop = end if number == numbers[-1] else (number + 1) * step
        intervals[number] = Interval(max(number * step, start), stop, dict.fromkeys(states, 0.0))
    for (state, number), amount in seconds.items():
        first, last, threads = intervals[number]
        threads[shown[state]] += amount / max(last - first, period)
    return OverTime(states, list(intervals.values()))


def thread_charts(profile: Profile) -> Iterator[Chart]:
    """Chart the threads' states. Idle workers are left out, as they would dwarf the others."""
    selection = replace(
        profile.selection, bystanders=False, idle_workers=False, contention=False, waits=False
    )
    if selection.memory:
        return
    chosen = profile.variant(selection)
    runs = [(part.delay + part.facts.duration, part.facts.period) for part in chosen.parts()]
    end = max(end for end, _ in runs)
    step = max(end / _CHART_STEPS, _TICKS_A_STEP * max(period for _, period in runs))
    count, has_tasks = max(math.ceil(end / step), 1), False
    values: defaultdict[tuple[str, int, str], defaultdict[int, float]]
    values = defaultdict(lambda: defaultdict(float))
    for part in chosen.parts():
        has_tasks |= part.has_tasks
        weights, ticks = _count(part, chosen, step)
        for (state, pid, number), weight in weights.items():
            first, last = number * step, (number + 1) * step
            covered = min(last, part.delay + part.facts.duration) - max(first, part.delay)
            # With --idle every tick has samples. Dividing by the ticks that an interval has got
            # then keeps the chart from flickering as ticks are skipped.
            # Without it, an interval that got extra ticks by chance must not show extra threads.
            is_full = part.facts.idle or ticks[number] * part.unit > covered
            seconds = covered * weight / ticks[number] if is_full else weight * part.unit
            if 0 <= number < count and covered > 0:
                values[state, pid, part.name][number] += seconds / (min(last, end) - first)
    totals: defaultdict[str, float] = defaultdict(float)
    for (state, _, _), means in values.items():
        totals[state] += sum(means.values())
    shown, times = _shown_as(totals), [min(n * step, end) for n in range(count + 1)]
    order = {state: number for number, state in enumerate(shown)}
    series = [
        Series(
            _legend(shown[state]),
            times,
            [values[state, pid, source].get(number, 0.0) for number in range(count)],
            pid,
            _INKS.get(shown[state], ""),
            source,
        )
        for state, pid, source in sorted(values, key=lambda key: order[key[0]])
    ]
    title = f"What threads{' and tasks' * has_tasks} were doing"
    yield Chart(title, "threads", series, "Threads that only waited for work are left out.")


def _legend(state: str) -> str:
    return f"waiting for {state}" if state in (FOR_GIL, FOR_CPU) else state


def _with_sleepers(profile: Profile) -> Profile:
    """Select sleeping threads too. Those that wait for the GIL are recorded without --idle."""
    return profile.variant(replace(profile.selection, idle=True))


def _extent(part: Part, profile: Profile) -> tuple[float, float]:
    start, end = profile.selection.times_in(part.facts)
    start = min(max(start, 0.0), part.facts.duration)
    return part.delay + start, part.delay + max(min(end, part.facts.duration), start)


def _count(part: Part, profile: Profile, step: float) -> tuple[Counter[_Cell], Counter[int]]:
    """The weight of each cell, and for each interval the weight of the ticks that have samples."""
    attributor = LineAttributor(MyLines(profile.display, profile.selection), part)
    states, cells = ThreadStates(part, attributor), Counter[tuple[str, int, int]]()
    offset, length = part.delay * 1e6, step * 1e6
    ticks: dict[int, tuple[int, int]] = {}
    for batch, page in part.batches_among_all():
        numbers = [int((time + offset) / length) for time in batch.times]
        pids = [lane.process.pid for lane in batch.lanes]
        add_weights(cells, zip(states.in_batch(batch), pids, numbers, strict=True), batch.weights)
        # Equal tasks are stored as one sample, so the least weight is the tick's own.
        for weight, time in sorted(set(zip(page.weights, page.times, strict=True))):
            if time not in ticks or weight < ticks[time][1]:
                ticks[time] = int((time + offset) / length), weight
    attributor.close()
    seen: Counter[int] = Counter()
    for number, weight in ticks.values():
        seen[number] += weight
    return Counter({_Cell(*cell): weight for cell, weight in cells.items()}), seen


def _shown_as(totals: Mapping[str, float]) -> dict[str, str]:
    """For each state, in the order in which they are shown: itself, or the name of the rest."""
    waits = [state for state in totals if state not in (*ACTIVE, FOR_WORK)]
    waits.sort(key=lambda state: (-totals[state], state))
    shown = {state: state for state in ACTIVE if state in totals}
    for number, state in enumerate(waits):
        is_main = number < MAIN_WAITS or len(waits) == MAIN_WAITS + 1
        shown[state] = state if is_main else OTHER_WAITS
    return shown | ({FOR_WORK: FOR_WORK} if FOR_WORK in totals else {})
