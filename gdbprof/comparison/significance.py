"""Tell a difference of shares from chance.

The test is Fisher's exact one, on effective counts. A normal approximation would not do: one
sample in 100 against none in 60,000 is 24 standard errors, and happens once in 600 times.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from gdbprof.analysis.tables import wilson
from gdbprof.comparison.findings import Estimate

ALPHA = 0.05  # the chance of any false finding in one comparison of two profiles
_LARGEST = 1e9  # more samples than this would cost time and precision, and change nothing
_EVEN_PART = 0.15


def estimate(share: float, samples: float) -> Estimate:
    return Estimate(share, *wilson(share * samples, samples))


def change(a: Estimate, b: Estimate) -> Estimate:
    """Newcombe's interval for a difference, made from the two Wilson intervals."""
    value = b.value - a.value
    low = value - math.hypot(b.value - b.low, a.high - a.value)
    high = value + math.hypot(b.high - b.value, a.value - a.low)
    return Estimate(value, low, high)


def fisher(share_a: float, samples_a: float, share_b: float, samples_b: float) -> float:
    """Fisher's two-sided p-value. The gamma function extends it to fractional counts."""
    if share_a < share_b:
        share_a, samples_a, share_b, samples_b = share_b, samples_b, share_a, samples_a
    samples_a, samples_b = min(samples_a, _LARGEST), min(samples_b, _LARGEST)
    if share_a == share_b or not samples_a or not samples_b:
        return 1.0
    in_a, in_b = share_a * samples_a, share_b * samples_b
    out_a, out_b = samples_a - in_a, samples_b - in_b
    first = (
        _log_choose(samples_a, in_a)
        + _log_choose(samples_b, in_b)
        - _log_choose(samples_a + samples_b, in_a + in_b)
    )
    tail = term = 1.0
    while term > 1e-9 * tail and in_b > 0 and out_a > 0:
        term *= out_a * in_b / ((in_a + 1) * (out_b + 1))
        tail += term
        in_a, out_a, in_b, out_b = in_a + 1, out_a - 1, in_b - 1, out_b + 1
    return min(1.0, 2 * math.exp(first) * tail)


def _log_choose(total: float, some: float) -> float:
    return math.lgamma(total + 1) - math.lgamma(some + 1) - math.lgamma(total - some + 1)


def weights_by_need(pooled_shares: Sequence[float]) -> list[float]:
    """Split the allowed error among tests, mostly to shares near a half, which are the noisiest.

    Split evenly among a thousand small functions, it would leave too little to find a shift of
    ten points in a large one. Fisher's test is conditional on the pooled share, so weights that
    depend on nothing else leave it valid.
    """
    needs = [(share * (1 - share)) ** 2 for share in pooled_shares]
    total = sum(needs) or 1.0
    return [(1 - _EVEN_PART) * need / total + _EVEN_PART / len(needs) for need in needs]


def holm(p_values: Sequence[float], weights: Sequence[float]) -> list[float]:
    """Holm's weighted correction, which holds however the tests depend on each other.

    The weights add up to one at most; the rest belongs to tests that found nothing.
    """
    corrected = [1.0] * len(p_values)
    left, worst = 1.0, 0.0
    for index in sorted(range(len(p_values)), key=lambda each: p_values[each] / weights[each]):
        worst = max(worst, p_values[index] * max(left / weights[index], 1.0))
        corrected[index] = min(worst, 1.0)
        left -= weights[index]
    return corrected
