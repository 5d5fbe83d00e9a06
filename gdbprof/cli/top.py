"""`gdbprof top`: a live view.

An ordinary session records into a temporary file, and a second thread reads it as it grows.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import click
from rich.console import Console
from rich.control import Control
from rich.text import Text

from gdbprof.analysis.activity import Activity
from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.cli.headings import CommandWithHeadings
from gdbprof.cli.interruptions import Interruptions
from gdbprof.cli.options.display import display_options
from gdbprof.cli.options.target import (
    choose_target,
    engine_options,
    original_environment,
    pid_option,
    reading_options,
    remote_options,
)
from gdbprof.cli.terminal import key_reader
from gdbprof.cli.views.top_screen import Screen
from gdbprof.pipeline.options import Options
from gdbprof.recording.reader import open_recording
from gdbprof.session.session import Session

_POLL = 0.1  # seconds
_PLAIN_LINES = 24


@click.command(cls=CommandWithHeadings, context_settings={"allow_interspersed_args": False})
@pid_option
@remote_options
@click.option("-r", "--rate", type=float, default=50, show_default=True, help="Samples per second.")
@click.option(
    "--delay", type=float, default=1.0, show_default=True, help="Seconds between refreshes."
)
@click.option(
    "-s",
    "--subprocesses",
    is_flag=True,
    help="Profile child processes too, including those that start later.",
)
@click.option("--async", "tasks", is_flag=True, help="Show asyncio tasks.")
@display_options
@reading_options
@engine_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def top(
    pid: int | None,
    remote: str | None,
    root: str | None,
    rate: float,
    delay: float,
    subprocesses: bool,
    tasks: bool,
    command: tuple[str, ...],
    display: Display,
    selection: Selection,
    options: Options,
) -> None:
    """Show live which functions take the time, and what each thread is doing.

    Press ? for the keys. A command's own output is shown once the view closes. Without a
    terminal, a plain table is printed at each refresh.

    \b
    Examples:
      gdbprof top --pid 1234
      gdbprof top --idle -- python app.py
    """
    target = choose_target(pid, command, remote, root)
    if not delay > 0:
        raise click.BadParameter("Give a positive number of seconds.", param_hint="--delay")
    options = dataclasses.replace(
        options,
        rate=rate,
        idle=selection.idle,
        native=display.native,
        subprocesses=subprocesses,
        tasks=tasks,
    )
    console = Console(highlight=False)
    live = sys.stdout.isatty() and not console.is_dumb_terminal
    with contextlib.ExitStack() as held:
        folder = held.enter_context(tempfile.TemporaryDirectory(prefix="gdbprof-top-"))
        spool = held.enter_context(tempfile.TemporaryFile())
        session = Session(target, Path(folder, "top.gdbprof"), options, original_environment())
        with _streams_into(spool) if live and command else contextlib.nullcontext():
            held.enter_context(session)
        interruptions, ended = Interruptions(session), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            view = pool.submit(_watch, session, ended, console, live, delay, display, selection)
            view.add_done_callback(lambda _: None if ended.is_set() else session.stop())
            try:
                session.run()
            finally:
                ended.set()
            view.result()
        status = interruptions.exit_status()
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout.buffer)
    if session.failure:
        raise session.failure
    sys.exit(status)


@contextlib.contextmanager
def _streams_into(spool: IO[bytes]) -> Iterator[None]:
    """Redirect the standard streams, so that a command started here leaves the screen alone."""
    saved = [os.dup(fd) for fd in range(3)]
    try:
        with open(os.devnull, "rb") as nothing:
            for fd, file in enumerate((nothing, spool, spool)):
                os.dup2(file.fileno(), fd)
        yield
    finally:
        for fd, original in enumerate(saved):
            os.dup2(original, fd)
            os.close(original)


def _watch(
    session: Session,
    ended: threading.Event,
    console: Console,
    live: bool,
    delay: float,
    display: Display,
    selection: Selection,
) -> None:
    with open_recording(session.path, early=True) as recording:
        activity = Activity(recording, selection)
        screen = Screen(activity, display, session.threads)

        def print_table() -> None:
            text = Text("\n").join([*screen.lines(_PLAIN_LINES, with_keys=False), Text()])
            console.print(text, soft_wrap=True)

        if live:
            _interact(activity, screen, ended, console, delay)
        else:
            while not ended.wait(min(delay, threading.TIMEOUT_MAX)):
                if activity.update(screen.display):
                    print_table()
        screen.press("x")  # the last table stays on the terminal, not the help
        if activity.update(screen.display) or live:
            print_table()


def _interact(
    activity: Activity, screen: Screen, ended: threading.Event, console: Console, delay: float
) -> None:
    due, size = 0.0, None
    with key_reader() as read_keys, console.screen() as surface:
        while not ended.is_set() and "q" not in (keys := read_keys(_POLL).lower()):
            for key in keys:
                screen.press(key)
            updated = time.monotonic() >= due and activity.update(screen.display)
            if updated:
                due = time.monotonic() + delay
            if keys or updated or size != console.size:
                size = console.size
                text = Text("\n", no_wrap=True, overflow="ellipsis")
                with console:  # one write, so that nothing flickers
                    console.control(Control.home())
                    surface.update(text.join(screen.lines(size.height, with_keys=True)))
