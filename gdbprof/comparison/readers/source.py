"""A profile's bytes, text and numbered lines, however the file was packed or saved."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import re
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gdbprof.comparison.readers.weights import is_weight
from gdbprof.model.errors import GdbprofError

MAX_BYTES = 256 << 20  # after decompression
SQLITE = b"SQLite format 3\0"
FORMATS = (
    "gdbprof reads its own recordings, speedscope files, collapsed stacks (py-spy -f raw, Austin,"
    " profiling.sampling --collapsed, perf), Austin's MOJO, profiling.sampling --gecko, Scalene's"
    " JSON and pyinstrument's files."
)
RECORD_AGAIN = "Copy the file again, or record again and let the profiler finish."

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Bytes that are not UTF-8 come from an editor on Windows more often than from anywhere else.
_WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
MAX_LINE = 4 << 20

_LINE = re.compile(r"([\r\n]*)([^\r\n]*)")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)


class BadProfile(GdbprofError):
    def __init__(self, source: str, place: str, cause: str, remedy: str = RECORD_AGAIN) -> None:
        where = f"{source}, {place}" if place else source
        super().__init__(problem=f"Cannot read {where}: {cause}.", remedy=remedy)


class EmptyProfile(BadProfile):
    def __init__(self, source: str, cause: str = "it holds no samples") -> None:
        remedy = "Record for longer, or include waiting threads if the program was idle."
        super().__init__(source, "", cause, remedy)


class NotTime(BadProfile):
    def __init__(self, source: str, place: str = "") -> None:
        super().__init__(source, place, "it measures memory", "Give a profile of time.")


def excerpt(text: str) -> str:
    """The end of a long text, quoted for a message."""
    return repr(text if len(text) <= 60 else "…" + text[-60:])


def load(path: Path) -> bytes | None:
    """The file's bytes, unpacked. None for a recording, which is read where it lies."""
    source = str(path)
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode):
                if file.peek(len(SQLITE)).startswith(SQLITE):
                    return None
                _check_size(source, status.st_size)
            data = _bounded(source, file)
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise BadProfile(source, "", cause, "Name the file of a profile.") from None
    return _gunzip(source, data) if data.startswith(b"\x1f\x8b") else data


def decode(source: str, data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            try:
                return data.decode(encoding)
            except UnicodeDecodeError as error:
                cause = f"its {encoding.upper()} text is damaged or cut off"
                raise BadProfile(source, f"byte {error.start}", cause) from None
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("utf-8-sig", "surrogateescape").translate(_WINDOWS)


def _gunzip(source: str, data: bytes) -> bytes:
    packed = io.BytesIO(data)
    try:
        with gzip.GzipFile(fileobj=packed) as file:
            return _bounded(source, file)
    except EOFError:
        raise BadProfile(source, f"byte {len(data)}", "its gzip stream is cut off") from None
    except (OSError, zlib.error):
        place = f"before byte {packed.tell()}"
        raise BadProfile(source, place, "its gzip stream is damaged") from None


def _bounded(source: str, file: BinaryIO | gzip.GzipFile) -> bytes:
    data = io.BytesIO()
    while chunk := file.read(1 << 20):
        data.write(chunk)
        _check_size(source, data.tell())
    return data.getvalue()


def _check_size(source: str, size: int) -> None:
    if size > MAX_BYTES:
        cause = f"it holds more than {MAX_BYTES >> 20} MiB"
        raise BadProfile(source, "", cause, "Record for less time, or at a lower rate.")


def numbered_lines(source: str, text: str) -> Iterator[tuple[str, str]]:
    """The place and the text of each line that is not blank."""
    number = 1
    for match in _LINE.finditer(text):
        number += match[1].count("\n") or len(match[1])
        if match.end() - match.start(2) > MAX_LINE:
            raise BadProfile(source, f"line {number}", f"it is longer than {MAX_LINE >> 20} MiB")
        # Files that were joined have a byte order mark inside, and DOS ends one with Ctrl-Z.
        if line := match[2].strip().strip("\ufeff\x1a"):
            yield f"line {number}", line


def is_comment(line: str) -> bool:
    return line.startswith(("#", "//"))


def last_word(line: str) -> tuple[str, str]:
    """What comes before the last space, and what comes after it."""
    words = line.rsplit(None, 1)
    return (words[0], words[1]) if len(words) == 2 else ("", line)


def is_number(word: str) -> bool:
    return len(word) < 100 and _NUMBER.fullmatch(word) is not None


def weight_of(source: str, place: str, line: str, word: str) -> float:
    if not is_number(word):
        if re.fullmatch(r"\d[\d.,']{0,40}", word):
            cause = f"the weight {word!r} is ambiguous"
            raise BadProfile(source, place, cause, "Write numbers as 1234 or 1234.5.")
        cause = f"{excerpt(line)} does not end in a weight, so the file may be cut off"
        raise BadProfile(source, place, cause)
    if not is_weight(float(word)):
        raise BadProfile(source, place, f"the weight {word} is negative or out of range")
    return float(word)
