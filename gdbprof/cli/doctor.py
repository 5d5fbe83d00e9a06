"""`gdbprof doctor`: report what would prevent or weaken a profile, and how to fix it."""

from __future__ import annotations

import sys

import click

from gdbprof.cli.options.target import engine_options, pid_option, reading_options
from gdbprof.cli.terminal import show, styled
from gdbprof.doctor import Severity, examine
from gdbprof.output.text import printable
from gdbprof.pipeline.options import Options

_STYLES = {Severity.OK: "", Severity.WARNING: "warning", Severity.PROBLEM: "marker"}


@click.command()
@pid_option
@reading_options
@engine_options
def doctor(pid: int | None, options: Options) -> None:
    """Check gdb and permissions, and a process's interpreter and libraries.

    The process is read but not stopped. The exit status is 1 if something would prevent recording.

    \b
    Examples:
      gdbprof doctor
      gdbprof doctor --pid 1234
    """
    failed = False
    for severity, subject, text, fix in examine(pid, options):
        label = styled(f"{severity.value:8}", _STYLES[severity])
        show(f"{label}{subject:13}{printable(text)}", sys.stdout)
        if fix:
            show(f"{'':21}Fix: {printable(fix)}", sys.stdout)
        failed |= severity is Severity.PROBLEM
    sys.exit(int(failed))
