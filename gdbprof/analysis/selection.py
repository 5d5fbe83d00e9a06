"""Which samples count."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from gdbprof.analysis.display import REPORT_FORMATS
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import WAITING_FOR_CPU
from gdbprof.model.samples import Gil, Process, RunFacts, State, Status

_MARKER = re.compile(r"\[[A-Za-z]{3}[^\[\]]*\]")  # a marker's name, and not a character class
# The ways to count the growth of memory, each with its words.
MEASURES = {
    "end": "still resident at the end",
    "peak": "resident at the peak",
    "touched": "touched in all",
}


@dataclass(frozen=True, slots=True)
class Selection:
    """The filters on samples. A pattern is a regex for part of a name, a whole name, or an id."""

    idle: bool = False
    cpu: bool = False  # only threads that are on a CPU
    gil: bool = False
    gil_wait: bool = False
    contention: bool = False  # the waiters for the GIL, each shown with its holder's stack
    threads: tuple[str, ...] = ()
    processes: tuple[str, ...] = ()
    start: float = 0.0  # seconds since the run began
    end: float = math.inf
    since: float = -math.inf  # Unix time
    until: float = math.inf
    origin: float | None = (
        None  # the Unix time of second 0, if a rotated run began before its files
    )
    frame: str = ""  # only stacks that show a frame like this
    without_frame: str = ""  # and none like this
    labels: tuple[str, ...] = ()  # each is KEY=PATTERN, or a key alone; all must hold
    bystanders: bool = False  # also the sleepers that were sampled only to explain other things
    waits: bool = False  # only threads that wait, each shown under what it waits for
    idle_workers: bool | None = None  # those that only wait for work; None until `for_format`
    memory: str = ""  # one of MEASURES, to weigh stacks in bytes of growth and not in time

    def __post_init__(self) -> None:
        check_patterns([*self.threads, *self.processes, self.frame, self.without_frame])
        check_patterns(each.partition("=")[2] for each in self.labels)

    @property
    def in_any_state(self) -> Selection:
        return replace(
            self,
            idle=True,
            cpu=False,
            gil=False,
            gil_wait=False,
            bystanders=True,
            idle_workers=None,
        )

    @property
    def drops_idle_workers(self) -> bool:
        return self.idle_workers is False and self.idle and not self.memory

    def for_format(self, format: str) -> Selection:
        """Fill in `idle_workers`: reports leave them out, and other tools' formats keep them."""
        if self.idle_workers is not None:
            return self
        return replace(self, idle_workers=format not in REPORT_FORMATS and not self.waits)

    @property
    def of_memory(self) -> Selection:
        """The same threads and times, weighed by the memory that is still resident at the end."""
        return replace(self.in_any_state, memory="end")

    @property
    def is_narrowed(self) -> bool:
        """True if it leaves out samples for another reason than their state."""
        named = self.threads, self.processes, self.labels, self.frame, self.without_frame
        return any(named) or self.has_range

    @property
    def has_range(self) -> bool:
        return self.start > 0 or any(map(math.isfinite, (self.end, self.since, self.until)))

    @property
    def frame_patterns(self) -> tuple[str, str]:
        """`frame` and `without_frame`, unless they name the state of waiting for a CPU."""
        wanted, unwanted = self.frame, self.without_frame
        return wanted * (not _is_cpu_wait(wanted)), unwanted * (not _is_cpu_wait(unwanted))

    def takes_cpu_wait(self, waits_for_cpu: bool) -> bool:
        """`--frame` and `--without-frame` may name this state as a recording's marker does."""
        return not _is_cpu_wait(self.without_frame if waits_for_cpu else self.frame)

    @property
    def subject(self) -> str:
        """What the samples are of, in words."""
        if self.memory:
            return f"new memory {MEASURES[self.memory]}"
        if self.contention:
            return "GIL waits, charged to the holder"
        if self.gil or self.gil_wait:
            verbs = ["holding"] * self.gil + ["waiting for"] * self.gil_wait
            return f"threads {' or '.join(verbs)} the GIL"
        if self.waits:
            return "waiting threads"
        if self.cpu:
            return "threads on a CPU"
        return "running and sleeping threads" if self.idle else "running threads"

    def times_in(self, run: RunFacts) -> tuple[float, float]:
        """The selected range of time, in seconds since that run began."""
        return max(self.start, self.since - run.started), min(self.end, self.until - run.started)

    def takes_status(self, status: Status) -> bool:
        if self.contention:
            return status.gil is Gil.WAITING
        if self.waits and status.state is State.RUNNING and status.gil is not Gil.WAITING:
            return False
        if self.cpu and (status.waits_for_cpu or status.state is not State.RUNNING):
            return False
        # A thread waits for the GIL asleep, so asking for waiters is asking for sleepers.
        if self.gil_wait and status.gil is Gil.WAITING:
            return True
        if (self.gil or self.gil_wait) and not (self.gil and status.gil is Gil.HELD):
            return False
        return self.idle or status.state is State.RUNNING

    def takes_labels(self, labels: Mapping[str, str]) -> bool:
        wanted = (each.partition("=")[::2] for each in self.labels)
        return all(key in labels and matches(pattern, labels[key]) for key, pattern in wanted)

    def takes_thread(self, tid: int, names: Iterable[str]) -> bool:
        return _picks(self.threads, tid, list(names))

    def takes_process(self, process: Process) -> bool:
        return _picks(self.processes, process.pid, [process.command])


def check_patterns(patterns: Iterable[str]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except (re.error, OverflowError) as error:
            raise GdbprofError(
                f"The pattern {pattern!r} is not a regular expression: {error}.",
                "Write .* for any text, and put a backslash before ( ) [ ] + * or ?.",
            ) from None


def matches(pattern: str, name: str) -> bool:
    if _MARKER.fullmatch(pattern):
        return pattern in name
    return pattern == name or re.search(pattern, name) is not None


def _is_cpu_wait(pattern: str) -> bool:
    return WAITING_FOR_CPU.name.strip("[]") in pattern


def _picks(patterns: Sequence[str], number: int, names: Sequence[str]) -> bool:
    return not patterns or any(
        pattern == str(number) if pattern.isdecimal() else any(matches(pattern, n) for n in names)
        for pattern in patterns
    )
