"""`gdbprof gdbinit`: print the line that adds gdbprof's commands to the user's gdb."""

from __future__ import annotations

import sys
from importlib import resources
from pathlib import Path

import click


@click.command()
def gdbinit() -> None:
    """Print the line that adds `gdbprof bt`, `explain` and `locals` to your own gdb.

    \b
    Examples:
      gdbprof gdbinit >> ~/.gdbinit
      gdb -ex "$(gdbprof gdbinit)" -p 1234
    """
    folder = resources.files("gdbprof.gdb_scripts")
    scripts = [str(folder.joinpath(name)) for name in ("serving.py", "commands.py")]
    home = str(Path(__file__).parents[2])
    click.echo(
        "python _gdbprof = {};"
        f" [exec(open(path, 'rb').read(), _gdbprof) for path in {scripts!a}];"
        f" _gdbprof['install']({sys.executable!a}, {home!a}, _gdbprof['serve'])"
    )
