"""The processors that gdbprof can read. A target, or an ELF file, says which is its own."""

from __future__ import annotations

import functools
import os

from gdbprof.arch.aarch64 import AARCH64
from gdbprof.arch.architecture import Architecture
from gdbprof.arch.x86_64 import X86_64
from gdbprof.model.errors import GdbprofError

__all__ = ["SUPPORTED", "Architecture", "Unsupported", "host_architecture", "of_elf", "of_gdb"]

_ALL = (X86_64, AARCH64)
SUPPORTED = " or ".join(each.name for each in _ALL)


class Unsupported(GdbprofError):
    def __init__(self, subject: str, kind: str) -> None:
        super().__init__(
            f"{subject} is a {kind} program.",
            f"gdbprof reads only 64-bit {SUPPORTED} programs; use such a build of Python.",
        )


def of_elf(machine: str, bits: int) -> Architecture | None:
    return next((each for each in _ALL if each.elf_machine == machine and bits == 64), None)


def of_gdb(name: str) -> Architecture | None:
    return next((each for each in _ALL if each.gdb_name == name), None)


@functools.cache
def host_architecture() -> Architecture:
    """The architecture of this machine's processes."""
    system = os.uname()
    for each in _ALL:
        if (system.sysname, system.machine) == ("Linux", each.uname):
            return each
    raise GdbprofError(
        f"gdbprof records on {SUPPORTED} Linux only; this is {system.machine} {system.sysname}.",
        "Record on such a machine. Reports can be made on any machine.",
    )
