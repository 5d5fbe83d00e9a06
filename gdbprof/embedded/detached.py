"""Start a helper process that may read this one, and that the program cannot notice.

It must not be a child, or `os.wait()` would wait for it. So the child that is started forks and
exits, as a daemon does. gdbprof.cli.detached is the other end, and each message is a line of JSON.

The calls here are those of `posix` and `_socket`, which gevent and eventlet do not replace. Only
waiting goes through `selectors`, which they do replace, so that other greenlets run meanwhile.
"""

from __future__ import annotations

import _socket
import contextlib
import json
import os
import posix
import selectors
import signal
from collections.abc import Iterator
from typing import Any

from gdbprof.embedded import permission
from gdbprof.embedded.commands import own_command
from gdbprof.model.errors import GdbprofError
from gdbprof.version import VERSION

_SET_SUBREAPER, _GET_SUBREAPER = 36, 37  # options of prctl
_CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_open: dict[_socket.socket, os.stat_result] = {}  # with what each descriptor must still refer to


class Detached:
    """A running `gdbprof COMMAND`. Any method raises GdbprofError if the command has failed."""

    def __init__(self, command: str, reads_forks: bool = False) -> None:
        self.pid, self._owner, self._unread = 0, os.getpid(), b""
        self._link, theirs = _socket.socketpair()
        _open.update({end: os.fstat(end.fileno()) for end in (self._link, theirs)})
        try:
            self._link.setblocking(True)  # whatever `socket.setdefaulttimeout` says
            try:
                child = _spawn(command, theirs.fileno())
            finally:
                _close(theirs)
            self._detach(child)
            greeting = self.receive()
            self.pid = greeting["pid"]
            permission.admit(self.pid, greeting["can_read"], reads_forks)
        except BaseException:
            self.close()
            raise

    def _detach(self, child: int) -> None:
        try:
            if (version := self.receive()["version"]) != VERSION:
                raise GdbprofError(
                    f"This program has gdbprof {VERSION}, but has started {version}.",
                    "Install the same version in both places.",
                )
        except BaseException:
            with _reaping(child):
                if not _has_exited(child):
                    os.kill(child, signal.SIGKILL)
            raise
        with _reaping(child):
            self.send({"pid": self._owner})

    @property
    def is_ours(self) -> bool:
        """False in a forked child."""
        return os.getpid() == self._owner

    @property
    def _is_linked(self) -> bool:
        return self.is_ours and _is_open(self._link)

    def send(self, message: dict[str, Any]) -> None:
        line = json.dumps(message).encode() + b"\n"
        with contextlib.suppress(OSError):  # `receive` will tell
            if self._is_linked:
                self._link.sendall(line, _socket.MSG_NOSIGNAL)

    def receive(self) -> dict[str, Any]:
        while b"\n" not in self._unread:
            if not self._is_linked:
                raise GdbprofError(
                    "The program has closed the descriptor that led to gdbprof's process.",
                    "Start profiling after the call that closes all descriptors.",
                )
            if not (more := self._read()):
                raise GdbprofError(
                    "gdbprof's process was killed, or failed.",
                    "Look for the cause on stderr and in `dmesg`.",
                )
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            self.wait()
            raise GdbprofError(*answer["error"])
        return answer

    def _read(self) -> bytes:
        with selectors.DefaultSelector() as selector:
            selector.register(self._link.fileno(), selectors.EVENT_READ)
            selector.select()
        try:
            return self._link.recv(1 << 16)
        except ConnectionError:
            return b""

    def wait(self) -> None:
        """Wait for the helper process to exit, after its last message."""
        while self._is_linked and self._read():
            pass
        if self._owner == 1 and self.pid:  # a container's first process adopts every orphan
            with contextlib.suppress(ChildProcessError):
                posix.waitpid(self.pid, 0)

    def close(self) -> None:
        """Close the link. The helper process notices, and finishes by itself."""
        permission.forget(self.pid)
        _close(self._link)


def _is_open(end: _socket.socket) -> bool:
    """True if the descriptor is still our socket. A daemon closes and reuses descriptors."""
    with contextlib.suppress(OSError, KeyError):
        return os.path.samestat(os.fstat(end.fileno()), _open[end])
    return False


def _close(end: _socket.socket) -> None:
    if _is_open(end):
        end.close()
    end.detach()
    _open.pop(end, None)


def _spawn(command: str, link: int) -> int:
    fd = 4 if link == 3 else 3  # older C libraries leave a descriptor close-on-exec if it stays put
    argv, environment = own_command(command, str(fd))
    actions = [
        (os.POSIX_SPAWN_DUP2, link, fd),
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
    ]
    try:
        return posix.posix_spawn(
            argv[0],
            argv,
            environment,
            file_actions=actions,
            setpgroup=0,  # out of the reach of Ctrl-C
            setsigmask=(),
            setsigdef=_CATCHABLE,
        )
    except OSError as error:
        raise GdbprofError(
            f"Cannot run {argv[0]}: {error.strerror}.",
            "Check the limits on processes and memory, and that this program may start others.",
        ) from None


@contextlib.contextmanager
def _reaping(child: int) -> Iterator[None]:
    """The block makes the child exit. Keep its SIGCHLD and its orphan from the program."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    was_pending = signal.SIGCHLD in signal.sigpending()
    is_subreaper = permission.read_setting(_GET_SUBREAPER)
    try:
        if is_subreaper:
            permission.prctl(_SET_SUBREAPER, 0)
        yield
        with contextlib.suppress(ChildProcessError):  # SIGCHLD is ignored, or a thread was quicker
            posix.waitpid(child, 0)
        taken = None if was_pending else signal.sigtimedwait([signal.SIGCHLD], 0)
        # Equal signals merge, so this one may also have stood for a child of the program's.
        if taken and (taken.si_pid != child or _has_waitable_child()):
            os.kill(os.getpid(), signal.SIGCHLD)
    finally:
        if is_subreaper:
            permission.prctl(_SET_SUBREAPER, 1)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _has_exited(child: int) -> bool:
    with contextlib.suppress(ChildProcessError):
        return bool(os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    return True


def _has_waitable_child() -> bool:
    any_change = os.WEXITED | os.WSTOPPED | os.WCONTINUED
    with contextlib.suppress(ChildProcessError):
        return bool(os.waitid(os.P_ALL, 0, any_change | os.WNOHANG | os.WNOWAIT))
    return False


def _close_in_child() -> None:
    """Close the links in a forked child, so that each helper notices when the parent exits."""
    for end in list(_open):
        _close(end)


os.register_at_fork(after_in_child=_close_in_child)
