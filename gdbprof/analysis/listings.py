"""The source text of the user's functions, where it is provably the text that ran."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gdbprof.analysis.my_lines import Function, LineTime
from gdbprof.elf.file import open_regular
from gdbprof.model.frames import Kind
from gdbprof.model.samples import RunFacts
from gdbprof.model.sources import MAX_SOURCE, SourceFile, digest_of, text_of
from gdbprof.recording.reader import open_recording

CHANGED = "has changed since the run"
WRITTEN_LATE = "was written after the program had started or was built, so its lines may have moved"
MISSING = "is not here; `record --source` keeps source text in the recording"
UNKNOWN = "could not be read during the run, so gdbprof cannot tell whether it has changed"
_PICKLED = "stands for a file whose name cloudpickle has dropped; the line numbers are that file's"
_DIFFERS = "is not the same in all of these recordings"
_CONTEXT = 2  # lines around those with samples, outside a function
_LONGEST = 2000  # lines of one function
_DEFINITION = re.compile(r"\s*(?:async\s+def|def|cp?def|class)\b")


class Listing(NamedTuple):
    function: Function
    times: dict[int, LineTime]  # by line
    numbers: Sequence[int]  # the lines to show; none if there is a `lack`
    file_lines: Sequence[str]
    lack: str  # why the text is not shown, as words that follow the file's name

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.times.values())


class Texts:
    """The lines of each file, or else why they cannot be had."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._sources: dict[str, list[SourceFile]] = {}
        self._undigested: list[RunFacts] = []  # of format 1
        self._known: dict[str, tuple[list[str], str]] = {}
        for path in paths:
            with open_recording(path) as recording:
                self._undigested += [recording.facts] * (recording.version == 1)
                for file, source in recording.sources().items():
                    self._sources.setdefault(file, []).append(source)

    def lines(self, file: str) -> tuple[list[str], str]:
        if file not in self._known:
            text, lack = self._find(file)
            self._known[file] = text.split("\n") if not lack else [], lack
        return self._known[file]

    def _find(self, file: str) -> tuple[str, str]:
        sources = self._sources.get(file, [])
        if not sources and file == "<dynamic-code>":
            return "", _PICKLED
        if not sources:
            return self._by_its_time(file)
        digests = {source.digest for source in sources}
        if "" in digests or len(digests) > 1:
            return "", WRITTEN_LATE if "" in digests else _DIFFERS
        if kept := next((source.text for source in sources if source.text), None):
            return kept, ""
        for path in _places(sources[0].path):
            if (content := _read(path)) and digest_of(content) in digests:
                return text_of(content), ""
        return "", CHANGED if os.path.exists(sources[0].path) else MISSING

    def _by_its_time(self, file: str) -> tuple[str, str]:
        runs = self._undigested
        if not (file.endswith((".py", ".pyx", ".c", ".cpp")) and (content := _read(file))):
            return "", UNKNOWN if os.path.isfile(file) else MISSING
        if not runs or any(run.host != socket.gethostname() for run in runs):
            return "", UNKNOWN
        is_older = os.stat(file).st_mtime < min(run.started for run in runs)
        return (text_of(content), "") if is_older else ("", CHANGED)


def listings(times: Sequence[LineTime], texts: Texts) -> list[Listing]:
    """A listing for each function, the hottest first."""
    by_function: dict[Function, dict[int, LineTime]] = {}
    for each in times:
        by_function.setdefault(each.function, {})[each.line] = each
    found = []
    for function, own in by_function.items():
        lines, lack = texts.lines(function.file)
        sampled = sorted(filter(None, own))
        if not lack and not fits(function.kind, function.name, function.first_line, sampled, lines):
            lack = CHANGED
        if lack != MISSING or function.kind is not Kind.NATIVE:  # or it was built elsewhere
            numbers = [] if lack else _extent(function, sampled, lines)
            found.append(Listing(function, own, numbers, lines, lack))
    return sorted(found, key=lambda each: (-each.seconds, each.function))


def fits(kind: Kind, name: str, first_line: int, used: Sequence[int], lines: Sequence[str]) -> bool:
    """A last check: the lines exist, and a Python function is defined where the program has it."""
    if max([first_line, *used]) > len(lines):
        return False
    if kind is not Kind.PYTHON or not name.isidentifier() or not first_line:
        return True
    header = _header(first_line, lines)
    return header is not None and bool(re.search(rf"\b{name}\b", lines[header - 1]))


def _header(first_line: int, lines: Sequence[str]) -> int | None:
    """The line with `def`. A function's first line is that of its first decorator."""
    is_decorated = lines[first_line - 1].lstrip().startswith("@")
    last = min(first_line + (_LONGEST if is_decorated else 0), len(lines))
    return next((n for n in range(first_line, last + 1) if _DEFINITION.match(lines[n - 1])), None)


def _extent(function: Function, sampled: Sequence[int], lines: Sequence[str]) -> list[int]:
    numbers = set(sampled)
    first, is_native = function.first_line, function.kind is Kind.NATIVE
    header = first and (first if is_native else _header(first, lines))
    if header and not function.name.startswith("<"):
        body = range(first, _end(header, lines, is_native) + 1)
        numbers, sampled = numbers.union(body), [line for line in sampled if line not in body]
    for line in sampled:
        numbers.update(range(max(line - _CONTEXT, 1), min(line + _CONTEXT, len(lines)) + 1))
    return sorted(n for n in numbers if n < len(lines) or lines[n - 1])


def _end(header: int, lines: Sequence[str], has_braces: bool) -> int:
    """The last line of a body, told by braces or by indentation."""
    indent, end, depth = _indent(lines[header - 1]), header, 0
    for number in range(header, min(header + _LONGEST, len(lines)) + 1):
        line = lines[number - 1]
        if has_braces:
            depth += line.count("{") - line.count("}")
            if "}" in line and depth <= 0:
                return number
        elif line.strip() and number > header and not line.lstrip().startswith("#"):
            if _indent(line) <= indent and not line.lstrip().startswith(")"):
                break
            end = number
    return end


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _places(path: str) -> Iterator[str]:
    """The paths to try: the recorded one, and its ends, in case this folder is a checkout."""
    yield path
    parts = path.split("/")
    yield from ("/".join(parts[start:]) for start in range(1, len(parts)))


def _read(path: str) -> bytes:
    stream = open_regular(path)
    if stream is None:
        return b""
    with stream:
        return stream.read(MAX_SOURCE) if os.fstat(stream.fileno()).st_size else b""
