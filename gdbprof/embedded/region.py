"""Profile a region of this program, with a recorder that runs in a process of its own."""

from __future__ import annotations

import atexit
import contextlib
import functools
import inspect
import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from gdbprof.embedded import permission
from gdbprof.model.errors import GdbprofError

Function = TypeVar("Function", bound=Callable[..., Any])
_BOOT = (
    "import sys; sys.path += sys.argv.pop(1).split('\\n'); from gdbprof.cli import {0}; {0}.main()"
)
_running: set[profile] = set()


class profile:
    """A context manager and a decorator; or call `start` and `stop`.

    The ending of `path` chooses the format, and the recording is kept beside it. Both are complete
    when the region has been left. `{pid}`, `{host}` and `{rank}` in the path are filled in.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        rate: float = 100,
        idle: bool = False,
        native: bool = True,
        subprocesses: bool = False,
        tasks: bool = False,
        source: bool = False,
        mine: Sequence[str] = (),
    ) -> None:
        self.recording: Path | None = None  # known once it has started
        self.output: Path | None = None  # likewise; None if only a recording was asked for
        self._request: dict[str, Any] = {
            "path": path and os.fspath(path),
            "options": {"rate": rate, "idle": idle, "native": native, "tasks": tasks},
            "display": {"source": source, "mine": [mine] if isinstance(mine, str) else list(mine)},
        }
        self._request["options"]["subprocesses"] = subprocesses
        self._recorder: subprocess.Popen[bytes] | None = None
        self._calls, self._lock = 0, threading.Lock()

    def start(self) -> profile:
        """Returns once sampling has begun."""
        if self._recorder or permission.is_taken():
            raise GdbprofError(
                "This process is being profiled already.", "Stop that profile first."
            )
        self._link, theirs = socket.socketpair()
        self._answers = self._link.makefile("rb")
        with theirs:
            self._recorder = subprocess.Popen(
                own_command("region", str(theirs.fileno())),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        permission.grant(self._recorder.pid)
        _running.add(self)
        try:
            answer = self._ask({**self._request, "pid": os.getpid()})
        except BaseException:
            self._end(is_abandoned=True)
            raise
        self.recording = Path(answer["recording"])
        self.output = answer["output"] and Path(answer["output"])
        return self

    def stop(self) -> None:
        """Returns once the files are written. It does nothing if sampling is not on."""
        now = time.monotonic()
        if self in _running:
            try:
                self._ask({"stop": now})
            finally:
                self._end(is_abandoned=sys.exc_info()[0] is KeyboardInterrupt)

    def __enter__(self) -> profile:
        return self.start()

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        try:
            self.stop()
        except GdbprofError:
            if kind is None:  # or the region's own exception matters more
                raise

    def __call__(self, function: Function) -> Function:
        """Calls that overlap or recurse share one profile. A later one writes the files anew."""

        @functools.wraps(function)
        def called(*arguments: Any, **named: Any) -> Any:
            self._enter_call()
            try:
                return function(*arguments, **named)
            finally:
                self._leave_call()

        @functools.wraps(function)
        async def awaited(*arguments: Any, **named: Any) -> Any:
            self._enter_call()
            try:
                return await function(*arguments, **named)
            finally:
                self._leave_call()

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise GdbprofError(
                "A generator does its work after it has returned.", "Profile the loop that uses it."
            )
        return cast(Function, awaited if inspect.iscoroutinefunction(function) else called)

    def _enter_call(self) -> None:
        with self._lock:
            if not self._calls:
                self.start()
            self._calls += 1

    def _leave_call(self) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self.__exit__(*sys.exc_info())

    def _ask(self, message: dict[str, Any]) -> dict[str, Any]:
        line = b""
        with contextlib.suppress(ConnectionError):
            self._link.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)
        with contextlib.suppress(ConnectionError):
            line = self._answers.readline()
        answer: dict[str, Any] = json.loads(line) if line else {}
        if not answer:
            raise GdbprofError(
                "gdbprof's recorder was killed, or failed.", "See stderr and `dmesg`."
            )
        if "error" in answer:
            raise GdbprofError(*answer["error"])
        return answer

    def _end(self, is_abandoned: bool) -> None:
        recorder, self._recorder = self._recorder, None
        assert recorder
        _running.discard(self)
        self._answers.close()
        self._link.close()
        if is_abandoned:
            recorder.kill()
        recorder.wait()
        permission.revoke(recorder.pid)


def own_command(module: str, *arguments: str) -> list[str]:
    """It runs a module of gdbprof.cli. This program's own folders come last in its path."""
    paths = "\n".join(filter(None, map(str, sys.path)))
    return [sys.executable, "-I", "-X", "utf8", "-c", _BOOT.format(module), paths, *arguments]


def with_settings(run: profile, **settings: Any) -> profile:
    """For this package's own integrations. gdbprof.cli.region has the names."""
    run._request["display"] |= settings.pop("display", {})
    run._request["options"] |= settings
    return run


def _forget_in_child() -> None:
    """The recorder is the parent's, and must see the end of the link when the parent has gone."""
    for run in _running:
        os.close(run._link.detach())
        if run._recorder:
            run._recorder.returncode = 0
        run._recorder, run._lock = None, threading.Lock()
    _running.clear()


def _stop_all() -> None:
    for run in list(_running):
        run.stop()


os.register_at_fork(after_in_child=_forget_in_child)
atexit.register(_stop_all)
