"""Learn what kind of file a descriptor is, without asking a network file system's server.

`stat` on NFS first writes out the file's dirty pages, and on a dead server it never returns.
"""

from __future__ import annotations

import ctypes
import os
import struct
from typing import NamedTuple

from gdbprof.arch import host_architecture

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_AT_FDCWD, _AT_STATX_DONT_SYNC = -100, 0x4000
_STATX_TYPE, _STATX_MODE, _STATX_INO = 0x1, 0x2, 0x100
_STATX = struct.Struct("28xH2xQ88x4I112x")


class FileKind(NamedTuple):
    """The fields of `os.stat_result` that the kernel has at hand."""

    st_mode: int
    st_ino: int
    st_dev: int
    st_rdev: int


def kind_of(path: str) -> FileKind:
    """Like `os.stat`, this follows links, such as those in /proc/PID/fd, and raises OSError."""
    found = ctypes.create_string_buffer(_STATX.size)
    number, where, flags, wanted = map(
        ctypes.c_long,
        (
            host_architecture().syscall_numbers["statx"],
            _AT_FDCWD,
            _AT_STATX_DONT_SYNC,
            _STATX_TYPE | _STATX_MODE | _STATX_INO,
        ),
    )
    if _syscall(number, where, os.fsencode(path), flags, wanted, found):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    mode, inode, special_major, special_minor, major, minor = _STATX.unpack(found.raw)
    return FileKind(mode, inode, os.makedev(major, minor), os.makedev(special_major, special_minor))
