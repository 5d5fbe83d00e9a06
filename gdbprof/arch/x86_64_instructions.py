"""Read gdb's disassembly of x86-64, in AT&T syntax, where the last operand is the one written."""

from __future__ import annotations

import re
from functools import lru_cache

from gdbprof.model.instructions import Assign, Effect, Flow, Instruction, Load, Store
from gdbprof.model.memory import WORD

REGISTERS = (
    *("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp"),
    *("r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip"),
)
_SP, _FP = map(REGISTERS.index, ("rsp", "rbp"))
_WHOLE = {f"%{name}": index for index, name in enumerate(REGISTERS[:-1])}


def _parts(name: str) -> dict[str, int]:
    """The names of a register and of its parts, with their sizes."""
    if name[2].isdigit():
        return {name: 8, f"{name}d": 4, f"{name}w": 2, f"{name}b": 1}
    stem = name[2:]
    low = [f"%{stem[0]}l", f"%{stem[0]}h"] if stem[1] == "x" else [f"%{stem}l"]
    return {name: 8, f"%e{stem}": 4, f"%{stem}": 2, **dict.fromkeys(low, 1)}


_OWNERS = {part: index for name, index in _WHOLE.items() for part in _parts(name)}
_SIZES = {part: size for name in _WHOLE for part, size in _parts(name).items()}
_VECTOR_SIZES = {"%xm": 16, "%ym": 32, "%zm": 64}
_PREFIXES = re.compile(
    r"(?:(?:lock|rep\w*|notrack|bnd|data16|addr32|[c-gs]s|rex[.\w]*|x(?:acquire|release)|\{\w+\})\s+)*"
)
_OPERANDS = re.compile(r"(?:[^,(]|\([^)]*\))+")
_PLACE = re.compile(r"(-?0x[0-9a-f]+)?\((%\w+)\)(?:\{.*)?")
_READS_ONLY = re.compile(
    r"(?:cmp|test|bt|i?mul|i?div)[bwlq]?|nop\w*|prefetch\w*|clflush\w*|clwb|v?ldmxcsr|ldtilecfg"
    r"|f(?:i?(?:ld|add|sub|mul|div|com)|rstor|xrstor)\w*|xrstor\w*|rdssp\w*|incssp\w*"
)
_SCALAR_STORE = re.compile(r"v?(?:mov(?:s[sdh]|[dq]|[lh]p[sd])|pextr\w|extractps)")
# Registers that are written without being the last operand.
_IMPLICIT = [
    (re.compile(mnemonics), tuple(Assign(REGISTERS.index(name)) for name in names.split()))
    for mnemonics, names in [
        (r"i?div\w?|mul[bwlq]?|rdtsc|rdpmc|rdpkru|xgetbv|cmpxchg(?:8|16)b", "rax rdx"),
        (r"c(?:btw|wtl|ltq)|cmpxchg\w?|lahf|xlat\w?|xbegin", "rax"),
        (r"c(?:wtd|ltd|qto)", "rdx"),
        (r"cpuid", "rax rbx rcx rdx"),
        (r"rdtscp", "rax rcx rdx"),
        (r"syscall|int", "rax rcx r11"),
        (r"(?:movs|cmps|stos|lods|scas)[bwlq]?", "rax rcx rsi rdi"),
        (r"loop\w*|v?pcmp[ei]stri\w?", "rcx"),
    ]
]
_STOPS = re.compile(
    r"ud[012]\w?|hlt|int3|l(?:ret|jmp|call)\w?|iret\w?|enter\w?|(?:push|pop)(?:2p?|f?w)"
)


