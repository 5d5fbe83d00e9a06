"""The page's data for the runs of a job, such as its ranks, and for the outliers among them."""

from __future__ import annotations

from gdbprof.analysis.hottest import Difference, job_of
from gdbprof.analysis.overview import Overview
from gdbprof.output.text import printable


def describe(overview: Overview) -> dict[str, object]:
    """A straggler's `place` is its position among the stragglers, the worst first."""
    if len(overview.ranks) < 2:
        return {"runs": [], "comparesRuns": False}
    job = job_of(overview)
    stragglers = {each.name: (place, each) for place, each in enumerate(job.stragglers or ())}
    runs = []
    for run in job.runs:
        place, straggler = stragglers.get(run.name, (None, None))
        hottest = f"{run.hottest_share:.1%} in {run.hottest.text}" if run.hottest else ""
        runs.append(
            {
                "name": printable(run.name),
                "host": printable(run.host),
                "isRank": run.rank is not None,
                "seconds": run.seconds,
                "hottest": printable(hottest),
                "place": place,
                "differences": [_in_words(each) for each in straggler.differences]
                if straggler
                else [],
            }
        )
    return {"runs": runs, "comparesRuns": job.stragglers is not None}


def _in_words(difference: Difference) -> str:
    measure, frame, value, median = difference
    if frame is None:
        return f"{value:,.2f} s sampled, against a median of {median:,.2f} s"
    return printable(f"{value:.1%} {measure} in {frame.text}, against a median of {median:.1%}")
