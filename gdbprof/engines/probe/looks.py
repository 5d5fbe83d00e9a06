"""What a look at a thread finds it doing, and whether a later look finds it doing the same."""

from __future__ import annotations

import math
import sys
import time
from enum import Enum
from typing import NamedTuple

from gdbprof.arch import Architecture
from gdbprof.engines.probe.cpus import Wake
from gdbprof.linux.perf import Switch
from gdbprof.linux.threads import LiveThread
from gdbprof.model.samples import Gil, State, Status
from gdbprof.model.snapshots import ThreadContext

_DORMANT = 1.0  # seconds without running, after which a thread is no longer worth a visit
_COMPETING = 0.1  # the share of its time that a thread waits for a CPU
_OFTEN = 1000  # switches a second
_SAME_SWITCH = 1500  # nanoseconds
# The scheduler's tick may have renewed the probe's own time since it woke.
_JUST_BEFORE = 60_000
_GETTING_READY = 0.001  # seconds
_SHORT_SLEEP = 0.0002  # seconds; a longer one is not missed by a probe that waits for it
_STRICT_ROUNDS = 8  # of looks, after which a near match will do


class Doing(Enum):
    ASLEEP = "asleep"
    RUNNING = "running"  # until the probe took its CPU
    WAITING = "waiting"  # for the CPU that the probe is on, which it did not have
    RUNNABLE = "runnable"  # one of the last two; the probe cannot go and see
    MISSED = "missed"  # likewise, but the probe has only come to the wrong CPU, or too late
    WOKEN = "woken"  # asleep when the probe woke, and on another CPU by the time that it looked


class Look(NamedTuple):
    doing: Doing
    runs: bytes  # its run count, from before it was known to be off its CPU
    line: bytes | None = None  # where it sleeps
    began: tuple[int, int] | None = None  # if it is on another CPU: which, and since when
    switch: Switch | None = None  # a sleeper's, if its pages have been fetched too


class ThreadWatch:
    """What the ticks so far tell of a thread."""

    def __init__(self) -> None:
        self.load = 0.0  # its share of a CPU since the last tick
        self.switch_rate = 0.0  # a second
        self.competes = False  # it has lately had to wait for a CPU
        self.count = b""  # its run count, before this tick's look
        self.lost = 0.0  # seconds for which the probe has lately had its CPU
        self._updated = self._ran_at = -math.inf
        self._used = self._waited = self._switches = 0
        self.restless = 0.0  # seconds in all in which it slept very often
        self._sleeps = self._sleeps_before_run = self._sleeps_then = -1

    def update(self, thread: LiveThread, now: float) -> None:
        count = thread.run_count()
        if self.count and count != self.count:
            self._ran_at = now
        self.count, words = count, count.split()
        if len(words) == 3 and now > self._updated + 0.04:
            (used, waited, switches), span = map(int, words), now - self._updated
            self.load = (used - self._used) / 1e9 / span
            self.switch_rate = (switches - self._switches) / span
            self.competes = (waited - self._waited - self.lost * 1e9) / 1e9 / span > _COMPETING
            self.restless += span if self._sleeps - self._sleeps_then > _OFTEN * span else 0
            self._sleeps_then = self._sleeps
            self._used, self._waited, self._switches = used, waited, switches
            self._updated, self.lost = now, 0.0

    def count_sleeps(self, thread: LiveThread) -> None:
        """Just before each `update`."""
        sleeps = thread.sleeps()
        if thread.run_count() != self.count:
            self._sleeps_before_run = self._sleeps
        self._sleeps = sleeps

    def may_have_slept(self, thread: LiveThread) -> bool:
        """Not if it has run since it last gave up its CPU."""
        return thread.sleeps() != self._sleeps_before_run

    @property
    def switches_often(self) -> bool:
        return self.switch_rate > _OFTEN

    def is_active(self, now: float) -> bool:
        return now < self._ran_at + _DORMANT


