"""Write an output file whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gdbprof.model.errors import CannotWrite
from gdbprof.model.log import ignored
from gdbprof.recording.claim import make_folder_for

_STREAMS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}
_BUFFER = 1 << 18
_MAX_LINKS = 40


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` if the block succeeds. Streams are written directly."""
    try:
        if str(path) in _STREAMS:
            # Opening the path again would truncate a file that the shell opened with `>>`.
            with open(os.dup(_STREAMS[str(path)]), "wb", _BUFFER) as out:
                yield out
        elif _is_device(real := trusted(path)):
            with open(real, "wb", _BUFFER) as out:
                yield out
        else:
            with _replacing(real) as out:
                yield out
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CannotWrite(path, error.strerror or str(error)) from None


def trusted(path: Path) -> Path:
    """Resolve symbolic links that we or root own. Another user's link is not followed."""
    for _ in range(_MAX_LINKS):
        try:
            file = path.lstat()
        except FileNotFoundError:
            return path
        if stat.S_ISFIFO(file.st_mode) and not _is_ours(file):
            raise PermissionError(errno.EACCES, "It is another user's pipe")
        if not (stat.S_ISLNK(file.st_mode) and _is_ours(file)):
            return path
        following = path.parent / path.readlink()
        if path.exists() and not (path.is_file() or os.path.lexists(following)):
            return path  # a descriptor of a pipe without a name, as the shell's `>(...)` gives
        path = following
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def _is_device(path: Path) -> bool:
    """True for a device or a pipe, unless another user's link leads to it."""
    is_foreign_link = path.is_symlink() and not _is_ours(path.lstat())
    return path.exists() and not (path.is_file() or is_foreign_link)


def _is_ours(file: os.stat_result) -> bool:
    return file.st_uid in (0, os.geteuid())


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".gdbprof-{os.urandom(6).hex()}.tmp")
    make_folder_for(path)
    try:
        with open(draft, "xb", _BUFFER) as out:
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG((old := path.lstat()).st_mode):
                    # A rename would get past a read-only file.
                    os.close(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
                    if os.geteuid() or _is_ours(old):
                        os.fchmod(out.fileno(), stat.S_IMODE(old.st_mode))
            yield out
        draft.replace(path)
    finally:
        with ignored(OSError):
            draft.unlink(missing_ok=True)
