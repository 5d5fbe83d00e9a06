"""Time that only one of two profiles can hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from gdbprof.analysis.comparison import identity
from gdbprof.analysis.comparison.alignment import Aligned
from gdbprof.analysis.comparison.findings import Cause, Function, Unseen, UnseenFunction
from gdbprof.analysis.comparison.significance import fisher
from gdbprof.analysis.comparison.tally import worth
from gdbprof.foreign.weighted import total_mass


def native_share(side: Aligned) -> float:
    return total_mass(side.native_threads.values()).weight / (_whole(side) or 1.0)


def native_p_value(a: Aligned, b: Aligned) -> float:
    """The side that lacks such threads would lack them however long it ran.

    So its own sample count is no limit, and it may have no samples at all.
    """
    seeing = max(a, b, key=native_share)
    samples = worth(total_mass([*seeing.paths.values(), *seeing.native_threads.values()]))
    return fisher(native_share(a), samples, native_share(b), samples)


def unseen(side: Aligned, key: Literal["a", "b"], significant: bool) -> Iterator[Unseen]:
    if side.native_threads:
        yield Unseen(key, Cause.NATIVE_THREADS, native_share(side), significant, _hottest(side))
    if side.frameless.weight:
        yield Unseen(key, Cause.NO_FRAMES, side.frameless.weight / _whole(side))
    if side.profile.dropped:
        yield Unseen(key, Cause.DROPPED, side.profile.dropped)


def _whole(side: Aligned) -> float:
    return total_mass([*side.paths.values(), *side.native_threads.values(), side.frameless]).weight


def _hottest(side: Aligned) -> tuple[UnseenFunction, ...]:
    frames = {frame for stack in side.native_threads for frame in stack}
    functions = identity.native_functions((frames, ()), same_tool=True, plumbing=False)
    own: defaultdict[Function, float] = defaultdict(float)
    total: defaultdict[Function, float] = defaultdict(float)
    whole = _whole(side)
    for stack, mass in side.native_threads.items():
        shown = [functions[frame] for frame in stack if frame in functions]
        own[shown[-1]] += mass.weight / whole
        for function in dict.fromkeys(reversed(shown)):  # of equals, the innermost comes first
            total[function] += mass.weight / whole
    found = (UnseenFunction(function, own[function], share) for function, share in total.items())
    return tuple(sorted(found, key=lambda each: (-each.own, -each.total)))
