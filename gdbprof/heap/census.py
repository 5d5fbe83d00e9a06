"""Take a census of a heap, and set it against the memory that the process has."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator

from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.objects.types import Types
from gdbprof.cpython.runtime import Runtime
from gdbprof.heap.answer import Arenas, Census, Change
from gdbprof.heap.holders import Tables
from gdbprof.heap.malloc import MallocHeaps
from gdbprof.heap.pages import Pages, Regions
from gdbprof.heap.pools import Pool, find_pools, objects_in, unmarked_objects
from gdbprof.heap.roots import Roots
from gdbprof.heap.subject import Resident, Subject
from gdbprof.heap.walk import Walk
from gdbprof.model.errors import GdbprofError
from gdbprof.model.memory import WORD, Unreadable

OLDEST, NEWEST = (3, 9), (3, 15)
_NEEDED = (
    *("interpreter.modules", "object.body", "thread.size", "frame.locals", "function.code"),
    *("type.size", "type.base", "type.members", "type.dict_offset", "type.shared_keys"),
    *("tuple.items", "list.items", "set.mask", "set.table", "builtin.self", "code.flags"),
    *("dict.keys", "dict.values", "keys.count", "keys.indices", "frame_object.line"),
)
_NEEDED_FROM_3_11 = ("generator.frame", "generator.state", "frame.object", "frame_object.frame")
_LEAST_CACHE, _AMPLE_CACHE = 8 << 20, 256 << 20  # bytes of the target's pages
_OWN_SIZE = 60 << 20  # roughly gdbprof's own size without that cache
_WORTH_SAYING = 20_000_000  # bytes


def take_census(
    subject: Subject,
    holders: str | None = None,
    limit: int = 20,
    on_progress: Callable[[int, int], None] = lambda done, expected: None,
) -> Census:
    """`holders` names the type whose paths are wanted, and is empty for those of every type.

    `on_progress` gets the objects so far and an estimate of all of them, which may be zero.
    """
    runtime = _runtime(subject)
    memory, layout = subject.memory, runtime.layout
    run_counts, resident = subject.run_counts(), subject.resident()
    objects = Objects(Types(memory, layout), runtime.stacks.strings)
    try:
        roots = Roots(runtime, objects)
    except Unreadable:
        raise GdbprofError(
            f"Python is not running in process {subject.pid}: it has no modules.",
            "Try again once it has started.",
        ) from None
    pools = find_pools(memory, layout, subject.anonymous)
    expected = sum(pool.used for pool in pools if pool.has_objects)
    pages = Pages(memory, Regions(subject.writable), _cache_size(subject))

    walk = Walk(
        objects, pages, roots, pools, holders is not None, lambda n: on_progress(n, expected)
    )
    walk.from_roots()
    in_pools = (unmarked_objects(pool, pages, walk.kinds, walk.marks) for pool in pools)
    heaps = MallocHeaps(pages, subject.mappings, subject.anonymous, pools)
    large = objects_in(heaps.sized_blocks(), pages, walk.kinds, walk.marks)
    walk.from_unreached(itertools.chain(roots.tracked(pages, walk.marks), large, *in_pools))

    tables = Tables(walk, objects)
    types = tables.types()
    census = Census(
        pid=subject.pid,
        command=subject.command,
        python=str(subject.interpreter.build),
        resident_bytes=resident.total if resident else None,
        anonymous_bytes=resident.anonymous if resident else None,
        count=sum(row.count for row in types),
        bytes=sum(row.bytes for row in types),
        arenas=_arenas(pools, runtime),
        malloc_free_bytes=heaps.free_bytes if heaps.is_known and resident else None,
        change=Change(True, 0, walk.lost, 0),
        findings=(),
        notes=(*subject.notes, *_notes(runtime, pools, heaps, resident)),
        types=types,
        holders=None if holders is None else tables.holders(holders, limit),
        variables=tables.variables(limit) if holders == "" else None,
    )
    if None in run_counts.values() or subject.run_counts() != run_counts:
        census = dataclasses.replace(census, change=_change(subject, pools, resident, walk.lost))
    if not memory.read_some(roots.metatype, WORD):
        raise GdbprofError(
            f"Process {subject.pid} ended or ran another program while its heap was read.",
            "Try again earlier in its run, or read a core of it with --core FILE.",
        )
    return dataclasses.replace(census, findings=tuple(findings(census)))


def _cache_size(subject: Subject) -> int:
    """Bytes of pages to cache. More is faster, but gdbprof must stay smaller than its target."""
    size = sum(map(len, subject.anonymous))
    return max(min((size - _OWN_SIZE) // 2, _AMPLE_CACHE), size // 5, _LEAST_CACHE)


def _runtime(subject: Subject) -> Runtime:
    build, runtime = subject.interpreter.build, subject.interpreter.runtime
    assert runtime is not None
    if not OLDEST <= build.version[:2] <= NEWEST:
        raise GdbprofError(
            f"Cannot read the heap of Python {build}.",
            "`gdbprof heap` reads {}.{} to {}.{}.".format(*OLDEST, *NEWEST)
            + " `gdbprof record --memory` shows which lines make a process grow.",
        )
    needed = [*_NEEDED, *(_NEEDED_FROM_3_11 if build.version >= (3, 11) else ())]
    if lacking := [field for field in needed if field not in runtime.layout]:
        raise GdbprofError(
            f"Cannot read the heap of Python {build}: its layout lacks {', '.join(lacking)}.",
            "Install its debug symbols, or make a layout with `gdbprof layout PYTHON -o FILE`.",
        )
    return runtime


def _arenas(pools: list[Pool], runtime: Runtime) -> Arenas | None:
    allocator = "mimalloc" if runtime.layout.free_threaded else "pymalloc"
    used = sum(pool.used * pool.block_size for pool in pools)
    return Arenas(allocator, sum(pool.size for pool in pools), used) if pools else None


def _change(subject: Subject, pools: list[Pool], resident: Resident | None, lost: int) -> Change:
    later = find_pools(subject.memory, _runtime(subject).layout, subject.resident_ranges())
    before, after = ({pool.start: pool.used for pool in each} for each in (pools, later))
    blocks = sum(abs(after.get(at, 0) - before.get(at, 0)) for at in before.keys() | after.keys())
    now = subject.resident()
    return Change(False, blocks, lost, now.total - resident.total if now and resident else 0)


def _notes(
    runtime: Runtime, pools: list[Pool], heaps: MallocHeaps, resident: Resident | None
) -> Iterator[str]:
    if not pools and runtime.layout.free_threaded:
        yield (
            "This build's allocator cannot be read, so only objects that a module or a frame"
            " reaches are counted."
        )
    elif not pools:
        yield (
            "This process does not use pymalloc, as under PYTHONMALLOC=malloc. Small strings,"
            " numbers and other untracked objects that only native code holds are not counted."
        )
    if not heaps.is_known and not runtime.layout.free_threaded:
        yield (
            "malloc's heap cannot be read: it is not glibc's, or it was changing. Large strings"
            " and other untracked objects that only native code holds may not be counted."
        )
    if resident and resident.swapped >= _WORTH_SAYING:
        yield (
            "Part of this process is in swap. Objects there were read back in, except those that"
            " only native code holds, which may not be counted."
        )


def findings(census: Census) -> Iterator[str]:
    """What the numbers say about where the memory is."""
    arenas, anonymous = census.arenas, census.anonymous_bytes
    free = arenas.bytes - arenas.used_bytes if arenas else 0
    if arenas and free >= _WORTH_SAYING and free > arenas.used_bytes:
        yield (
            f"Python's arenas are mostly empty: {free / arenas.bytes:.0%} of them is free. An arena"
            " goes back to the system only when its last object is freed, so a few objects that"
            " outlive a peak keep it. New objects will reuse this space."
        )
    if anonymous is None:
        return
    kept = census.malloc_free_bytes or 0
    if kept >= _WORTH_SAYING and kept > anonymous / 3:
        yield (
            f"malloc keeps memory that has been freed: {kept / anonymous:.0%} of the anonymous"
            " memory. New allocations can reuse it, and malloc_trim(0) gives its whole pages back."
        )
    other = anonymous - census.bytes - free - kept
    if other >= _WORTH_SAYING and other > anonymous / 2:
        yield (
            f"Most of this memory is not Python objects: {other / anonymous:.0%} of the anonymous"
            " memory is held by native code or its allocator. `gdbprof record --memory` shows the"
            " lines that touch it first."
        )
    elif census.bytes - anonymous >= _WORTH_SAYING:
        yield (
            "The objects are larger than the resident memory. A buffer counts at its full size,"
            " but takes memory only where it has been written to."
        )
