"""The other profilers that `crosscheck` knows: finding one, and running it as a child."""

from __future__ import annotations

import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gdbprof.gdb import executable
from gdbprof.model.errors import GdbprofError
from gdbprof.standin.script import real_programs

Version = tuple[int, ...]

_INSTALL = {
    "py-spy": "pip install -U py-spy",
    "austin": "pip install -U austin-dist, or conda install -c conda-forge austin",
}
_OLDEST = {"py-spy": (0, 4), "austin": (3, 6)}
# Austin crashes or hangs on other interpreters. py-spy says by itself what it cannot read.
_AUSTIN_READS: dict[Version, tuple[Version, Version]] = {
    (3, 6): ((3, 8), (3, 12)),
    (3, 7): ((3, 8), (3, 13)),
    (4, 0): ((3, 9), (3, 14)),
}
_TACHYON_SINCE = (3, 15)
# profiling.sampling says nothing when it starts, and takes a while to import.
_TACHYON = (
    "import runpy, profiling.sampling.cli; print('Sampling', flush=True);"
    " runpy.run_module('profiling.sampling', run_name='__main__')"
)
_KEPT = 16 << 10  # bytes from the end of what it prints
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True, slots=True)
class PeerRequest:
    name: str
    program: str | None = None  # for tachyon, an interpreter
    native: bool = False
    blocking: bool = False

    @property
    def stops_threads(self) -> bool:
        return self.native or self.blocking

    @property
    def suffix(self) -> str:
        return ".mojo" if self.name == "austin" else ".txt"


@dataclass(frozen=True, slots=True)
class Peer:
    request: PeerRequest
    program: str
    version: Version

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def ready_sign(self) -> bytes:
        """The text that the profiler prints when it begins to sample."""
        return {"austin": b"version: ", "gdb": b"gdb has attached"}.get(self.name, b"Sampling")

    def command(self, pid: int, output: Path, rate: int, seconds: int, idle: bool) -> list[str]:
        request, out = self.request, os.path.abspath(output)
        if self.name == "gdb":
            words = ["-m", "gdbprof", "record", "-v", "--engine=gdb", f"--gdb={self.program}"]
            words += [f"--pid={pid}", f"--rate={rate}", f"--duration={seconds}", "--format=raw"]
            words += ["--threads", "--full-filenames", f"--output={out}", *["--idle"] * idle]
            return [sys.executable, *words]
        if self.name == "py-spy":
            words = ["record", f"--pid={pid}", f"--rate={rate}", f"--duration={seconds}"]
            words += ["--format=raw", "--threads", "--full-filenames", f"--output={out}"]
            words += ["--idle"] * idle + ["--native"] * request.native
            words += [] if request.stops_threads else ["--nonblocking"]
        elif self.name == "austin":
            words = [f"--pid={pid}", f"--interval={1_000_000 // rate}", f"--exposure={seconds}"]
            words += ["--timeout=3s", f"--output={out}"]
            binary, cpu = (["--binary"], "--sleepless") if self.version < (4,) else ([], "--cpu")
            words += binary + [cpu] * (not idle)
        else:
            words = ["-I", "-c", _TACHYON, "attach", f"-r{rate}", f"-d{seconds}", "--all-threads"]
            words += [f"--mode={'wall' if idle else 'cpu'}", "--collapsed", f"-o{out}", str(pid)]
            words += ["--blocking"] * request.blocking
        return [self.program, *words]

    def errors(self, log: str) -> int | None:
        """How many failed samples the profiler reported at its end. None if it did not finish."""
        if self.name == "py-spy":
            found = re.search(r"Samples: \d+ Errors: (\d+)", log)
        elif self.name == "gdb":  # it drops none
            return 0 if re.search(r"^Recording ", log, re.MULTILINE) else None
        elif self.name == "austin":
            found = re.search(r"Error rate\D*(\d+)/\d+", log)
            if not found and "No samples collected" in log:
                return 0
        else:
            found = re.search(r"Captured (\S+) sample.*Error rate: ([\d.,]+)", log, re.S)
            if found:
                percent = float(found[2].replace(",", "."))
                return round(int(re.sub(r"\D", "", found[1])) * percent / 100)
        return int(found[1]) if found else None

    def check_fit(self, python: Version) -> None:
        if self.name == "austin" and (span := _AUSTIN_READS.get(self.version[:2])):
            if not span[0] <= python[:2] <= span[1]:
                raise GdbprofError(
                    f"Austin {dotted(self.version)} reads Python {dotted(span[0])} to"
                    f" {dotted(span[1])}, and the program runs {dotted(python)}.",
                    "Name another Austin with --peer-path, or use --with py-spy.",
                )
        elif self.name == "tachyon" and self.version[:2] != python[:2]:
            raise GdbprofError(
                f"profiling.sampling reads only its own version of Python: {self.program} is"
                f" {dotted(self.version)}, and the program runs {dotted(python)}.",
                "Name the program's interpreter with --peer-path, or use --with py-spy.",
            )


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def parse_version(text: str) -> Version:
    found = re.search(r"\d{1,4}(?:\.\d{1,4})+", text)
    return tuple(map(int, found[0].split("."))) if found else ()


