"""Choose between CPU and wall time, and tell how many threads a tick holds."""

from __future__ import annotations

from collections import defaultdict

from gdbprof.foreign.weighted import Clock, Stacks, Weighted, has_python, total_mass
from gdbprof.frames import Kind

_WORDS = {Clock.CPU: "CPU time (running threads)", Clock.WALL: "wall time (waiting threads too)"}


def common_clock(a: Weighted, b: Weighted, names: tuple[str, str]) -> tuple[Stacks, Stacks, str]:
    """The stacks to compare, and a note on the choice."""
    for clock in Clock.WALL, Clock.CPU:
        if clock in a.clocks and clock in b.clocks:
            return a.clocks[clock], b.clocks[clock], f"Both count {_WORDS[clock]}."
    pairs = [(one, other) for one in a.clocks for other in b.clocks]
    one, other = min(pairs, key=lambda pair: _distance(a.clocks[pair[0]], b.clocks[pair[1]]))
    if one is other:
        note = "Neither file says whether it counts waiting threads; they are taken to be alike."
    elif Clock.UNKNOWN in (one, other):
        silent, known = names if one is Clock.UNKNOWN else reversed(names)
        words = _WORDS[other if one is Clock.UNKNOWN else one]
        note = f"{silent} does not say whether it counts waiting threads; {known} "
        note += f"gives {words}, which fits it better." if len(pairs) > 1 else f"counts {words}."
    else:
        note = (
            f"{names[0]} counts {_WORDS[one]} and {names[1]} {_WORDS[other]}, so they differ"
            " wherever the program waits. Record both in one way."
        )
    return a.clocks[one], b.clocks[other], note


def _distance(a: Stacks, b: Stacks) -> float:
    one, other = _leaf_shares(a), _leaf_shares(b)
    if not one or not other:
        return 2.0
    return sum(abs(one.get(name, 0) - other.get(name, 0)) for name in sorted({*one, *other}))


def _leaf_shares(stacks: Stacks) -> dict[str, float]:
    weights: defaultdict[str, float] = defaultdict(float)
    for stack, mass in stacks.masses.items():
        names = [frame.name for frame in stack if frame.kind is Kind.PYTHON]
        if names and mass.weight:
            weights[names[-1].rpartition(".")[2]] += mass.weight
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


def crowd(profile: Weighted, other: Weighted, other_stacks: Stacks) -> float | None:
    """How many samples of a file without ticks to count as one. None if nothing tells.

    If the two profiles agree, they saw as many threads at once, so the other one can tell.
    """
    if profile.has_ticks:
        return 1.0
    limits = [profile.crowd] if profile.crowd else []
    if other.has_ticks:
        seen = other_stacks.masses.items()
        mass = total_mass(m for stack, m in seen if profile.all_threads or has_python(stack))
        spread = mass.spread if profile.all_threads else mass.python_spread
        if mass.weight:
            limits.append(max(mass.count * spread / mass.weight**2, 1.0))
    return min(limits, default=other.crowd)
