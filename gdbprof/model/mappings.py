"""What a process has mapped, and where the names of its generated code are listed."""

from __future__ import annotations

import re
from typing import NamedTuple

DELETED = " (deleted)"
VDSO = "[vdso]"
_JITDUMP = re.compile(r"/jit-\d+\.dump\Z")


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
    def is_generated(self) -> bool:
        """True if this executable mapping holds code that was made at run time."""
        return not self.has_image or self.path.startswith(("/memfd:", "/dev/zero"))

    @property
    def is_jitdump(self) -> bool:
        """True for a jitdump file, which a JIT maps as code only so that a profiler can find it."""
        return bool(_JITDUMP.search(self.name))

    @property
    def name(self) -> str:
        return self.path.removesuffix(DELETED)


class PerfMapFile(NamedTuple):
    """A perf map. It is trusted only if one of `owners` wrote it after the process `started`."""

    path: str
    owners: frozenset[int]
    started: float  # Unix time
