"""The `gdbprof` command: finds the subcommand, and turns errors into messages."""

from __future__ import annotations

import errno
import importlib
import logging
import os
import sys

import click

from gdbprof.cli.headings import write_commands
from gdbprof.cli.options.log import LOG_OPTIONS
from gdbprof.model.errors import CannotWrite, GdbprofError, TooManyFiles
from gdbprof.model.log import ignored
from gdbprof.output.text import printable
from gdbprof.version import VERSION

_NO_OUTPUT = errno.ENOSPC, errno.EDQUOT, errno.EBADF, errno.EFBIG
_NO_FILES = errno.EMFILE, errno.ENFILE
COMMANDS = (
    "record",
    "report",
    "symbolize",
    "top",
    "dump",
    "group",
    "heap",
    "explain",
    "diff",
    "compare",
    "crosscheck",
    "doctor",
    "layout",
    "gdbinit",
    "py-spy",
)
_FOR_PROGRAMS = "region", "watchdog"  # started by gdbprof.embedded, and not listed


class _Commands(click.Group):
    """Imports only the command that is run, so that `record` reaches its first sample soon."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (*COMMANDS, *_FOR_PROGRAMS):
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(importlib.import_module(f"gdbprof.cli.{name}"), name)
        command.params += [option for option in LOG_OPTIONS if option not in command.params]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = {name: self.get_command(ctx, name) for name in COMMANDS}
        write_commands(formatter, {name: each for name, each in commands.items() if each})


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, "-V", "--version", prog_name="gdbprof")
def gdbprof() -> None:
    """Profile CPython, with Python and native frames in their true order.

    \b
    Examples:
      gdbprof record --rate 20 --pid 1234
      gdbprof record -o profile.html -- python app.py
      gdbprof dump --pid 1234
    """


def print_error(error: GdbprofError) -> None:
    logging.getLogger(__name__).debug("%s", error)
    for label, text in ("Error: ", error.problem), ("", error.remedy):
        with ignored(OSError):
            click.echo(label + "\n".join(map(printable, text.split("\n"))), err=True)


def main() -> None:
    _fill_closed_streams()
    try:
        gdbprof(prog_name="gdbprof")
    except GdbprofError as error:
        print_error(error)
        sys.exit(1)
    except BrokenPipeError:
        sys.exit(141)
    except OSError as error:
        if error.errno not in _NO_OUTPUT + _NO_FILES:
            raise
        logging.getLogger(__name__).debug("the cause:", exc_info=True)
        is_output = error.errno in _NO_OUTPUT
        cause = error.strerror or str(error)
        print_error(
            CannotWrite(error.filename or "the output", cause) if is_output else TooManyFiles()
        )
        sys.exit(1)
    finally:
        # Keeps the interpreter from failing again, and changing the status, when it flushes them.
        for stream in sys.stdout, sys.stderr:
            try:
                stream.flush()
            except OSError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _fill_closed_streams() -> None:
    """Put /dev/null on closed standard streams, or the next file opened would get their output.

    A command that gdbprof starts still finds them closed.
    """
    for fd, (name, mode) in enumerate([("stdin", "r"), ("stdout", "w"), ("stderr", "w")]):
        if getattr(sys, name) is None:
            # A write to stdout must still fail, or the user would lose a report without notice.
            null = os.open(os.devnull, os.O_WRONLY if fd == 2 else os.O_RDONLY)
            setattr(sys, name, os.fdopen(null, mode))
