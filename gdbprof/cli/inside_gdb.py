"""What `gdbprof bt`, `explain` and `locals` print. gdb_scripts/commands.py starts this."""

from __future__ import annotations

import json
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from gdbprof.analysis.display import Display, frame_label, is_shown
from gdbprof.cli.main import print_error
from gdbprof.cli.views.merge_account import account, dumped_cases
from gdbprof.dumping.dump import take_dump
from gdbprof.dumping.held import frame_numbers
from gdbprof.engines.attached.held import Held
from gdbprof.engines.core import CoreFile
from gdbprof.gdb.link import GdbThread, Link
from gdbprof.gdb.mi import GdbLost
from gdbprof.model.dumps import Dump, ThreadDump
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Kind, Quality
from gdbprof.output.text import printable
from gdbprof.pipeline.options import Options
from gdbprof.pipeline.pipeline import Unwound


class _Numbered(NamedTuple):
    thread: GdbThread
    dump: ThreadDump
    unwound: Unwound
    numbers: list[int | None]  # gdb's, for each frame


@click.command()
@click.argument("scope", type=click.Choice(["all"]), required=False)
@click.option("--full-filenames", is_flag=True)
@click.option("--full-names", is_flag=True)
@click.option("--interpreter-frames", is_flag=True)
@click.pass_obj
def _command(given: tuple[Link, dict[str, Any], str], /, scope: str | None, **shown: Any) -> None:
    link, situation, name = given
    options = Options(gdb=situation["gdb"], locals=name == "locals")
    threads, notes = _take(link, situation, bool(scope) and name != "locals", options)
    display = Display(**shown)
    if name == "bt":
        blocks = [_backtrace(each, display, has_heading=bool(scope)) for each in threads]
    elif name == "locals":
        blocks = [_locals(threads[0], display, None if scope else situation["level"])]
    else:
        taken = Dump(tuple(each.dump for each in threads))
        cases = dumped_cases(taken, [each.unwound for each in threads])
        blocks = [account(case, display, None) for case in cases]
    click.echo("\n\n".join([*map("\n".join, blocks), *map(printable, notes)]))


def _take(
    link: Link, situation: dict[str, Any], is_for_all: bool, options: Options
) -> tuple[list[_Numbered], Sequence[str]]:
    everyone = link.threads()
    selected = next(each for each in everyone if each.number == situation["thread"])
    own = [each for each in everyone if each.pid == selected.pid and each.is_stopped]
    wanted = sorted(own) if is_for_all else [selected]
    core, root = situation["core"], situation["root"]
    source = (
        CoreFile(Path(core), root) if core else Held(link, wanted, situation["is_remote"], root)
    )
    taken, stacks = take_dump(source, options)
    by_tid = {each.thread.tid: (each, two) for each, two in zip(taken.threads, stacks, strict=True)}
    found = []
    for thread in wanted:
        dump, unwound = by_tid[thread.tid]
        numbers = frame_numbers(dump.stack, unwound.native, link.backtrace(thread.number))
        found.append(_Numbered(thread, dump, unwound, numbers))
    return found, taken.notes


def _line(each: _Numbered, index: int, display: Display) -> str:
    number = each.numbers[index]
    label = printable(frame_label(each.dump.stack[index], display))
    return f"{'' if number is None else f'#{number}':<5} {label}"


def _backtrace(each: _Numbered, display: Display, has_heading: bool) -> Iterator[str]:
    dump = each.dump
    if has_heading:
        yield printable(
            f'Thread {each.thread.number} (LWP {each.thread.tid}) "{dump.thread.name}":'
        )
    if dump.quality is not Quality.EXACT and dump.reason:
        yield f"This stack is {dump.quality.value} ({dump.reason.value}); see `gdbprof explain`."
    shown = [index for index, frame in enumerate(dump.stack) if is_shown(frame, display)]
    for index in reversed(shown or range(len(dump.stack))):
        yield _line(each, index, display)


def _locals(each: _Numbered, display: Display, level: int | None) -> Iterator[str]:
    """The variables of the Python frames at gdb's frame `level`. One C frame may run several."""
    python = [index for index, frame in enumerate(each.dump.stack) if frame.kind is Kind.PYTHON]
    if level is not None:
        above = [index for index in python if (each.numbers[index] or 0) >= level]
        python = [index for index in above if each.numbers[index] == each.numbers[above[-1]]]
    if not python:
        yield "There is no Python frame at or above the selected frame."
    for index in reversed(python):
        yield _line(each, index, display)
        for variable in each.dump.locals[index]:
            mark = "  (argument)" * variable.is_argument
            yield printable(f"          {variable.name} = {variable.value}") + mark


def main() -> None:
    fd, situation, name, *words = sys.argv[1:]
    given = Link(socket.socket(fileno=int(fd))), json.loads(situation), name
    try:
        _command(words, prog_name=f"gdbprof {name}", obj=given)
    except (GdbLost, OSError) as error:
        print_error(
            GdbprofError(
                f"gdb cannot read the process: {error}.", "Check that the process is still alive."
            )
        )
        sys.exit(1)
    except GdbprofError as error:
        print_error(error)
        sys.exit(1)
