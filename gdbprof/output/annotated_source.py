"""A function's source text beside each line's figures, for reports of time and of memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from gdbprof.model.frames import Kind
from gdbprof.output.spans import Line, Span
from gdbprof.output.text import printable

Figures = TypeVar("Figures")
_LONGEST_NAME, _LONGEST_LINE = 60, 200  # characters


def annotated_source(
    lines: Iterable[tuple[int, str, Figures | None]],
    kind: Kind,
    lack: str,
    columns: str,
    cells: Callable[[Figures], tuple[Line, Line]],
) -> Iterator[Line]:
    """Render lines, each given as its number, its text and its figures.

    `lack` says why there is no text, if there is none. `columns` is the heading of the figures,
    and `cells` gives what stands before a line's number and what stands after its text.
    """
    if lack:
        yield [Span(f"  {printable(lack)}", "warning")]
    yield [Span(heading := f"{columns} {'line':>5}", "dim")]
    last = None
    for number, text, figures in lines:
        if last and number > last + 1 and not lack:
            yield [Span(f"{'⋮':>{len(heading)}}", "dim")]
        last, text = number, f"  {printable(text.expandtabs().rstrip()[:_LONGEST_LINE])}".rstrip()
        if figures is None:
            yield [Span(f"{number:{len(heading)}}", "dim"), Span(text)]
        else:
            before, after = cells(figures)
            yield [*before, Span(f" {number or '?':>5}", "dim"), Span(text, kind.value), *after]


def native_callee(name: str) -> str:
    """Point to the native function below a line. A long name keeps its end, which says most."""
    return f"→ {printable(name if len(name) <= _LONGEST_NAME else '…' + name[1 - _LONGEST_NAME :])}"
