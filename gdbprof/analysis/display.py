"""Which frames of a stack are shown, and how each one reads."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gdbprof.analysis.origins import is_nameless, is_system
from gdbprof.model.frames import Frame, Kind, marker

REPORT_FORMATS = ("table", "JSON", "csv", "html")  # the other formats hold stacks for other tools


class FileNames(NamedTuple):
    """The exceptions to `short_file` in one profile, by the paths that frames have."""

    shown: dict[str, str]  # a longer name, for a file whose short name another file has too
    same: dict[str, str]  # the first path of a file that has several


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
    full_names: bool = False  # also undoes the folding of imports, forks and tasks' names
    inherited_frames: bool = False  # keep those that a forked worker has from its parent
    hide: tuple[str, ...] = ()  # patterns for frames whose time goes to their callers
    root_at: str = ""  # a function at which stacks begin; others are left out
    callers: str = ""  # a function at which stacks begin, and continue with its callers
    merge_processes: bool = False  # one root frame for processes with similar commands
    attribute_workers: bool = False
    group_by: tuple[str, ...] | None = (
        None  # labels to put above stacks; None for a recording's own
    )
    mine: tuple[str, ...] = ()  # patterns for the user's own files
    source: bool = False  # with the text of those files
    redact: bool = False  # commands without their arguments
    stall: float = 0.1  # seconds; the shortest that is shown
    cell: str = ""  # the name of the notebook's cell that was profiled
    file_names: FileNames | None = field(default=None, compare=False)  # a `Profile` fills it in

    def for_format(self, format: str) -> Display:
        """The page and the tables fold inherited frames. Files of stacks keep each stack whole."""
        return replace(self, inherited_frames=format not in REPORT_FORMATS)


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
        return "" if is_nameless(self.name, self.library) else self.library

    def is_function(self, function: str) -> bool:
        """True if `function` is this label's name or text, or a regex for its whole name."""
        if function in (self.name, self.text, self._replace(line=0).text):
            return True
        try:
            return self.kind is not Kind.MARKER and re.fullmatch(function, self.name) is not None
        except (re.error, OverflowError):
            return False

    @property
    def text(self) -> str:
        place = self.place
        return f"{self.name} ({place})" if place else self.name


_DEFAULT_TASK = re.compile(r"\[task Task-\d+\]")
# The interpreter's functions that tell what a wait is for, and glibc's that do not.
_WAITS = frozenset(
    {"rlock_acquire", "lock_PyThread_acquire_lock", "ThreadHandle_join", "_PyImport_AcquireLock"}
    | {"_thread_RLock_acquire_impl", "_thread_lock_acquire_impl"}
)
_INSIDE_A_WAIT = re.compile(
    r"_*(?:futex_(?:abstimed_)?wait\w*|do_futex_wait|(?:internal_)?syscall_cancel(?:_arch)?)"
)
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
        is_numbered = not display.full_names and _DEFAULT_TASK.fullmatch(frame.name)
        return Label(Kind.MARKER, "[task Task-N]" if is_numbered else frame.name)
    file, library = frame.file, frame.library
    if not display.full_filenames:
        file = file.rpartition("/")[2] if frame.kind is Kind.NATIVE else short_file(file)
        library = library.rpartition("/")[2]
        if display.file_names:
            file = display.file_names.shown.get(frame.file, file)
    line = frame.first_line if display.function else frame.line
    if display.nolineno or not file or line < 0:
        line = 0
    name = frame.full_name if display.full_names and frame.full_name else frame.name
    return Label(frame.kind, name, file, line, library)


def frame_label(frame: Frame, display: Display) -> str:
    """Format as `function (file:line)`. Apply `printable` before this reaches a terminal."""
    return label_of(frame, display).text


def is_shown(frame: Frame, display: Display) -> bool:
    if frame.kind is Kind.MARKER:
        return display.native or not frame.name.startswith("[native ")
    if not (display.native or frame.kind is Kind.PYTHON):
        return False
    if display.interpreter_frames:
        return True
    if frame.plumbing:
        return frame.name in _WAITS
    return not (_INSIDE_A_WAIT.fullmatch(frame.name) and is_system(frame.library))


def stand_in(stack: Sequence[Frame]) -> Frame:
    """The marker for a stack of which nothing is shown, so that its time is not lost."""
    if not stack:
        return marker("no stack")
    return marker("interpreter" if stack[-1].plumbing else "native code")


def visible(stack: Sequence[Frame], display: Display) -> tuple[Frame, ...]:
    """The frames to show, root first. Never empty."""
    return tuple(frame for frame in stack if is_shown(frame, display)) or (stand_in(stack),)
