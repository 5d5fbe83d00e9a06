"""Name the other end of a socket for a recording, at a bounded cost.

Only the kernel's tables of all sockets tell it, and reading one takes up to milliseconds. So each
socket is looked up once, and the tables get a fixed share of the probe's time.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping

from gdbprof.linux import sockets
from gdbprof.linux.sockets import End
from gdbprof.model.log import ignored

_SHARE = 0.02  # of the time that passes, at most, is spent in reading tables
_BURST = 0.1  # seconds of reading that can be saved up
_MAX_KNOWN = 20_000


class _Table:
    """TCP or UDP sockets, as they were when the table was read."""

    def __init__(self, ends: Mapping[int, tuple[End, End]]) -> None:
        self.ends = ends
        self._listening = {local for local, remote in ends.values() if not remote.port}

    def name(self, inode: int) -> str:
        """Name a socket by its peer. An accepted one is named by the server's own address."""
        local, remote = self.ends[inode]
        if not remote.port:
            return local.text
        is_accepted = {local, End(bytes(len(local.host)), local.port)} & self._listening
        return f"a client of {local.text}" if is_accepted else remote.text


class Peers:
    """For the sockets of any process. A socket's inode is unique on the machine."""

    def __init__(self) -> None:
        self._known: dict[int, str] = {}
        # The last table that had a wanted socket; it likely has the next one too.
        self._last = _Table({})
        self._credit, self._credited = _BURST, time.monotonic()

    def name(self, tid: int, inode: int) -> str | None:
        """The peer's name; empty if it has none, and None if there is no time to look now."""
        if inode not in self._known:
            # A socket that the last table shows without a peer may have been connected since.
            is_listed = inode in self._last.ends and self._last.ends[inode][1].port
            if (name := self._last.name(inode) if is_listed else self._read(tid, inode)) is None:
                return None
            if len(self._known) >= _MAX_KNOWN:
                self._known.clear()
            self._known[inode] = name
        return self._known[inode]

    def _read(self, tid: int, inode: int) -> str | None:
        now, began = time.monotonic(), time.thread_time()
        self._credit = min(self._credit + _SHARE * (now - self._credited), _BURST)
        self._credited = now
        if self._credit <= 0:
            return None
        name = next((each for each in self._names(tid, inode) if each is not None), "")
        self._credit -= time.thread_time() - began
        return name

    def _names(self, tid: int, inode: int) -> Iterator[str | None]:
        """What each table says of the socket, the quickest first."""
        tables = ["tcp", "tcp6", "udp", "udp6"]
        with ignored(OSError):
            if os.readlink(f"/proc/{tid}/ns/net") == os.readlink("/proc/self/ns/net"):
                yield self._in(sockets.own_tcp_ends(), inode)
                del tables[:2]
        yield _unix_name(sockets.unix_sockets(tid), inode)
        for table in tables:
            yield self._in(sockets.ends_in(tid, table), inode)

    def _in(self, ends: Mapping[int, tuple[End, End]], inode: int) -> str | None:
        if inode not in ends:
            return None
        self._last = _Table(ends)
        return self._last.name(inode)


def _unix_name(table: Mapping[int, tuple[str, bool]], inode: int) -> str | None:
    """Name a Unix socket. Only the server's end of a connection and its listener have the path."""
    if inode not in table:
        return None
    path, is_connected = table[inode]
    if path:
        return f"a client of {path}" if is_connected else path
    return table.get(sockets.unix_peer(inode), ("", False))[0]
