"""The lines of text reports. Each piece of a line has a style, which a terminal may colour."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gdbprof.analysis.display import Label
from gdbprof.output.text import printable


class Span(NamedTuple):
    text: str
    style: str = ""  # "heading", "dim", "warning" or a frame's kind


Line = Sequence[Span]


def plain(lines: Iterable[Line]) -> str:
    return "".join("".join(span.text for span in line) + "\n" for line in lines)


def named(label: Label) -> list[Span]:
    name = Span(printable(label.name), label.kind.value)
    return [name, Span(f" ({printable(label.place)})", "dim")] if label.place else [name]


def more(hidden: int) -> Iterator[Line]:
    if hidden > 0:
        yield [Span(f"… and {hidden:,} more (--limit 0 shows all)", "dim")]
