"""Has a program got slower? This is about seconds, where the rest of a comparison is about shares.

It has if its time has grown by more than a limit, and by more than the noise can explain. With one
run on each side only the noise of sampling is known. With more, so is that between runs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from gdbprof.analysis.display import Display, Label
from gdbprof.analysis.my_lines import my_lines
from gdbprof.analysis.overview import survey
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.selection import Selection
from gdbprof.analysis.tables import function_of
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import WAITING_FOR_CPU
from gdbprof.model.samples import RunFacts
from gdbprof.output.line_tables import label_for
from gdbprof.recording.reader import open_recording

# Student's t, one-sided at 95%, for so many degrees of freedom or more.
_T = {1: 6.314, 2: 2.920, 3: 2.353, 4: 2.132, 5: 2.015, 6: 1.943, 8: 1.860, 12: 1.782, 20: 1.725}
_Z = 2.326  # at 99%, since the noise between runs is then left out


class Run(NamedTuple):
    seconds: float
    variance: float  # of `seconds`, from sampling


class Growth(NamedTuple):
    line: Label
    before: float  # seconds in a run
    after: float


@dataclass(frozen=True, slots=True)
class Gate:
    subject: str  # what was timed
    before: Sequence[Run]
    after: Sequence[Run]
    limit: float  # as a fraction
    least_growth: float  # seconds that the noise cannot explain
    lines: Sequence[Growth] = ()

    @property
    def means(self) -> tuple[float, float]:
        return fmean(run.seconds for run in self.before), fmean(run.seconds for run in self.after)

    @property
    def is_over(self) -> bool:
        before, after = self.means
        return after > before * (1 + self.limit)

    @property
    def fails(self) -> bool:
        return self.is_over and self.least_growth > 0


def least_growth(before: Sequence[Run], after: Sequence[Run]) -> float:
    """The lower end of a one-sided interval for the growth of the mean, in seconds."""
    sides = before, after
    means = [fmean(run.seconds for run in side) for side in sides]
    noise = _Z * math.sqrt(sum(sum(run.variance for run in s) / len(s) ** 2 for s in sides))
    if freedom := len(before) + len(after) - 2:
        pairs = zip(sides, means, strict=True)
        pooled = sum((run.seconds - mean) ** 2 for side, mean in pairs for run in side) / freedom
        t = _T[max(each for each in _T if each <= freedom)]
        noise = max(noise, t * math.sqrt(pooled * (1 / len(before) + 1 / len(after))))
    return means[1] - means[0] - noise


def gate(
    before: Sequence[Path], after: Sequence[Path], limit: float, frame: str = "", cpu: bool = False
) -> Gate:
    facts = {path: _facts(path) for path in (*before, *after)}
    if unfinished := [path for path, run in facts.items() if not run.complete]:
        raise GdbprofError(f"{unfinished[0]} is unfinished, so it has no time.", "Record it again.")
    idle = all(run.idle for run in facts.values()) and not cpu
    selection = Selection(idle=idle, cpu=cpu, frame=frame)
    is_elapsed = not (frame or cpu) and all(run.exit_code is not None for run in facts.values())
    runs = [
        [_elapsed(facts[path]) if is_elapsed else _sampled(path, selection) for path in side]
        for side in (before, after)
    ]
    if not any(run.seconds for side in runs for run in side):
        what = f"a frame like {frame!r}" if frame else "any time"
        raise GdbprofError(f"No recording has {what}.", "See what `gdbprof report` shows of one.")
    subject = "The run" if is_elapsed else f"The time of {selection.subject}"
    subject += f" in {frame}" * bool(frame)
    grown = _grown(_by_line(before, selection), _by_line(after, selection))
    return Gate(subject, runs[0], runs[1], limit, least_growth(*runs), grown)


def _facts(path: Path) -> RunFacts:
    with open_recording(path) as recording:
        return recording.facts


def _elapsed(facts: RunFacts) -> Run:
    return Run(facts.duration, facts.period**2)


def _sampled(path: Path, selection: Selection) -> Run:
    """As if samples came at random, which overstates the noise of a large share."""
    overview = survey(Profile([path], Display(group_by=()), selection))
    unit = overview.seconds / overview.weight if overview.weight else overview.runs[0].period
    return Run(overview.seconds, max(overview.all_squares, 1) * unit**2)


def _by_line(paths: Sequence[Path], selection: Selection) -> dict[Label, float]:
    """The user's lines, or all if none is theirs."""
    display = Display(hide=(WAITING_FOR_CPU.name,), group_by=())
    profile = Profile(paths, display, selection)
    seconds = {
        label_for(e.function, e.line, display): e.seconds for e in my_lines(profile).hottest()
    }
    if not seconds and (overview := survey(profile, "line")).weight:
        seconds = {row.label: overview.seconds * row.own / overview.weight for row in overview.rows}
    return {line: each / len(paths) for line, each in seconds.items()}


def _grown(before: dict[Label, float], after: dict[Label, float]) -> list[Growth]:
    """An edit moves lines, so functions are compared, each under the line that grew most."""
    functions: dict[Label, list[Label]] = {}
    for line in {**before, **after}:
        functions.setdefault(function_of(line), []).append(line)
    found = [
        Growth(
            max(lines, key=lambda line: after.get(line, 0) - before.get(line, 0)),
            *(sum(side.get(line, 0) for line in lines) for side in (before, after)),
        )
        for lines in functions.values()
    ]
    return sorted((g for g in found if g.after > g.before), key=lambda g: g.before - g.after)
