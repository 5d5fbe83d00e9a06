"""The closing summary of `record`, on stderr."""

from __future__ import annotations

import dataclasses
import os
import shlex
import sys
from pathlib import Path

from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.cli.terminal import show, styled
from gdbprof.output.formats import FORMATS
from gdbprof.output.text import printable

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
    from gdbprof.analysis.my_lines import my_lines
    from gdbprof.analysis.overview import survey
    from gdbprof.analysis.profile import Profile
    from gdbprof.model.frames import WAITING_FOR_CPU, Quality
    from gdbprof.model.samples import Gil
    from gdbprof.output import line_tables, remarks

    # Waiting for a CPU has a line of its own here, and would hide which functions waited.
    display = dataclasses.replace(display, hide=(*display.hide, WAITING_FOR_CPU.name))
    overview = survey(profile := Profile([recording], display, selection))
    name = printable(shlex.quote(str(recording)))
    lines = [
        _line("Sampled", remarks.extent(overview)),
        _line("Engine", _ENGINES[overview.runs[0].engine]),
    ]
    if why_engine:
        lines.append(_line("", styled(printable(why_engine), "dim")))
    if overview.samples:
        doubtful = overview.of_quality(Quality.EXACT) < overview.samples
        why = f" (why: gdbprof explain {name})" if doubtful else ""
        lines.append(_line("Stacks", remarks.qualities(overview) + why))
    if overview.pauses:
        median, high, longest = (overview.pause_at(q) * 1e3 for q in (0.5, 0.99, 1))
        pauses = f"{median:.2f} ms a sample (median), 99% within {high:.2f}, longest {longest:.2f}"
        lines.append(_line("Pause", pauses))
    if waiting := remarks.gil_waiting(overview):
        if overview.with_gil(Gil.WAITING):
            waiting += f" (who held it: gdbprof report --contention {name})"
        lines.append(_line("GIL", waiting))
    if waiting := remarks.cpu_waiting(overview, selection):
        lines.append(_line("CPU", waiting))
    mine = my_lines(profile)
    table = list(line_tables.rows(mine.hottest()[:HOTTEST], mine.whole, display))
    for index, spans in enumerate(table if mine.seconds else ()):
        lines.append(_line("" if index else "My lines", "".join(styled(*each) for each in spans)))
    if overview.samples:
        lines.append(_line("Hottest", styled("   own   total", "dim")))
    for label, own, total in overview.rows[:HOTTEST]:
        if own:
            shares = f"{own / overview.weight:6.1%}  {total / overview.weight:6.1%}"
            text = styled(_clipped(printable(label.text)), label.kind.value)
            lines.append(_line("", f"{shares}  {text}"))
    notes = remarks.warnings(overview.runs) + remarks.advice(overview)
    if not overview.samples:
        notes.append(remarks.why_empty(overview, selection))
    lines += [_line("Note", printable(note), "warning") for note in notes]
    if output is not None and output != recording:
        lines.append(_line("Wrote", printable(str(output))))
        if os.path.isfile(output) and not str(output).startswith("/dev/"):
            how = FORMATS[format].how_to_open.format(shlex.quote(str(output)))
            lines.append(_line("", printable(how)))
    views = f"gdbprof report {name}{' --source' * bool(mine.seconds)}"
    lines.append(_line("Recording", f"{name} (other views: {views})"))
    show("\n".join(lines), sys.stderr)


def _line(heading: str, text: str, style: str = "heading") -> str:
    return f"{styled(f'{heading:<10}', style)} {text}"


def _clipped(text: str, width: int = 120) -> str:
    return text if len(text) <= width else f"{text[: width - 41]}…{text[-40:]}"
