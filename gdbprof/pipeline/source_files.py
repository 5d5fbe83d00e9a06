"""Read a target's source files, and tell whether they are still what it runs."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gdbprof.elf.file import open_regular
from gdbprof.model.frames import Frame, Kind, clean_text
from gdbprof.model.log import ignored
from gdbprof.model.sources import MAX_SOURCE, Home, SourceFile, digest_of, text_of

MAX_FILES = 20_000
_START_UP = 0.02  # seconds; a process's start is known only to a tick of the kernel's clock
_LINKING = 2.0  # seconds by which a copy of a source may be newer than that of its library


class _Seen(NamedTuple):
    source: SourceFile
    local: str
    stamp: tuple[int, int]


class SourceFiles:
    def __init__(self, wants_text: Callable[[Frame], bool]) -> None:
        self._wants_text = wants_text
        self._seen: dict[str, _Seen | None] = {}
        self._given: dict[str, str] = {}

    def know(self, file: str, text: str) -> None:
        """Supply the text of a file that is not on disk, such as a notebook's cell."""
        self._given[file] = text

    def new_among(self, frames: Iterable[Frame], home: Home | None) -> list[SourceFile]:
        found = []
        for frame in frames if home else ():
            if home and frame.file not in self._seen and len(self._seen) < MAX_FILES:
                if frame.plumbing:
                    continue
                seen = self._seen[frame.file] = self._read(frame, home)
                found += [seen.source] if seen else []
        return found

    def written_since(self) -> list[SourceFile]:
        """The files that have changed since they were read. The program may have reloaded them."""
        found = []
        for seen in filter(None, self._seen.values()):
            with ignored(OSError):
                if seen.source.digest and _stamp(os.stat(seen.local)) != seen.stamp:
                    found.append(seen.source._replace(digest="", text=None))
        return found

    def _read(self, frame: Frame, home: Home) -> _Seen | None:
        if (given := self._given.get(frame.file)) is not None:
            kept = clean_text(given) if self._wants_text(frame) else None
            digest = digest_of(clean_text(given).encode())
            return _Seen(SourceFile(frame.file, frame.file, digest, kept), "", (0, 0))
        if frame.file[:1] in "<" or not (frame.file[0] == "/" or frame.kind is Kind.PYTHON):
            return None
        path = os.path.normpath(os.path.join(home.folder, frame.file))
        with ignored(OSError):
            if stream := open_regular(local := home.root + path):
                with stream:
                    file = os.fstat(stream.fileno())
                    if not 0 < file.st_size <= MAX_SOURCE or not _may_read(home, file, local):
                        return None
                    content = stream.read(MAX_SOURCE)
                source = SourceFile(frame.file, clean_text(path), "")
                if file.st_mtime <= _loaded_at(frame, home):
                    text = text_of(content) if self._wants_text(frame) else None
                    source = source._replace(digest=digest_of(content), text=text)
                return _Seen(source, local, _stamp(file))
        return None


def _stamp(file: os.stat_result) -> tuple[int, int]:
    return file.st_mtime_ns, file.st_size


def _loaded_at(frame: Frame, home: Home) -> float:
    """The latest modification time at which the frame's source can be the one that is running."""
    if frame.library:
        with ignored(OSError, ValueError):
            return os.stat(home.root + frame.library).st_mtime + _LINKING
    return home.began + _START_UP


def _may_read(home: Home, file: os.stat_result, local: str) -> bool:
    """True if the target's user could read the file.

    A program chooses its own file names, so it must not be able to have root read files for it.
    """

    def permits(each: os.stat_result, bit: int) -> bool:
        shift = 6 if each.st_uid == home.user else 3 if each.st_gid in home.groups else 0
        return bool(each.st_mode >> shift & bit)

    if home.user in (0, os.geteuid(), file.st_uid):
        return True
    folder = local if home.root else os.path.realpath(local)
    while len(folder := os.path.dirname(folder)) > len(home.root) + 1:
        each = os.lstat(folder)
        if stat.S_ISLNK(each.st_mode) or not permits(each, stat.S_IXOTH):
            return False
    return permits(file, stat.S_IROTH) and not (home.root and os.path.islink(local))
