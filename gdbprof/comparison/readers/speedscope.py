"""speedscope's JSON, sampled or evented. Only what is used is checked: py-spy breaks the schema."""

from __future__ import annotations

import json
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
from gdbprof.comparison.readers.labels import labelled_frame, located_frame
from gdbprof.comparison.readers.source import FORMATS, BadProfile, NotTime
from gdbprof.comparison.readers.weights import (
    MAX_WEIGHT,
    MIN_WEIGHT,
    common_step,
    is_weight,
    one_sample,
    period_of,
)
from gdbprof.model.frames import Frame

MAX_JSON = 128 << 20
MAX_EVENT_FRAMES = 10 * MAX_FRAMES  # the depths of the stacks between events, added up
_SECONDS = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}

Span = tuple[Stack, float]


class _Reader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.frames: list[Frame | None] = []
        self.known: dict[tuple[int, ...], Stack] = {}
        self.stacks = Stacks(source)
        self.event_frames = 0

    def read(self, document: Any) -> ImportedProfile:
        if not isinstance(document, dict) or not {"shared", "profiles"} & document.keys():
            raise BadProfile(self.source, "", "it is JSON, but no speedscope file", FORMATS)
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
            profile.notes.append("its times show no period; each span counts as one sample")
        return profile

    def frame(self, frame: Any, place: str) -> Frame | None:
        name = self.expect(self.expect(frame, dict, place).get("name"), str, f"{place}.name")
        file = self.expect(frame.get("file") or "", str, f"{place}.file")
        if not file:
            return labelled_frame(name)
        return located_frame(name, file, bool(frame.get("line")))

    def unit(self, profile: dict[str, Any], place: str) -> float | None:
        unit = self.expect(profile.get("unit") or "none", str, f"{place}.unit")
        if unit == "bytes":
            raise NotTime(self.source, place)
        if unit != "none" and unit not in _SECONDS:
            raise BadProfile(self.source, f"{place}.unit", f"{unit[:40]!r} is no known unit")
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
            if type(weight) not in (int, float) or not is_weight(weight):
                cause = "it is no number, or negative or out of range"
                raise BadProfile(self.source, f"{place}.weights[{index}]", cause)
            at = f"{place}.samples[{index}]"
            yield self.stack(self.expect(sample, list, at), at), float(weight)

    def evented(self, profile: dict[str, Any], place: str) -> Iterator[Span]:
        opened: list[int] = []
        before = float("-inf")
        for index, event in enumerate(self.expect(profile.get("events"), list, f"{place}.events")):
            at = f"{place}.events[{index}]"
            time, frame = self.expect(event, dict, at).get("at"), event.get("frame")
            if type(time) not in (int, float) or not abs(time) <= 10 * MAX_WEIGHT or time < before:
                raise BadProfile(self.source, at, "its time is no number, or runs backwards")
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

    def expect(self, value: Any, kind: type, place: str) -> Any:
        if not isinstance(value, kind):
            raise BadProfile(self.source, place, f"it is missing, or is not {_KINDS[kind]}")
        return value


def read_speedscope(source: str, text: str) -> ImportedProfile:
    if len(text) > MAX_JSON:
        cause = f"it holds more than {MAX_JSON >> 20} MiB of JSON"
        raise BadProfile(source, "", cause, "Record for less time, or as collapsed stacks.")
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        rest = text[error.pos : error.pos + 20].strip()
        is_cut = error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.\\+-]{0,6}", rest)
        cause = "the JSON is cut off" if is_cut else f"the JSON is broken ({error.msg.lower()})"
        raise BadProfile(source, f"line {error.lineno}, column {error.colno}", cause) from None
    except RecursionError:
        raise BadProfile(source, "", "its JSON is nested too deeply", FORMATS) from None
    except ValueError:
        raise BadProfile(source, "", "its JSON holds a number that is too long", FORMATS) from None
    return _Reader(source).read(document)
