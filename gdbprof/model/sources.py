"""What is known of the source files behind a profile's frames."""

from __future__ import annotations

import hashlib
import io
import tokenize
from typing import NamedTuple

MAX_SOURCE = 8 << 20  # bytes of one file


class Home(NamedTuple):
    """Where a process finds its source files, and since when it has had them."""

    root: str  # the folder that stands for its `/` here
    folder: str  # its working directory
    began: float  # Unix time at which its program started
    user: int
    groups: frozenset[int]


class SourceFile(NamedTuple):
    file: str  # as frames have it
    path: str  # absolute, on the target's machine
    digest: str  # empty if the file was written after the program had loaded it, or may have been
    text: str | None = None  # only if the user asked for it


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def text_of(content: bytes) -> str:
    """Decode source in the encoding that it declares, and normalize its line endings."""
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
        text = content.decode(encoding, "replace")
    except (SyntaxError, LookupError, UnicodeError):
        text = content.decode("utf-8", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
