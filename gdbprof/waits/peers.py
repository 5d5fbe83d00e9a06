"""Name the other end of a socket for a recording, at a bounded cost.

Only the kernel's tables of all sockets tell it, and reading one takes milliseconds on a large
machine. So each socket is looked up once, and the tables get a fixed share of the probe's time.
"""

from __future__ import annotations

import time

from gdbprof.linux import proc, sockets
from gdbprof.model.frames import clean_text
from gdbprof.model.log import ignored

_SHARE = 0.02  # of the time that passes, at most, is spent in reading tables
_BURST = 0.1  # seconds of reading that can be saved up
_MAX_KNOWN = 20_000
_TABLES = ("tcp", "tcp6", "unix", "udp", "udp6")
_LISTENING = "0A"


class Peers:
    """For the sockets of any process. A socket's inode is unique on the machine."""

    def __init__(self) -> None:
        self._known: dict[int, str] = {}
        self._tables: dict[str, str] = {}  # as they were last read, for any process
        self._credit, self._credited = _BURST, time.monotonic()

    def name(self, tid: int, inode: int) -> str | None:
        """Empty if it has no name. None if there is no time to look now."""
        if (name := self._known.get(inode)) is None:
            names = (self._in_table(table, inode) for table in self._tables)
            name = next(filter(None, names), None) or self._read(tid, inode)
        if name is not None:
            if len(self._known) >= _MAX_KNOWN:
                self._known.clear()
            self._known[inode] = name
        return name

    def _read(self, tid: int, inode: int) -> str | None:
        now, began = time.monotonic(), time.thread_time()
        self._credit = min(self._credit + _SHARE * (now - self._credited), _BURST)
        self._credited, name = now, None
        if self._credit <= 0:
            return None
        for table in _TABLES:
            with ignored(OSError):
                content = proc.read_file(f"/proc/{tid}/net/{table}")
                self._tables[table] = content.decode(errors="backslashreplace")
                if (name := self._in_table(table, inode, is_fresh=True)) is not None:
                    break
        self._credit -= time.thread_time() - began
        return name or ""

    def _in_table(self, table: str, inode: int, is_fresh: bool = False) -> str | None:
        """None if the table lacks it. An older table may show it from before it was connected."""
        text = self._tables[table]
        if table == "unix":
            return _unix_name(text, inode) if is_fresh else None
        if (row := _row_with(text, inode, column=9)) is None:
            return None
        local, remote = map(sockets.address_of, row[1:3])
        if not remote:
            return local if is_fresh else None
        # A server's clients each have a port of their own, which would say nothing.
        own, anywhere = row[1], "0" * (len(row[1]) - 5)
        ends = (own, anywhere + own[-5:])
        is_accepted = any(f" {end} {anywhere}:0000 {_LISTENING} " in text for end in ends)
        return f"a client of {local}" if is_accepted else remote


def _unix_name(text: str, inode: int) -> str | None:
    """The path is on the server's end of a connection, and on its listening socket."""
    if (row := _row_with(text, inode, column=6)) is None:
        return None
    if path := " ".join(row[7:]):
        is_connected = row[5] == "03"
        return clean_text(f"a client of {path}" if is_connected else path)
    peer = sockets.unix_peer(inode)
    row = _row_with(text, peer, column=6) if peer else None
    return clean_text(" ".join(row[7:])) if row else ""


def _row_with(text: str, inode: int, column: int) -> list[str] | None:
    """Searches the text, since splitting all of a busy server's rows would take far longer."""
    wanted, at = str(inode), 0
    while (at := text.find(f" {wanted}", at + 1)) > 0:
        row = text[text.rfind("\n", 0, at) + 1 : text.find("\n", at)].split()
        if row[column : column + 1] == [wanted]:
            return row
    return None
