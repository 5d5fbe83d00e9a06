"""Execute a plan in Python, where the C library is missing or cannot read the target.

This mirrors look.c and copy.c, except that it never stops a thread.
"""

from __future__ import annotations

import bisect

from gdbprof.arch import host_architecture
from gdbprof.engines.capture.plan import (
    SAME_SWITCH,
    Capture,
    Look,
    Observer,
    Place,
    Plan,
)
from gdbprof.linux.threads import LiveThread
from gdbprof.model.chains import FrameChain, StackExtent
from gdbprof.model.memory import PAGE, SPAN, WORD, Memory, whole_words

_HEADER, _LONGEST_MEMBER = 96, 1 << 16  # bytes of a code object's string
_ADDRESS_LIMIT = 1 << 56


def look_at(thread: LiveThread, observer: Observer) -> Look:
    """Read a thread's state from /proc. Raises OSError once the thread has ended."""
    runs, line = thread.run_count(), thread.sleep_line()
    if observer.cpu < 0:
        return Look(runs, line)
    theirs, sleeps = thread.switches()
    gap = -1 if min(theirs, observer.last_switch) < 0 else abs(theirs - observer.last_switch)
    is_here = gap == 0
    if gap and (not line or 0 < gap <= SAME_SWITCH):
        stat = thread.stat()
        is_here = stat.cpu == observer.cpu and (bool(line) or stat.state == "R")
    return Look(runs, line, observer.cpu, is_here, gap, observer.delay, sleeps)


def capture(plan: Plan, thread: LiveThread, memory: Memory, observer: Observer) -> Capture:
    """Execute a plan. Raises OSError once the thread has ended."""
    look = look_at(thread, observer)
    if (look.line, look.runs) == plan.known:
        return Capture(look, is_unmoved=True)
    if observer.cpu >= 0 and not (look.line or look.is_here):
        return Capture(look)
    switch = plan.event.last_switch() if plan.event else None
    sp = int(look.line.split()[-2], 16) if look.line else 0
    if switch and not look.line:
        arch = host_architecture()
        sp = switch.registers[arch.registers[arch.sp]]
    pages, place, depth = copy_memory(plan, memory, sp)
    return Capture(look, thread.run_count() == look.runs, pages, place, depth, switch)


def copy_memory(
    plan: Plan, memory: Memory, sp: int
) -> tuple[dict[int, bytes | memoryview], Place, int]:
    """Returns the pages, the thread's place and its depth. `sp` is zero if it is not known."""
    pages = _Pages(memory)
    for start, size in SPAN.iter_unpack(plan.spans):
        pages.fetch(start, size)
    if sp and plan.stack:
        pages.fetch(sp - plan.stack.red_zone, _stack_size(plan.stack, sp) + plan.stack.red_zone)
    chain, frames, position = plan.chain, list[int](), (0, 0)
    if chain:
        for head in chain.heads:
            frames += _copy_chain(pages, chain, head)
    if chain and frames:
        at = frames[0] + chain.position
        position = pages.word(frames[0] + chain.code), pages.value(at, chain.position_size) or 0
    tests = [pages.value(address, size) == value for address, size, value in plan.gil]
    return pages.content, Place(bool(tests) and all(tests), *position), len(frames)


class _Pages:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.content: dict[int, bytes | memoryview] = {}

    def fetch(self, start: int, size: int) -> None:
        content, page, end = self.content, start & -PAGE, start + size
        failures = 0
        while 0 <= page < min(end, _ADDRESS_LIMIT) and failures < 2:
            stop = page
            while stop < end and stop not in content:
                stop += PAGE
            found = memoryview(self._memory.read_some(page, stop - page))
            for at in range(0, len(found) & -PAGE, PAGE):
                content[page + at] = found[at : at + PAGE]
            page += len(found) & -PAGE
            if page < stop:
                content[page], failures = b"", 1 if found else failures + 1
            page += PAGE

    def value(self, address: int, size: int) -> int | None:
        page, at = address & -PAGE, address % PAGE
        if page not in self.content or at + size > PAGE:
            self.fetch(address, size)
        data = bytes(self.content.get(page, b"")[at : at + size])
        if data and len(data) < size:
            data += self.content.get(page + PAGE, b"")[: size - len(data)]
        return int.from_bytes(data, "little") if len(data) == size else None

    def word(self, address: int) -> int:
        """Unreadable memory counts as a null pointer, which ends a walk."""
        return self.value(address, WORD) or 0


def _stack_size(stack: StackExtent, sp: int) -> int:
    if stack.low <= sp < stack.high:
        return min(stack.high - sp, stack.max_stack)
    if 0 < stack.thread_pointer - sp < stack.max_stack:
        return stack.thread_pointer - sp
    return min(stack.foreign_stack, stack.max_stack)


def _copy_chain(pages: _Pages, chain: FrameChain, head: int) -> list[int]:
    """Returns the addresses of the frames, innermost first."""
    frames: dict[int, None] = {}
    frame, codes = _innermost_frame(pages, chain, head), set()
    while frame and frame not in frames and len(frames) < chain.limit:
        pages.fetch(frame + chain.start, chain.size)
        if (code := pages.value(frame + chain.code, WORD)) is None:
            break
        if not chain.skipped_flags >> (pages.value(frame + chain.flag, 1) or 0) & 1:
            codes.add(code & chain.code_mask)
        frames[frame], frame = None, pages.word(frame + chain.link)
    settled = whole_words(chain.settled)
    for code in filter(None, codes):
        if (at := bisect.bisect_left(settled, code)) == len(settled) or settled[at] != code:
            _copy_code(pages, chain, code)
    return list(frames)


def _innermost_frame(pages: _Pages, chain: FrameChain, head: int) -> int:
    anchor = first = pages.word(head)
    if chain.hop < 0 or not first:
        return first
    seen: set[int] = set()
    while anchor and anchor not in seen and len(seen) < chain.limit:
        seen.add(anchor)
        pages.fetch(anchor + chain.hop, WORD)
        anchor = pages.word(anchor + chain.hop_link)
    return pages.word(first + chain.hop)


def _copy_code(pages: _Pages, chain: FrameChain, code: int) -> None:
    """A code object may be freed as soon as the thread resumes, and so may its strings."""
    pages.fetch(code, chain.code_size)
    for offset in chain.members:
        member = pages.word(code + offset)
        if member and (length := pages.word(member + chain.length)) < _LONGEST_MEMBER:
            pages.fetch(member, _HEADER + length)
