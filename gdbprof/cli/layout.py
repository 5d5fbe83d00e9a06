"""`gdbprof layout`: print or save the layout of a build of CPython."""

from __future__ import annotations

from pathlib import Path

import click

from gdbprof.builds.installation import best_layout, find_build
from gdbprof.output.files import writing
from gdbprof.output.text import printable


@click.command()
@click.argument("python")
@click.option("-o", "--output", metavar="FILE", help="Write it here instead of printing it.")
@click.option(
    "--debug-dir",
    "debug_dirs",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="Look here too for separate debug files. May be repeated.",
)
@click.option(
    "--include",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="The folder with this build's Python.h, if it is not in the usual place.",
)
def layout(
    python: str, output: str | None, debug_dirs: tuple[str, ...], include: str | None
) -> None:
    """Describe a build's structures, for `record --layout`.

    PYTHON is a python command, or a file that holds the interpreter. The layout comes from its
    debug information, else from compiling its headers, else from what gdbprof already knows.

    \b
    Examples:
      gdbprof layout python3.12
      gdbprof layout /opt/python/lib/libpython3.9.so.1.0 -o custom.json
    """
    build = find_build(python, debug_dirs)
    found = best_layout(build, include)
    if output in (None, "-"):
        click.echo(found.to_json(), nl=False)
    else:
        with writing(Path(str(output))) as out:
            out.write(found.to_json().encode())
    click.echo(printable(f"Python {build} in {build.path}: layout from {found.source}."), err=True)
