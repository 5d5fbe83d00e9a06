"""Show gdbprof's unwinding of a thread beside gdb's own backtrace of it."""

from __future__ import annotations

from collections.abc import Iterator

from gdbprof.cli.terminal import styled
from gdbprof.dumping.held import Pair, first_difference
from gdbprof.output.text import printable
from gdbprof.pipeline.pipeline import Unwound

_NAME = 44  # columns


def verification(unwound: Unwound, pairs: list[Pair]) -> Iterator[str]:
    thread, cut = unwound.thread, unwound.native.cut
    first, is_by_data = first_difference(pairs)
    shared = sum(all(pair) for pair in pairs)
    verdict = f"they differ at frame {first}" if first is not None else f"{shared} frames agree"
    if not is_by_data:
        verdict += ", where gdb has no unwind data and guesses"
    if first is None and shared < len(pairs):
        ours_ends = f"ours ends there ({cut.value if cut else 'at its root'}), and gdb goes on"
        verdict += f"; {ours_ends if pairs[shared].theirs else 'gdb ends there, and ours goes on'}"
    name = f' "{thread.name}"' if thread.name else ""
    yield styled(printable(f"Thread {thread.tid}{name}: {verdict}"), "heading")
    yield styled(f"  {'':>5}  {'by cached rules':{_NAME + 14}}  by gdb", "dim")
    for index, (ours, theirs) in enumerate(pairs):
        left = _cell(ours.sp, ours.location.frames[0].name) if ours else ""
        right = _cell(theirs.sp, theirs.name or f"{theirs.pc:#x}") if theirs else ""
        line = f"{'>' if index == first else ' '} {index:>5}  {left:{_NAME + 14}}  {right}".rstrip()
        yield styled(line, "warning" if index == first else "")


def _cell(sp: int, name: str) -> str:
    return f"{sp:12x}  {printable(name)[:_NAME]}"
