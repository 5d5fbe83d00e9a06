"""Austin's samples, and its text format: `P1;T0:2;file:function:line microseconds`.

Austin writes every sample, weighted by the time since its last pass over the threads. The threads
of one pass follow each other with the same weight, which is how its ticks are found again.
"""

from __future__ import annotations

import re
from functools import cache

from gdbprof.comparison.profiles import Clock, ImportedProfile, Stack, Stacks
from gdbprof.comparison.readers.labels import colon_frame
from gdbprof.comparison.readers.source import (
    BadProfile,
    NotTime,
    excerpt,
    is_comment,
    last_word,
    numbered_lines,
    weight_of,
)

HEAD = re.compile(r"P\d+;T[^;\s]+")
_MODES = {"cpu": [Clock.RUNNING], "wall": [Clock.WALL], "full": [Clock.RUNNING, Clock.WALL]}


class AustinSamples:
    """Adds up the samples of either of Austin's formats."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.metadata: dict[str, str] = {}
        self._running, self._all = Stacks(source), Stacks(source)
        self._tick: dict[str, tuple[Stack, bool, str]] = {}
        self._time = 0.0
        self._valid = self._invalid = 0
        self._saw_idle = False

    def describe(self, key: str, value: str, place: str) -> None:
        if (key, value) == ("mode", "memory"):
            raise NotTime(self.source, place)
        if key in ("mode", "duration", "austin"):
            self.metadata[key] = value

    def add(self, thread: str, stack: Stack, time: float, idle: bool, place: str) -> None:
        if thread in self._tick or time != self._time:
            self._end_tick()
        if time:
            self._valid += 1
            self._saw_idle |= idle
            self._tick[thread], self._time = (stack, idle, place), time

    def add_invalid(self) -> None:
        self._invalid += 1

    def finish(self, format: str) -> ImportedProfile:
        self._end_tick()
        mode = self.metadata.get("mode", "full" if self._saw_idle else "")
        clocks = {
            clock: self._running if clock is Clock.RUNNING and self._saw_idle else self._all
            for clock in _MODES.get(mode, [Clock.UNKNOWN])
        }
        profile = ImportedProfile(self.source, format, "austin", clocks, unit=1e-6, has_ticks=True)
        profile.dropped = self._invalid / max(self._valid + self._invalid, 1)
        profile.duration = self._duration()
        if "austin" in self.metadata and "duration" not in self.metadata:
            profile.notes.append("it lacks Austin's closing lines, so its end may be cut off")
        return profile

    def _duration(self) -> float | None:
        value = self.metadata.get("duration", "")
        return int(value) / 1e6 if re.fullmatch(r"[0-9]{1,18}", value) else None

    def _end_tick(self) -> None:
        tick = self._tick.values()
        self._all.add_tick([(self._all.totals_of(stack, at), self._time) for stack, _, at in tick])
        if self._saw_idle or self.metadata.get("mode") not in ("cpu", "wall"):
            totals_of = self._running.totals_of
            self._running.add_tick(
                [(totals_of(stack, at), self._time) for stack, idle, at in tick if not idle]
            )
        self._tick = {}


def read_austin_text(source: str, text: str) -> ImportedProfile:
    samples = AustinSamples(source)
    frame_of = cache(colon_frame)
    for place, line in numbered_lines(source, text):
        if is_comment(line):
            key, _, value = line.lstrip("#").partition(":")
            samples.describe(key.strip(), value.strip(), place)
            continue
        names, metrics = last_word(line)
        time, idle = metrics, False
        if full := re.fullmatch(r"(\d+),([01]),-?\d+", metrics):
            time, idle = full[1], full[2] == "1"
        weight = weight_of(source, place, line, time)
        head = HEAD.match(names)
        if not head:
            raise BadProfile(source, place, f"{excerpt(line)} is not a sample in Austin's format")
        labels = names[head.end() + 1 :].split(";")
        if ":INVALID:" in labels:
            samples.add_invalid()
        else:
            samples.add(head[0], tuple(filter(None, map(frame_of, labels))), weight, idle, place)
    return samples.finish("austin")
