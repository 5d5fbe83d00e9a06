"""Read gdb's disassembly of aarch64, where the first operand is the one written."""

from __future__ import annotations

import re
from functools import lru_cache

from gdbprof.model.instructions import Assign, Effect, Flow, Instruction, Load, Store
from gdbprof.model.memory import WORD

REGISTERS = (*(f"x{number}" for number in range(31)), "sp", "pc")
_WHOLE = {name: index for index, name in enumerate(REGISTERS[:-1])}
_OWNERS = _WHOLE | {f"w{number}": number for number in range(31)} | {"wsp": _WHOLE["sp"]}
_SIZES = {"b": 1, "h": 2, "s": 4, "w": 4, "d": 8, "x": 8, "q": 16}
_LARGEST_STORE = 64  # bytes: four vector registers
_OPERANDS = re.compile(r"(?:\[[^]]*\]|\{[^}]*\}|[^,\s])(?:\[[^]]*\]|[^,])*")
_PLACE = re.compile(r"\[(x\d+|sp)(?:, #(-?\w+))?(, [^]]*)?\](!?)")
_BRANCHES = re.compile(r"bc?\.\w+|[ct]bn?z")
_STOPS = re.compile(r"brk|udf|hlt|eret\w*|\.\w+")
# Signing a return address changes only bits that the unwinder takes off again.
_READS_ONLY = re.compile(
    r"c?cm[pn]|tst|prf\w+|msr|sys|[di]c|rmif|setf\d+|cterm\w+|wf[ei]t|(?:pac|aut)i[ab]\w*|xpac\w+"
)
_EXCLUSIVE_STORES = re.compile(r"stl?x[rp][bh]?")
_ATOMICS = re.compile(r"(?:ld(?:add|clr|eor|set|[su]m(?:ax|in))|swp|cas)\w*")


@lru_cache(maxsize=1 << 14)
def decode(text: str) -> Instruction:
    mnemonic, *rest = re.split("//|[<;]", text)[0].split(maxsplit=1) or [".inst"]
    operands = [each.strip() for each in _OPERANDS.findall("".join(rest))]
    if _STOPS.fullmatch(mnemonic):
        return Instruction(Flow.STOP)
    if mnemonic.startswith("ret"):
        return Instruction(Flow.RETURN if operands in ([], ["x30"]) else Flow.JUMP)
    target = int(operands[-1], 16) if operands and operands[-1].startswith("0x") else None
    if mnemonic == "bl" or mnemonic.startswith("blr"):
        return Instruction(Flow.CALL, (), target)
    if mnemonic in ("b", "br") or mnemonic.startswith("bra"):
        return Instruction(Flow.JUMP, (), target)
    if _BRANCHES.fullmatch(mnemonic):
        return Instruction(Flow.BRANCH, (), target)
    return Instruction(Flow.NEXT, tuple(_effects(mnemonic, operands)))


def _effects(mnemonic: str, operands: list[str]) -> list[Effect]:
    if mnemonic == "svc":
        return [Assign(0)]
    if not operands or _READS_ONLY.fullmatch(mnemonic):
        return []
    if mnemonic.startswith(("cpy", "set")) and operands[0].endswith("!"):  # memcpy and memset
        return _overwritten([each.strip("[]!") for each in operands])
    for at, operand in enumerate(operands):
        if place := _PLACE.fullmatch(operand):
            return _transfer(mnemonic, operands[:at], place, operands[at + 1 :])
    return [copy] if (copy := _copy(mnemonic, operands)) else _overwritten(operands[:1])


def _copy(mnemonic: str, operands: list[str]) -> Assign | None:
    """The effect of copying a whole register, maybe with a constant added."""
    if len(operands) < 2 or not {*operands[:2]} <= _WHOLE.keys():
        return None
    register, source, rest = _WHOLE[operands[0]], _WHOLE[operands[1]], operands[2:]
    if mnemonic == "mov":
        return Assign(register, source)
    if mnemonic in ("add", "sub") and rest[0][0] == "#" and rest[1:] in ([], ["lsl #12"]):
        amount = int(rest[0][1:], 0) << 12 * len(rest[1:])
        return Assign(register, source, amount if mnemonic == "add" else -amount)
    return None


def _transfer(
    mnemonic: str, values: list[str], place: re.Match[str], after: list[str]
) -> list[Effect]:
    """An indexed operand is taken to stay within its own array."""
    base, offset, is_plain = _WHOLE[place[1]], int(place[2] or "0", 0), not place[3]
    effects: list[Effect] = []
    if _ATOMICS.fullmatch(mnemonic):
        results = values[: len(values) // 2] if mnemonic.startswith("cas") else values[1:]
        effects = [Store(None, base, offset, WORD * len(results)), *_overwritten(results)]
    elif _EXCLUSIVE_STORES.fullmatch(mnemonic):
        effects = [Store(None, base, offset, WORD * len(values[1:])), *_overwritten(values[:1])]
    elif mnemonic.startswith("st"):
        for number, value in enumerate(values if is_plain else ()):
            size = {"b": 1, "h": 2}.get(mnemonic[-1]) or _SIZES.get(value[0], _LARGEST_STORE)
            source = _WHOLE.get(value) if mnemonic in ("str", "stur", "stp") else None
            effects.append(Store(source, base, offset + number * size, size))
    elif mnemonic in ("ldr", "ldur", "ldp") and is_plain and {*values} <= _WHOLE.keys():
        loads = [Load(_WHOLE[value], base, offset + n * WORD) for n, value in enumerate(values)]
        effects += sorted(loads, key=lambda load: load.register == base)
    else:
        effects = _overwritten(values)
    if after and not after[0].startswith("#"):
        return [*effects, Assign(base)]
    if after or place[4]:
        return [*effects, Assign(base, base, int(after[0][1:], 0) if after else offset)]
    return effects


def _overwritten(operands: list[str]) -> list[Effect]:
    return [Assign(_OWNERS[each]) for each in operands if each in _OWNERS]
