"""When to sample, and how much time each tick stands for. The caller reads the clock."""

from __future__ import annotations

import math
import random
from collections import deque

from gdbprof.model.snapshots import Moment

_MEMORY = 2.0  # seconds for which the cost of a tick is remembered
_SPIKES = 2  # the costliest ticks in that time, which are put down to chance
_OVERRUN = 0.02  # the share of the time by which ticks may run into the next ones
_LONGEST_STALL = 1.0  # seconds of a stall of our own that the next tick may stand for


class Ticker:
    """Schedules ticks, with gaps that are uniform over half to one and a half periods.

    That spread is one whole period wide, so even a program that repeats at exactly the sample rate
    is met at every phase alike.

    Ticks that are skipped because a sample was costly would bias the shares, since the cost depends
    on the stack. So while that is frequent, only every Nth tick is taken, whatever it finds, and
    stands for N. Other skipped ticks go half to each of their neighbours.
    """

    def __init__(
        self,
        rate: float,
        epoch: float,
        duration: float | None = None,
        after: Moment | None = None,
        chance: random.Random | None = None,
    ) -> None:
        """`after` is an earlier probe's last tick. Those since then count as missed."""
        self._period = 1 / rate
        self._epoch = epoch
        self._chance = chance or random.Random()
        self.end = epoch + (duration or math.inf)
        self.due = epoch + (after.time + self._period if after else 0)
        self.stride = 1
        self._number = after.tick + 1 if after else 0  # of the tick that is due
        self._missed = 0  # missed ticks that have not been reported yet
        self._owed = 0  # skipped ticks that the next one will stand for
        self._costs: deque[tuple[float, float]] = deque()  # of ticks that took over a period
        # The random number for the gap after the tick that is due.
        self._jitter = self._chance.random()
        self._span = 1  # the ticks from the one that is under way to the next

    @property
    def following(self) -> float:
        """When the tick after the one that is due will be, unless ticks are skipped."""
        return self.due + self._period * (self.stride + self._spread * (self._jitter - 0.5))

    def begin(self, now: float) -> Moment:
        """Take the tick that is due."""
        self._stall(self._overtaken(now))
        moment = Moment(self._number, now - self._epoch)
        left = math.ceil(min((self.end - now) / self._period, self.stride))
        self._span = max(left, 1)
        self._number += self._span
        self._missed += self._span - 1
        self._advance()
        return moment

    def finish(self, now: float, cost: float) -> int:
        """End the tick that `begin` took, and return its weight in ticks. `cost` is CPU time."""
        skipped = self._overtaken(now)
        later = 0 if now >= self.end else (skipped + self._chance.randrange(2)) // 2
        weight, self._owed = self._span + self._owed + skipped - later, later
        self._adapt(now, cost)
        return weight

    def skip(self, now: float) -> None:
        """Skip the tick that is due, and count it as missed."""
        self.begin(now)
        self._missed += 1
        self._stall(self._span)

    def rest(self, now: float) -> None:
        """Skip the time up to `now` without counting missed ticks, as for a paused recording."""
        self.due, self._owed = now, 0
        self._advance()

    def close(self, now: float) -> None:
        """Count the ticks that were due before the end, and will not be taken."""
        self._overtaken(now)

    def take_missed(self) -> int:
        missed, self._missed = self._missed, 0
        return missed

    def _stall(self, ticks: int) -> None:
        """Add missed ticks to the next tick's weight, up to `_LONGEST_STALL`.

        A longer stall, as when gdbprof is suspended, says nothing about the next sample.
        """
        limit = max(round(_LONGEST_STALL / self._period), 1)
        self._owed = max(min(self._owed + ticks, limit), self._owed)

    def _overtaken(self, now: float) -> int:
        """Skip the ticks that are a period late. Catching up would favour what follows a delay."""
        late = min(now, self.end) - self.due
        ticks = math.ceil(late / self._period) if now >= self.end else int(late / self._period)
        if ticks < 1:
            return 0
        self.due += ticks * self._period
        self._number += ticks
        self._missed += ticks
        return ticks

    def _adapt(self, now: float, cost: float) -> None:
        costs, period = self._costs, self._period
        if cost > period:
            costs.append((now, cost))
        memory = max(_MEMORY, 30 * self.stride * period)
        while costs and costs[0][0] < now - memory:
            costs.popleft()
        usual, allowed = sorted(cost for _, cost in costs)[:-_SPIKES], _OVERRUN * _MEMORY
        self.stride = 1
        room = period
        while sum(max(cost - room, 0) for cost in usual) > allowed:
            self.stride += 1 + self.stride // 8
            room = (self.stride - self._spread / 2) * period  # the shortest gap

    @property
    def _spread(self) -> float:
        return max(self.stride / 3, 1)

    def _advance(self) -> None:
        self.due, self._jitter = self.following, self._chance.random()
