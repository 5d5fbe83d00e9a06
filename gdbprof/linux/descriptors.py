"""What a thread waits for in a call on a descriptor, a file lock or a child, and who can end it."""

from __future__ import annotations

import dataclasses
import fcntl
import os
import re
import stat
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from gdbprof.linux import calls, proc, sockets
from gdbprof.linux.file_kinds import FileKind, kind_of
from gdbprof.model.frames import clean_text
from gdbprof.model.log import ignored
from gdbprof.model.waits import Blockage, Holder, Wait

_MAX_LISTED = 3  # descriptors of one poll
_LOCK = re.compile(r"^lock:\s*\d+: (\w+) +\w+ +(\w+)", re.M)
_P_PID = 1


class Descriptors:
    """Describes descriptors for one dump. For a remote process or a core, only by number."""

    def __init__(self, is_local: bool) -> None:
        self._is_local = is_local
        self._sockets = cache(sockets.sockets_of)

    def wait_of(self, pid: int, call: str, blockage: Blockage) -> Wait | None:
        first, second, *_ = (*blockage.arguments, None, None)
        fd = None if first is None else calls.int_argument(first)
        if call in ("wait4", "waitid") and fd is not None:
            which = fd if call == "wait4" else calls.int_argument(second or 0) * (fd == _P_PID)
            return self._child(pid, which)
        if call in calls.POLLS:
            return self._poll(pid, blockage)
        if fd is None:
            return None
        if call == "flock" or blockage.lock_kind is not None:
            is_shared = second == fcntl.LOCK_SH or blockage.lock_kind == fcntl.F_RDLCK
            return self._file_lock(pid, fd, call == "flock", is_shared)
        if call.startswith("epoll_") and call != "epoll_ctl":
            return Wait("poll", "", "for events", has_timeout=blockage.has_timeout)
        verbs = {"accept": "accept on", "accept4": "accept on", "connect": "connect"}
        verbs |= dict.fromkeys(("fsync", "fdatasync"), "sync")
        verbs |= dict.fromkeys(calls.READS, "read") | dict.fromkeys(calls.WRITES, "write")
        return self._on(pid, fd, verbs[call]) if call in verbs else None

    def _poll(self, pid: int, blockage: Blockage) -> Wait:
        waits = [
            self._on(pid, fd, "write" if writes else "read")
            for fd, writes in blockage.polled[:_MAX_LISTED]
        ]
        if not waits:
            return Wait("time", "", "for time to pass", has_timeout=blockage.has_timeout)
        if len(blockage.polled) == 1:
            return dataclasses.replace(waits[0], has_timeout=blockage.has_timeout)
        names = ", ".join(
            f"fd {fd} ({w.name})" for (fd, _), w in zip(blockage.polled, waits, strict=False)
        )
        more = len(blockage.polled) - len(waits)
        text = f"for any of {names}" + f" and {more} more" * bool(more)
        return Wait("poll", "", text, has_timeout=blockage.has_timeout)

    def _on(self, pid: int, fd: int, verb: str) -> Wait:
        with ignored(OSError):
            if self._is_local:
                name, file = _link(pid, fd), kind_of(f"/proc/{pid}/fd/{fd}")
                if stat.S_ISFIFO(file.st_mode):
                    return self._pipe(fd, verb, name, file)
                if stat.S_ISSOCK(file.st_mode):
                    return self._socket(pid, fd, verb, file)
                return Wait("file", name, f"to {verb} fd {fd}, {name}")
        return Wait("descriptor", f"fd {fd}", f"to {verb} fd {fd}")

    def _pipe(self, fd: int, verb: str, name: str, file: FileKind) -> Wait:
        unfit = os.O_WRONLY if verb == "write" else os.O_RDONLY
        others = [pid for pid, each in self._opened(file) if _mode(pid, each) not in (unfit, None)]
        what = "a full pipe" if verb == "write" else "a pipe"
        what += f" ({name})" * name.startswith("/")
        link = " to" if verb == "write" else " from"
        return Wait("pipe", name, f"to {verb} fd {fd}, {what}", link, _processes(others))

    def _socket(self, pid: int, fd: int, verb: str, file: FileKind) -> Wait:
        found = self._sockets(pid).get(file.st_ino)
        if found is None:
            return Wait("socket", "", f"to {verb} fd {fd}, a socket")
        peer = sockets.unix_peer(file.st_ino) if found.protocol == "Unix" else found.peer
        others = [pid for pid, _ in self._by_link.get(f"socket:[{peer}]", ())]
        name = found.remote or found.local or self._sockets(pid).get(peer, found).local
        where = f" {'to' if found.remote or peer else 'at'} {name}" * bool(name)
        text = f"to {verb} fd {fd}, a {found.protocol} socket{where}"
        return Wait("socket", name, text, ", whose peer is", _processes(others))

    def _file_lock(self, pid: int, fd: int, is_flock: bool, is_shared: bool) -> Wait:
        with ignored(OSError):
            if self._is_local:
                name, holders = _link(pid, fd), []
                for other, each in self._opened(kind_of(f"/proc/{pid}/fd/{fd}")):
                    holders += [
                        other
                        for family, mode in _LOCK.findall(_info(other, each))
                        if (family == "FLOCK") == is_flock
                        and not (is_shared and mode == "READ")
                        and (other != pid or (each != fd and family != "POSIX"))
                    ]
                return Wait(
                    "file lock", name, f"for the lock on {name}", ", held by", _processes(holders)
                )
        return Wait("file lock", f"fd {fd}", f"for the lock on fd {fd}")

    def _child(self, pid: int, which: int) -> Wait:
        children = []
        for other in proc.descendants(pid) if self._is_local else ():
            with ignored(OSError):
                if proc.stat(other).parent == pid and (which <= 0 or proc.inner_id(other) == which):
                    children.append(other)
        name = str(which) if which > 0 else ""
        text = "for the end of a child" + f" ({name})" * bool(name and not children)
        return Wait("child", name, text, ",", _processes(children))

    def _opened(self, file: FileKind) -> Iterator[tuple[int, int]]:
        """The pid and number of each descriptor of this file, under whichever path it is open."""
        if stat.S_ISFIFO(file.st_mode) and f"pipe:[{file.st_ino}]" in self._by_link:
            yield from self._by_link[f"pipe:[{file.st_ino}]"]
            return
        for link, opened in self._by_link.items():
            for pid, fd in opened if link.startswith("/") else ():
                # Avoid stat, which would hang on an unresponsive file system.
                info = _info(pid, fd)
                if re.search(rf"^ino:\s*{file.st_ino}$|:{file.st_ino} \d+ \w+$", info, re.M):
                    yield pid, fd

    @cached_property
    def _by_link(self) -> dict[str, list[tuple[int, int]]]:
        """Every descriptor on this machine that we may see."""
        found: dict[str, list[tuple[int, int]]] = {}
        for pid in proc.pids():
            with ignored(OSError):
                for fd in map(int, os.listdir(f"/proc/{pid}/fd")):
                    with ignored(OSError):
                        found.setdefault(_link(pid, fd), []).append((pid, fd))
        return found


def _link(pid: int, fd: int) -> str:
    return clean_text(os.readlink(f"/proc/{pid}/fd/{fd}"))


def _info(pid: int, fd: int) -> str:
    with ignored(OSError):
        return proc.read_file(f"/proc/{pid}/fdinfo/{fd}").decode(errors="replace")
    return ""


def _mode(pid: int, fd: int) -> int | None:
    flags = re.search(r"^flags:\s*([0-7]+)", _info(pid, fd), re.M)
    return int(flags[1], 8) & os.O_ACCMODE if flags else None


def _processes(pids: Iterable[int]) -> tuple[Holder, ...]:
    return tuple(Holder(pid) for pid in sorted(set(pids)))
