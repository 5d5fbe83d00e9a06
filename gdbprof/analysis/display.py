"""Which frames of a stack are shown, and how each one reads."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gdbprof.model.frames import Frame, Kind, marker


@dataclass(frozen=True, slots=True)
class Display:
    threads: bool = False  # a root frame for each thread
    processes: bool = False  # a root frame for each process; implied by --subprocesses recordings
    ranks: bool = False  # a root frame for each recording
    function: bool = False  # a function's first line in place of the line that runs
    nolineno: bool = False
    full_filenames: bool = False
    native: bool = True
    interpreter_frames: bool = False
    full_names: bool = False


class Label(NamedTuple):
    """What is shown of a frame. Frames with equal labels are added up."""

    kind: Kind
    name: str
    file: str = ""
    line: int = 0
    library: str = ""

    @property
    def place(self) -> str:
        if self.file:
            return f"{self.file}:{self.line}" if self.line else self.file
        return self.library

    @property
    def text(self) -> str:
        place = self.place
        return f"{self.name} ({place})" if place else self.name


_IMPORT_ROOT = re.compile(r".*/(?:site-packages|dist-packages|lib(?:64)?/python\d\.\d+t?)/", re.S)


def short_file(path: str) -> str:
    """A source file from its top package on, as far as the path alone tells."""
    if path.startswith("<"):
        return path
    if root := _IMPORT_ROOT.match(path):
        return path[root.end() :]
    parts = path.split("/")
    return "/".join(parts[-2:]) if parts[-1] in ("__init__.py", "__main__.py") else parts[-1]


def label_of(frame: Frame, display: Display) -> Label:
    if frame.kind is Kind.MARKER:
        return Label(Kind.MARKER, frame.name)
    file, library = frame.file, frame.library
    if not display.full_filenames:
        file = file.rpartition("/")[2] if frame.kind is Kind.NATIVE else short_file(file)
        library = library.rpartition("/")[2]
    line = frame.first_line if display.function else frame.line
    if display.nolineno or not file or line < 0:
        line = 0
    name = frame.full_name if display.full_names and frame.full_name else frame.name
    return Label(frame.kind, name, file, line, library)


def frame_label(frame: Frame, display: Display) -> str:
    """`function (file:line)`. Pass it through `printable` before it reaches a terminal."""
    return label_of(frame, display).text


def is_shown(frame: Frame, display: Display) -> bool:
    if frame.plumbing and not display.interpreter_frames:
        return False
    return display.native or frame.kind in (Kind.PYTHON, Kind.MARKER)


def stand_in(stack: Sequence[Frame]) -> Frame:
    """The marker for a stack of which nothing is shown, so that its time is not lost."""
    if not stack:
        return marker("no stack")
    return marker("interpreter" if stack[-1].plumbing else "native code")


def visible(stack: Sequence[Frame], display: Display) -> tuple[Frame, ...]:
    """The frames to show, root first. Never empty."""
    return tuple(frame for frame in stack if is_shown(frame, display)) or (stand_in(stack),)
