"""Run another profiler beside a session: at the same time, or in turns.

The session records in the main thread. A second thread drives the other profiler (the peer), pauses
and resumes the session, and notes the intervals in which the two can be compared.
"""

from __future__ import annotations

import math
import random
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from gdbprof.builds.interpreter import InterpreterFinder
from gdbprof.comparison.crosscheck.peers import (
    Peer,
    PeerProcess,
    PeerRequest,
    Version,
    find_tachyon,
)
from gdbprof.linux import access, proc
from gdbprof.model.errors import CannotWrite, GdbprofError
from gdbprof.model.log import ignored
from gdbprof.session.session import Session
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import CopyOptions, TargetReader

TURN = 1  # seconds; the peers take no shorter duration
_STEP = 0.02
_TIMEOUT = 60.0  # seconds for Python to appear, and for a peer to start or to write its file
_GRACE = 1.5  # seconds for a peer to notice by itself that the program has ended
_FOREVER = 10**6  # seconds


@dataclass(slots=True)
class PeerResult:
    peer: Peer
    pid: int
    python: Version
    in_turns: bool
    command: list[str] = field(default_factory=list)
    spans: list[tuple[float, float]] = field(default_factory=list)  # ours, on the recording's clock
    outputs: list[bytes] = field(default_factory=list)  # one for each of its runs
    seconds: float = 0.0  # for which it sampled
    errors: int = 0


def takes_turns(session: Session, request: PeerRequest) -> bool:
    """True if both profilers stop threads. Linux allows a thread only one tracer at a time."""
    return session.stops_threads and request.stops_threads


class CrosscheckRunner:
    def __init__(
        self, session: Session, request: PeerRequest, peer: Peer | None, duration: float | None
    ) -> None:
        self._session, self._request, self._peer = session, request, peer
        self._duration = duration or _FOREVER
        self._epoch = time.monotonic() - (time.time() - session.facts.started)
        self._is_over = threading.Event()  # the session has ended
        self._result: PeerResult | None = None
        self._error: Exception | None = None

    def run(self) -> PeerResult:
        """Run the session and the peer. Call this instead of the session's own `run`."""
        self._session.pause()
        thread = threading.Thread(target=self._run_peer, name="gdbprof-peer")
        thread.start()
        try:
            self._session.run()
        finally:
            self._is_over.set()
            thread.join()
        if self._error:
            raise self._error
        if not self._result or not self._result.outputs:
            raise GdbprofError(
                f"The run ended before {self._request.name} could sample any Python.",
                "Give a Python program that runs for some seconds; 15 are enough for a verdict.",
            )
        return self._result

    def _run_peer(self) -> None:
        try:
            if found := self._find_python():
                pid, python = found
                self._check_reach(pid)
                peer = self._peer or find_tachyon(self._request, pid, python)
                peer.check_fit(python)
                result = self._result = PeerResult(
                    peer, pid, python, takes_turns(self._session, self._request)
                )
                with tempfile.TemporaryDirectory(prefix="gdbprof-") as folder:
                    run = self._in_turns if result.in_turns else self._together
                    run(result, Path(folder, "profile"))
        except OSError as error:
            self._error = CannotWrite("a temporary file", error.strerror or str(error))
        except Exception as error:
            self._error = error
        finally:
            self._session.stop()

    def _check_reach(self, pid: int) -> None:
        """Yama's exception for the command is not handed down to its children."""
        if pid != self._session.pid and access.needs_ancestry():
            raise GdbprofError(
                f"{self._request.name} may not trace Python, which the command has started as a"
                " child: kernel.yama.ptrace_scope is 1.",
                "Give Python itself as the command, or have the wrapper `exec` it, or use sudo.",
            )

    def _find_python(self) -> tuple[int, Version] | None:
        """A command may reach Python through wrappers. A peer needs it to be running already."""
        session, finder = self._session, InterpreterFinder(self._session.options.builds)
        deadline = time.monotonic() + _TIMEOUT
        while not self._is_over.is_set():
            for pid in [session.pid, *(proc.descendants(session.pid) if session.command else ())]:
                with ignored(OSError):
                    (target := LiveProcess(pid)).refresh()
                    found = TargetReader(target, finder, CopyOptions()).find_interpreter()
                    if found and (found.proven or not found.runtime or not session.command):
                        return pid, tuple(found.build.version)
            if time.monotonic() > deadline:
                raise GdbprofError(
                    f"No Python has started in {_TIMEOUT:.0f} s.",
                    "Start the program by itself, and give its --pid.",
                )
            self._is_over.wait(_STEP)
        return None

    def _together(self, result: PeerResult, output: Path) -> None:
        # The peer's own duration matters only if gdbprof is killed and cannot interrupt it.
        with self._start(result, output, math.ceil(self._duration * 1.2) + 10) as run:
            if self._await_start(run):
                start = self._now()
                self._session.resume()
                while self._now() < start + self._duration and not self._is_over.is_set():
                    if not run.is_running(_STEP):
                        break
                self._session.pause()
                result.spans.append((start, self._now()))
                result.seconds = self._now() - start
            self._collect(run, result, output)

    def _in_turns(self, result: PeerResult, output: Path) -> None:
        end = self._now() + self._duration
        while self._now() < end:
            start = self._now()
            self._session.resume()
            # Turns of one length could keep step with a program's own cycle.
            self._is_over.wait(TURN * random.uniform(0.6, 1.4))
            self._session.pause()
            result.spans.append((start, self._now()))
            self._await_release(result.pid)
            if self._is_over.is_set():
                return
            with self._start(result, output, TURN) as run:
                if self._await_start(run):
                    start = self._now()
                    while run.is_running(_STEP) and not self._is_over.is_set():
                        if self._now() > start + _TIMEOUT:
                            break
                    result.seconds += min(self._now() - start, TURN)
                self._collect(run, result, output)

    def _start(self, result: PeerResult, output: Path, seconds: int) -> PeerProcess:
        options = self._session.options
        output.unlink(missing_ok=True)
        result.command = result.peer.command(
            result.pid, output, round(options.rate), seconds, options.idle
        )
        return PeerProcess(result.peer, result.command)

    def _await_start(self, run: PeerProcess) -> bool:
        deadline = time.monotonic() + _TIMEOUT
        while not run.is_ready and run.is_running(_STEP) and not self._is_over.is_set():
            if time.monotonic() > deadline:
                raise run.failure()
        return run.is_ready

    def _await_release(self, pid: int) -> None:
        """A pause takes a moment to reach the probe, which may then still hold a thread."""
        for _ in range(50):
            if self._is_over.wait(_STEP):
                return
            with ignored(OSError):
                if not any(int(proc.status(tid)["TracerPid"]) for tid in proc.threads(pid)):
                    return

    def _collect(self, run: PeerProcess, result: PeerResult, output: Path) -> None:
        """End the peer, and take its file. A failure is ignored if the program ended first."""
        # An interruption would spoil the file of a peer that is already writing it.
        if not run.wait(0 if _is_alive(result.pid) else _GRACE):
            run.interrupt()
            if not run.wait(_TIMEOUT):
                raise run.failure()
        errors = result.peer.errors(run.log)
        if errors is None:
            is_cut_short = self._is_over.is_set() or not _is_alive(result.pid)
            if is_cut_short and (result.in_turns or result.seconds < 1):
                return
            raise run.failure()
        result.errors += errors
        result.outputs.append(output.read_bytes() if output.exists() else b"")

    def _now(self) -> float:
        return time.monotonic() - self._epoch


def _is_alive(pid: int) -> bool:
    try:
        return bool(proc.live_thread(pid))
    except OSError:
        return False
