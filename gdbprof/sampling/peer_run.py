"""One run of another profiler, as a child that is always ended and reaped."""

from __future__ import annotations

import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Sequence

from gdbprof.errors import GdbprofError
from gdbprof.sampling.peers import Peer

_KEPT = 16 << 10  # bytes from the end of what it prints
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class PeerFailed(GdbprofError):
    def __init__(self, peer: Peer, what: str, log: str) -> None:
        said = "\n".join(f"  {line}" for line in log.splitlines()[-8:] if line.strip())
        super().__init__(
            f"{peer.name} {what}." + (f" It said:\n{said}" if said else ""),
            f"Check that {peer.name} alone can profile this program, or name another with --with.",
        )


class PeerRun:
    def __init__(self, peer: Peer, command: Sequence[str]) -> None:
        self.peer = peer
        self.is_ready = False
        self._log = b""
        try:
            # In a session of its own, a Ctrl-C reaches it through us, after its last sample.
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

    def __enter__(self) -> PeerRun:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    @property
    def log(self) -> str:
        return _ESCAPES.sub("", self._log.decode(errors="replace"))

    def is_running(self, wait: float = 0.0) -> bool:
        """Take in what it prints, for `wait` seconds at most."""
        watched = [] if self._is_silent else [self._pipe]
        if select.select(watched, [], [], wait if watched else min(wait, 0.005))[0]:
            chunk = os.read(self._pipe.fileno(), 1 << 16)
            self.is_ready |= self.peer.ready_sign in self._log[-20:] + chunk
            self._log = (self._log + chunk)[-_KEPT:]
            self._is_silent = not chunk
            return True
        return self._process.poll() is None

    def wait(self, seconds: float) -> bool:
        """Whether it has ended within that time."""
        deadline = time.monotonic() + seconds
        while self.is_running(max(deadline - time.monotonic(), 0)):
            if time.monotonic() >= deadline:
                return False
        return True

    def interrupt(self) -> None:
        """Each of them writes its file on SIGINT."""
        self._process.send_signal(signal.SIGINT)

    def failure(self) -> PeerFailed:
        code = self._process.poll()
        if code is None:
            return PeerFailed(self.peer, "does not respond", self.log)
        how = f"was killed by {signal.Signals(-code).name}" if -32 < code < 0 else "gave up"
        return PeerFailed(self.peer, how, self.log)
