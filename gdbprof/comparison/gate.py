"""Decide whether a program has got slower. This times its runs; `gate_statistics` judges them.

A program is slower if its time has grown by more than a limit, and by more than the noise can
explain. With one run on each side only the noise of sampling is known. With more runs, the noise
between runs is known too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from gdbprof.analysis.catalog import facts_of
from gdbprof.analysis.display import Display
from gdbprof.analysis.overview import survey
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.selection import Selection
from gdbprof.comparison.diff_lines import MyFunction, my_functions
from gdbprof.comparison.gate_statistics import Growth, Run, growth_of
from gdbprof.model.errors import GdbprofError
from gdbprof.model.samples import RunFacts


@dataclass(frozen=True, slots=True)
class Gate:
    subject: str  # what was timed, as the subject of a sentence
    before: Sequence[Run]
    after: Sequence[Run]
    limit: float  # as a fraction
    growth: Growth
    functions: Sequence[MyFunction] = ()  # those that grew, the most first
    warnings: Sequence[str] = ()

    @property
    def fails(self) -> bool:
        return self.growth.exceeds(self.limit)


def gate(
    before: Sequence[Path],
    after: Sequence[Path],
    limit: float,
    frame: str = "",
    cpu: bool = False,
    mine: Sequence[str] = (),
) -> Gate:
    subject, old, new = timed_runs(before, after, frame, cpu)
    facts = [facts_of(path) for path in (*before, *after)]
    selection = _selection(facts, frame, cpu)
    functions = my_functions(before, after, selection, mine, or_all=True)
    grown = [each for each in functions if each.after > each.before]
    warnings = [*_failures(before, "before"), *_failures(after, "after")]
    if not cpu and _overlap(facts):
        warnings.append(
            "Some of these runs were made at the same time. If they shared a CPU, each one's time"
            " includes waiting for the other; --cpu leaves that out."
        )
    return Gate(subject, old, new, limit, growth_of(old, new), grown, warnings)


def timed_runs(
    before: Sequence[Path], after: Sequence[Path], frame: str = "", cpu: bool = False
) -> tuple[str, list[Run], list[Run]]:
    """What is timed, in words, and its time in each run before and after."""
    facts = {path: facts_of(path) for path in (*before, *after)}
    if unfinished := [path for path, run in facts.items() if not run.complete]:
        raise GdbprofError(
            f"{unfinished[0]} is unfinished, so its run time is not known.", "Record it again."
        )
    selection = _selection(list(facts.values()), frame, cpu)
    is_elapsed = not (frame or cpu) and all(run.exit_code is not None for run in facts.values())
    old, new = (
        [_elapsed(facts[path]) if is_elapsed else _sampled(path, selection) for path in side]
        for side in (before, after)
    )
    if not any(run.seconds for run in (*old, *new)):
        what = f"a frame that matches {frame!r}" if frame else "any time"
        raise GdbprofError(
            f"No recording has {what}.", "Check what one recording holds with `gdbprof report`."
        )
    subject = "The run" if is_elapsed else selection.subject[0].upper() + selection.subject[1:]
    return subject + f" in {frame}" * bool(frame), old, new


def _selection(facts: Sequence[RunFacts], frame: str, cpu: bool) -> Selection:
    return Selection(idle=all(run.idle for run in facts) and not cpu, cpu=cpu, frame=frame)


def _elapsed(facts: RunFacts) -> Run:
    return Run(facts.duration, facts.period**2, facts.started)


def _sampled(path: Path, selection: Selection) -> Run:
    """A run's sampled time. Its variance is Poisson's, which is too high for a large share."""
    overview = survey(Profile([path], Display(group_by=()), selection))
    (facts,) = overview.runs
    unit = overview.seconds / overview.weight if overview.weight else facts.period
    return Run(overview.seconds, max(overview.all_squares, 1) * unit**2, facts.started)


def _failures(paths: Sequence[Path], side: str) -> list[str]:
    """Warn of runs that failed, because a program that fails early looks fast."""
    failed = [path for path in paths if facts_of(path).exit_code]
    if not failed:
        return []
    return [
        f"The program failed in {len(failed)} of the {len(paths)} runs {side}, first in"
        f" {failed[0]}, so it may not have done all its work."
    ]


def _overlap(facts: Sequence[RunFacts]) -> bool:
    runs = sorted({run for run in facts if run.started}, key=lambda run: run.started)
    return any(
        first.host == second.host and second.started < first.started + first.duration / 2
        for first, second in pairwise(runs)
    )
