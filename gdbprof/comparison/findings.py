"""What a comparison of two profiles finds. Shares are fractions of one; intervals are 95%."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Literal


class Verdict(str, Enum):
    AGREE = "agree"
    DISAGREE = "disagree"
    TOO_FEW_SAMPLES = "too-few-samples"


class Cause(str, Enum):
    """Why some time takes no part in the comparison of functions."""

    NATIVE_THREADS = "native-threads"  # no Python frames, which the other profiler needs
    NO_FRAMES = "no-frames"  # a thread that was starting or ending
    DROPPED = "dropped"  # the profiler failed to read a stack, or was late


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    file: str  # the part of the path that both profiles have, enough to tell equal names apart
    native: bool


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Difference:
    a: Estimate
    b: Estimate
    change: Estimate  # b - a
    p_value: float  # corrected for the number of comparisons
    significant: bool


@dataclass(frozen=True, slots=True)
class FunctionShares:
    function: Function
    own: Difference  # in the function itself
    total: Difference  # in it and in what it calls


@dataclass(frozen=True, slots=True)
class LoneCall:
    """A call that one profile shows too often for the other to have missed it by chance."""

    caller: Function | None  # None if the callee is at the root of the stack
    callee: Function
    side: Literal["a", "b"]  # the one that shows it
    share: Estimate
    p_value: float


@dataclass(frozen=True, slots=True)
class UnseenFunction:
    function: Function
    own: float
    total: float


@dataclass(frozen=True, slots=True)
class Unseen:
    """A part of one side's samples that the other has no counterpart for."""

    side: Literal["a", "b"]
    cause: Cause
    share: float  # of all that side's samples
    significant: bool = False  # only native threads are tested
    functions: tuple[UnseenFunction, ...] = ()  # the hottest first


@dataclass(frozen=True, slots=True)
class Side:
    name: str
    path: str
    format: str
    samples: int  # that were compared
    effective_samples: int  # how many independent samples they are worth, at least
    seconds: float | None  # the thread time that they stand for
    duration: float | None  # of the recording
    record_factor: float  # how many times as long to record for a verdict; 1 if long enough
    skipped: float = 0.0  # the share of its ticks that the profiler was too slow for


@dataclass(frozen=True, slots=True)
class Comparison:
    verdict: Verdict
    a: Side
    b: Side
    margin: float  # "agree" rules out a difference of this size
    tolerance: float  # a smaller difference does not make "disagree"
    resolution: float  # no interval of a change reaches further from zero than this
    functions: tuple[FunctionShares, ...]  # significant ones first, then by own share
    calls: tuple[LoneCall, ...]
    unseen: tuple[Unseen, ...]
    notes: tuple[str, ...]  # what was done to bring the two to common ground
