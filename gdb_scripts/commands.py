"""The commands `gdbprof bt`, `gdbprof explain` and `gdbprof locals`, in the user's own gdb.

Each starts gdbprof in its own Python, and answers its questions about the target until it is done.
The line that `gdbprof gdbinit` prints runs serving.py and then this, and calls `install`.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import gdb

_HELP = {
    "bt": """Show Python and native frames in one stack, with gdb's frame numbers.
Usage: gdbprof bt [all] [--interpreter-frames] [--full-filenames] [--full-names]
A Python frame has the number of the C frame that runs it. `all` is for every thread.""",
    "explain": """Show both stacks beside their merge, with the address that proves each pairing.
Usage: gdbprof explain [all] [--interpreter-frames]""",
    "locals": """Show the arguments and locals of the Python frames at or above the selected frame.
Usage: gdbprof locals [all]
`all` is for every Python frame of the thread.""",
}


def _situation() -> dict[str, Any]:
    thread = gdb.selected_thread()
    if thread is None:
        raise gdb.GdbError("There is no process. Run the program, attach to it, or open a core.")
    if not thread.is_stopped():
        raise gdb.GdbError("The thread is running. Stop it with `interrupt`.")
    level, frame = 0, gdb.selected_frame().newer()
    while frame:
        level, frame = level + 1, frame.newer()
    layers = gdb.execute("maint print target-stack", to_string=True)
    core = re.search(r"core dump file:\s*`(.*)', file", gdb.execute("info target", to_string=True))
    root = str(gdb.parameter("sysroot") or "")
    return {
        "thread": thread.global_num,
        "level": level,
        "core": core and core[1],
        "is_remote": bool(re.search(r"- (extended-)?remote ", layers)),
        "root": root if os.path.isdir(root) and root != "/" else "",
        "gdb": os.path.realpath("/proc/self/exe"),
    }


@contextlib.contextmanager
def _keeping_selection() -> Iterator[None]:
    thread, frame = gdb.selected_thread(), gdb.selected_frame()
    try:
        yield
    finally:
        with contextlib.suppress(gdb.error, RuntimeError):
            thread.switch()
            frame.select()


class _Command(gdb.Command):
    def __init__(self, name: str, argv: list[str], serve: Callable[[socket.socket], bool]) -> None:
        self.__doc__ = _HELP[name]
        super().__init__(f"gdbprof {name}", gdb.COMMAND_STACK)
        self._name, self._argv, self._serve = name, argv, serve

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.dont_repeat()
        situation = json.dumps(_situation())
        ours, theirs = socket.socketpair()
        with ours, tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            words = [str(theirs.fileno()), situation, self._name, *gdb.string_to_argv(argument)]
            with theirs:
                try:
                    helper = subprocess.Popen(
                        [*self._argv, *words],
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=errors,
                        pass_fds=[theirs.fileno()],
                    )
                except OSError as error:
                    raise gdb.GdbError(f"{error}. Run `gdbprof gdbinit` again.") from None
            try:
                with _keeping_selection():
                    while self._serve(ours):
                        pass
                helper.wait()
            finally:
                helper.kill()
            output.seek(0)
            errors.seek(0)
            gdb.write(output.read().decode(errors="replace"))
            said = errors.read().decode(errors="replace").strip()
        if helper.returncode:
            raise gdb.GdbError(said or "gdbprof has failed.")


class _Prefix(gdb.Command):
    """Python and native frames in one stack, from gdbprof."""

    def __init__(self) -> None:
        super().__init__("gdbprof", gdb.COMMAND_STACK, prefix=True)

    def invoke(self, argument: str, from_tty: bool) -> None:
        gdb.execute("help gdbprof")


def install(python: str, home: str, serve: Callable[[socket.socket], bool]) -> None:
    """`home` is the folder that holds the gdbprof package."""
    boot = (
        "import sys; sys.path = [*sys.path[1:], sys.argv.pop(1)];"
        " from gdbprof.cli.inside_gdb import main; main()"
    )
    _Prefix()
    for name in _HELP:
        _Command(name, [python, "-E", "-X", "utf8", "-c", boot, home], serve)
