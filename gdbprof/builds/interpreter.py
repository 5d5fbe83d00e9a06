"""Find the CPython that a process is running, and a layout that its live objects confirm."""

from __future__ import annotations

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gdbprof.builds import layout_sources
from gdbprof.builds.build import Build, describe, has_marks_of_cpython, is_cpython
from gdbprof.cpython import checks
from gdbprof.cpython.layout import Layout, Origin
from gdbprof.cpython.runtime import Runtime
from gdbprof.elf.debug_files import find_debug_file
from gdbprof.elf.file import open_elf
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import log_ignored
from gdbprof.model.mappings import VDSO, Mapping
from gdbprof.model.memory import Memory, Unreadable

_FITS = {
    True: "is chosen, since it reads live frames",
    None: "is chosen, though no Python frame is there to check it against",
    False: "does not fit the live objects",
}
_LEAST_CODE = 512 << 10  # bytes; any CPython has more in one mapping
_log = logging.getLogger(__name__)


class BuildOptions(NamedTuple):
    layout: str | None = None  # a file, to be used in place of any other source
    debug_dirs: tuple[str, ...] = ()
    cache: bool = True


class NoLayout(GdbprofError):
    def __init__(self, build: Build, given: Layout | None) -> None:
        if given:
            problem = f"The layout from {given.source} does not fit Python {build} in {build.path}."
        else:
            problem = f"No known layout fits Python {build} in {build.path}."
        super().__init__(
            problem,
            "Install its debug symbols or name their folder with --debug-dir; or run `gdbprof "
            "layout PYTHON -o FILE` on an unstripped copy of the build, and pass --layout FILE.",
        )


class Interpreter(NamedTuple):
    build: Build
    mapping: Mapping
    runtime: Runtime | None  # None if no layout fits
    proven: bool  # a whole Python stack has been read with this layout
    others: tuple[Runtime, ...] = ()  # further copies of CPython in the process
    unfit: tuple[str, ...] = ()  # fields of the layout that live objects have refuted

    @property
    def shortfall(self) -> tuple[str, str]:
        """What cannot be shown because of the `unfit` fields, and the remedy."""
        features = "; ".join(dict.fromkeys(checks.FEATURES[field] for field in self.unfit))
        return (
            f"Part of the layout does not fit Python {self.build}, which may hide: {features}.",
            "Install its debug symbols, or see `gdbprof layout --help`.",
        )

    @property
    def is_provisional(self) -> bool:
        """True if a shipped table is standing in until the build's own DWARF has been read."""
        layout = self.runtime.layout if self.runtime else None
        is_table = layout is not None and Origin.TABLE in (layout.origin, layout.over)
        return is_table and self.build.dwarf is not None

    def is_same_as(self, other: Interpreter) -> bool:
        layouts = [each.runtime and each.runtime.layout for each in (self, other)]
        return self.mapping == other.mapping and layouts[0] == layouts[1]


class InterpreterFinder:
    """Remembers what each file turned out to be, so that a process's children cost nothing."""

    def __init__(self, options: BuildOptions) -> None:
        self.layout = layout_sources.load_file(Path(options.layout)) if options.layout else None
        self._debug_dirs = options.debug_dirs
        self._cache = options.cache
        self._say = functools.cache(functools.partial(_log.info, "%s"))  # logs each line only once
        self._builds: dict[tuple[int, str], Build | None] = {}
        self._has_marks: dict[tuple[int, str], bool] = {}

    def find(
        self,
        mappings: Sequence[Mapping],
        memory: Memory,
        open_file: Callable[[Mapping], BinaryIO | None],
        root: str = "",
    ) -> Interpreter | None:
        """Find CPython.

        Of several copies, prefer one with Python frames, then one that has started.
        """
        files = [mapping for mapping in mappings if mapping.has_image and mapping.path != VDSO]
        files.sort(key=lambda m: not is_named_python(m))
        # One file may have several executable mappings, as after BOLT, and may be loaded twice.
        loaded: dict[tuple[Build, int], Interpreter] = {}
        for mapping in files:
            if any(e.proven for e in loaded.values()) and not self.may_be_python(
                mapping, open_file
            ):
                continue
            build = self._build(mapping, open_file, root)
            bias = build.elf.bias(mapping) if build else None
            if build and bias is not None and (build, bias) not in loaded:
                loaded[build, bias] = self._try_layouts(build, mapping, bias, memory)
        found = list(loaded.values())
        is_on_musl = any("musl" in mapping.path for mapping in files)
        for runtime in filter(None, (each.runtime for each in found)):
            runtime.is_on_musl = is_on_musl
        best = max(found, key=_promise, default=None)
        others = (each.runtime for each in found if each is not best and each.runtime)
        return best and best._replace(others=tuple(others))

    def may_be_python(
        self, mapping: Mapping, open_file: Callable[[Mapping], BinaryIO | None]
    ) -> bool:
        """A quick test for a further copy of CPython, which may be loaded under any name."""
        if is_named_python(mapping):
            return True
        if mapping.end - mapping.start < _LEAST_CODE or mapping.is_generated:
            return False
        key = mapping.inode, mapping.name
        if key not in self._has_marks and (stream := open_file(mapping)):
            elf = open_elf(stream)
            self._has_marks[key] = elf is not None and has_marks_of_cpython(elf)
            if elf:
                elf.close()
        return self._has_marks.get(key, False)

    def _build(
        self, mapping: Mapping, open_file: Callable[[Mapping], BinaryIO | None], root: str
    ) -> Build | None:
        key = mapping.inode, mapping.name
        if key not in self._builds:
            stream = open_file(mapping)
            if stream is None:
                return None
            elf = open_elf(stream)
            self._builds[key] = None
            if elf and elf.is_supported and is_cpython(elf):
                debug_file = find_debug_file(elf, mapping.name, root, self._debug_dirs)
                self._builds[key] = describe(elf, debug_file, mapping.name)
            elif elf:
                elf.close()
        return self._builds[key]

    def _try_layouts(
        self, build: Build, mapping: Mapping, bias: int, memory: Memory
    ) -> Interpreter:
        variables = {name: bias + address for name, address in build.variables.items()}
        for layout in [self.layout] if self.layout else layout_sources.candidates(build):
            if layout.version[:2] == build.version[:2]:
                runtime = Runtime(memory, layout, variables, self._cache)
                fits = runtime.fits()
                self._say(f"Python {build}: the layout from {layout.source} {_FITS[fits]}")
                if fits is False:
                    continue
                if unfit := tuple(checks.unfit_fields(runtime)):
                    self._say(f"Python {build}: {', '.join(unfit)} do not fit, and are not used")
                    offsets = {f: at for f, at in layout.offsets.items() if f not in unfit}
                    fitting = dataclasses.replace(layout, offsets=offsets)
                    runtime = Runtime(memory, fitting, variables, self._cache)
                return Interpreter(build, mapping, runtime, bool(fits), unfit=unfit)
        return Interpreter(build, mapping, None, proven=False)


def is_named_python(mapping: Mapping) -> bool:
    return os.path.basename(mapping.path).startswith(("python", "libpython"))


def _promise(interpreter: Interpreter) -> int:
    if interpreter.proven:
        return 3
    if interpreter.runtime is None:
        return 1
    try:
        return 2 if interpreter.runtime.interpreters() else 0
    except Unreadable as error:
        log_ignored(error)
        return 0
