"""A profile's bytes and text, however the file was packed or saved."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import stat
import zlib
from pathlib import Path
from typing import BinaryIO

from gdbprof.errors import GdbprofError

MAX_BYTES = 256 << 20  # after decompression
SQLITE = b"SQLite format 3\0"
FORMATS = (
    "gdbprof reads its own recordings, speedscope files, collapsed stacks (py-spy -f raw, Austin,"
    " profiling.sampling --collapsed, perf) and Austin's MOJO."
)
RECORD_AGAIN = "Copy the file again, or record again and let the profiler finish."

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Bytes that are no UTF-8 come from an editor on Windows more often than from anywhere else.
_WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}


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
