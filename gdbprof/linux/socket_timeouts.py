"""Read whether another process's socket has SO_RCVTIMEO or SO_SNDTIMEO, which /proc does not show.

It takes a duplicate of the descriptor for the length of one `getsockopt`. Python's `socket` is not
used for that, because it could make the shared socket non-blocking.
"""

from __future__ import annotations

import ctypes
import os
import re
import socket

from gdbprof.linux import proc, syscalls
from gdbprof.model.log import ignored

_libc = ctypes.CDLL(None)
_PIDFD_GETFD = 438  # on every processor
_NETWORK_CGROUPS = re.compile(rb"^\d+:[^:]*net_(?:cls|prio).*$", re.M)


def has_timeout(pid: int, fd: int, for_sending: bool) -> bool | None:
    """True if the socket has a timeout. None if that cannot be read, as before Linux 5.6."""
    with ignored(OSError):
        # The kernel gives a socket the traffic class of whoever receives a duplicate of it.
        if _network_cgroups(pid) != _network_cgroups(os.getpid()):
            return None
        process = syscalls.pidfd_open(pid)
        own = _libc.syscall(*map(ctypes.c_long, (_PIDFD_GETFD, process, fd, 0)))
        os.close(process)
        if own >= 0:
            value, size = ctypes.create_string_buffer(16), ctypes.c_uint(16)
            option = socket.SO_SNDTIMEO if for_sending else socket.SO_RCVTIMEO
            failed = _libc.getsockopt(own, socket.SOL_SOCKET, option, value, ctypes.byref(size))
            os.close(own)
            return None if failed else any(value.raw)
    return None


def _network_cgroups(pid: int) -> list[bytes]:
    return _NETWORK_CGROUPS.findall(proc.read_file(f"/proc/{pid}/cgroup"))
