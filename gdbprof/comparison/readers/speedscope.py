"""speedscope's JSON, sampled or evented. Only what is used is checked: py-spy breaks the schema."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from gdbprof.comparison.profiles import (
    MAX_DEPTH,
    MAX_FRAMES,
    Clock,
    ImportedProfile,
    Stack,
    Stacks,
    threads_per_tick_bound,
    too_deep,
)
from gdbprof.comparison.readers.documents import JsonReader
from gdbprof.comparison.readers.labels import labelled_frame, located_frame
from gdbprof.comparison.readers.source import BadProfile, NotTime
from gdbprof.comparison.readers.weights import (
    MAX_WEIGHT,
    MIN_WEIGHT,
    common_step,
    one_sample,
    period_of,
)
from gdbprof.model.frames import Frame

MAX_EVENT_FRAMES = 10 * MAX_FRAMES  # the depths of the stacks between events, added up
_SECONDS = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}

Span = tuple[Stack, float]


class SpeedscopeReader(JsonReader):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.frames: list[Frame | None] = []
        self.known: dict[tuple[int, ...], Stack] = {}
        self.stacks = Stacks(source)
        self.event_frames = 0

    def read(self, document: dict[str, Any]) -> ImportedProfile:
        shared = self.expect(document.get("shared"), dict, "shared")
        for index, frame in enumerate(self.expect(shared.get("frames"), list, "shared.frames")):
            self.frames.append(self.frame(frame, f"shared.frames[{index}]"))
        threads: list[list[Span]] = []
        timed = set()
        for index, profile in enumerate(self.expect(document.get("profiles"), list, "profiles")):
            place = f"profiles[{index}]"
            unit = self.unit(self.expect(profile, dict, place), place)
            timed.add(unit is not None)
            spans = self.spans(profile, place)
            threads.append([(stack, size * (unit or 1)) for stack, size in spans if size])
        if len(timed) > 1:
            cause = "some of its profiles measure time, and others have no unit"
            raise BadProfile(self.source, "profiles", cause, "Export them to separate files.")
        exporter = re.match(r"[\w-]*", str(document.get("exporter") or ""))
        return self.add_up(threads, True in timed, exporter[0].lower() if exporter else "")

    def add_up(self, threads: list[list[Span]], is_timed: bool, tool: str) -> ImportedProfile:
        sizes = [size for spans in threads for _, size in spans]
        period = common_step if tool == "gdbprof" else period_of  # we join equal neighbours
        each = period(sizes) if is_timed else one_sample(sizes)
        for spans in threads:
            for stack, size in spans:
                self.stacks.add(stack, round(size / each, 2) if each else 1, each or size)
        totals = [sum(size for _, size in spans) for spans in threads]
        profile = ImportedProfile(self.source, "speedscope", tool, {Clock.UNKNOWN: self.stacks})
        profile.threads_per_tick = threads_per_tick_bound(totals)
        if is_timed:
            profile.unit, profile.duration = 1.0, max(totals, default=0.0)
        if not each:
            profile.notes.append(
                "its times show no sampling interval, so each entry counts as one sample"
            )
        return profile

    def frame(self, frame: Any, place: str) -> Frame | None:
        name = self.expect(self.expect(frame, dict, place).get("name"), str, f"{place}.name")
        file = self.expect(frame.get("file") or "", str, f"{place}.file")
        if not file:
            return labelled_frame(name)
        line = frame.get("line")
        return located_frame(name, file, bool(line), line if type(line) is int else 0)

    def unit(self, profile: dict[str, Any], place: str) -> float | None:
        unit = self.expect(profile.get("unit") or "none", str, f"{place}.unit")
        if unit == "bytes":
            raise NotTime(self.source, place)
        if unit != "none" and unit not in _SECONDS:
            raise BadProfile(self.source, f"{place}.unit", f"{unit[:40]!r} is not a known unit")
        return _SECONDS.get(unit)

    def spans(self, profile: dict[str, Any], place: str) -> Iterator[Span]:
        if profile.get("type") == "sampled":
            return self.sampled(profile, place)
        if profile.get("type") == "evented":
            return self.evented(profile, place)
        raise BadProfile(self.source, f"{place}.type", "it is neither 'sampled' nor 'evented'")

    def sampled(self, profile: dict[str, Any], place: str) -> Iterator[Span]:
        samples = self.expect(profile.get("samples"), list, f"{place}.samples")
        weights = self.expect(profile.get("weights"), list, f"{place}.weights")
        if len(samples) != len(weights):
            cause = f"it has {len(samples)} samples but {len(weights)} weights"
            raise BadProfile(self.source, place, cause)
        for index, (sample, weight) in enumerate(zip(samples, weights, strict=True)):
            size = self.weight(weight, f"{place}.weights[{index}]")
            at = f"{place}.samples[{index}]"
            yield self.stack(self.expect(sample, list, at), at), size

    def evented(self, profile: dict[str, Any], place: str) -> Iterator[Span]:
        opened: list[int] = []
        before = float("-inf")
        for index, event in enumerate(self.expect(profile.get("events"), list, f"{place}.events")):
            at = f"{place}.events[{index}]"
            time, frame = self.expect(event, dict, at).get("at"), event.get("frame")
            if type(time) not in (int, float) or not abs(time) <= 10 * MAX_WEIGHT or time < before:
                raise BadProfile(self.source, at, "its time is not a number, or runs backwards")
            if opened and time - before >= MIN_WEIGHT:
                self.event_frames += len(opened)
                if self.event_frames > MAX_EVENT_FRAMES:
                    cause = f"its events span more than {MAX_EVENT_FRAMES:,} frames"
                    raise BadProfile(self.source, at, cause, "Record a shorter profile.")
                yield self.stack(opened, at), float(time - before)
            before = time
            if event.get("type") == "O":
                opened.append(self.index(frame, at))
                if len(opened) > MAX_DEPTH:
                    raise too_deep(self.source, at)
            elif event.get("type") != "C":
                raise BadProfile(self.source, at, "its type is neither 'O' nor 'C'")
            elif not opened or opened.pop() != frame:
                raise BadProfile(self.source, at, "it closes a frame that is not the innermost")
        if opened:
            cause = "some frames are never closed, so it may be cut off"
            raise BadProfile(self.source, f"{place}.events", cause)

    def stack(self, indexes: list[Any], place: str) -> Stack:
        key = tuple(indexes)
        try:
            return self.known[key]
        except (KeyError, TypeError):
            frames = [self.frames[self.index(each, place)] for each in indexes]
        stack = self.known[key] = tuple(filter(None, frames))
        self.stacks.totals_of(stack, place)  # for its limits
        return stack

    def index(self, value: Any, place: str) -> int:
        if type(value) not in (int, float) or not 0 <= value < len(self.frames) or value % 1:
            raise BadProfile(self.source, place, "it names a frame that shared.frames lacks")
        return int(value)
