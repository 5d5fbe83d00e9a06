"""The terminal: colour where it is wanted, and single key presses."""

from __future__ import annotations

import contextlib
import os
import re
import select
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

import click

from gdbprof.model.errors import CannotWrite
from gdbprof.model.log import ignored
from gdbprof.output.spans import Line
from gdbprof.output.text import printable

_STYLES: dict[str, dict[str, Any]] = {
    "heading": {"bold": True},
    "dim": {"dim": True},
    "warning": {"bold": True, "fg": "yellow"},
    "python": {"fg": "bright_blue"},
    "cython": {"fg": "green"},
    "native": {"fg": "yellow"},
    "marker": {"fg": "magenta"},
}
_ESCAPE_SEQUENCE = re.compile(r"\x1b[\[O][0-?]*[ -/]*[@-~]")  # F5 would otherwise type 1 and 5


def styled(text: str, style: str) -> str:
    return click.style(text, **_STYLES[style]) if style else text


def show(text: str, stream: TextIO) -> None:
    """Print in one write, so that the output of a job's ranks does not interleave."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    encoding = stream.encoding or "utf-8"
    text = text.encode(encoding, "replace").decode(encoding)
    click.echo(text, stream, color=stream.isatty() and not plain)


def warn(text: str) -> None:
    """Print to stderr. Errors are ignored, because a closed stderr must not end a recording."""
    with ignored(OSError):
        show(printable(text), sys.stderr)


def print_report(report: str | Iterable[Line]) -> None:
    if not isinstance(report, str):
        report = "\n".join("".join(styled(*span) for span in line) for line in report)
    try:
        show(report, sys.stdout)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CannotWrite("the report", error.strerror or str(error)) from None


@contextlib.contextmanager
def key_reader() -> Iterator[Callable[[float], str]]:
    """Yield a function that waits for keys, with a timeout. Ctrl-C still sends its signal."""
    if sys.stdin is None or not sys.stdin.isatty():
        yield _no_keys
        return
    terminal = sys.stdin.fileno()

    def read(timeout: float) -> str:
        if not select.select([terminal], [], [], timeout)[0]:
            return ""
        try:
            typed = os.read(terminal, 256)
        except OSError:
            typed = b""
        # Nothing to read from a readable terminal: it has been closed.
        return _ESCAPE_SEQUENCE.sub("", typed.decode(errors="ignore")) if typed else "q"

    before = termios.tcgetattr(terminal)
    tty.setcbreak(terminal)
    try:
        yield read
    finally:
        with ignored(termios.error):
            termios.tcsetattr(terminal, termios.TCSADRAIN, before)


def _no_keys(timeout: float) -> str:
    time.sleep(timeout)
    return ""
