"""Where a build's layout can come from: what it publishes, its DWARF, or a shipped table."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from gdbprof.builds.build import Build
from gdbprof.cpython.fields import FIELDS, PUBLISHED, SOURCES
from gdbprof.cpython.layout import Layout, Origin, conventions_of
from gdbprof.elf.dwarf import read_offsets
from gdbprof.linux import cache as disk_cache
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored, log_ignored

MAX_LAYOUT_FILE = 1 << 20
_AFTER_THREAD_STATE = ("thread.loop", "thread.task", "thread.tasks")


def load_file(path: Path) -> Layout:
    try:
        with path.open("rb") as stream:
            return Layout.from_json(stream.read(MAX_LAYOUT_FILE), Origin.FILE, path.name)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise GdbprofError(
            f"Cannot use {path} as a layout: {cause}.",
            "Make a layout with `gdbprof layout PYTHON -o FILE`.",
        ) from None


def candidates(build: Build) -> Iterator[Layout]:
    """The layouts to try on a build, best first.

    Reading DWARF for the first time takes a second or more, so that comes after the tables. A
    caller that takes a table meanwhile can have `from_dwarf` fill the cache, and ask again.
    """
    cached = cached_from_dwarf(build)
    tables = shipped_tables(build)
    for base in ([cached] if cached else tables)[:1]:
        if published := with_published_offsets(base, build):
            yield published
    if cached:
        yield cached
    yield from tables
    if not cached and (fresh := from_dwarf(build)):
        yield fresh


def shipped_tables(build: Build) -> list[Layout]:
    """The tables of the build's minor version and threading, the likeliest first."""
    major, minor, micro = build.version
    tables = [t for t in _tables(major, minor) if t.layout.free_threaded == build.free_threaded]

    def distance(table: _Table) -> tuple[bool, bool, int]:
        return (
            table.trace_refs != build.trace_refs,
            table.debug != build.debug,
            abs(table.layout.version[2] - micro),
        )

    layouts = [table.layout for table in sorted(tables, key=distance)]
    return layouts if build.elf.arch.uname == "x86_64" else list(map(_for_any_processor, layouts))


def _for_any_processor(table: Layout) -> Layout:
    """The tables are of x86-64. Elsewhere the GIL's mutexes are larger, which moves one offset."""
    offsets = {field: at for field, at in table.offsets.items() if field != "interpreter.tasks"}
    return dataclasses.replace(table, offsets=offsets)


class _Table(NamedTuple):
    layout: Layout
    debug: bool
    trace_refs: bool


@functools.cache
def _tables(major: int, minor: int) -> list[_Table]:
    """A table's file is named after the version and the traits of the build that it came from."""
    tables = []
    for entry in resources.files("gdbprof.layouts").iterdir():
        if entry.name.startswith(f"{major}.{minor}.") and entry.name.endswith(".json"):
            name = entry.name.removesuffix(".json")
            layout = Layout.from_json(entry.read_bytes(), Origin.TABLE, name)
            traits = name.split("-")
            tables.append(_Table(layout, "debug" in traits, "tracerefs" in traits))
    return tables


def with_published_offsets(base: Layout, build: Build) -> Layout | None:
    """Overlay the offsets in a build's `_Py_DebugOffsets` on a layout of the same minor version."""
    offsets = dict(base.offsets)
    places = {field: base.offsets.get(f"published.{field}") for field in PUBLISHED if field in base}
    if not any(places.values()):
        return None
    for field, place in places.items():
        if place is not None:
            word = build.elf.read(build.variables["_PyRuntime"] + place, 8)
            offsets[field] = int.from_bytes(word, "little")
    # An unpublished offset is worth nothing once the published ones beside it have moved.
    moved = {
        field.partition(".")[0]
        for field in places
        if offsets[field] != base[field] and field != "thread.size"
    }
    moved |= {"interpreter"} if "gc" in moved else set()
    for field in base.offsets:
        if field.partition(".")[0] in moved & {"thread", "interpreter"} and not places.get(field):
            del offsets[field]
    if places.get("thread.size"):  # these follow the public structure, which patch releases extend
        growth = offsets["thread.size"] - base["thread.size"]
        offsets |= {field: base[field] + growth for field in _AFTER_THREAD_STATE if field in base}
    if places.get("gc.state") and places.get("gc.collecting"):
        offsets["interpreter.collecting"] = offsets["gc.state"] + offsets["gc.collecting"]
    return dataclasses.replace(
        base,
        version=build.version,
        offsets=offsets,
        origin=Origin.PUBLISHED,
        name="",
        over=base.origin,
    )


@functools.lru_cache(maxsize=16)
def from_dwarf(build: Build, cache: bool = True) -> Layout | None:
    if build.dwarf is None:
        return None
    try:
        offsets = read_offsets(build.dwarf, FIELDS, SOURCES)
    except Exception as error:  # pyelftools lets many kinds through on DWARF that it cannot read
        log_ignored(error)
        return None
    layout = Layout(build.version, offsets, conventions_of(build.version), Origin.DWARF)
    if layout.missing:
        return None
    if cache and (name := _cache_name(build)):
        disk_cache.write("layouts", name, layout.to_json().encode())
        disk_cache.trim("layouts")
    return layout


def cached_from_dwarf(build: Build) -> Layout | None:
    if (name := _cache_name(build)) and (content := disk_cache.read("layouts", name)):
        with ignored(ValueError):
            return Layout.from_json(content, Origin.DWARF)
    return None


def _cache_name(build: Build) -> str | None:
    """A cache file's name, from the build and from the fields, which change with gdbprof."""
    if build.dwarf is None:
        return None
    identity = build.elf.build_id or hashlib.sha256(build.elf.section(".text")).hexdigest()[:40]
    question = repr((FIELDS, conventions_of(build.version))).encode()
    return f"{identity}-{hashlib.sha256(question).hexdigest()[:8]}.json"
