"""Unwind the snapshots of stepper.py, and hold them against the calls and returns that ran."""

import pickle
from typing import NamedTuple

from gdbprof.arch.aarch64 import AARCH64
from gdbprof.elf.file import memory_file
from gdbprof.model.frames import Quality
from gdbprof.targets.remote import FetchedFiles
from tests.live.stepping import stacks_of

PAGE = 4096


class Step(NamedTuple):
    is_true: bool
    quality: Quality
    labels: list[str]
    where: str


class _Process(FetchedFiles):
    arch = AARCH64

    def __init__(self, mappings, vdso, path_of):
        super().__init__("")
        self.mappings, self._vdso, self._path_of = mappings, vdso, path_of

    def open_mapped(self, mapping):
        return open(self._path_of(mapping.name), "rb") if mapping.inode else memory_file(self._vdso)


def _calls(frames):
    """The stack pointer at each, and its return address within a page."""
    return [(frame.sp, (frame.location.offset + 1) % PAGE) for frame in frames[:-1]]


def _follow(calls, word, before, after):
    pc, sp = after[AARCH64.pc], after[AARCH64.sp]
    if word >> 26 == 0b100101 or word >> 16 == 0xD63F:
        calls.append((sp, (before[AARCH64.pc] + 4) % PAGE))
    elif word >> 16 in (0xD65F, 0xD61F) and pc % PAGE == calls[-1][1]:
        calls.pop()
    elif word >> 16 in (0xD65F, 0xD61F) and len(calls) > 1 and sp >= calls[-2][0] > calls[-1][0]:
        while calls[-1][0] <= sp:  # longjmp, or the end of a throw
            calls.pop()


def judged_steps(path, path_of):
    """`path_of` leads from a library's path in the virtual machine to a copy here."""
    mappings, vdso, taken = pickle.loads(path.read_bytes())
    stacks = stacks_of((snapshot for snapshot, _ in taken), _Process(mappings, vdso, path_of))
    calls = last = None
    for (snapshot, code), (native, quality, labels) in zip(taken, stacks, strict=True):
        registers = snapshot.native.registers
        if calls:
            _follow(calls, *last, registers)
        elif quality is Quality.EXACT and ".py:" in labels[-1]:
            calls = _calls(native.frames)
        last = int.from_bytes(code, "little"), registers
        if calls:
            shown, true = ([to for _, to in each] for each in (_calls(native.frames), calls))
            is_true = shown == true[len(true) - len(shown) if native.cut else 0 :]
            leaf = native.frames[-1].location
            yield Step(is_true, quality, labels, f"{leaf.library}+{leaf.offset:#x}")
