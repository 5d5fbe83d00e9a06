"""The lines of a text profile, numbered for messages."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gdbprof.foreign.source import BadProfile, excerpt
from gdbprof.foreign.weights import is_weight

MAX_LINE = 4 << 20

_LINE = re.compile(r"([\r\n]*)([^\r\n]*)")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)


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
