"""Which threads and frames py-spy would show, and the names that it would give them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from gdbprof.analysis.display import Display, is_shown
from gdbprof.model.frames import WAITING_FOR_CPU, Frame, Kind, Quality, Reason
from gdbprof.output.text import printable

# A thread without Python frames may still be Python's, if this is why it has none.
_HIDING_PYTHON = (
    *(Reason.BROKEN_PYTHON_STACK, Reason.NOT_COPIED, Reason.NOT_STOPPED),
    *(Reason.NO_LAYOUT, Reason.NO_THREAD_STATE, Reason.INTERNAL_ERROR),
)


class SpyFrame(NamedTuple):
    """The fields are py-spy's. A marker, a thread or a process has only a name."""

    name: str
    filename: str = ""
    module: str | None = None  # the library of a native frame
    short_filename: str = ""
    line: int = 0

    @property
    def text(self) -> str:
        place = f"{self.short_filename}:{self.line}" if self.line else self.short_filename
        return printable(f"{self.name} ({place})" if place else self.name)


class Naming(NamedTuple):
    native: bool = False
    full_filenames: bool = False
    function: bool = False  # a function's first line in place of the line that runs
    nolineno: bool = False


def is_pythons(stack: Sequence[Frame], reason: Reason | None) -> bool:
    """True if py-spy would show this thread. It leaves out threads that run no Python."""
    return reason in _HIDING_PYTHON or any(frame.kind is Kind.PYTHON for frame in stack)


class Namer:
    def __init__(self, naming: Naming, root: str = "") -> None:
        """`root` is the folder that stands for the target's `/`."""
        self._naming, self._root = naming, root
        self._display = Display(native=naming.native)
        self._short = cache(self._from_top_package)

    def shows(self, frame: Frame, quality: Quality) -> bool:
        """True if the frame is shown. A gap's marker always is, so no cut stack looks whole."""
        if frame.kind is Kind.MARKER and quality is Quality.EXACT and not self._naming.native:
            return False
        return frame != WAITING_FOR_CPU and is_shown(frame, self._display)

    def frame(self, frame: Frame) -> SpyFrame:
        if frame.kind is Kind.MARKER:
            return SpyFrame(frame.name)
        naming, is_python = self._naming, frame.kind is Kind.PYTHON
        file = frame.file or frame.library
        is_in_package = frame.file and frame.kind is not Kind.NATIVE
        short = self._short(file) if is_in_package else os.path.basename(file)
        line = 0 if naming.nolineno else frame.first_line if naming.function else frame.line
        return SpyFrame(
            (is_python and frame.full_name) or frame.name,
            file,
            None if is_python else frame.library,
            file if naming.full_filenames else short,
            max(line, 0) if frame.file else 0,
        )

    def _from_top_package(self, file: str) -> str:
        """The path from the outermost folder that has an `__init__.py`."""
        *folders, name = file.split("/")
        while folders and os.path.exists(self._root + "/".join([*folders, "__init__.py"])):
            name = f"{folders.pop()}/{name}"
        return name


def root_of(pid: int) -> str:
    """Where a process's files are seen from here, even if it runs in a container."""
    root = f"/proc/{pid}/root/"
    return root if os.path.isdir(root) else ""
