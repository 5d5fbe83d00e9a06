"""The native stack, the Python stack and their merge, side by side."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from gdbprof.analysis.display import Display, frame_label, is_shown
from gdbprof.cli.terminal import styled
from gdbprof.model.frames import Evidence, Frame, FrameGroup, NativeFrame, Proof, Role
from gdbprof.output.text import printable
from gdbprof.recording.bundle import Case
from gdbprof.stacks.merge import merge
from gdbprof.stacks.plumbing import pieces_in, tidy, without_traces

MAX_ROWS = 300
_GUTTER = " │ "


class _Row(NamedTuple):
    native: str = ""
    python: str = ""
    merged: str = ""
    style: str = ""
    is_skippable: bool = False


def merge_table(case: Case, display: Display, width: int | None) -> Iterator[str]:
    """The table's lines, cut to the terminal's `width`. With None, nothing is cut."""
    rows = list(_with_hidden_rows_folded(_rows(case, display)))
    if len(rows) > MAX_ROWS:
        left_out = _Row(f"… {len(rows) - MAX_ROWS:,} rows", "…", "…", "dim")
        rows[MAX_ROWS // 2 : -MAX_ROWS // 2] = [left_out]
    rows.insert(0, _Row("Native stack", "Python stack", "Merge", "heading"))
    widths = [max(len(str(row[column])) for row in rows) for column in range(3)]
    while width and sum(widths) + 2 * len(_GUTTER) + 2 > width and max(widths) > 20:
        widths[widths.index(max(widths))] -= 1
    for *cells, style, _ in rows:
        fitted = (_fit(str(cell), size) for cell, size in zip(cells, widths, strict=True))
        yield "  " + styled(_GUTTER.join(fitted).rstrip(), str(style))


def _fit(text: str, width: int) -> str:
    return text.ljust(width) if len(text) <= width else text[: width - 1] + "…"


def _rows(case: Case, display: Display) -> Iterator[_Row]:
    """The merge keeps both stacks' order, so each of its frames is the next of one of them."""
    native, python = without_traces(case.native), case.python
    merged = merge(native, python, case.collecting, max_depth=sys.maxsize)
    hosts = {host for host in merged.hosts if host is not None}
    natives = deque(
        (frame, index) for index, each in enumerate(native.frames) for frame in each.location.frames
    )
    pythons: deque[tuple[Frame, str]] = deque((frame, "") for frame in python.parents)
    proofs: dict[int, str] = {}
    for run, host in zip(python.runs, merged.hosts, strict=True):
        anchor = _anchor(run, host, case) if native.frames else ""
        pythons += [(frame, anchor * (place == 0)) for place, frame in enumerate(run.frames)]
        if host is not None:
            proofs[host] = _evidence(native.frames[host], run, python.proof)
    for frame, final in zip(merged.frames, tidy(merged.frames, pieces_in(native)), strict=True):
        label = printable(frame_label(frame, display))
        shown = printable(frame_label(final, display)) if is_shown(final, display) else ""
        style = frame.kind.value if shown else "dim"
        if natives and natives[0][0] is frame:
            index = natives.popleft()[1]
            location = native.frames[index].location
            is_derived = location.evidence is not Evidence.UNWIND_DATA
            matters = index in hosts or location.role is Role.LOOP or is_derived
            is_last = not natives or natives[0][1] != index
            text = label + " [inlined]" * frame.inlined
            yield _Row(text, "", shown, style, not shown and (frame.inlined or not matters))
            if is_last and is_derived:
                yield _Row(f"  caller: {location.evidence.value}", style="dim")
            if is_last and index in proofs:
                yield _Row(f"  {proofs[index]}", pythons[0][1] if pythons else "", style="dim")
                pythons[0] = pythons[0][0], ""
        elif pythons and pythons[0][0] is frame:
            if anchor := pythons.popleft()[1]:
                yield _Row(python=anchor, style="dim")
            yield _Row("", label, shown, style)
        else:
            yield _Row(merged=shown, style=style)


def _anchor(run: FrameGroup, host: int | None, case: Case) -> str:
    if run.is_compiled:
        return "compiled, run by no loop:"
    if run.idle and host is None:
        return "linked in, not running:"
    what = "frame object" if case.python.proof is Proof.HELD else "anchor"
    return f"{what} {run.anchor:#x}" + (", unpaired" if host is None else "")


def _evidence(host: NativeFrame, run: FrameGroup, proof: Proof) -> str:
    if proof is Proof.HELD and run.anchor in host.holds:
        return f"holds {run.anchor:#x}"
    if proof is Proof.EXTENT and host.sp <= run.anchor < host.cfa:
        return f"owns {host.sp:#x}..{host.cfa:#x}"
    return "paired by order only"


def _with_hidden_rows_folded(rows: Iterator[_Row]) -> Iterator[_Row]:
    skipped = 0
    for row in (*rows, None):
        if row and row.is_skippable:
            skipped += 1
            continue
        if skipped and not (row and row.native.startswith("  ")):
            yield _Row(f"… {skipped} hidden", style="dim")
        skipped = 0
        if row:
            yield row
