"""`gdbprof dump`: each thread's stack, once."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from gdbprof.analysis.display import Display, frame_label, is_shown, stand_in
from gdbprof.cli.options.dump import dump_options, dump_source
from gdbprof.cli.options.target import engine_options, reading_options
from gdbprof.cli.terminal import show, styled
from gdbprof.cli.views.task_tree import task_data, task_lines
from gdbprof.model.frames import Frame, Quality
from gdbprof.model.samples import Gil, State, Status
from gdbprof.model.snapshots import Variable
from gdbprof.output.text import printable
from gdbprof.session.dump import Dump, ThreadDump, take_dump
from gdbprof.session.options import Options

_LONGEST_LINE = 160
_GIL_WORDS = {Gil.HELD: "holds the GIL", Gil.WAITING: "waits for the GIL", Gil.ABSENT: "no GIL"}


@click.command()
@dump_options
@click.option("-j", "--json", "as_json", is_flag=True, help="Print JSON, with frames root first.")
@click.option("-l", "--locals", "with_locals", count=True, help="Show arguments and locals.")
@click.option("--async", "tasks", is_flag=True, help="Show the tree of asyncio tasks too.")
@click.option("-s", "--subprocesses", is_flag=True, help="Show the process's children too.")
@click.option("-n", "--native/--no-native", default=True, help="Show native frames (the default).")
@click.option(
    "--source/--no-source", default=True, help="Show each Python line's text (the default)."
)
@reading_options
@engine_options
def dump(
    pid: int | None,
    core: Path | None,
    remote: str | None,
    root: str | None,
    as_json: bool,
    with_locals: int,
    tasks: bool,
    subprocesses: bool,
    source: bool,
    options: Options,
    **shown: Any,
) -> None:
    """Print each thread's merged stack, innermost call first.

    A process that is stopped stays stopped.

    \b
    Examples:
      gdbprof dump --pid 1234
      gdbprof dump --pid 1234 --locals --json
      gdbprof dump --core core.1234
    """
    display = Display(**shown)
    options = dataclasses.replace(
        options,
        native=display.native,
        locals=bool(with_locals),
        tasks=tasks,
        subprocesses=subprocesses,
        source=source and not as_json,
    )
    taken, _ = take_dump(dump_source(pid, core, remote, root), options)
    if as_json:
        threads = [_thread_data(thread, display, options) for thread in taken.threads]
        click.echo(json.dumps({"threads": threads, "notes": taken.notes}, indent=2))
    else:
        show("\n".join(_lines(taken, display)), sys.stdout)


def _shown(thread: ThreadDump, display: Display) -> list[tuple[Frame, tuple[Variable, ...]]]:
    pairs = zip(thread.stack, thread.locals, strict=True)
    return [pair for pair in pairs if is_shown(pair[0], display)] or [(stand_in(thread.stack), ())]


def _lines(taken: Dump, display: Display) -> Iterator[str]:
    process = None
    for each in taken.threads:
        if each.thread.process != process:
            if process:
                yield ""
            process = each.thread.process
            yield styled(printable(f"Process {process.pid}: {process.command}"), "heading")
            yield f"Python {process.python}" if process.python else "No Python interpreter"
        name = f' "{printable(each.thread.name)}"' if each.thread.name else ""
        yield ""
        yield styled(f"Thread {each.thread.tid}{name}", "heading") + f": {_doing(each.status)}"
        if each.quality is not Quality.EXACT and each.reason:
            doubt = f"{each.quality.value} ({each.reason.value}); `gdbprof explain` says why"
            yield styled(f"  This stack is {doubt}.", "warning")
        for frame, variables in reversed(_shown(each, display)):
            style = "dim" if frame.plumbing else frame.kind.value
            yield "    " + styled(printable(frame_label(frame, display)), style)
            if text := taken.source.get((frame.file, frame.line)):
                yield styled(printable(f"      | {text[:_LONGEST_LINE]}"), "dim")
            for variable in variables:
                mark = styled("  (argument)", "dim") if variable.is_argument else ""
                yield printable(f"        {variable.name} = {variable.value}") + mark
        if each.tasks:
            yield ""
            yield from task_lines(each.tasks, display)
    if taken.notes:
        yield ""
        yield from (styled(printable(note), "warning") for note in taken.notes)


def _doing(status: Status) -> str:
    state = (
        "in uninterruptible sleep" if status.state is State.UNINTERRUPTIBLE else status.state.value
    )
    if status.waits_for_cpu:
        state = "waiting for a CPU"
    parts = [
        f"{state} in {status.syscall}" if status.syscall else state,
        _GIL_WORDS.get(status.gil),
    ]
    return ", ".join(filter(None, [*parts, "collects garbage" * status.collecting]))


def _thread_data(each: ThreadDump, display: Display, options: Options) -> dict[str, Any]:
    process, status = each.thread.process, each.status
    frames = []
    for frame, variables in _shown(each, display):
        frames.append({**frame._asdict(), "kind": frame.kind.value})
        if options.locals:
            frames[-1]["locals"] = [variable._asdict() for variable in variables]
    return {
        "pid": process.pid,
        "command": process.command,
        "python": process.python,
        "tid": each.thread.tid,
        "name": each.thread.name,
        "state": status.state.value,
        "syscall": status.syscall,
        "gil": status.gil.value,
        "collecting": status.collecting,
        "waits_for_cpu": status.waits_for_cpu,
        "quality": each.quality.value,
        "reason": each.reason.value if each.reason else None,
        "frames": frames,
        **({"tasks": task_data(each.tasks)} if options.tasks else {}),
    }
