"""Read greenlet's own structures, for which wheels have no debug information.

In every release a greenlet has four words about its part of the C stack, then its innermost frame,
which is null while it runs. In 1.x they are members of the object. From 2.0 they are in a C++
object behind it, at offsets that a thread's main greenlet shows: its stack ends at -1, and its last
members are itself and its thread's state. A read checks that all of it fits together.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gdbprof.arch import Architecture
from gdbprof.cpython.frame_groups import Chain
from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.stack import StackReader
from gdbprof.model.memory import WORD, Unreadable, whole_words

GREENLET = "greenlet.greenlet"
MAX_FRAMES = 5_000  # of a greenlet that is not running
_ENDLESS = (1 << 64) - 1
_IMPLEMENTATION = 2  # in words after the header, from 2.0
_OLD_PARENT, _OLD_THREAD, _OLD_FRAME = 5, 6, 7  # likewise, in 1.x
_OLD_CURRENT_KEY = "__greenlet_ts_curkey"
_OLD_STATICS = 4096  # bytes after the type object, in which the library's other variables lie
_MAIN_WORDS = 64
_TLS_TABLE = 4096  # bytes of a thread's table of thread-local blocks
_TLS_WORDS = 2  # of greenlet's block


class Family(NamedTuple):
    """Where one thread's greenlets are found."""

    current: int  # the address of the pointer to the running one
    mark: int  # what each of them points at: the main greenlet, or in 1.x the thread state's dict
    stack_at: int = 0  # the rest is in words into the C++ object, and zero in 1.x
    frame_at: int = 0
    tail_at: int = 0  # where the members begin that differ between a main greenlet and others


class Greenlet(NamedTuple):
    parent: int  # zero for the main one
    is_active: bool  # it has started and not finished
    is_in_place: bool  # none of its C stack has been moved to the heap
    stack_end: int
    chain: Chain  # empty while it runs


def find_family(
    objects: Objects, arch: Architecture, kind: int, pointer: int, state: int
) -> Family | None:
    """Locate a thread's greenlets, given the greenlet type. None if it has not used any."""
    if objects.types.at(kind).size > objects.at["object.body"] + WORD * (_IMPLEMENTATION + 1):
        return _find_old(objects, kind, state)
    for local in _thread_locals(objects, arch, pointer):
        try:
            main, current = objects.words(local, 2)
            if objects.is_a(main, GREENLET) and objects.is_a(current, GREENLET):
                data = objects.memory.read_some(_implementation(objects, main), WORD * _MAIN_WORDS)
                words = list(whole_words(data))
                tail, stack = words.index(local) - 1, words.index(_ENDLESS) - 1
                if words[tail] == main and 0 < stack < tail:
                    has_context = objects.types.layout.version >= (3, 7)
                    return Family(local + WORD, main, stack, stack + 5 + has_context, tail)
        except (Unreadable, ValueError):
            continue
    return None


def _thread_locals(objects: Objects, arch: Architecture, pointer: int) -> Iterator[int]:
    """The first words of each library's thread-local block. Their table is the C library's dtv."""
    memory = objects.memory
    table, is_glibc = arch.tls_table(memory, pointer)
    # glibc's entries are two words, after their count. musl's are one, and the count is the first.
    size = 2 * WORD * objects.word(table - 2 * WORD) if is_glibc else WORD * objects.word(table)
    data = memory.read_some(table + WORD, min(size + WORD, _TLS_TABLE))
    for block in dict.fromkeys(whole_words(data)):
        if len(head := memory.read_some(block, WORD * _TLS_WORDS)) == WORD * _TLS_WORDS:
            yield from filter(None, memoryview(head).cast("Q"))


def _find_old(objects: Objects, kind: int, state: int) -> Family | None:
    """1.x keeps the running greenlet in one static variable, for the thread that last used it."""
    own = objects.field(state, "thread.dict")
    data = objects.memory.read_some(kind, _OLD_STATICS) if own else b""
    for index, word in enumerate(whole_words(data)):
        if objects.is_a(word, GREENLET):
            words = objects.words(word + objects.at["object.body"], _OLD_FRAME + 1)
            if words[0] and not words[_OLD_FRAME]:
                return Family(kind + WORD * index, own)
    return None


def current_of(objects: Objects, family: Family) -> int:
    current = objects.word(family.current)
    body = objects.at["object.body"]
    if not family.tail_at and objects.word(current + body + WORD * _OLD_THREAD) != family.mark:
        return dicts.by_name(objects, family.mark, _OLD_CURRENT_KEY)
    return current


def greenlet_with_mark(objects: Objects, family: Family, place: int) -> int:
    """The greenlet that has the family's mark at this address, or zero. `read` verifies it."""
    if not family.tail_at:
        return place - WORD * _OLD_THREAD - objects.at["object.body"]
    # Up to 3.0 its pointer to itself is just before the mark, and later just after the vtable.
    for itself, start in (-1, -family.tail_at - 1), (1 - family.tail_at, -family.tail_at):
        found = objects.word(place + WORD * itself)
        if (
            objects.is_a(found, GREENLET)
            and _implementation(objects, found) == place + WORD * start
        ):
            return found
    return 0


def read(objects: Objects, stacks: StackReader, family: Family, address: int) -> Greenlet:
    objects.expect(address, GREENLET)
    if family.tail_at:
        own = _implementation(objects, address)
        start, end, _, saved = objects.words(own + WORD * family.stack_at, 4)
        top = objects.word(own + WORD * family.frame_at)
        mark, parent = address, 0
        if address != family.mark:
            tail = own + WORD * family.tail_at
            mark, _, parent = objects.words(tail + WORD * (objects.word(tail) == address), 3)
    else:
        words = objects.words(address + objects.at["object.body"], _OLD_FRAME + 1)
        start, end, _, saved = words[:4]
        parent, mark, top = words[_OLD_PARENT], words[_OLD_THREAD], words[_OLD_FRAME]
    if not start:
        return Greenlet(parent, False, False, end, {})
    if mark != family.mark or bool(parent) == (end == _ENDLESS):
        raise Unreadable("no greenlet of this thread")
    chain = _chain(objects, stacks, top, range(start, start + saved)) if top else {}
    return Greenlet(parent, True, not saved, end, chain)


def _implementation(objects: Objects, address: int) -> int:
    return objects.word(address + objects.at["object.body"] + WORD * _IMPLEMENTATION)


def _chain(objects: Objects, stacks: StackReader, frame: int, overwritten: range) -> Chain:
    objects.expect(frame, "frame")
    if "frame.owner" in objects.at:
        frame = objects.field(frame, "frame_object.frame")
    chain: Chain = {}
    while frame:
        if frame in chain or frame in overwritten or len(chain) >= MAX_FRAMES:
            raise Unreadable("a greenlet's frames lead nowhere")
        raw = chain[frame] = stacks.read_frame(objects.memory, frame)
        frame = stacks.caller_of(raw)
    return chain