def find_peer(request: PeerRequest) -> Peer | None:
    """Find the profiler. None for tachyon without --peer-path, which needs the target first."""
    name = request.name
    if name == "gdb":
        return _checked_peer(request, executable.find(request.program or name), "gnu gdb")
    if name == "tachyon":
        return _checked_peer(request, request.program, "python") if request.program else None
    # A virtual environment's programs are not on PATH unless it is active.
    beside_us = os.path.dirname(sys.executable)
    found = shutil.which(name) or shutil.which(name, path=beside_us)
    if name == "py-spy":  # gdbprof's own stand-in may have that name
        found = next(real_programs([*os.get_exec_path(), beside_us]), None)
    program = request.program or found
    if not program:
        raise GdbprofError(
            f"{name} is not on PATH.",
            f"Install it ({_INSTALL[name]}), or name it with --peer-path.",
        )
    peer = _checked_peer(request, program, name)
    if peer.version < _OLDEST[name]:
        raise GdbprofError(
            f"{program} is {name} {dotted(peer.version)}, and crosscheck needs"
            f" {dotted(_OLDEST[name])} or later.",
            f"Upgrade it ({_INSTALL[name]}).",
        )
    return peer


def find_tachyon(request: PeerRequest, pid: int, python: Version) -> Peer:
    if python < _TACHYON_SINCE:
        raise GdbprofError(
            f"tachyon (profiling.sampling) came with Python {dotted(_TACHYON_SINCE)} and cannot"
            f" read older versions, but the program runs {dotted(python)}.",
            "Use --with py-spy or --with austin.",
        )
    name = f"python{dotted(python[:2])}"
    program = _own_interpreter(pid) or shutil.which(name)
    if not program:
        raise GdbprofError(
            f"tachyon needs an interpreter like the program's, and {name} is not on PATH.",
            "Name one with --peer-path.",
        )
    return _checked_peer(request, program, "python")


def _own_interpreter(pid: int) -> str | None:
    """The target's executable, unless it is another user's or a container's and unsafe to run."""
    try:
        path = os.readlink(f"/proc/{pid}/exe")
        is_ours = os.stat(f"/proc/{pid}").st_uid == os.geteuid()
        is_here = os.path.samefile(path, f"/proc/{pid}/exe")
    except OSError:
        return None
    return path if is_ours and is_here and os.path.basename(path).startswith("python") else None


def _checked_peer(request: PeerRequest, program: str, word: str) -> Peer:
    remedy = f"Name a working {word} with --peer-path."
    try:
        answer = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=20,
        )
    except OSError as error:
        raise GdbprofError(f"Cannot run {program}: {error.strerror}.", remedy) from None
    except subprocess.TimeoutExpired:
        raise GdbprofError(f"{program} does not answer to --version.", remedy) from None
    said = answer.stdout.decode(errors="replace").strip()
    if answer.returncode or not said.lower().startswith(word) or not parse_version(said):
        if word == "austin" and "GLIBC_" in said:
            remedy = "Install Austin from conda-forge, or the musllinux wheel of austin-dist."
        problem = f"{program} does not run as {word}: `--version` says {said[:200]!r}."
        raise GdbprofError(problem, remedy)
    return Peer(request, program, parse_version(said))


class PeerFailed(GdbprofError):
    def __init__(self, peer: Peer, what: str, log: str) -> None:
        said = "\n".join(f"  {line}" for line in log.splitlines()[-8:] if line.strip())
        super().__init__(
            f"{peer.name} {what}." + (f" It said:\n{said}" if said else ""),
            f"Check that {peer.name} alone can profile this program, or name another with --with.",
        )


class PeerProcess:
    def __init__(self, peer: Peer, command: Sequence[str]) -> None:
        self.peer = peer
        self.is_ready = False
        self._log = b""
        try:
            # A session of its own keeps Ctrl-C from the profiler. We interrupt it after our last
            # sample.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | {"RUST_BACKTRACE": "0", "NO_COLOR": "1"},
                start_new_session=True,
            )
        except OSError as error:
            raise PeerFailed(peer, f"could not be started ({error.strerror})", "") from None
        assert self._process.stdout is not None
        self._pipe = self._process.stdout
        self._is_silent = False

    def __enter__(self) -> PeerProcess:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    @property
    def log(self) -> str:
        return _ESCAPES.sub("", self._log.decode(errors="replace"))

    def is_running(self, wait: float = 0.0) -> bool:
        """True while the profiler runs. This reads its output for at most `wait` seconds."""
        watched = [] if self._is_silent else [self._pipe]
        if select.select(watched, [], [], wait if watched else min(wait, 0.005))[0]:
            chunk = os.read(self._pipe.fileno(), 1 << 16)
            self.is_ready |= self.peer.ready_sign in self._log[-20:] + chunk
            self._log = (self._log + chunk)[-_KEPT:]
            self._is_silent = not chunk
            return True
        return self._process.poll() is None

    def wait(self, seconds: float) -> bool:
        """True if the profiler ends within `seconds`."""
        deadline = time.monotonic() + seconds
        while self.is_running(max(deadline - time.monotonic(), 0)):
            if time.monotonic() >= deadline:
                return False
        return True

    def interrupt(self) -> None:
        """Send SIGINT, on which each supported profiler writes its file."""
        self._process.send_signal(signal.SIGINT)

    def failure(self) -> PeerFailed:
        code = self._process.poll()
        if code is None:
            return PeerFailed(self.peer, "does not respond", self.log)
        how = f"was killed by {signal.Signals(-code).name}" if -32 < code < 0 else "gave up"
        return PeerFailed(self.peer, how, self.log)
