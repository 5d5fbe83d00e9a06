"""A merge in words and as a table, as `explain` shows it."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from gdbprof.analysis.display import Display, frame_label
from gdbprof.cli.terminal import styled
from gdbprof.cli.views.merge_table import merge_table
from gdbprof.model.dumps import Dump
from gdbprof.model.frames import Quality
from gdbprof.model.samples import Process
from gdbprof.output.text import printable
from gdbprof.pipeline.pipeline import Unwound
from gdbprof.recording.bundle import Case
from gdbprof.stacks.jit_switches import naming_advice
from gdbprof.stacks.pairing_by_count import miscount
from gdbprof.stacks.plumbing import tidy_merge
from gdbprof.stacks.reasons import ACCOUNTS


def build_of(process: Process) -> str:
    return f"Python {process.python}, layout from {process.layout}" if process.layout else ""


def dumped_cases(taken: Dump, stacks: list[Unwound]) -> Iterator[Case]:
    for each, unwound in zip(taken.threads, stacks, strict=True):
        thread = each.thread
        yield Case(
            f"Thread {thread.tid}" + (f' "{thread.name}"' if thread.name else ""),
            build_of(thread.process),
            unwound.native,
            unwound.python,
            each.status.collecting,
            each.stack,
            each.quality,
            each.reason,
        )


def account(case: Case, display: Display, width: int | None) -> Iterator[str]:
    def paragraph(text: str, style: str = "") -> str:
        wrapped = textwrap.fill(printable(text), min(width or 100, 100) - 2)
        return styled(textwrap.indent(wrapped, "  "), style)

    merged = tidy_merge(case.native, case.python, case.collecting)
    yield styled(printable(f"{case.title}: {merged.quality.value}"), "heading")
    if case.build:
        yield paragraph(f"{case.build}.", "dim")
    if merged.reason:
        yield paragraph(ACCOUNTS[merged.reason].meaning, "warning")
        yield paragraph(f"Remedy: {ACCOUNTS[merged.reason].remedy}")
    if advice := naming_advice(case.native):
        yield paragraph(advice)
    if (merged.frames, merged.quality) != (case.merged, case.quality):
        changed = (
            "This version of gdbprof merges the stack differently from the one that stored it"
            f" ({case.quality.value})."
        )
        yield paragraph(changed, "warning")
    yield ""
    yield from merge_table(case, display, width)
    yield ""
    if wrong := miscount(case.native, case.python, merged):
        where = frame_label(wrong.frame, display)
        yield paragraph(f"Pairing by count fails at {where}: {wrong.cause}.", "warning")
    elif case.native.frames and case.python.runs and merged.quality is not Quality.PARTIAL:
        yield paragraph("Pairing by count gives the same result.")
