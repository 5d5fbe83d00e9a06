"""Find the code that is leaving its callers behind: the end of a throw, and longjmp.

To reach a handler, libgcc copies the handler's registers and return address over those that its
own frame has saved. Its unwind data does not say so, and would lead to callers that never were.
"""

from __future__ import annotations

import re
from collections import defaultdict

from gdbprof.arch import x86_64 as cpu
from gdbprof.model.rules import Rule

_CALLS_BACK = 2  # the copying, and then a hook for debuggers
_SWITCHING = re.compile(r"_*(?:longjmp(?:_chk|_cancel)?|(?:set|swap)context)")
_UNDESCRIBED = re.compile(r"\w*_jumpto|.*::jumpto|_U\w+_setcontext")  # both libunwinds


def may_install_handler(rule: Rule) -> bool:
    """Only such a function saves the registers in which a handler gets the exception."""
    return not rule.is_signal and {n for n, _ in rule.changes} >= set(cpu.EXCEPTION_REGISTERS)


def overwritten_code(listing: list[tuple[int, str]]) -> list[range]:
    """The instructions from the copying to the jump, found by walking back from the jump.

    The ranges count from the start of the function.
    """
    numbers = {address: number for number, (address, _) in enumerate(listing)}
    sources = defaultdict(list)
    for number, (_, text) in enumerate(listing):
        if cpu.falls_through(text):
            sources[number + 1].append(number)
        for target in cpu.branch_targets([text]):
            if target in numbers and not cpu.is_call(text):
                sources[numbers[target]].append(number)
    jumps = [number for number, (_, text) in enumerate(listing) if cpu.enters_handler(text)]
    found = {number + step for number in jumps for step in range(3)}
    waiting, seen = [(number, 0) for number in jumps], set()
    while waiting:
        number, calls = state = waiting.pop()
        if state not in seen:
            seen.add(state)
            found.add(number)
            calls += cpu.is_call(listing[number][1])
            waiting += [(source, calls) for source in sources[number] if calls < _CALLS_BACK]
    starts = [address - listing[0][0] for address, _ in listing]
    starts += [start + cpu.LONGEST_CALL for start in starts[-1:]]
    return [range(starts[n], starts[n + 1]) for n in sorted(found) if n < len(listing)]


def is_jumping(name: str, rule: Rule) -> bool:
    """Midway, the unwind data of these functions names the destination as their caller."""
    if _UNDESCRIBED.fullmatch(name):
        return True
    formulas = dict(rule.changes)
    sp, pc = formulas.get(cpu.SP), formulas.get(cpu.PC)
    if rule.is_signal or sp is None or pc is None or sp.register in (cpu.SP, cpu.FP):
        return False
    return len(pc.offsets) == 1 or bool(_SWITCHING.fullmatch(name))
