"""Quantities that change over a run, as plain data for a stacked chart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple


class Series(NamedTuple):
    """One quantity over time. Each value holds from its time until the next time."""

    name: str
    times: Sequence[float]  # seconds on the profile's time axis; one more than there are values
    values: Sequence[float]
    pid: int = 0  # the process that it describes, or 0 if it describes all of them
    ink: str = ""  # a colour of page.css, such as "python"; by default the next unused one
    source: str = ""  # the name of its recording, where two hosts may have one pid

    def means(self, start: float, end: float, count: int) -> list[float]:
        """The mean value in each of `count` equal slices of the time from `start` to `end`."""
        means, scale = [0.0] * count, count / (end - start) if end > start else 0.0
        for (since, until), value in zip(pairwise(self.times), self.values, strict=True):
            left, right = max((since - start) * scale, 0.0), min((until - start) * scale, count)
            index = int(left)
            while value and left < right and index < right:
                means[index] += value * (min(right, index + 1) - max(left, index))
                index += 1
        return means


class Chart(NamedTuple):
    """A chart whose series are stacked from the bottom up. Those with one name are added up."""

    title: str
    unit: Literal["threads", "bytes"]
    series: Sequence[Series]
    hint: str = ""
