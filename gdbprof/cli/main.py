"""The `gdbprof` command: finds the subcommand, and turns errors into messages."""

from __future__ import annotations

import importlib
import logging
import os
import sys

import click

from gdbprof.cli.options.log import LOG_OPTIONS
from gdbprof.model.errors import GdbprofError
from gdbprof.output.text import printable
from gdbprof.version import VERSION

COMMANDS = (
    "record",
    "report",
    "symbolize",
    "top",
    "dump",
    "group",
    "explain",
    "diff",
    "compare",
    "crosscheck",
    "doctor",
    "layout",
    "gdbinit",
)


class _Commands(click.Group):
    """Imports only the command that is run, so that `record` reaches its first sample soon."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"gdbprof.cli.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        command.params += [option for option in LOG_OPTIONS if option not in command.params]
        return command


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
        click.echo(label + "\n".join(map(printable, text.split("\n"))), err=True)


def main() -> None:
    try:
        gdbprof(prog_name="gdbprof")
    except GdbprofError as error:
        print_error(error)
        sys.exit(1)
    except BrokenPipeError:
        # Keeps the interpreter from failing again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
