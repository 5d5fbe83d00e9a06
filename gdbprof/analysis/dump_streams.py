"""Find the dumps in what a job's launcher has collected, and account for everything else in it.

`srun --label`, `pdsh` and `mpirun --tag-output` put a label before each line, and mix the lines of
their hosts. A host may also print a login banner or an error, or be cut off within its dump.
"""

from __future__ import annotations

import bisect
import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

_LABEL = re.compile(
    r"""\s*(?:
        (\[[^\s"\]]+\])(?:<std(?:out|err)>:|\ |$)  # mpirun and kubectl
        | ([^\s"{}]+?):(?:\ |$)                    # srun, which pads with spaces, pdsh and clush
    )""",
    re.VERBOSE,
)
_JSON_LINE = re.compile(
    r'\s*(?:[{}\]]|\[(?:\s*$|\s*[\]\[{"])|"(?:[^"\\]|\\.)*"\s*(?:[:,\]}]|$)|"(?:[^"\\]|\\.)*\\?$'
    r"|(?:-?[\d.]+(?:e[-+]?\d+)?|true|false|null)\s*,?\s*$|$)"
)
_TRAILING_START = re.compile(r'\{\s*(?:"|$)')  # after a banner that lacks its last newline
_START = re.compile(r'^\{|\{(?=\s*"threads"\s*:)', re.M)
_SPACE = re.compile(r"\s*")
_LONG_LINE = 1000  # characters; a launcher may break a longer line in two
_MAX_FAILURES = 200  # for one label; each costs a pass over its text
_QUOTED = 70  # characters


class Found(NamedTuple):
    label: str
    line: int
    document: Any


class Skipped(NamedTuple):
    label: str
    line: int
    text: str | None  # the line, which is not JSON; None for JSON that is cut off or damaged


@dataclass(slots=True)
class _Stream:
    """The lines that have one label."""

    lines: list[str] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    is_broken: bool = False  # its last line ends within a string


def decoded(content: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that PowerShell's `>` writes."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def read_dumps(text: str) -> Iterator[Found | Skipped]:
    """Yield the JSON documents and the skipped text. Every non-blank line is in one of them."""
    decoder, at, line = json.JSONDecoder(), 0, 1
    while text.startswith("{", start := _after_space(text, at)):  # the usual, quick way
        try:
            document, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            break
        yield Found("", line + text.count("\n", at, start), document)
        at, line = end, line + text.count("\n", at, end)
    streams: dict[str, _Stream] = {}
    for number, whole in enumerate(text[at:].split("\n"), line):
        labelled = _LABEL.match(whole := whole.removesuffix("\r"))
        label = labelled[1] or labelled[2] if labelled else ""
        own = whole[labelled.end() :] if labelled else whole
        stream = streams.get(label) or streams.setdefault(label, _Stream())
        if stream.is_broken:
            own, number = stream.lines.pop() + own, stream.numbers.pop()
        elif not _JSON_LINE.match(own):
            brace = _TRAILING_START.search(own)
            yield Skipped(label, number, own[: brace.start() if brace else None].strip()[:_QUOTED])
            own = own[brace.start() :] if brace else ""
        stream.is_broken = bool(label) and len(whole) >= _LONG_LINE and _ends_in_string(own)
        stream.lines.append(own)
        stream.numbers.append(number)
    for label, stream in streams.items():
        yield from _documents(label, stream)


def _documents(label: str, stream: _Stream) -> Iterator[Found | Skipped]:
    text, decoder = "\n".join(stream.lines), json.JSONDecoder()
    ends = list(accumulate(len(line) + 1 for line in stream.lines))
    at = failures = 0
    while (at := _after_space(text, at)) < len(text):
        number = stream.numbers[bisect.bisect_right(ends, at)]
        try:
            document, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            document, end = None, at
        if isinstance(document, dict):
            yield Found(label, number, document)
            at = end
            continue
        yield Skipped(label, number, None)
        failures += 1
        following = _START.search(text, at + 1) if failures < _MAX_FAILURES else None
        at = following.start() if following else len(text)


def _after_space(text: str, at: int) -> int:
    found = _SPACE.match(text, at)
    assert found
    return found.end()


def _ends_in_string(line: str) -> bool:
    return bool(re.sub(r"\\.", "", line).count('"') % 2)
