"""The two ends of a process's sockets."""

from __future__ import annotations

import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from gdbprof.linux import proc
from gdbprof.model.frames import clean_text
from gdbprof.model.log import ignored

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _SHOW_PEER, _PEER = 4, 20, 4, 2


class Socket(NamedTuple):
    protocol: str
    local: str
    remote: str  # empty if it is not connected, or is a Unix socket
    peer: int = 0  # the inode of the other end, if that is in the same network namespace


def sockets_of(pid: int) -> dict[int, Socket]:
    """All in its network namespace, by inode. Unix sockets lack their peers."""
    found = {}
    for protocol in "tcp", "tcp6", "udp", "udp6":
        for row in _rows(pid, protocol):
            local, remote = map(address_of, row[1:3])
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


def unix_peer(inode: int) -> int:
    """Zero if it has none, or is in another network namespace than ours."""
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


def address_of(field: str) -> str:
    digits, _, port = field.partition(":")
    if not int(port, 16):
        return ""
    packed = b"".join(bytes.fromhex(digits[at : at + 8])[::-1] for at in range(0, len(digits), 8))
    host = ipaddress.ip_address(packed)
    host = getattr(host, "ipv4_mapped", None) or host
    return f"[{host}]:{int(port, 16)}" if host.version == 6 else f"{host}:{int(port, 16)}"
