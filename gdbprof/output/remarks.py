"""Sentences about a profile's health, shared by the summary, the tables and the HTML page."""

from __future__ import annotations

from collections.abc import Sequence

from gdbprof.analysis.overview import Overview
from gdbprof.analysis.selection import Selection
from gdbprof.analysis.spinning import BLAS_IDLE, OPENMP_BARRIER
from gdbprof.model.dumps import signal_name
from gdbprof.model.frames import Quality
from gdbprof.model.samples import Gil, RunFacts, State

RATE_HELD = 0.95  # the share of ticks that must be delivered
_MUCH_SPINNING = 0.2
_QUIET = 0.1  # the share of ticks at which some thread runs
_LESS_SPIN = {
    OPENMP_BARRIER.name: "Try fewer (OMP_NUM_THREADS), or OMP_WAIT_POLICY=passive.",
    BLAS_IDLE.name: "Try fewer (OPENBLAS_NUM_THREADS).",
}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def hertz(rate: float) -> str:
    return f"{rate:.0f} Hz" if rate >= 100 else f"{rate:.3g} Hz"


def extent(overview: Overview) -> str:
    runs = overview.runs
    seconds = max(run.duration for run in runs)
    if all(run.piece for run in runs):
        seconds = max(r.started + r.duration for r in runs) - min(run.started for run in runs)
    text = f"{plural(overview.samples, 'sample')} in {seconds:,.1f} s"
    if rates := sorted(run.achieved_rate for run in runs if run.ticks):
        low, high = hertz(rates[0]), hertz(rates[-1])
        text += f" at {low}" if low == high else f" at {low} to {high}"
    return f"{text}, from {len(runs)} recordings" if len(runs) > 1 else text


def qualities(overview: Overview) -> str:
    return ", ".join(f"{overview.of_quality(quality):,} {quality.value}" for quality in Quality)


def gil_waiting(overview: Overview) -> str | None:
    if overview.with_gil(Gil.WAITING):
        return f"threads waited for it {overview.gil_wait_share:.1%} of their active time"
    if overview.with_gil(Gil.HELD) or overview.with_gil(Gil.NEITHER):
        return "no thread was seen waiting for it"
    if overview.with_gil(Gil.ABSENT):
        return "none: this is a free-threaded build"
    return None


def cpu_waiting(overview: Overview, selection: Selection) -> str | None:
    if not (share := overview.cpu_wait_share):
        return None
    what = "which is left out" if selection.cpu else "which counts here; --cpu leaves it out"
    return f"running threads waited for one {share:.1%} of the time, {what}"


def warnings(runs: Sequence[RunFacts]) -> list[str]:
    """What a reader must know before trusting the profile; each thing once, for many ranks."""
    found: dict[str, int] = {}
    for run in runs:
        for text in _warnings(run):
            found[text] = found.get(text, 0) + 1
    texts = [
        text if len(runs) == 1 else f"{text} ({count} of {len(runs)} recordings)"
        for text, count in found.items()
    ]
    if slow := [run for run in runs if run.missed and run.achieved_rate < RATE_HELD * run.rate]:
        worst = min(slow, key=lambda run: run.achieved_rate / run.rate)
        where = f" in {len(slow)} of {len(runs)} recordings; at worst" if len(runs) > 1 else ":"
        texts.insert(
            0,
            f"The rate of {hertz(worst.rate)} was not held{where} {hertz(worst.achieved_rate)} was"
            f" achieved, with {worst.missed:,} of {worst.ticks + worst.missed:,} ticks skipped.",
        )
    if max(run.rate for run in runs) > 1.1 * min(run.rate for run in runs):
        texts.append(
            "The recordings differ in rate, so shares of samples give more weight to the faster."
        )
    return texts


def advice(overview: Overview) -> list[str]:
    """What the selected samples suggest."""
    found = []
    for name, weight in overview.spinning.items():
        if weight >= _MUCH_SPINNING * overview.weight:
            share = weight / overview.weight
            found.append(
                f"{share:.0%} of the time is {name}: threads that spin. {_LESS_SPIN[name]}"
            )
    running = sum(n for status, n in overview.statuses.items() if status.state is State.RUNNING)
    is_quiet = running < _QUIET * sum(run.ticks + run.missed for run in overview.runs)
    if overview.samples and is_quiet and (children := _children(overview)):
        found.append(f"The process hardly ran. {children}")
    return found


def _children(overview: Overview) -> str:
    if not (count := max(run.children for run in overview.runs)):
        return ""
    which = "a child process" if count == 1 else f"{count:,} child processes"
    return f"It has {which}: record with -s to follow {'it' if count == 1 else 'them'}."


def _warnings(run: RunFacts) -> list[str]:
    found = list(dict.fromkeys(run.notes))
    if run.cut_calls:
        found.append(
            f"Stops cut {plural(run.cut_calls, 'system call')} of the target short, with EINTR or a"
            " short count. --nonblocking never stops a thread."
        )
    if run.exit_code is not None and run.exit_code < 0:
        found.append(f"The target was killed by {signal_name(-run.exit_code)}.")
    if not run.complete:
        found.append("The recording is unfinished: it is still being written, or was cut off.")
    return found


def why_empty(overview: Overview, selection: Selection) -> str:
    """Why no sample was selected, and what to try."""
    statuses = overview.statuses
    waiters = selection.gil_wait or selection.contention
    if selection.gil or waiters:
        if overview.with_gil(Gil.ABSENT):
            return "This is a free-threaded build, with no GIL to hold or wait for."
        if statuses and all(status.gil is Gil.UNKNOWN for status in statuses):
            return "The recording does not show the state of the GIL."
    if any(map(selection.takes_status, statuses)):
        return "No sample passes the filters on thread, process, time, label and frame."
    if selection.cpu and overview.cpu_wait_share:
        return "Threads only waited for a CPU: leave out --cpu."
    if statuses and waiters and not selection.gil:
        return "No thread was seen waiting for the GIL."
    if selection.gil and any(selection.idle or s.state is State.RUNNING for s in statuses):
        return "No thread was seen holding the GIL: leave out --gil."
    if not any(run.ticks for run in overview.runs):
        return "The run ended before its first sample. Record for longer, or raise --rate."
    if children := _children(overview):
        return f"No thread was running. {children}"
    if any(run.idle for run in overview.runs) and not selection.idle:
        return "No thread was running. Add --idle to see where they slept."
    if selection.idle and all(run.idle for run in overview.runs):
        return "No thread could be sampled."
    return "No thread was running. Record with --idle to see where they sleep."
