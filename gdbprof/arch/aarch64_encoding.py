"""The few aarch64 instructions that are recognised by their bits, where no gdb is at hand."""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gdbprof.model.instructions import Reference

SIZE = 4  # bytes
FP, LINK, SP = 29, 30, 31
SVC, RET, NOP = 0xD4000001, 0xD65F03C0, 0xD503201F
_NEAR = 4096  # bytes between an `adrp` and the `add` that completes its address
# By an instruction's last byte.
_MAY_REFER = re.compile(
    rb"[\x10\x30\x50\x70\x90\xb0\xd0\xf0\x14-\x17\x94-\x97\x54\x34-\x37\xb4-\xb7]"
)
_MAY_ADD = re.compile(rb"\x91")


def words(code: bytes) -> Sequence[int]:
    return memoryview(code)[: len(code) & -SIZE].cast("I")


def _signed(value: int, bits: int) -> int:
    return (value & (1 << bits) - 1) - ((value & 1 << bits - 1) << 1)


def is_hint(word: int) -> bool:
    """`nop`, `bti`, and the signing of return addresses."""
    return word & 0xFFFFF01F == NOP


def is_call(word: int) -> bool:
    return word >> 26 == 0x25 or is_indirect_call(word)


def is_indirect_call(word: int) -> bool:
    return word & 0xFEFF0000 == 0xD63F0000


def ends_block(word: int) -> bool:
    """A jump or a return, after which the next instruction does not run."""
    return word >> 26 == 0x05 or word & 0xFEBF0000 == 0xD61F0000


def is_return(word: int) -> bool:
    return word in (RET, 0xD65F0BFF, 0xD65F0FFF)  # the last two check a signature


def sets_syscall(number: int) -> int:
    """`mov x8, #number`"""
    return 0xD2800008 | number << 5


def branch_distance(word: int) -> int | None:
    """The distance of a direct call or jump, with or without a condition."""
    if word >> 26 & 0x1F == 0x05:
        return _signed(word, 26) * SIZE
    if word >> 24 == 0x54 or word >> 25 & 0x3F == 0x1A:
        return _signed(word >> 5, 19) * SIZE
    return _signed(word >> 5, 14) * SIZE if word >> 25 & 0x3F == 0x1B else None


def made_address(word: int, address: int) -> int | None:
    """The address that `adr` makes, or the page that `adrp` makes."""
    if word >> 24 & 0x1F != 0x10:
        return None
    distance = _signed(word >> 3 & -4 | word >> 29 & 3, 21)
    return (address & -4096) + (distance << 12) if word >> 31 else address + distance


def added(word: int) -> int | None:
    """The constant of `add xN, xM, #constant`."""
    return word >> 10 & 0xFFF if word >> 22 == 0x244 else None


def loaded_offset(word: int) -> int | None:
    """The constant of `ldr xN, [xM, #constant]`."""
    return (word >> 10 & 0xFFF) * 8 if word >> 22 == 0x3E5 else None


def destination(word: int) -> int:
    return word & 31


def base(word: int) -> int:
    return word >> 5 & 31


def is_offsetting(word: int) -> bool:
    """`add` or `sub` of a constant, which is also how `sp` is copied."""
    return word & 0xBF800000 == 0x91000000


def transferred(word: int) -> tuple[bool, tuple[int, ...]]:
    """Whether it loads, and the whole registers that it loads or stores."""
    is_load = bool(word >> 22 & 1)
    if word & 0xFE000000 == 0xA8000000:
        return is_load, (destination(word), word >> 10 & 31)
    return is_load, (destination(word),) if word & 0xFE800000 == 0xF8000000 else ()


def moves(word: int, register: int) -> bool:
    """True if the instruction changes `sp` or `fp` as prologues and epilogues do."""
    if is_offsetting(word) or word & 0xBFE00000 == 0x8B200000:  # the latter adds a register
        return destination(word) == register and (base(word), added(word)) != (register, 0)
    if register != SP:
        is_load, registers = transferred(word)
        return is_load and register in registers
    writes_back = word & 0x3A800000 == 0x28800000 or word & 0x3B200400 == 0x38000400
    return writes_back and base(word) == SP


def references(code: bytes, address: int) -> Iterator[tuple[Reference, int, int]]:
    all_words, last_bytes = words(code), code[SIZE - 1 :: SIZE]
    pages: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # by register
    for found in _MAY_REFER.finditer(last_bytes):
        word, at = all_words[found.start()], address + found.start() * SIZE
        if (distance := branch_distance(word)) is not None:
            yield Reference.CALL if is_call(word) else Reference.JUMP, at + SIZE, at + distance
        elif (made := made_address(word, at)) is not None and word >> 31:
            pages[destination(word)].append((at, made))
        elif made is not None:
            yield Reference.ADDRESS, at + SIZE, made
    for found in _MAY_ADD.finditer(last_bytes):
        word, at = all_words[found.start()], address + found.start() * SIZE
        if (constant := added(word)) is not None and (own := pages.get(base(word))):
            index = bisect.bisect(own, (at, 0))
            for source, page in own[max(index - 2, 0) : index + 1]:
                if abs(source - at) < _NEAR:
                    yield Reference.ADDRESS, at + SIZE, page + constant