@lru_cache(maxsize=1 << 14)
def decode(text: str) -> Instruction:
    bare = _PREFIXES.sub("", text.partition("#")[0].partition("<")[0].strip(), count=1)
    mnemonic, _, rest = bare.partition(" ")
    operands = _OPERANDS.findall(rest.strip())
    if "(bad)" in text or mnemonic.startswith(".") or _STOPS.fullmatch(mnemonic):
        return Instruction(Flow.STOP)
    if mnemonic in ("ret", "retq"):
        return Instruction(Flow.STOP if operands else Flow.RETURN)
    implicit = next((found for names, found in _IMPLICIT if names.fullmatch(mnemonic)), ())
    if not mnemonic.startswith(("j", "call", "loop", "xbegin")):
        return Instruction(Flow.NEXT, (*implicit, *_effects(mnemonic, operands)))
    target = int(operands[0], 16) if operands and operands[0].startswith("0x") else None
    if mnemonic.startswith("call"):
        return Instruction(Flow.CALL, (), target)
    if not mnemonic.startswith("jmp"):
        return Instruction(Flow.BRANCH, implicit, target)
    return Instruction(Flow.TAIL_CALL if rest.endswith("(%rip)") else Flow.JUMP, (), target)


def _effects(mnemonic: str, operands: list[str]) -> list[Effect]:
    first, last = (operands[0], operands[-1]) if operands else ("", "")
    if mnemonic.startswith("push"):
        return [Store(_WHOLE.get(first), _SP, -WORD, WORD), Assign(_SP, _SP, -WORD)]
    if mnemonic in ("pop", "popq", "popp", "popf", "popfq"):
        if last in _WHOLE and _WHOLE[last] != _SP:
            return [Load(_WHOLE[last], _SP, 0), Assign(_SP, _SP, WORD)]
        return [Assign(_SP, _SP, WORD), *_overwritten(last, WORD)]
    if mnemonic.startswith("leave"):
        return [Assign(_SP, _FP, WORD), Load(_FP, _FP, 0)]
    if _READS_ONLY.fullmatch(mnemonic) and not (mnemonic.startswith("imul") and operands[1:]):
        return [Assign(0), Assign(REGISTERS.index("rdx"))] if mnemonic.startswith("imul") else []
    if len(operands) == 2 and (copy := _copy(mnemonic, first, last)):
        return [copy]
    if mnemonic.startswith(("xchg", "xadd", "mulx")) or mnemonic.endswith("xadd"):
        return [each for operand in operands[-2:] for each in _overwritten(operand, WORD)]
    return _overwritten(last, _size(mnemonic, operands))


def _copy(mnemonic: str, source: str, destination: str) -> Effect | None:
    """The effect of copying a whole register or word, maybe with a constant added."""
    register = _WHOLE.get(destination)
    if mnemonic == "mov" and source in _WHOLE:
        if register is not None:
            return Assign(register, _WHOLE[source])
        return Store(_WHOLE[source], *place, WORD) if (place := _place(destination)) else None
    if register is None:
        return None
    if mnemonic in ("mov", "lea") and (place := _place(source)):
        return (Load if mnemonic == "mov" else Assign)(register, *place)
    if mnemonic in ("add", "sub") and source.startswith("$"):
        amount = (int(source[1:], 16) + (1 << 63)) % (1 << 64) - (1 << 63)
        return Assign(register, register, amount if mnemonic == "add" else -amount)
    return None


def _place(operand: str) -> tuple[int, int] | None:
    """An indexed operand is taken to stay within its own array."""
    found = _PLACE.fullmatch(operand)
    return (_WHOLE[found[2]], int(found[1] or "0", 16)) if found and found[2] in _WHOLE else None


def _overwritten(operand: str, size: int) -> list[Effect]:
    if operand in _OWNERS:
        return [Assign(_OWNERS[operand])]
    return [Store(None, *place, size)] if (place := _place(operand)) else []


def _size(mnemonic: str, operands: list[str]) -> int:
    """An upper bound on the bytes that an instruction writes."""
    source = operands[-2] if len(operands) > 1 else ""
    if _SCALAR_STORE.fullmatch(mnemonic):
        return 4 if mnemonic.endswith(("ss", "vd", "rd", "tps")) else WORD
    if mnemonic.startswith(("set", "fnst", "fst", "stmxcsr", "vstmxcsr")):
        return 1 if mnemonic[0] != "f" else 2 if mnemonic.endswith("w") else 10
    by_suffix = {"b": 1, "w": 2, "l": 4}.get(mnemonic[-1:], WORD)
    if mnemonic.startswith(("sh", "sa", "ro", "rc")):  # their source is only a count
        return by_suffix
    return _SIZES.get(source) or _VECTOR_SIZES.get(source[:3]) or by_suffix
