"""Set the rules that are derived from instructions beside those of the hidden unwind data."""

import contextlib
import random
from collections import Counter

from gdbprof.derivation.tracking import distance
from gdbprof.elf.file import open_elf, open_regular
from gdbprof.elf.symbol_index import SymbolIndex
from gdbprof.elf.unwind_index import UnwindIndex
from gdbprof.gdb.resolver import Resolver
from gdbprof.gdb.symbol_gdb import Binary
from gdbprof.model.instructions import Flow
from gdbprof.model.rules import Formula
from gdbprof.symbols.machine_code import MachineCode
from gdbprof.symbols.plt import Plt

PER_FUNCTION = 8


def places(elf, index, resolver, chance):
    """Random instructions and return addresses of random functions, less the padding."""
    text = elf.sections[".text"]
    for _ in range(1_000_000):
        function = index.function_at(text.address + chance.randrange(text.size))
        if function is None or len(function) > 20_000:
            continue
        found, is_padding = [], False
        listing = resolver.disassemble(elf.read(function.start, len(function)), function.start)
        for start, end, instruction in listing:
            is_padding &= instruction.flow is Flow.NEXT and _is_nop(elf.read(start, end - start))
            found += [(start, True)] * (not is_padding and not _follows_call(found, start))
            found += [(end, False)] * (instruction.flow is Flow.CALL)
            is_padding |= instruction.flow not in (Flow.NEXT, Flow.BRANCH)
        yield from chance.sample(found, min(len(found), PER_FUNCTION))


def _is_nop(code):
    return code.lstrip(b"\x66\x2e").startswith((b"\x90", b"\x0f\x1f", b"\x1f\x20\x03\xd5"))


def _follows_call(found, address):
    """If that call never returns, the next instruction may never run."""
    return found[-1:] == [(address, False)]


def changes_of(arch, rule):
    return {arch.sp: Formula(arch.sp, (0,)), **dict(rule.changes)}


def verdict(arch, derived, truth, frame_size):
    """Two formulas can be compared if they start from the same register."""
    ours, theirs = changes_of(arch, derived), changes_of(arch, truth)
    if theirs[arch.sp].register == arch.sp and frame_size is not None:
        if theirs[arch.sp] != Formula(arch.sp, (frame_size,)):
            return "wrong"
        if ours[arch.sp].register != arch.sp:
            return "right"
    if (apart := distance(ours[arch.sp], theirs[arch.sp])) is None:
        return "other base"
    for number in arch.pc, *arch.callee_saved:
        one, other = ours.get(number), theirs.get(number)
        is_in_memory = one and other and len(one.offsets) == len(other.offsets) == 2
        apart |= bool(is_in_memory and one.register == other.register and one != other)
    return "wrong" if apart else "right"


def differences(arch, derived, truth):
    ours, theirs = changes_of(arch, derived), changes_of(arch, truth)
    return "; ".join(
        f"{arch.registers[n]} is {ours[n] and tuple(ours[n])}, not {theirs[n] and tuple(theirs[n])}"
        for n in ours.keys() & theirs.keys()
        if ours[n] != theirs[n]
    )


def compare(path, count, is_stripped=False):
    elf, outcomes, wrong, seen = open_elf(open_regular(str(path))), Counter(), [], set()
    with contextlib.closing(Resolver(elf.arch, "gdb")) as resolver, contextlib.closing(elf):
        index, symbols = UnwindIndex(elf), SymbolIndex(*[elf] * (not is_stripped))
        plt, no_unwind_data = Plt(elf, symbols), (lambda address: None, lambda function: False)
        code = MachineCode(elf, symbols, plt, resolver.disassemble, *no_unwind_data)
        for place in places(elf, index, resolver, random.Random(1)):
            if len(seen) >= count:
                break
            pc, interrupted = place
            truth = resolver.describe(Binary(elf, None), pc - (not interrupted))[1]
            if place in seen or truth is None or truth.is_outermost or truth.is_signal:
                continue
            seen.add(place)
            derived = code.deriver.derive(*place)
            outcome = "not derived"
            if derived and not derived.rule.is_outermost:
                outcome = verdict(elf.arch, derived.rule, truth, code.deriver.frame_size(*place))
            outcomes[outcome] += 1
            if outcome == "wrong":
                how = "at" if interrupted else "returning to"
                apart = differences(elf.arch, derived.rule, truth)
                wrong.append(f"{how} {pc:#x}, {derived.evidence.value}: {apart}")
    return outcomes, wrong
