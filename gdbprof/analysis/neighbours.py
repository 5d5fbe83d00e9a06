"""The answer to "who calls this function, and what does it call?"."""

from __future__ import annotations

from collections import Counter
from itertools import compress
from typing import NamedTuple

from gdbprof.analysis.callers import neighbours
from gdbprof.analysis.display import Label
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.tables import add_weights
from gdbprof.model.errors import GdbprofError

_DEPTH = 4  # callers of callers
_LEAST_CALLER = 0.02  # of the function's time, for a caller's own callers


class NoSuchFunction(GdbprofError):
    def __init__(self, function: str) -> None:
        super().__init__(
            f"No selected sample has a function {function!r}.",
            "Give its name as `gdbprof report --sort total --limit 0` shows it, or a regular"
            " expression for all of the name.",
        )


class Call(NamedTuple):
    """A caller or a callee. Each share is of all the selected time."""

    frame: Label | None  # None among the callees, for the function's own time
    share: float
    seconds: float
    cpu_wait: float  # the part of the share in which the thread waited for a CPU
    callers: list[Call]  # for a caller, its own


class Calls(NamedTuple):
    functions: list[Call]  # those that go by the name
    callers: list[Call]
    callees: list[Call]


def calls_of(profile: Profile, function: str) -> Calls:
    weights, waits, seconds = Counter[int](), Counter[int](), 0.0
    for part in profile.parts():
        for batch in part.batches():
            waiting = list(part.cpu_waits(batch))
            add_weights(weights, batch.nodes, batch.weights)
            add_weights(waits, compress(batch.nodes, waiting), [*compress(batch.weights, waiting)])
            seconds += sum(batch.weights) * part.unit
    found, waited = (neighbours(profile.tree, each, function, _DEPTH) for each in (weights, waits))
    if not found.functions:
        raise NoSuchFunction(function)
    whole = weights.total()

    def call(frame: Label | None, weight: int, waiting: int) -> Call:
        return Call(frame, weight / whole, seconds * weight / whole, waiting / whole, [])

    callers: dict[tuple[Label, ...], list[Call]] = {(): []}
    for chain, weight in sorted(found.callers.items(), key=lambda pair: (-pair[1], len(pair[0]))):
        if len(chain) == 1 or weight >= _LEAST_CALLER * found.functions.total():
            callers[chain[:-1]].append(new := call(chain[-1], weight, waited.callers[chain]))
            callers[chain] = new.callers
    return Calls(
        [call(label, n, waited.functions[label]) for label, n in found.functions.most_common()],
        callers[()],
        [call(label, n, waited.callees[label]) for label, n in found.callees.most_common()],
    )
