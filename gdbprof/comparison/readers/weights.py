"""Tell how many samples a file's weights stand for. In doubt, take the smaller number."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable

MIN_WEIGHT = 1e-15
MAX_WEIGHT = 1e18
# Below this, a common step is a clock's resolution and not a sampling period.
SHORTEST_PERIOD = 50e-6
_LARGE = 10_000


def is_weight(value: float) -> bool:
    """False for a negative number, NaN, and sizes whose squares would leave a float's range."""
    return value == 0 or MIN_WEIGHT <= value <= MAX_WEIGHT


def one_sample(weights: Collection[float], are_counts: bool = False) -> float:
    """The weight of one sample, among positive weights that have no unit."""
    smallest = min(weights, default=1.0)
    if all(weight.is_integer() for weight in weights):
        if are_counts or smallest < _LARGE:
            return 1.0
        # perf's scripts weigh each sample by its period, in nanoseconds or cycles.
        step = math.gcd(*map(int, weights))
        return float(step) if step >= _LARGE else smallest
    if smallest < 1 or (len(set(weights)) > 3 and _are_multiples(weights, smallest)):
        return smallest
    return 1.0


def period_of(seconds: Iterable[float]) -> float | None:
    """The period of the sampler behind these spans of time, if they show one."""
    counts = Counter(float(f"{span:.4g}") for span in seconds)
    if not counts:
        return None
    commonest = min(counts, key=lambda span: (-counts[span], span))
    fits = commonest >= SHORTEST_PERIOD and _are_multiples(counts, commonest)
    return commonest if fits else None


def common_step(seconds: Collection[float]) -> float | None:
    """The longest period that divides spans which are known to be whole numbers of samples."""
    spans = set(seconds)
    shortest = min(spans, default=1.0)
    for parts in range(1, _LARGE):
        ratios = (span / shortest * parts for span in spans)
        if all(abs(ratio - round(ratio)) <= 1e-7 * ratio for ratio in ratios):
            return shortest / parts
    return None


def _are_multiples(weights: Iterable[float], step: float) -> bool:
    ratios = (weight / step for weight in weights)
    return all(abs(ratio - round(ratio)) <= 0.001 * ratio for ratio in ratios)
