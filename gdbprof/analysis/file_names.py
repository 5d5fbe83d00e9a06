"""Give each source file the shortest name that tells it from the other files of a profile.

Frames with equal labels are added up, so `blog/views.py` and `store/views.py` must not both read
`views.py`. The reverse matters too: one file that lies at another path on each host of a job
must keep one name, or its functions would not add up.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from gdbprof.analysis.display import FileNames, short_file
from gdbprof.analysis.mine import Mine
from gdbprof.model.frames import Frame, Kind
from gdbprof.model.sources import SourceFile

if TYPE_CHECKING:  # `dump` uses this module, and reads no recording
    from gdbprof.recording.reader import RecordingReader


@dataclass(slots=True)
class _File:
    """A path as frames have it."""

    path: str
    whole: str  # absolute, if the recording knows where a relative path led
    digest: str
    recordings: int = 0  # a bit for each that has it
    uses: set[Frame] = field(default_factory=set)  # without lines, and Python's without names

    @property
    def is_native(self) -> bool:
        return all(frame.kind is Kind.NATIVE for frame in self.uses)

    @property
    def short(self) -> str:
        return self.path.rpartition("/")[2] if self.is_native else short_file(self.path)


class Files:
    def __init__(self) -> None:
        self._files: dict[str, _File] = {}
        self._bit = 1

    def add(self, recording: RecordingReader, after: int = 0) -> None:
        """Add the files of a recording's frames. `after` skips frames that were added before."""
        self._bit <<= not after
        self.add_frames(islice(recording.tree.frames.values(), after, None), recording.sources())

    def add_frames(self, frames: Iterable[Frame], sources: Mapping[str, SourceFile]) -> None:
        for frame in frames:
            if not frame.file:
                continue
            if (file := self._files.get(frame.file)) is None:
                source = sources.get(frame.file)
                whole, digest = (source.path, source.digest) if source else (frame.file, "")
                file = self._files[frame.file] = _File(frame.file, _normal(whole), digest)
            file.recordings |= self._bit
            name = frame.name if frame.kind is Kind.NATIVE else ""
            use = Frame(frame.kind, name, frame.file, library=frame.library)
            file.uses.add(use._replace(plumbing=True) if frame.plumbing else use)

    def names(self) -> FileNames:
        by_name: dict[str, list[_File]] = defaultdict(list)
        for file in self._files.values():
            by_name[file.short].append(file)
        names, taken, mine = FileNames({}, {}), set(by_name), Mine()
        for short, files in sorted(by_name.items()):
            if len(files) == 1 or not _could_be_confused(files, mine):
                continue
            groups = _same_files(files, mine)
            names.same.update({file.path: group[0].path for group in groups for file in group[1:]})
            installed = [group for group in groups if not _is_mine(group[0], mine)]
            for group in groups if len(groups) > 1 else ():
                # An installed module keeps the name by which it is imported.
                if installed != [group]:
                    others = [other[0].whole for other in groups if other is not group]
                    taken.add(name := _unique_suffix(group[0], short, others, taken))
                    names.shown.update({file.path: name for file in group})
        return names

    def uses(self) -> Iterable[Frame]:
        """A frame for each way in which a file was seen: by kind and by library."""
        return (frame for file in self._files.values() for frame in file.uses)


def names_among(frames: Iterable[Frame]) -> FileNames:
    """Name the files of stacks that are not in a recording, such as those of a dump."""
    files = Files()
    files.add_frames(set(frames), {})
    return files.names()


def _normal(path: str) -> str:
    """Normalize a path. One header may be `./Include/a.h` and `../Include/a.h` in two units."""
    path = posixpath.normpath(path)
    while path.startswith("../"):
        path = path[3:]
    return path


def _is_mine(file: _File, mine: Mine) -> bool:
    return any(map(mine.has, file.uses))


def _could_be_confused(files: Sequence[_File], mine: Mine) -> bool:
    """False for installed native files whose functions differ, such as Rust's many `mod.rs`."""
    if not all(file.is_native for file in files) or any(_is_mine(file, mine) for file in files):
        return True
    functions = [{(frame.name, frame.library) for frame in file.uses} for file in files]
    return sum(map(len, functions)) > len(set().union(*functions))


def _same_files(files: Sequence[_File], mine: Mine) -> list[list[_File]]:
    """Group the paths that are one file: in one place, or equal and in different recordings."""
    groups: list[list[_File]] = []
    for file in files:
        for group in groups:
            first = group[0]
            is_equal = (
                file.digest == first.digest
                if file.digest and first.digest
                else not (_is_mine(file, mine) or _is_mine(first, mine))
            )
            if any(file.whole == other.whole for other in group) or (
                is_equal and not any(file.recordings & other.recordings for other in group)
            ):
                group.append(file)
                break
        else:
            groups.append([file])
    return groups


def _unique_suffix(file: _File, short: str, others: Sequence[str], taken: set[str]) -> str:
    """The fewest last parts of its path that no other file ends in."""
    parts = file.whole.split("/")
    for count in range(short.count("/") + 2, len(parts) + 1):
        end = "/".join(parts[-count:])
        if end not in taken and not any(f"/{other}".endswith(f"/{end}") for other in others):
            return end
    return file.whole if file.whole.startswith("/") else f"./{file.whole}"
