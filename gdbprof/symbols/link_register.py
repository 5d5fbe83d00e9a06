"""Find the places at which unwind data is wrong on a processor with a link register.

Exceptions need it only at calls, so some of it is right only there. Where the instructions around
an address contradict it, the rule is derived from them instead.
"""

from __future__ import annotations

from collections.abc import Callable

from gdbprof.elf.file import ElfFile
from gdbprof.model.rules import Formula, Rule
from gdbprof.symbols.machine_code import MachineCode

_AROUND = 96  # bytes: a stub, a prologue or an epilogue


def misleads(
    elf: ElfFile,
    code: MachineCode,
    rule_at: Callable[[int], Rule | None],
    address: int,
    function: range,
    rule: Rule,
) -> bool:
    arch = elf.arch
    if (top := _top(rule, arch.sp)) is None:
        return False
    if rule.is_signal:  # before Linux 5.8, the vDSO's leaves out the interrupted function
        return len(top.offsets) == 1
    if address % arch.longest_instruction:  # the last byte of a call
        return False
    if _stub(elf, address):  # in `clone`, it is right only for the parent
        return True
    # libffi's assembly builds its frame inside its caller's.
    if top.register != arch.fp and code.disputes(address, function, top):
        return True
    # Before version 15, LLVM describes a prologue only at its end, and no way out of a function.
    if arch.pc in dict(rule.saved) and arch.hides_caller(elf.read, address):
        return True
    start = max(function.start, address - _AROUND)
    back = arch.last_change(elf.read(start, address - start), top.register)
    earlier = rule_at(address - back) if back else None
    return earlier is not None and _top(earlier, arch.sp) == top


def is_signal_return(elf: ElfFile, address: int) -> bool:
    """True at the kernel's signal return stub, which has no unwind data, or one byte before it."""
    stub = _stub(elf, address + -address % elf.arch.longest_instruction)
    return elf.arch.link is not None and stub is not None and stub.is_signal


def _stub(elf: ElfFile, address: int) -> Rule | None:
    return elf.arch.stub_rule(elf.read(address - _AROUND, 2 * _AROUND), _AROUND)


def _top(rule: Rule, sp: int) -> Formula | None:
    """The formula for the caller's stack pointer."""
    return None if rule.is_outermost else dict(rule.changes).get(sp, Formula(sp, (0,)))
