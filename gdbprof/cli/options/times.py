"""`--from` and `--to`: seconds since a run began, or times of day."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta

import click

from gdbprof.analysis.selection import Selection
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored
from gdbprof.model.samples import RunFacts

Moment = float | time | datetime
_TIME = r"\d\d?:\d\d(?::\d\d)?"


def moment(context: click.Context, parameter: click.Parameter, value: str | None) -> Moment | None:
    if value is None:
        return None
    with ignored(ValueError):
        if re.fullmatch(_TIME, value):
            return time.fromisoformat(value.zfill(len(value) + (value[1] == ":")))
        if re.match(r"\d{4}-\d\d-\d\d", value):
            return datetime.fromisoformat(value.replace("Z", "+00:00")).astimezone()
        return float(value)
    raise click.BadParameter(
        f"{value!r} is not a time. Give seconds, 14:30, or '2031-01-31 14:30'."
    )


def within(
    selection: Selection, start: Moment | None, end: Moment | None, runs: Sequence[RunFacts]
) -> Selection:
    """Narrow a selection to `--from` and `--to`.

    Seconds count from each recording's start, or in a rotated run from the start of its first file.
    """
    first = min(run.started for run in runs)
    last = max(run.started + run.duration for run in runs)
    given = [each for each in (start, end) if each is not None]
    is_rotated = len(runs) > 1 and all(run.piece for run in runs)
    if all(isinstance(each, float) for each in given) and not (given and is_rotated):
        low = start if isinstance(start, float) else 0.0
        high = end if isinstance(end, float) else math.inf
        if not 0 <= low < high:
            raise GdbprofError(
                f"The range from {low:g} s to {high:g} s is empty or negative.",
                "Give --from and --to as seconds since the run began, the smaller first.",
            )
        return dataclasses.replace(selection, start=low, end=high)
    since = -math.inf if start is None else _unix(start, first, last)
    until = math.inf if end is None else _unix(end, first, last)
    if isinstance(end, time) and math.isfinite(since):  # the next time that the clock shows it
        until = min(each for each in _days(end, since) if each > since)
    if not any(since < run.started + run.duration and run.started < until for run in runs):
        span = " to ".join(f"{datetime.fromtimestamp(t):%Y-%m-%d %H:%M:%S}" for t in (first, last))
        raise GdbprofError("Nothing was recorded in that time.", f"The recordings cover {span}.")
    if not since < until:
        raise GdbprofError("--to is not after --from.", "Give the earlier time first.")
    origin = first if is_rotated else None
    return dataclasses.replace(selection, since=since, until=until, origin=origin)


def _unix(given: Moment, first: float, last: float) -> float:
    """Convert to Unix time. A time of day means its last occurrence in, or nearest to, the run."""
    if isinstance(given, datetime):
        return given.timestamp()
    if isinstance(given, time):
        return min(_days(given, last), key=lambda t: (max(first - t, t - last, 0), -t))
    return first + given


def _days(clock: time, around: float) -> list[float]:
    day = date.fromtimestamp(around)
    return [datetime.combine(day + timedelta(days), clock).timestamp() for days in (-1, 0, 1)]
