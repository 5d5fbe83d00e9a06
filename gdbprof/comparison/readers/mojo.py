"""Austin's binary format, MOJO: a stream of events that define strings, frames and samples."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeVar

from gdbprof.comparison.profiles import MAX_DEPTH, ImportedProfile, Stack, too_deep
from gdbprof.comparison.readers.austin import AustinSamples
from gdbprof.comparison.readers.labels import located_frame
from gdbprof.comparison.readers.source import BadProfile
from gdbprof.comparison.readers.weights import is_weight
from gdbprof.model.frames import Frame, Kind

MAGIC = b"MOJ"
VERSIONS = range(1, 5)
_UNKNOWN_STRING = 1
_REFERENCES = re.compile(rb"(?:\x05[\x80-\xff]{0,9}[\x00-\x7f]){1,256}")
_REMEMBERED_SEQUENCES = 50_000

T = TypeVar("T")


class _Event(IntEnum):
    METADATA = 1
    STACK = 2
    FRAME = 3
    FRAME_INVALID = 4
    FRAME_REF = 5
    FRAME_KERNEL = 6
    GC = 7
    IDLE = 8
    METRIC_TIME = 9
    METRIC_MEMORY = 10
    STRING = 11
    STRING_REF = 12
    STACK_REPEAT = 13


@dataclass(slots=True)
class _Sample:
    pid: int = 0
    thread: str = ""
    frames: list[Frame] = field(default_factory=list)
    time: int | None = None
    idle: bool = False
    invalid: bool = False


class _Reader:
    def __init__(self, source: str, data: bytes) -> None:
        self.source, self.data = source, data
        self.start = self.offset = len(MAGIC)
        self.version = 0
        self.samples = AustinSamples(source)
        self.sample = _Sample()
        # Keys are addresses, so each process has its own.
        self.strings: dict[tuple[int, int], str] = {}
        self.frames: dict[tuple[int, int], tuple[Frame, ...]] = {}  # none for a marker
        self.sequences: dict[tuple[int, bytes], list[Frame]] = {}
        self.last_stacks: dict[str, Stack] = {}

    def read(self) -> ImportedProfile:
        try:
            self.version = self.integer()
            if self.version not in VERSIONS:
                cause = f"it is MOJO version {self.version}, and 1 to {VERSIONS[-1]} are known"
                remedy = "Convert it with austin-python's mojo2austin."
                raise BadProfile(self.source, self.place, cause, remedy)
            while self.offset < len(self.data):
                self.start = self.offset
                self.offset += 1
                self.event(self.data[self.start])
        except IndexError:
            raise self.damaged("the file is cut off inside an event") from None
        is_closed = "duration" in self.samples.metadata
        if self.sample.thread and self.sample.time is None and not is_closed:
            raise self.damaged("the file is cut off inside a sample")
        self.end_sample()
        return self.samples.finish("mojo")

    def event(self, event: int) -> None:
        sample = self.sample
        match event:
            case _Event.FRAME_REF:
                sample.frames += self.frame_sequence()
                if len(sample.frames) > MAX_DEPTH:
                    raise too_deep(self.source, self.place)
            case _Event.STACK:
                self.end_sample()
                pid = self.integer()
                interpreter = self.integer() if self.version >= 3 else 0
                self.sample = _Sample(pid, f"{pid}:{interpreter}:{self.string()}")
            case _Event.METRIC_TIME:
                sample.time = self.integer()
                if not is_weight(sample.time):
                    raise self.damaged(f"the time {sample.time} is negative or out of range")
            case _Event.FRAME:
                self.define_frame()
            case _Event.STRING:
                key = self.integer()
                self.strings[sample.pid, key] = self.string()
            case _Event.METADATA:
                self.samples.describe(self.string(), self.string(), self.place)
            case _Event.STACK_REPEAT:
                self.repeat_stack()
            case _Event.FRAME_INVALID:
                sample.invalid = True
            case _Event.IDLE:
                sample.idle = True
            case _Event.METRIC_MEMORY | _Event.STRING_REF:
                self.integer()
            case _Event.FRAME_KERNEL:
                self.string()
            case _Event.GC:
                pass
            case _:
                raise self.damaged(f"{event} is not a MOJO event")

    def frame_sequence(self) -> list[Frame]:
        """Decode consecutive frame references. A few sequences fill a file, so they are cached."""
        found = _REFERENCES.match(self.data, self.start)
        if not found:
            return [*self.defined(self.frames, self.integer(), "frame")]
        key = self.sample.pid, found[0]
        if key not in self.sequences:
            if len(self.sequences) >= _REMEMBERED_SEQUENCES:
                self.sequences.clear()
            frames = self.sequences[key] = []
            while self.offset < found.end():
                frames += self.defined(self.frames, self.integer(), "frame")
                self.offset += 1
        self.offset = found.end()
        return self.sequences[key]

    def define_frame(self) -> None:
        key, file, name = self.integer(), self.text(), self.text()
        line, *_ = [self.integer() for _ in range(1 if self.version == 1 else 4)]  # and columns
        found = (
            Frame(Kind.NATIVE, "[unknown]")
            if file.startswith("native@")
            else located_frame(name, file, True, line)
        )
        frame = (found,) if found else ()
        if self.frames.get((self.sample.pid, key), frame) != frame:
            self.sequences.clear()
        self.frames[self.sample.pid, key] = frame

    def repeat_stack(self) -> None:
        """The thread's last stack, up to its innermost Python frame, goes above the new frames."""
        above = list(self.last_stacks.get(self.sample.thread, ()))
        while above and above[-1].kind is not Kind.PYTHON:
            above.pop()
        self.sample.frames[:0] = above
        if len(self.sample.frames) > MAX_DEPTH:
            raise too_deep(self.source, self.place)

    def end_sample(self) -> None:
        sample, stack = self.sample, tuple(self.sample.frames)
        if not sample.thread:
            return
        self.last_stacks[sample.thread] = stack
        if sample.invalid or sample.time is None:
            self.samples.add_invalid()
        else:
            self.samples.add(sample.thread, stack, float(sample.time), sample.idle, self.place)

    def integer(self) -> int:
        """Read a varint. Unlike in LEB128, one of the first byte's seven bits is the sign."""
        first = byte = self.data[self.offset]
        self.offset += 1
        value, shift = first & 0x3F, 6
        while byte & 0x80:
            if shift > 64:
                raise self.damaged("a number is longer than 64 bits")
            byte = self.data[self.offset]
            self.offset += 1
            value |= (byte & 0x7F) << shift
            shift += 7
        return -value if first & 0x40 else value

    def string(self) -> str:
        end = self.data.find(0, self.offset)
        if end < 0:
            raise IndexError
        text = self.data[self.offset : end].decode("utf-8", "replace")
        self.offset = end + 1
        return text

    def text(self) -> str:
        key = self.integer()
        return "<unknown>" if key == _UNKNOWN_STRING else self.defined(self.strings, key, "string")

    def defined(self, table: dict[tuple[int, int], T], key: int, what: str) -> T:
        found = table.get((self.sample.pid, key))
        if found is None:
            raise self.damaged(f"{what} {key} is used but was never defined")
        return found

    @property
    def place(self) -> str:
        return f"byte {self.start}"

    def damaged(self, cause: str) -> BadProfile:
        return BadProfile(self.source, self.place, cause)


def read_mojo(source: str, data: bytes) -> ImportedProfile:
    return _Reader(source, data).read()
