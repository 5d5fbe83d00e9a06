"""When to sample."""

from __future__ import annotations

import random


class Ticker:
    """Gaps are uniform over half to one and a half periods.

    That spread is one whole period wide, so even a program that repeats at exactly the sampling
    rate is met at every phase alike.
    """

    def __init__(self, rate: float, now: float, chance: random.Random | None = None) -> None:
        self._period = 1 / rate
        self._chance = chance or random.Random()
        self.due = now

    def advance(self, now: float) -> int:
        """Take the tick that is due, and return how many others were missed."""
        # Skip missed ticks. Catching up would sample one moment many times.
        missed = max(int((now - self.due) / self._period) - 1, 0)
        self.due += missed * self._period + self._gap()
        while self.due <= now:
            self.due += self._gap()
            missed += 1
        return missed

    def _gap(self) -> float:
        return self._period * (0.5 + self._chance.random())
