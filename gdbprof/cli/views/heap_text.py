"""A census of the heap as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from gdbprof.heap.answer import Census, Growth, HoldingPath, Variable
from gdbprof.model.growth import size_text
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span
from gdbprof.output.text import printable

_WIDTH = 100
_SMALL_SHARE = 0.01  # of a variable's bytes, below which one of its paths is not shown
_BASES = {
    "inferred": "A path through <C member> is inferred: a word in a C struct, or on a frame's"
    " value stack, points at the object. That pointer may not be what keeps the object alive.",
    "native": "No variable reaches an object that is held by native code. An extension or the"
    " interpreter itself has references to it that gdbprof cannot read.",
    "garbage": "<garbage> marks unreachable reference cycles. The garbage collector frees them"
    " when it next collects their generation, unless gc is disabled or frozen.",
}


def heap_lines(census: Census, limit: int) -> Iterator[Line]:
    yield _line(f"Process {census.pid}: {census.command} (Python {census.python})", "heading")
    yield from _totals(census)
    for finding in census.findings:
        yield from _paragraph(finding, "warning")
    if census.growth:
        yield from _growth(census.growth, limit)
    shown = list(census.holders or ())
    if census.variables is not None:
        shown = [holder for each in census.variables for holder in _main_holders(each)]
        yield from _variables(census.variables)
    elif census.holders is not None:
        yield from _holders(census.holders)
    elif not census.growth:
        yield from _types(census, limit)
    bases = [text for basis, text in _BASES.items() if any(h.basis == basis for h in shown)]
    if not census.change.held_still and {"native", "garbage"} & {h.basis for h in shown}:
        bases.append(
            "Objects that were made or moved during the reading can also look like garbage, or"
            " seem to be held by native code."
        )
    for note in *bases, *census.notes, _change(census):
        yield from _paragraph(note, "dim")


def _totals(census: Census) -> Iterator[Line]:
    rows = [(census.bytes, f"in {census.count:,} Python objects and their buffers")]
    if arenas := census.arenas:
        free = arenas.bytes - arenas.used_bytes
        rows.append((free, f"free in {arenas.allocator}'s {size_text(arenas.bytes)} of arenas"))
    if census.malloc_free_bytes is not None:
        rows.append((census.malloc_free_bytes, "freed, and kept by malloc"))
    if census.resident_bytes is not None and census.anonymous_bytes is not None:
        if (other := census.anonymous_bytes - sum(size for size, _ in rows)) > 0:
            rows.append((other, "other anonymous memory: native code's, and allocators' overhead"))
        rows.append((census.resident_bytes - census.anonymous_bytes, "of files and shared memory"))
        rows.append((census.resident_bytes, "resident (RSS)"))
    for size, text in rows:
        yield _line(f"{size_text(size):>10}  {text}")


def _types(census: Census, limit: int) -> Iterator[Line]:
    yield from _heading(f"{'Size':>10}  {'Share':>6}  {'Objects':>11}  Type")
    rows = [(row.bytes, row.count, row.name) for row in census.types[:limit]]
    if rest := census.types[limit:]:
        size, count = sum(row.bytes for row in rest), sum(row.count for row in rest)
        rows.append((size, count, f"… and {len(rest):,} more (--limit 0 shows all)"))
    for size, count, name in rows:
        yield _line(
            f"{size_text(size):>10}  {size / (census.bytes or 1):6.1%}  {count:11,}  {name}"
        )


def _growth(growth: Growth, limit: int) -> Iterator[Line]:
    text = f"Since the earlier census: {_signed(growth.bytes)} in {growth.count:+,} objects"
    if growth.resident_bytes is not None:
        text += f", and {_signed(growth.resident_bytes)} resident"
    yield from _paragraph(text + ".", "")
    largest = sorted(growth.types, key=lambda row: -abs(row.bytes))[:limit]
    if largest:
        yield from _heading(f"{'Growth':>10}  {'Objects':>11}  Type")
    for row in sorted(largest, key=lambda row: -row.bytes):
        yield _line(f"{_signed(row.bytes):>10}  {row.count:+11,}  {row.name}")


def _holders(holders: Sequence[HoldingPath]) -> Iterator[Line]:
    yield from _heading(f"{'Size':>10}  {'Objects':>11}  {'Reached':>10}  Path")
    for each in holders:
        numbers = (
            f"{size_text(each.bytes):>10}  {each.count:11,}  {size_text(each.reached_bytes):>10}"
        )
        yield _line(f"{numbers}  {each.path} → {each.type}")
    yield from _paragraph(
        "The column Reached has the size of everything at that path and below it. An object that"
        " has several holders counts once, for the shortest path.",
        "dim",
    )


def _variables(variables: Sequence[Variable]) -> Iterator[Line]:
    yield from _heading(f"{'Size':>10}  {'Objects':>11}  Variable, and its largest paths")
    for variable in variables:
        yield _line(
            f"{size_text(variable.bytes):>10}  {variable.count:11,}  {variable.name}", "python"
        )
        for each in _main_holders(variable):
            yield _line(
                f"{size_text(each.bytes):>10}  {each.count:11,}    {each.path} → {each.type}"
            )
    yield from _paragraph(
        "An object that has several holders counts once, for the shortest path.", "dim"
    )


def _main_holders(variable: Variable) -> list[HoldingPath]:
    return [each for each in variable.holders if each.bytes >= _SMALL_SHARE * variable.bytes]


def _change(census: Census) -> str:
    change = census.change
    if change.held_still and not change.lost_references:
        exact = "." if census.notes else ", so the counts are exact."
        return "The process held still while it was read" + exact
    lost = f"{plural(change.lost_references, 'reference')} led to no object"
    if change.held_still:
        return f"The process held still, but {lost}. It may have been in the middle of a change."
    blocks = f"its arenas changed by {change.blocks:,} blocks, " if census.arenas else ""
    return (
        f"The process ran while it was read: {blocks}its RSS changed by"
        f" {_signed(change.resident_bytes)}, and {lost}. For exact counts, read a core"
        " (`gcore PID`)."
    )


def _signed(size: int) -> str:
    return ("-" if size < 0 else "+") + size_text(abs(size))


def _line(text: str, style: str = "") -> Line:
    return [Span(printable(text), style)]


def _heading(text: str) -> Iterator[Line]:
    yield _line("")
    yield _line(text, "heading")


def _paragraph(text: str, style: str) -> Iterator[Line]:
    yield _line("")
    for line in textwrap.wrap(text, _WIDTH):
        yield _line(line, style)
