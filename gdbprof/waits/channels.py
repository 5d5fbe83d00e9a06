"""For a recording: the socket, pipe, file or child that a system call waits for.

It reads only links and files of /proc that the kernel answers by itself. It never calls `stat` on
a descriptor, which would ask the server of a network file system.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from gdbprof.linux import calls, proc
from gdbprof.model.causes import Cause
from gdbprof.model.frames import clean_text
from gdbprof.model.log import ignored
from gdbprof.waits.peers import Peers

ACTIONS = {
    **dict.fromkeys(calls.READS, "read"),
    **dict.fromkeys(calls.WRITES, "write"),
    **dict.fromkeys(("accept", "accept4"), "accept"),
    **dict.fromkeys(("fsync", "fdatasync"), "sync"),
    "connect": "connect",
    "flock": "lock",
}
_NUMBERED = re.compile(r"(socket|pipe):\[(\d+)\]")
_STORAGE = re.compile(r"io_schedule|folio|_page|buffer|bio|blk|jbd2|xlog|writeback|nfs|rpc_|fuse")
_MAX_LINKS = 10_000


class Link(NamedTuple):
    """What a descriptor referred to when its link in /proc was read."""

    text: str
    is_steady: bool  # the descriptor had this same socket or pipe before the copy, too


class Channels:
    """Looks up descriptors and children for one process on this machine."""

    def __init__(self, pid: int, peers: Peers) -> None:
        self._pid, self._peers = pid, peers
        # By descriptor: its link, and the tick at which that was first seen.
        self._links: dict[int, tuple[str, int]] = {}

    def link(self, tid: int, fd: int, ticks: range) -> Link:
        """Read a descriptor's link. Raises OSError if the descriptor has been closed.

        A new socket or pipe gets a new inode. So if a descriptor shows the same one before and
        after a copy, it had that one at the copy, however short the wait was.
        """
        text = clean_text(os.readlink(f"/proc/{tid}/fd/{fd}"))
        before, since = self._links.get(fd, ("", 0))
        if text == before:
            return Link(text, since < ticks.start and bool(_NUMBERED.fullmatch(text)))
        if len(self._links) >= _MAX_LINKS:
            self._links.clear()
        self._links[fd] = text, ticks[-1]
        return Link(text, is_steady=False)

    def cause(self, tid: int, link: str, action: str) -> Cause | None:
        """The cause for a descriptor's link. None if there is no time now to look up a peer."""
        numbered = _NUMBERED.fullmatch(link)
        if numbered is None:
            return Cause("file lock", link) if action == "lock" else Cause("file", link, action)
        name = self._peers.name(tid, int(numbered[2])) if numbered[1] == "socket" else ""
        return None if name is None else Cause(numbered[1], name, action)

    def child(self, tid: int, inner_pid: int) -> Cause:
        """Name a child by its short name. Reading its command line could block on a page fault."""
        with ignored(OSError, LookupError, ValueError):
            for child in self._candidates(tid, inner_pid):
                with ignored(OSError):
                    status = proc.status(child)
                    own = int(status.get("NSpid", status["Pid"]).split()[-1])
                    if int(status["PPid"]) == self._pid and own == inner_pid:
                        return Cause("child", status["Name"])
        return Cause("child")

    def in_kernel(self, tid: int, cause: Cause | None) -> Cause:
        """The cause of an uninterruptible sleep. One on a file or a page counts as disk I/O."""
        if cause and cause.kind == "file":
            return cause._replace(kind="disk")
        function = ""
        with ignored(OSError):
            function = proc.read_file(f"/proc/{self._pid}/task/{tid}/wchan").decode("latin-1")
        if _STORAGE.search(function):
            return Cause("disk")
        return cause or Cause("kernel", "" if function == "0" else function)

    def _candidates(self, tid: int, inner_pid: int) -> Sequence[int]:
        """The pids that the awaited child may have here, since it may be in another namespace."""
        if inner_pid <= 0:
            return ()
        children = b""
        with ignored(OSError):
            children = proc.read_file(f"/proc/{self._pid}/task/{tid}/children")
        return [inner_pid, *map(int, children.split()[-64:])]


def any_of(causes: Sequence[Cause]) -> Cause:
    """Combine the causes of a poll of several descriptors into one."""
    objects = {(cause.kind, cause.name) for cause in causes}
    if len(objects) == 1:
        return causes[0] if len(set(causes)) == 1 else causes[0]._replace(action="")
    return Cause("poll", ", ".join(sorted({name or kind for kind, name in objects})))
