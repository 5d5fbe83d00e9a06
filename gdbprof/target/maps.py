"""A process's mappings, from /proc/PID/maps."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

DELETED = " (deleted)"
VDSO = "[vdso]"
_LINE = re.compile(rb"^(\w+)-(\w+) \S+ (\w+) \S+ (\d+) *(.*)$", re.MULTILINE)


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int  # in the file
    inode: int
    path: str  # as the process sees it; empty for anonymous memory
    rewritten: int = 0  # the file's time of change in ns, if that was after the process began

    @property
    def has_image(self) -> bool:
        return self.path.startswith("/") or self.path == VDSO

    @property
    def name(self) -> str:
        return self.path.removesuffix(DELETED)


def parse(text: bytes) -> tuple[Mapping, ...]:
    return tuple(
        Mapping(
            int(start, 16),
            int(end, 16),
            int(offset, 16),
            int(inode),
            os.fsdecode(path.replace(b"\\012", b"\n")),
        )
        for start, end, offset, inode, path in _LINE.findall(text)
    )


def code_lines(text: bytes) -> bytes:
    """Only the executable mappings, picked out without parsing the others."""
    return b"\n".join([line for line in text.split(b"\n") if b"xp " in line or b"xs " in line])


def parse_code(text: bytes) -> tuple[Mapping, ...]:
    lines = code_lines(text).split(b"\n")
    return parse(b"\n".join(line for line in lines if line.partition(b" ")[2][2:3] == b"x"))
