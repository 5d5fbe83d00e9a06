"""Decide what a look at a thread shows, and what to do next. These functions are pure.

The first look decides what a sample is of. If its copy fails, a later look counts only if it finds
the thread doing the same. Otherwise whatever is hard to copy would lose its share.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from gdbprof.engines.capture.plan import SAME_SWITCH, Look
from gdbprof.model.samples import Status

ROUNDS = 12  # the most looks for one sample
STRICT_ROUNDS = 8  # after these, a near match will do
LATE = 0.00005  # seconds; an observer that waited longer for its CPU has not preempted anything
JUST_BEFORE = 60_000  # nanoseconds; the scheduler's tick may have renewed the observer's time


class Activity(Enum):
    ASLEEP = "asleep"
    RUNNING = "running"  # until the observer took its CPU
    WAITING = "waiting"  # for the CPU that the observer is on
    RUNNABLE = "runnable"  # RUNNING or WAITING; a look from another CPU cannot tell which
    MISSED = "missed"  # runnable, but the observer was on the wrong CPU, or came too late


class Verdict(Enum):
    KEEP = "keep"
    STOP = "stop it for its registers"
    AGAIN = "look again"
    LATER = "look again at the next tick"
    GIVE_UP = "give up"


class Found(NamedTuple):
    """What one look found."""

    activity: Activity
    status: Status = Status()
    where: tuple[int | None, ...] = ()  # a sleeper's pc, sp and place in the Python code


class Evidence(NamedTuple):
    """What a capture holds, and how else the thread's registers could be had."""

    is_still: bool
    has_registers: bool
    awaits_switch: bool = False  # its perf event is new, and has no registers until it has run
    may_stop: bool = False


def activity_of(look: Look, has_run: bool, switches_often: bool) -> Activity:
    """Classify a thread. The observer has preempted it if both last switched at the same time."""
    if look.line:
        if not look.is_here:
            return Activity.ASLEEP
        # A kernel that does not preempt itself lets the thread go on to its sleep first.
        return Activity.MISSED if look.delay > LATE else Activity.RUNNING
    if not look.is_here:
        return Activity.RUNNABLE if look.cpu < 0 else Activity.MISSED
    limit = SAME_SWITCH if switches_often else JUST_BEFORE
    was_running = has_run if look.gap < 0 else look.gap <= limit
    return Activity.RUNNING if was_running else Activity.WAITING


def can_stand_for(first: Found, now: Found, rounds: int) -> bool:
    is_strict = rounds <= STRICT_ROUNDS
    if Activity.ASLEEP in (first.activity, now.activity):
        is_alike = first.activity is now.activity and first.status == now.status
        return is_alike and (first.where == now.where or not is_strict)
    # A thread that waits for a CPU has often just woken, and is then not where it would run.
    is_other = first.activity is Activity.RUNNING and now.activity is Activity.WAITING
    return not (is_other and is_strict)


def waits_for_cpu(first: Found, now: Found) -> bool:
    if first.activity in (Activity.RUNNING, Activity.WAITING):
        return first.activity is Activity.WAITING
    return now.activity is Activity.WAITING


def decide(first: Found, now: Found, evidence: Evidence, rounds: int) -> Verdict:
    """Choose what to do with a capture. `rounds` counts the looks so far, including this one."""
    again = Verdict.AGAIN if rounds < ROUNDS else Verdict.GIVE_UP
    if now.activity is Activity.MISSED or not can_stand_for(first, now, rounds):
        return again
    if evidence.is_still and evidence.has_registers:
        return Verdict.KEEP
    if now.activity is Activity.RUNNABLE:
        return Verdict.STOP if evidence.may_stop else Verdict.GIVE_UP
    if not evidence.is_still:
        return again
    if evidence.awaits_switch:
        return Verdict.LATER
    return Verdict.STOP if evidence.may_stop else Verdict.KEEP  # the Python frames need no stop
