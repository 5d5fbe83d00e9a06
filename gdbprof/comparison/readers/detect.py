"""Tell a profile's format from its content, and read it."""

from __future__ import annotations

import itertools
import re
import tempfile
from pathlib import Path

from gdbprof.comparison.profiles import ImportedProfile
from gdbprof.comparison.readers import mojo
from gdbprof.comparison.readers.austin import HEAD, read_austin_text
from gdbprof.comparison.readers.collapsed import read_collapsed
from gdbprof.comparison.readers.recorded import read_recording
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
from gdbprof.comparison.readers.speedscope import read_speedscope
from gdbprof.model.errors import GdbprofError

_UNPACK = "Unpack it first. Of packed files, gdbprof reads only gzip."
_FOLD = "Collapse it first: perf script report stackcollapse > perf.txt"
_STRANGERS = (
    (rb"PERFILE2", "perf's raw data", _FOLD),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY", "packed with zstd, xz or bzip2", _UNPACK),
    (rb"\x7fELF", "a program or a core file", FORMATS),
    (rb"(?i)\s*<(?:\?xml|svg|!doctype|html)", "a picture or a web page", FORMATS),
)
_JSON = re.compile(r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[\]{"\d]|$))')
_PREAMBLE = re.compile(r"(?:[ \t]*(?:(?:#|//)[^\r\n]*)?[\r\n]){0,1000}")
_PERF_SCRIPT = re.compile(r".{1,64}\s\d+\.\d{6}:\s")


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
    """Any format but a recording."""
    if data.startswith(mojo.MAGIC) and data[3:4] < b"\x20":
        return mojo.read_mojo(source, data)
    for start, what, remedy in _STRANGERS:
        if re.match(start, data[:256]):
            raise BadProfile(source, "", f"it is {what}", remedy)
    text = decode(source, data)
    if (zero := text.find("\0")) >= 0:
        place = f"line {text.count(chr(10), 0, zero) + 1}"
        raise BadProfile(source, place, "it holds binary data of no known format", FORMATS)
    preamble = _PREAMBLE.match(text)
    header = preamble[0] if preamble else ""
    if _JSON.match(text, len(header)):
        return read_speedscope(source, "\n" * header.count("\n") + text[len(header) :])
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
        raise BadProfile(source, place, f"{excerpt(line)} is no stack with a weight", FORMATS)
    return read_collapsed(source, text)


def _read_unpacked_recording(source: str, data: bytes) -> ImportedProfile:
    """SQLite needs a file, which a gzip stream or a pipe is not."""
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
        raise BadProfile(source, "", cause, "Free some space, or set TMPDIR.") from None
    profile.source = source
    return profile