class Heir:
    """Picks the sleep that stands for one which ended as we looked.

    That is as likely for a short sleep as for a long one, but the sleep that we happen on next is
    more likely long. So the heir is the nth after it, with n chosen beforehand. If that one is too
    short to catch, any short one will do.
    """

    def __init__(self, runs: bytes, watch: ThreadWatch) -> None:
        step = 1 + int(watch.switch_rate * _GETTING_READY)
        self._counts = range(_switches(runs) + step - 1, sys.maxsize, step)
        self._awaited: bytes | None = None
        self._is_short = False

    def may_be(self, runs: bytes) -> bool:
        """Is the sleep that follows this run worth fetching?"""
        if self._awaited and _switches(runs) > _switches(self._awaited):
            self._is_short = True
        if _switches(runs) in self._counts:
            self._awaited = runs
        return self._is_short or _switches(runs) in self._counts

    def look_away(self) -> None:
        self._awaited = None

    def is_it(self, thread: LiveThread, runs: bytes) -> bool:
        """For a sleep that has just been fetched."""
        end = time.monotonic() + _SHORT_SLEEP
        while self._is_short and thread.run_count() == runs:
            if time.monotonic() > end:
                return False
        return True


def _switches(runs: bytes) -> int:
    return int(runs.split()[-1])


def look_from_afar(thread: LiveThread, line: bytes | None) -> Look:
    """`line` has just been read."""
    runs = thread.run_count()
    if line is None:
        return Look(Doing.RUNNABLE, runs)
    return Look(Doing.ASLEEP, runs if thread.sleep_line() == line else b"", line)


def look_on_cpu(
    thread: LiveThread, line: bytes | None, watch: ThreadWatch, wake: Wake, switch: int | None
) -> Look:
    """For a probe that has just woken, at that switch. The thread that ran left at the same."""
    look = look_from_afar(thread, line)
    has_run = look.runs != watch.count
    theirs = thread.last_switch() if switch and (has_run or not line) else None
    gap = math.inf if switch is None or theirs is None else abs(switch - theirs)
    if line:
        # A kernel that does not preempt itself lets the thread go on to its sleep first.
        if gap > _SAME_SWITCH or thread.stat().cpu != wake.cpu:
            return look
        return Look(Doing.MISSED, b"") if wake.is_late else look._replace(doing=Doing.RUNNING)
    if gap == 0:  # to the nanosecond, so on this very CPU
        return look._replace(doing=Doing.RUNNING)
    stat = thread.stat()
    if stat.cpu != wake.cpu or stat.state != "R":
        began = None if theirs is None else (stat.cpu, theirs)
        return Look(Doing.MISSED if theirs != 0 else Doing.WOKEN, b"", began=began)
    limit = _SAME_SWITCH if watch.switches_often else _JUST_BEFORE
    was_running = has_run if switch is None else gap <= limit
    return look._replace(doing=Doing.RUNNING if was_running else Doing.WAITING)


class Found(NamedTuple):
    """What the first look found, and so what the sample must be of."""

    doing: Doing
    sleep: Status | None = None
    where: tuple[int | None, ...] = ()  # a sleeper's pc, sp and place in the Python code

    @classmethod
    def asleep(
        cls, context: ThreadContext, arch: Architecture, position: tuple[int, ...], gil: Gil
    ) -> Found:
        where = context.registers[arch.pc], context.registers[arch.sp], *position
        return cls(Doing.ASLEEP, Status(State.SLEEPING, context.syscall, gil), where)

    @property
    def status(self) -> Status:
        if self.doing is Doing.WOKEN:
            return Status(State.SLEEPING)
        return self.sleep or Status(waits_for_cpu=self.doing is Doing.WAITING)

    @property
    def is_asleep(self) -> bool:
        return self.doing in (Doing.ASLEEP, Doing.WOKEN)

    def is_like(self, sleep: Found, rounds: int) -> bool:
        if self.doing is Doing.WOKEN:
            return True
        # A wait for the GIL can be anywhere in the code, and seldom comes again at one place.
        is_anywhere = self.status.syscall == "futex" and rounds > _STRICT_ROUNDS
        return self.sleep == sleep.sleep and (self.where == sleep.where or is_anywhere)

    def admits(self, look: Look, rounds: int) -> bool:
        """May a look that finds the thread awake stand for this one?"""
        if self.is_asleep:
            return False
        # One that waits for a CPU has often just woken, and is then not where it would run.
        is_other = self.doing is Doing.RUNNING and look.doing is Doing.WAITING
        return not is_other or rounds > _STRICT_ROUNDS
