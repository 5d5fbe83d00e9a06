"""The cache on disk. Each file is intact or absent, is our own, and counts towards a size limit.

A file ends with a checksum of its name and its content, since a flipped bit in an offset or a rule
would give wrong stacks that look right.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from gdbprof.elf.file import open_regular
from gdbprof.model.log import ignored

MAX_BYTES = 64 << 20  # of each kind
_CHECKSUM = 33  # bytes: a last line of hexadecimal digits
_BLOCK = 4096  # bytes that even the smallest file takes


def folder(kind: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gdbprof", kind)


def read(kind: str, name: str) -> bytes | None:
    """A file's content, or None. Another user's file, as under sudo, is not trusted."""
    with ignored(OSError):
        if stream := open_regular(str(folder(kind) / name)):
            with stream:
                if os.fstat(stream.fileno()).st_uid == os.geteuid():
                    with ignored(OSError):
                        os.utime(stream.fileno())
                    stored = stream.read(MAX_BYTES)
                    content = stored[:-_CHECKSUM]
                    return content if stored[-_CHECKSUM:] == _checksum(name, content) else None
    return None


def write(kind: str, name: str, content: bytes) -> None:
    """Write a file atomically. A failure, as in a read-only home folder, is ignored."""
    place, draft = folder(kind), f".{os.urandom(6).hex()}.tmp"
    with ignored(OSError):
        nearest = next(each for each in (place, *place.parents) if each.exists())
        if not os.geteuid() and nearest.stat().st_uid:
            return  # the owner could not use a folder that root had made
        place.mkdir(parents=True, exist_ok=True)
        try:
            with open(place / draft, "xb", opener=lambda p, how: os.open(p, how, 0o600)) as out:
                out.write(content + _checksum(name, content))
            os.replace(place / draft, place / name)
        finally:
            (place / draft).unlink(missing_ok=True)


def seal(kind: str, name: str) -> None:
    """Store the checksum of a file separately, because other programs read the file itself."""
    if digest := _digest_of(folder(kind) / name):
        write(kind, f"{name}.checksum", digest)


def is_intact(kind: str, name: str) -> bool:
    """True if the file has not changed since it was sealed."""
    sealed = read(kind, f"{name}.checksum")
    return sealed is not None and sealed == _digest_of(folder(kind) / name)


def _checksum(name: str, content: bytes) -> bytes:
    digest = hashlib.sha256(os.fsencode(name) + b"\0" + content)
    return f"\n{digest.hexdigest()}".encode()[:_CHECKSUM]


def _digest_of(path: Path) -> bytes | None:
    with ignored(OSError):
        if stream := open_regular(str(path)):
            digest = hashlib.sha256()
            with stream:
                while block := stream.read(1 << 20):
                    digest.update(block)
            return digest.digest()
    return None


def trim(kind: str, limit: int = MAX_BYTES) -> None:
    """Remove the least recently used files until the rest fit the limit."""
    files = []
    with ignored(OSError), os.scandir(folder(kind)) as entries:
        for entry in entries:
            with ignored(OSError):
                if (file := entry.stat(follow_symlinks=False)).st_uid == os.geteuid():
                    files.append((file.st_mtime_ns, max(file.st_size, _BLOCK), entry.path))
    for _, size, path in sorted(files, reverse=True):
        if (limit := limit - size) < 0:
            with ignored(OSError):
                os.unlink(path)
