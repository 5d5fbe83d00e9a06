"""Make a recording's file, without ever taking it from another recorder.

A recorder holds a lock on the first byte, far from those that SQLite locks. It is an open file
description lock, so it survives when SQLite closes its own descriptors.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import stat
import struct
from pathlib import Path

from gdbprof.model.errors import GdbprofError

_FIRST_BYTE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)
_ATTEMPTS = 20


class InUse(GdbprofError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"Another gdbprof is writing {path}.", "Name another file with -o.")


def claim(path: Path) -> int:
    """Replace `path` with a new, empty, locked file. Close the returned descriptor when done."""
    draft = path.with_name(f".gdbprof-{os.urandom(6).hex()}.tmp")
    make_folder_for(path)
    fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        _lock(fd)
        if not any(_put(draft, fd, path) for _ in range(_ATTEMPTS)):
            raise InUse(path)
    except BaseException:
        os.close(fd)
        raise
    finally:
        draft.unlink(missing_ok=True)
    # A journal left by a killed run would be rolled back into the new file.
    path.with_name(path.name + "-journal").unlink(missing_ok=True)
    return fd


def make_folder_for(path: Path) -> None:
    """Create the file's folder if it is missing. A file in the way fails the later open instead."""
    with contextlib.suppress(FileExistsError):
        path.parent.mkdir(parents=True, exist_ok=True)


def is_claimed(path: Path) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        holder = fcntl.fcntl(stream, fcntl.F_OFD_GETLK, _FIRST_BYTE)
        return bool(struct.unpack_from("h", holder)[0] != fcntl.F_UNLCK)
    return False


def has_locks(path: Path) -> bool:
    """False on a file system without locks, as Lustre without `flock` or NFS without lockd."""
    try:
        with open(path, "rb") as stream:
            fcntl.fcntl(stream, fcntl.F_GETLK, _FIRST_BYTE)
    except OSError as error:
        return error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
    return True


def _put(draft: Path, fd: int, path: Path) -> bool:
    """Move the draft to `path`. False if another recorder has put a file there meanwhile."""
    try:
        old = os.lstat(path)
    except FileNotFoundError:
        try:
            os.link(draft, path)
        except FileExistsError:
            return False
        except OSError:  # a file system without links
            draft.rename(path)
        return True
    with contextlib.ExitStack() as held:
        if stat.S_ISREG(old.st_mode):
            with contextlib.suppress(PermissionError, FileNotFoundError):
                held.callback(os.close, other := os.open(path, os.O_RDWR | os.O_NOFOLLOW))
                if not _lock(other):
                    raise InUse(path)
                if not os.path.samestat(os.fstat(other), os.lstat(path)):
                    return False
            if old.st_uid == os.geteuid():
                os.fchmod(fd, stat.S_IMODE(old.st_mode) | stat.S_IRUSR | stat.S_IWUSR)
        draft.replace(path)
    return True


def _lock(fd: int) -> bool:
    """Take the lock. True if that succeeded, or if the file system has no locks."""
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FIRST_BYTE)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
