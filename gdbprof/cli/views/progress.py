"""The line that shows how a recording is going."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

from gdbprof.model.frames import Quality
from gdbprof.model.log import ignored
from gdbprof.session.session import Session


@contextlib.contextmanager
def progress_line(session: Session) -> Iterator[Callable[[], None]]:
    """Gives the function that redraws it. Nothing is drawn unless stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.control import Control
    from rich.segment import ControlType
    from rich.text import Text

    console = Console(stderr=True)
    erase = Control((ControlType.ERASE_IN_LINE, 0))
    if session.command or console.is_dumb_terminal:
        # The command has the terminal, and a line redrawn among its output would garble it.
        console.print(Text(f"gdbprof: recording pid {session.pid}. Ctrl-C ends it.", "dim"))
        yield lambda: None
        return

    def redraw() -> None:
        with ignored(OSError):  # the terminal may have hung up
            line = Text.assemble((f"Recording pid {session.pid}", "bold"), "  ", _counts(session))
            line.append("  Ctrl-C ends it", "dim")
            line.truncate(console.width - 1, overflow="ellipsis")
            console.print(line, end="")
            console.control(erase, Control(ControlType.CARRIAGE_RETURN))

    try:
        yield redraw
    finally:
        with ignored(OSError):
            console.control(Control(ControlType.CARRIAGE_RETURN), erase)


def _counts(session: Session) -> str:
    facts, qualities, duration = session.facts, session.qualities, session.options.duration
    parts = [f"{facts.duration:.0f}{f'/{duration:g}' if duration else ''} s"]
    if samples := qualities.total():
        parts += [f"{samples:,} samples", f"{facts.achieved_rate:.3g} Hz"]
        parts.append(f"{qualities[Quality.EXACT] * 100 // samples}% exact")
    return "  ".join(parts)
