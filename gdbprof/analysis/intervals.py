"""How far a share measured from samples may be from the true one."""

from __future__ import annotations

import math

Z_95 = 1.959964


def wilson(count: float, total: float, z: float = Z_95) -> tuple[float, float]:
    """Wilson's score interval for the share `count / total`, 95% by default.

    Unlike the normal approximation, it holds at shares near zero, where most functions are.
    """
    if total <= 0:
        return 0.0, 1.0
    share, pull = count / total, z * z / total
    centre = (share + pull / 2) / (1 + pull)
    half = z * math.sqrt(share * (1 - share) / total + pull / (4 * total)) / (1 + pull)
    return 0.0 if count <= 0 else centre - half, 1.0 if count >= total else centre + half
