"""The two ends of a process's sockets."""

from __future__ import annotations

import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from gdbprof.linux import proc
from gdbprof.model.frames import clean_text
from gdbprof.model.log import ignored

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _SHOW_PEER, _PEER = 4, 20, 4, 2
_DUMP, _ERROR, _DONE = 0x301, 2, 3  # NLM_F_REQUEST | NLM_F_DUMP, NLMSG_ERROR, NLMSG_DONE
_TIME_WAIT = 6  # such a socket belongs to no process
_HEADER = struct.Struct("=IH10x")  # nlmsghdr: its length and its type
_CONNECTION = struct.Struct("=B3x2s2s16s16s28xI")  # inet_diag_msg: family, ports, hosts, inode


class End(NamedTuple):
    """One end of a TCP connection, as the kernel packs it."""

    host: bytes
    port: int

    @property
    def text(self) -> str:
        """The address as HOST:PORT, or empty if it has no port."""
        host = ipaddress.ip_address(self.host)
        host = getattr(host, "ipv4_mapped", None) or host
        name = f"[{host}]" if host.version == 6 else str(host)
        return f"{name}:{self.port}" if self.port else ""


class Socket(NamedTuple):
    protocol: str
    local: str
    remote: str  # empty if it is not connected, or is a Unix socket
    peer: int = 0  # the inode of the other end, if that is in the same network namespace


def sockets_of(pid: int) -> dict[int, Socket]:
    """All sockets in a process's network namespace, by inode. Unix sockets lack their peers."""
    found = {}
    for protocol in "tcp", "tcp6", "udp", "udp6":
        for row in _rows(pid, protocol):
            local, remote = (end_of(field).text for field in row[1:3])
            found[int(row[9])] = Socket(protocol.rstrip("6").upper(), local, remote)
    by_ends = {each[:3]: inode for inode, each in found.items()}
    found = {
        inode: each._replace(peer=by_ends.get((each.protocol, each.remote, each.local), 0))
        for inode, each in found.items()
    }
    for row in _rows(pid, "unix"):
        if len(row) > 6 and row[6].isdecimal():
            found[int(row[6])] = Socket("Unix", " ".join(row[7:]), "")
    return found


def ends_in(pid: int, table: str) -> dict[int, tuple[End, End]]:
    """By inode, the local and the remote end of each socket in a table such as "tcp6"."""
    rows = (row for row in _rows(pid, table) if row[9] != "0")
    return {int(row[9]): (end_of(row[1]), end_of(row[2])) for row in rows}


def unix_sockets(pid: int) -> dict[int, tuple[str, bool]]:
    """By inode, each one's path and whether it is connected. A client's end has no path."""
    rows = (row for row in _rows(pid, "unix") if len(row) > 6 and row[6].isdecimal())
    return {int(row[6]): (" ".join(row[7:]), row[5] == "03") for row in rows}


def own_tcp_ends() -> dict[int, tuple[End, End]]:
    """By inode, the local and the remote end of each TCP socket in our own network namespace.

    This is several times quicker than /proc. Raises OSError if the kernel has no sock_diag.
    """
    found = {}
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        for family, size in (socket.AF_INET, 4), (socket.AF_INET6, 16):
            states = 0xFFFFFFFF & ~(1 << _TIME_WAIT)
            request = struct.pack("=BBxxI48x", family, socket.IPPROTO_TCP, states)
            head = struct.pack("=IHHII", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP, 1, 0)
            kernel.send(head + request)
            for _, own, other, here, there, inode in _dumped(kernel):
                local, remote = int.from_bytes(own, "big"), int.from_bytes(other, "big")
                found[inode] = End(here[:size], local), End(there[:size], remote)
    return found


def _dumped(kernel: socket.socket) -> Iterator[tuple[Any, ...]]:
    while True:
        answer, at = kernel.recv(1 << 16), 0
        while at < len(answer):
            length, kind = _HEADER.unpack_from(answer, at)
            if kind in (_DONE, _ERROR):
                if code := -struct.unpack_from("=i", answer, at + _HEADER.size)[0]:
                    raise OSError(code, os.strerror(code))
                return
            yield _CONNECTION.unpack_from(answer, at + _HEADER.size)
            at += max(length + 3 & -4, _HEADER.size)


def unix_peer(inode: int) -> int:
    """The inode of a Unix socket's peer.

    Zero if it has none, or is in another network namespace.
    """
    request = struct.pack("=BBxxIIIq", socket.AF_UNIX, 0, 0xFFFFFFFF, inode, _SHOW_PEER, -1)
    with (
        ignored(OSError, struct.error),
        socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel,
    ):
        kernel.settimeout(1)
        kernel.send(
            struct.pack("=IHHII", 16 + len(request), _SOCK_DIAG_BY_FAMILY, 1, 0, 0) + request
        )
        answer = kernel.recv(4096)
        _, kind, peer = struct.unpack_from("=HHI", answer, 32)
        return int(peer) if kind == _PEER and answer[4] == _SOCK_DIAG_BY_FAMILY else 0
    return 0


def _rows(pid: int, table: str) -> Iterator[list[str]]:
    with ignored(OSError):
        lines = clean_text(os.fsdecode(proc.read_file(f"/proc/{pid}/net/{table}"))).splitlines()
        yield from map(str.split, lines[1:])


def end_of(field: str) -> End:
    """Parse an address as the tables in /proc/net write it."""
    digits, _, port = field.partition(":")
    packed = b"".join(bytes.fromhex(digits[at : at + 8])[::-1] for at in range(0, len(digits), 8))
    return End(packed, int(port, 16))
