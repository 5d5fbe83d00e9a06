"""Find the code that is leaving its callers behind: the end of a throw, and longjmp.

To reach a handler, libgcc copies the handler's registers and return address over those that its
own frame has saved. Its unwind data does not say so, and would lead to callers that never were.
"""

from __future__ import annotations

import re
from collections import defaultdict

from gdbprof.arch import Architecture
from gdbprof.model.rules import Formula, Rule

_CALLS_BACK = 2  # the copying, and then a hook for debuggers
_SWITCHING = re.compile(r"_*(?:longjmp(?:_chk|_cancel)?|(?:set|swap)context)")
_UNDESCRIBED = re.compile(r"\w*_jumpto|.*::jumpto|_U\w+_setcontext")  # both libunwinds


def may_install_handler(rule: Rule, arch: Architecture) -> bool:
    """True if the function saves the exception registers, as only handler installers do."""
    return not rule.is_signal and {n for n, _ in rule.changes} >= set(arch.exception_registers)


def overwritten_code(listing: list[tuple[int, str]], arch: Architecture) -> list[range]:
    """The instructions from the copying to the jump, found by walking back from the jump.

    The ranges count from the start of the function.
    """
    numbers = {address: number for number, (address, _) in enumerate(listing)}
    sources = defaultdict(list)
    for number, (_, text) in enumerate(listing):
        if arch.falls_through(text):
            sources[number + 1].append(number)
        for target in arch.branch_targets([text]):
            if target in numbers and not arch.is_call(text):
                sources[numbers[target]].append(number)
    jumps = [number for number, (_, text) in enumerate(listing) if arch.enters_handler(text)]
    found = {number + step for number in jumps for step in range(3)}
    waiting, seen = [(number, 0) for number in jumps], set()
    while waiting:
        number, calls = state = waiting.pop()
        if state not in seen:
            seen.add(state)
            found.add(number)
            calls += arch.is_call(listing[number][1])
            waiting += [(source, calls) for source in sources[number] if calls < _CALLS_BACK]
    starts = [address - listing[0][0] for address, _ in listing]
    starts += [start + arch.longest_call for start in starts[-1:]]
    return [range(starts[n], starts[n + 1]) for n in sorted(found) if n < len(listing)]


def is_jumping(name: str, rule: Rule, arch: Architecture) -> bool:
    """True if the function is mid-jump, when its unwind data names the destination as caller."""
    if _UNDESCRIBED.fullmatch(name):
        return True
    formulas = dict(rule.changes)
    sp, pc = formulas.get(arch.sp), formulas.get(arch.pc)
    if rule.is_signal or sp is None or pc is None or sp.register in (arch.sp, arch.fp):
        return False
    if sp == Formula(arch.syscall_arguments[0], (0,)):  # the buffer that longjmp was given
        return True
    return (len(pc.offsets) == 1 and pc.register != arch.link) or bool(_SWITCHING.fullmatch(name))
