"""Profile a region of this program, with a recorder that runs in a process of its own."""

from __future__ import annotations

import atexit
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from gdbprof.embedded.detached import Detached
from gdbprof.embedded.warning import warn
from gdbprof.model.errors import GdbprofError

Function = TypeVar("Function", bound=Callable[..., Any])
_running: set[profile] = set()  # from the first moment of `start` to the last of `stop`


class profile:
    """A context manager and a decorator; or call `start` and `stop`.

    The ending of `path` chooses the format, and the recording is kept beside it. Both are complete
    when the region has been left. `{pid}`, `{host}` and `{rank}` in the path are filled in.

    Starting raises GdbprofError if the program cannot be profiled. Nothing is raised after that:
    a later failure gives a warning, and is kept in `error`.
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
        self.error: GdbprofError | None = None  # what went wrong after it had started
        self._request: dict[str, Any] = {
            "path": path and os.fspath(path),
            "options": {"rate": rate, "idle": idle, "native": native, "tasks": tasks},
            "display": {"source": source, "mine": [mine] if isinstance(mine, str) else list(mine)},
        }
        self._request["options"]["subprocesses"] = subprocesses
        self._recorder: Detached | None = None
        # Reentrant, since a signal's handler may call `stop` at any moment.
        self._calls, self._lock = 0, threading.RLock()

    def start(self) -> profile:
        """Start the recorder, and return once sampling has begun."""
        with self._lock:
            if self._recorder:
                raise GdbprofError("This profile is running already.", "Stop it first.")
            _running.add(self)
            recorder = None
            try:
                recorder = Detached("region", self._request["options"]["subprocesses"])
                recorder.send(self._request)
                answer = recorder.receive()
            except BaseException:
                _running.discard(self)
                if recorder:
                    recorder.close()
                raise
            self.recording = Path(answer["recording"])
            self.output = answer["output"] and Path(answer["output"])
            self._recorder, self.error = recorder, None
        return self

    def stop(self) -> None:
        """Stop sampling, and return once the files are written. Does nothing if not started.

        If it is interrupted, as by Ctrl-C, the files are completed in the background.
        """
        now = time.clock_gettime(time.CLOCK_MONOTONIC)  # tests often fake `time.monotonic`
        with self._lock:
            recorder, self._recorder = self._recorder, None
            if not recorder:
                return
            try:
                if recorder.is_ours:  # a fork by C code runs no handler of Python's
                    recorder.send({"stop": now})
                    recorder.receive()
                    recorder.wait()
            except GdbprofError as error:
                self.error = error
                warn(f"gdbprof's profile {self.output or self.recording} is incomplete. {error}")
            finally:
                recorder.close()
                if not self._recorder:
                    _running.discard(self)

    def __enter__(self) -> profile:
        return self.start()

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self.stop()

    def __call__(self, function: Function) -> Function:
        """Profile each call. Overlapping calls share a profile, and a later call overwrites it."""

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
                "A generator function cannot be profiled, because it does its work after it has"
                " returned.",
                "Profile the loop that uses it.",
            )
        return cast(Function, awaited if inspect.iscoroutinefunction(function) else called)

    def _enter_call(self) -> None:
        with self._lock:
            self._calls += 1
            try:
                if self._calls == 1:
                    self.start()
            except BaseException:
                self._calls -= 1
                raise

    def _leave_call(self) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self.stop()


def with_settings(run: profile, is_disposable: bool = False, **settings: Any) -> profile:
    """Add private settings for gdbprof's own integrations. gdbprof.cli.region reads them.

    A disposable recording is deleted if this process dies before it has stopped the profile.
    """
    run._request["is_disposable"] = is_disposable
    run._request["display"] |= settings.pop("display", {})
    run._request["options"] |= settings
    return run


def _forget_in_child() -> None:
    """Reset after a fork: the recorder is the parent's, and a lost thread may hold the lock."""
    for run in _running:
        run._recorder, run._lock = None, threading.RLock()
    _running.clear()


def _stop_all() -> None:
    for run in list(_running):
        run.stop()


os.register_at_fork(after_in_child=_forget_in_child)
atexit.register(_stop_all)
