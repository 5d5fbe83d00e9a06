"""Sentences about a profile's health, shared by the summary, the tables and the HTML page."""

from __future__ import annotations

from collections.abc import Sequence

from gdbprof.analysis.busy_waits import CUDA_WAIT, MPI_WAIT, NCCL_WAIT
from gdbprof.analysis.idle import EVENT_LOOP
from gdbprof.analysis.overview import Overview
from gdbprof.analysis.selection import Selection
from gdbprof.analysis.spinning import BLAS_IDLE, OPENMP_BARRIER
from gdbprof.model.dumps import signal_name
from gdbprof.model.frames import Reason
from gdbprof.model.samples import Gil, RunFacts, State

RATE_HELD = 0.95  # the share of ticks that must be delivered
_MUCH_SPINNING = 0.2
_MUCH_UNSAMPLED = 0.02  # of the time, and at least a second
_MUCH_LACKING = 0.02  # of the samples
_LACKING = {
    Reason.NOT_COPIED: (
        "have no frames, because the thread could not be copied. If the machine is busy, give"
        " gdbprof CAP_SYS_NICE or a CPU of its own; `gdbprof doctor --pid N` checks permissions."
    ),
    Reason.NOT_STOPPED: (
        "have no native frames, because a stop might have cut a system call short, or came too"
        " late. Perf events need no stop: run gdbprof with sudo or CAP_PERFMON."
    ),
    Reason.INTERNAL_ERROR: (
        "lack frames because of an error in gdbprof, so their time is missing from your lines."
        " Record again with --log FILE, which then holds the traceback."
    ),
}
_QUIET = 0.1  # the share of ticks at which some thread runs
_LESS_SPIN = {
    OPENMP_BARRIER.name: "Try fewer threads (OMP_NUM_THREADS), or OMP_WAIT_POLICY=passive.",
    BLAS_IDLE.name: "Try fewer threads (OPENBLAS_NUM_THREADS).",
    MPI_WAIT.name: "They wait for other ranks; report all ranks together to find the slow one.",
    CUDA_WAIT.name: "They wait for the GPU, so faster Python will not help there.",
    NCCL_WAIT.name: "They wait for other ranks or for the GPU.",
}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def hertz(rate: float) -> str:
    return f"{rate:.0f} Hz" if rate >= 100 else f"{rate:.3g} Hz"


def notes(overview: Overview, selection: Selection) -> list[str]:
    """The warnings and the advice that apply to the selected samples."""
    found = _rate_in_selection(overview) if selection.is_narrowed else _rate(overview.runs)
    if overview.unsampled >= max(_MUCH_UNSAMPLED * overview.duration, 1):
        where = ", in the worst recording" * (len(overview.ranks) > 1)
        found.append(
            f"{overview.unsampled:,.1f} s of {overview.duration:,.1f} s have no samples{where},"
            " because gdbprof itself was held up. The seconds below leave that time out."
        )
    found += _lacking_frames(overview) + _of_runs(overview.runs)
    if early := sum(each.early for each in overview.coverage):
        found.append(
            f"The last {plural(early, 'sample')} had not been unwound, so only their Python"
            " frames are shown."
        )
    return found + _idle_workers(overview) + advice(overview)


def _lacking_frames(overview: Overview) -> list[str]:
    counts = {
        reason: sum(count for grade, count in overview.verdicts.items() if grade.reason is reason)
        for reason in _LACKING
    }
    if sum(counts.values()) <= _MUCH_LACKING * overview.samples:
        return []
    return [
        f"{count / overview.samples:.1%} of the samples {_LACKING[reason]}"
        for reason, count in counts.items()
        if count
    ]


def _idle_workers(overview: Overview) -> list[str]:
    if not (overview.idle and overview.samples):
        return []
    seconds = sum(overview.idle.values())
    kinds = ", ".join(f"{kind}s" for kind in sorted(overview.idle, key=lambda k: -overview.idle[k]))
    return [
        f"Threads that only waited for work are left out: {seconds:,.1f} s, or"
        f" {seconds / (seconds + overview.seconds):.0%} of the time ({kinds})."
        " --idle-workers includes them."
    ]


