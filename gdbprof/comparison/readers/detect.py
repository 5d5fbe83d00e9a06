"""Tell a profile's format from its content, and read it."""

from __future__ import annotations

import itertools
import re
import tempfile
from pathlib import Path
from typing import Any

from gdbprof.comparison.profiles import ImportedProfile
from gdbprof.comparison.readers import mojo
from gdbprof.comparison.readers.austin import HEAD, read_austin_text
from gdbprof.comparison.readers.collapsed import read_collapsed
from gdbprof.comparison.readers.documents import load_json
from gdbprof.comparison.readers.gecko import GeckoReader
from gdbprof.comparison.readers.pyinstrument import (
    IN_PAGE,
    PRUNED,
    PyinstrumentReader,
    as_pyinstrument,
)
from gdbprof.comparison.readers.recorded import read_recording
from gdbprof.comparison.readers.scalene import ScaleneReader
from gdbprof.comparison.readers.source import (
    FORMATS,
    SQLITE,
    BadProfile,
    EmptyProfile,
    decode,
    excerpt,
    is_comment,
    is_number,
    last_word,
    load,
    numbered_lines,
)
from gdbprof.comparison.readers.speedscope import SpeedscopeReader
from gdbprof.model.errors import GdbprofError

_UNPACK = "Unpack it first. The only compression that gdbprof reads is gzip."
_FOLD = "Collapse it first: perf script report stackcollapse > perf.txt"
_REPLAY = "Convert it: python -m profiling.sampling replay --collapsed -o stacks.txt FILE"
_WITH_STACKS = "Record with --collapsed or --gecko."
_UNSUPPORTED = (
    (rb"(?:HCAT|TACH)[\0-\x08]", "the binary format of profiling.sampling", _REPLAY),
    (rb'\{"type":"meta","v":', "profiling.sampling's JSONL, which has no stacks", _WITH_STACKS),
    (rb"[{\xfb][)\xa9]\x03", "a pstats file, which has no stacks", FORMATS),
    (rb"PERFILE2", "perf's raw data", _FOLD),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY", "packed with zstd, xz or bzip2", _UNPACK),
    (rb"\x7fELF", "a program or a core file", FORMATS),
    (rb"(?i)\s*<(?:\?xml|svg|!doctype|html)", "a picture or a web page", FORMATS),
)
_JSON = re.compile(r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[\]{"\d]|$))')
_PREAMBLE = re.compile(r"(?:[ \t]*(?:(?:#|//)[^\r\n]*)?[\r\n]){0,1000}")
_PERF_SCRIPT = re.compile(r".{1,64}\s\d+\.\d{6}:\s")


def read_pair(a: Path, b: Path) -> tuple[ImportedProfile, ImportedProfile]:
    """Read two profiles. If one has a single thread, a recording keeps only its main threads."""
    profiles = [read_profile(a), read_profile(b)]
    for index, path in enumerate((a, b)):
        own, other = profiles[index], profiles[1 - index]
        if other.one_thread and not own.one_thread:
            if own.format == "gdbprof" and path.is_file() and load(path) is None:
                profiles[index] = read_recording(path, main_threads=True)
            else:
                other.notes.append(
                    "it shows one thread, so further threads in the other profile appear as"
                    " differences"
                )
    return profiles[0], profiles[1]


def read_profile(path: Path) -> ImportedProfile:
    source, data = str(path), load(path)
    if data is None:
        profile = read_recording(path)
    elif data.startswith(SQLITE):
        profile = _read_unpacked_recording(source, data)
    else:
        profile = parse(source, data)
    if not any(
        stack and sums.weight
        for stacks in profile.clocks.values()
        for stack, sums in stacks.totals.items()
    ):
        raise EmptyProfile(source)
    return profile


def parse(source: str, data: bytes) -> ImportedProfile:
    """Parse a profile in any format other than gdbprof's own."""
    if data.startswith(mojo.MAGIC) and data[3:4] < b"\x20":
        return mojo.read_mojo(source, data)
    if re.match(rb"(?i)\s*<!doctype html", data) and IN_PAGE.encode() in data:
        text = decode(source, data)
        return _read_document(source, load_json(source, text, text.index(IN_PAGE) + len(IN_PAGE)))
    for start, what, remedy in _UNSUPPORTED:
        if re.match(start, data[:256]):
            raise BadProfile(source, "", f"it is {what}", remedy)
    text = decode(source, data)
    if (zero := text.find("\0")) >= 0:
        place = f"line {text.count(chr(10), 0, zero) + 1}"
        raise BadProfile(source, place, "it holds binary data of no known format", FORMATS)
    preamble = _PREAMBLE.match(text)
    header = preamble[0] if preamble else ""
    if _JSON.match(text, len(header)):
        text = "\n" * header.count("\n") + text[len(header) :]
        return _read_document(source, load_json(source, text))
    lines = (item for item in numbered_lines(source, text) if not is_comment(item[1]))
    first = list(itertools.islice(lines, 1))
    if not first:
        raise EmptyProfile(source, "it holds no samples" if data else "it is empty")
    place, line = first[0]
    if HEAD.match(line):
        return read_austin_text(source, text)
    if _PERF_SCRIPT.match(line):
        raise BadProfile(source, place, "it is the output of `perf script`", _FOLD)
    if ";" not in line and not line.startswith("process ") and not is_number(last_word(line)[1]):
        raise BadProfile(source, place, f"{excerpt(line)} is not a stack with a weight", FORMATS)
    return read_collapsed(source, text)


def _read_document(source: str, document: Any) -> ImportedProfile:
    keys = document.keys() if isinstance(document, dict) else set[str]()
    if {"meta", "threads"} <= keys:
        return GeckoReader(source).read(document)
    if {"files", "elapsed_time_sec"} <= keys:
        return ScaleneReader(source).read(document)
    if {"frame_records", "root_frame", "frame_tree"} & keys:
        return PyinstrumentReader(source).read(document)
    if not {"shared", "profiles"} & keys:
        raise BadProfile(
            source, "", "it is JSON, but not a speedscope file or another known profile", FORMATS
        )
    profile = SpeedscopeReader(source).read(document)
    if profile.tool == "pyinstrument":
        as_pyinstrument(profile).notes.append(PRUNED)
    return profile


def _read_unpacked_recording(source: str, data: bytes) -> ImportedProfile:
    """Read a recording from gzip or a pipe through a temporary file, which SQLite needs."""
    try:
        with tempfile.NamedTemporaryFile(prefix="gdbprof-") as file:
            file.write(data)
            file.flush()
            try:
                profile = read_recording(Path(file.name))
            except GdbprofError as error:
                raise GdbprofError(error.problem.replace(file.name, source), error.remedy) from None
    except OSError as error:
        cause = f"it cannot be unpacked to a temporary file ({error.strerror})"
        raise BadProfile(
            source, "", cause, "Set TMPDIR to a writable folder that has free space."
        ) from None
    profile.source = source
    return profile
