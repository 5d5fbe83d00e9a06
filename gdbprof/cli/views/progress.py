"""The line that shows how a recording is going."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

from gdbprof.model.frames import Quality
from gdbprof.model.log import ignored
from gdbprof.output.text import printable
from gdbprof.session.session import Session


@contextlib.contextmanager
def progress_line(session: Session) -> Iterator[Callable[[], None]]:
    """Yield a function that redraws the line. It draws only if stderr is a terminal."""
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
        console.print(Text(f"gdbprof: recording pid {session.pid}. Ctrl-C ends it.", "dim"))
    is_drawn = False

    def redraw() -> None:
        nonlocal is_drawn
        # A command has the terminal, and a line redrawn among its output would garble it.
        is_ours = not session.command or (session.has_stopped and session.waiting[0])
        if is_ours and not console.is_dumb_terminal:
            with ignored(OSError):  # the terminal may have hung up
                line, is_drawn = progress(), True
                line.truncate(console.width - 1, overflow="ellipsis")
                console.print(line, end="")
                console.control(erase, Control(ControlType.CARRIAGE_RETURN))

    def progress() -> Text:
        doing = "Finishing" if session.has_stopped else f"Recording pid {session.pid}"
        keys = "Ctrl-C twice ends it at once" if session.has_stopped else "Ctrl-C ends it"
        return Text.assemble((doing, "bold"), "  ", _counts(session), (f"  {keys}", "dim"))

    try:
        yield redraw
    finally:
        with ignored(OSError):
            if is_drawn:
                console.control(Control(ControlType.CARRIAGE_RETURN), erase)


def _counts(session: Session) -> str:
    qualities, duration = session.qualities, session.options.duration
    waiting, library = session.waiting
    parts = [f"{session.elapsed:.0f}{f'/{duration:g}' if duration else ''} s"]
    if waiting:
        cause = f"gdb reads {printable(library)}" if library else "gdb catches up"
        parts.append(f"{qualities.total() + waiting:,} samples; {waiting:,} wait while {cause}")
    elif samples := qualities.total():
        parts += [f"{samples:,} samples", f"{session.facts.achieved_rate:.3g} Hz"]
        parts.append(f"{qualities[Quality.EXACT] * 100 // samples}% exact")
    return "  ".join(parts)