def warnings(runs: Sequence[RunFacts]) -> list[str]:
    """The warnings about these runs. One that applies to many ranks is given once."""
    return _rate(runs) + _of_runs(runs)


def _of_runs(runs: Sequence[RunFacts]) -> list[str]:
    found: dict[str, int] = {}
    for run in runs:
        for text in _warnings(run):
            found[text] = found.get(text, 0) + 1
    texts = [
        text if len(runs) == 1 else f"{text} ({count} of {len(runs)} recordings)"
        for text, count in found.items()
    ]
    if max(run.rate for run in runs) > 1.1 * min(run.rate for run in runs):
        texts.append("The recordings differ in rate, so each sample is weighted by its time.")
    return texts


def _rate(runs: Sequence[RunFacts]) -> list[str]:
    slow = [run for run in runs if run.missed and run.achieved_rate < RATE_HELD * run.rate]
    if not slow:
        return []
    worst = min(slow, key=lambda run: run.achieved_rate / run.rate)
    where = f" in {len(slow)} of {len(runs)} recordings; at worst" if len(runs) > 1 else ":"
    return [
        f"The rate of {hertz(worst.rate)} was not held{where} {hertz(worst.achieved_rate)} was"
        f" achieved, with {worst.missed:,} of {worst.ticks + worst.missed:,} ticks skipped."
    ]


def _rate_in_selection(overview: Overview) -> list[str]:
    rates = [(each.achieved, each.asked) for each in overview.coverage if each.achieved]
    achieved, asked = min(rates, key=lambda pair: pair[0] / pair[1], default=(1.0, 1.0))
    if achieved >= RATE_HELD * asked:
        return []
    return [
        f"The rate of {hertz(asked)} was not held in this selection:"
        f" {'at worst ' * (len(rates) > 1)}{hertz(achieved)} was achieved."
    ]


def advice(overview: Overview) -> list[str]:
    """Advice about spinning threads, and about child processes that were not profiled."""
    found = []
    for name, weight in overview.spinning.items():
        if weight >= _MUCH_SPINNING * overview.weight:
            share = weight / overview.weight
            found.append(
                f"{share:.0%} of the time is {name}: threads that spin. {_LESS_SPIN[name]}"
            )
    running = sum(n for status, n in overview.all_statuses.items() if status.state is State.RUNNING)
    is_quiet = running < _QUIET * sum(run.ticks + run.missed for run in overview.runs)
    if overview.samples and is_quiet and (children := _children(overview)):
        found.append(f"The process hardly ran. {children}")
    return found


def _children(overview: Overview) -> str:
    if not (count := max(run.children for run in overview.runs)):
        return ""
    which = "a child process" if count == 1 else f"{count:,} child processes"
    return (
        f"It has {which}: record with -s (--subprocesses) to follow"
        f" {'it' if count == 1 else 'them'}."
    )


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
    statuses = overview.all_statuses
    waiters = selection.gil_wait or selection.contention
    if selection.gil or waiters:
        if any(status.gil is Gil.ABSENT for status in statuses):
            return "This is a free-threaded build, with no GIL to hold or wait for."
        if statuses and all(status.gil is Gil.UNKNOWN for status in statuses):
            return "The recording does not show the state of the GIL."
    if overview.idle:
        tasks = " To see what an event loop's tasks await, record with --async."
        has_loop = EVENT_LOOP in overview.idle and not any(run.tasks for run in overview.runs)
        return "Threads only waited for work. --idle-workers includes them." + tasks * has_loop
    if any(map(selection.takes_status, statuses)):
        return "No sample passes the filters on thread, process, time, label and frame."
    if selection.waits and statuses:
        has_sleepers = all(run.idle for run in overview.runs)
        return "No thread was seen waiting." + " Record with --idle." * (not has_sleepers)
    if selection.cpu and any(status.waits_for_cpu for status in statuses):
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
