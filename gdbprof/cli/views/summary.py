"""The closing summary of `record`, on stderr."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.cli.terminal import show, styled
from gdbprof.output.formats import FORMATS
from gdbprof.output.text import printable

if TYPE_CHECKING:
    from gdbprof.analysis.profile import Profile

HOTTEST = 5
_ENGINES = {
    "perf": "perf, which never stops a thread",
    "ptrace": "ptrace, which stops a running thread for each sample",
    "gdb": "gdb, whose stops can end a system call early, with EINTR or a short count",
    "python-only": "python-only, which never stops a thread",
}


def print_summary(
    recording: Path,
    output: Path | None,
    format: str,
    display: Display,
    selection: Selection,
    why_engine: str = "",
) -> None:
    # `record` imports this module before its first sample, and needs these after its last.
    from gdbprof.analysis.profile import Profile
    from gdbprof.output import header as words
    from gdbprof.output import line_tables
    from gdbprof.output.table import summary_of

    selection = selection.for_format("table")
    summary = summary_of(profile := Profile([recording], display, selection))
    header, mine = words.header_of(profile), summary.mine
    name = printable(shlex.quote(str(recording)))
    lines = [
        _line("Sampled", words.extent(header)),
        _line("Engine", _ENGINES[header.engines[0]]),
    ]
    if why_engine:
        lines.append(_line("", styled(printable(why_engine), "dim")))
    if header.samples:
        why = f" (why: gdbprof explain {name})" * (header.stacks["exact"] < header.samples)
        lines.append(_line("Stacks", words.qualities(header) + why))
    if header.pause:
        median, high, longest = (seconds * 1e3 for seconds in header.pause)
        pauses = (
            f"{median:.2f} ms a sample (median), 99% within {high:.2f} ms, longest {longest:.2f} ms"
        )
        lines.append(_line("Pause", pauses))
    if waiting := words.gil_waiting(header):
        if header.gil == "contended":
            waiting += f" (who held it: gdbprof report --contention {name})"
        lines.append(_line("GIL", waiting))
    if waiting := words.cpu_waiting(header):
        lines.append(_line("CPU", waiting))
    for index, spans in enumerate(line_tables.rows(mine.lines[:HOTTEST]) if mine.lines else ()):
        lines.append(_line("" if index else "My lines", "".join(styled(*each) for each in spans)))
    hottest = [row for row in summary.rows[:HOTTEST] if row.own.share]
    has_waits = any(row.own.cpu_wait for row in hottest)
    if hottest:
        lines.append(_line("Hottest", styled(f"   own{'  CPU wait' * has_waits}   total", "dim")))
    for label, own, total in hottest:
        shares = f"{own.share:6.1%}" + f"  {own.cpu_wait:8.1%}" * has_waits
        text = styled(_clipped(printable(label.text)), label.kind.value)
        lines.append(_line("", f"{shares}  {total.share:6.1%}  {text}"))
    lines += _memory_lines(profile, name)
    if selection.idle and any(each.split.wait for each in mine.lines):
        lines.append(
            _line("Waits", f"to see what threads waited for, run: gdbprof report --waits {name}")
        )
    notes = filter(None, [*header.notes, header.why_empty])
    lines += [_line("Note", printable(note), "warning") for note in notes]
    if output is not None and output != recording:
        lines.append(_line("Wrote", printable(str(output))))
        if os.path.isfile(output) and not str(output).startswith("/dev/"):
            how = FORMATS[format].how_to_open.format(shlex.quote(str(output)))
            lines.append(_line("", printable(how)))
    views = f"gdbprof report {name}{' --source' * bool(mine.seconds)}"
    lines.append(_line("Recording", f"{name} (other views: {views})"))
    show("\n".join(lines), sys.stderr)


def _memory_lines(profile: Profile, name: str) -> list[str]:
    from gdbprof.analysis.growth import growth_of
    from gdbprof.analysis.resident import process_sizes
    from gdbprof.output import growth as words
    from gdbprof.output.resident import marked_growth

    with profile.catalog.open(profile.paths[0]) as recording:
        has_stacks = recording.facts.memory
    if not has_stacks:
        marked = marked_growth(process_sizes(profile))
        return [_line("Memory", f"{marked} (which lines: gdbprof record --memory)")] * bool(marked)
    growth = growth_of(profile.variant(profile.selection.of_memory))
    texts = [marked] if (marked := marked_growth(growth.processes)) else []
    how = "estimated; " * growth.is_estimate
    texts.append(f"{words.amount_of(growth)} ({how}more: gdbprof report --memory {name})")
    rows = words.rows(growth.lines[:HOTTEST], growth)
    texts += ["".join(styled(*each) for each in spans) for spans in rows]
    return [_line("" if index else "Memory", text) for index, text in enumerate(texts)]


def _line(heading: str, text: str, style: str = "heading") -> str:
    return f"{styled(f'{heading:<10}', style)} {text}"


def _clipped(text: str, width: int = 120) -> str:
    return text if len(text) <= width else f"{text[: width - 41]}…{text[-40:]}"
