"""Write an output file whole or not at all."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gdbprof.model.errors import CannotWrite
from gdbprof.model.log import ignored

_STREAMS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}
_BUFFER = 1 << 18


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` if the block ends well. Streams are written directly."""
    try:
        if str(path) in _STREAMS:
            # Opening it anew would cut off what a shell's `>>` is meant to keep.
            with open(os.dup(_STREAMS[str(path)]), "wb", _BUFFER) as out:
                yield out
        elif path.exists() and not path.is_file():
            with open(path, "wb", _BUFFER) as out:
                yield out
        else:
            with _replacing(Path(os.path.realpath(path))) as out:
                yield out
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CannotWrite(path, error.strerror or str(error)) from None


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".gdbprof-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", _BUFFER) as out:
            with contextlib.suppress(FileNotFoundError):
                os.close(os.open(path, os.O_WRONLY))  # a rename would get past a read-only file
                os.fchmod(out.fileno(), stat.S_IMODE(path.stat().st_mode))
            yield out
        draft.replace(path)
    finally:
        with ignored(OSError):
            draft.unlink()
