"""Make the frames of a Cython module read as its .pyx file does, and hide Cython's own code."""

from __future__ import annotations

import os
import re
from functools import cached_property

from gdbprof.elf.file import ElfFile
from gdbprof.elf.symbol_index import SymbolIndex
from gdbprof.model.frames import Frame, Kind, Stage
from gdbprof.symbols.cython_source import GeneratedSource, Origin, read_generated
from gdbprof.symbols.names.compiled import Function, cython_function, is_cythons

_SOURCES = (".pyx", ".pxd", ".pxi", ".py")
_GENERATED = (".c", ".cpp", ".cxx", ".cc")
_MAX_FILES = 64
_WRAPPER = re.compile(r"__pyx_pw_\w+")
_ARGUMENT_TYPES = re.compile(r"_ZL?(\d{1,4})(.*)")
_QUALIFIED = re.compile(rb"(?<![\w.])\w+(?:\.\w+)+(?=\0)")
_REGION = re.compile(r"\._omp_fn\.|\.omp_outlined")
_SLOT = re.compile(r"__pyx_(?:tp|nb|sq|mp)_")  # into which special methods are inlined
_PART = re.compile(r"\.part\.\d+")


class CythonCode:
    def __init__(
        self, elf: ElfFile, symbols: SymbolIndex, path: str, root: str, built: float
    ) -> None:
        """`built` is the time at which the library's file was last written."""
        self._built = built
        self._elf = elf
        self._symbols = symbols
        self._path = path
        self._root = root
        self._sources: dict[str, GeneratedSource | None] = {}

    def translate(self, frame: Frame, suffix: str) -> tuple[Frame, Function | None]:
        """Turn a C frame into a Cython one, if it is one. `suffix` is the symbol's clone suffix."""
        function = self.function(frame.name)
        if function or _SLOT.match(frame.name):
            self._check_source(frame, suffix)
        if function is None and is_cythons(frame.name):
            return frame._replace(plumbing=True), None
        origin = self._origin(frame) if function or self._is_cython_module else None
        if origin and not origin.file.endswith(_SOURCES):  # memoryviews, pickling and the like
            return frame._replace(plumbing=True), None
        if function is None:
            if origin is None:
                return frame, None
            function = Function(frame.name, frame.name, Stage.C_BODY)  # `cdef public`
        if _REGION.search(suffix):
            function = function._replace(stage=Stage.REGION)
        part = _PART.search(suffix)
        file, line, first_line = origin or Origin("", 0, 0)
        frame = frame._replace(
            kind=Kind.CYTHON,
            name=function.name,
            full_name=function.full_name + (part[0] if part else ""),
            file=file,
            line=line,
            first_line=first_line,
        )
        return frame, function

    def function(self, c_name: str) -> Function | None:
        return cython_function(c_name, lambda name: name in self._qualified_names, self._wrapped)

    def _check_source(self, frame: Frame, suffix: str) -> None:
        """Stop using a C file that turns out not to be the one that was compiled."""
        if frame.first_line and frame.file.endswith(_GENERATED) and not _REGION.search(suffix):
            source = self._source(frame.file)
            if source and source.contradicts(frame.name, frame.first_line):
                self._sources[frame.file] = None

    def _origin(self, frame: Frame) -> Origin | None:
        if frame.file.endswith(_SOURCES):  # by #line directives, which Cython's own code follows
            is_users = is_cythons(frame.name) or frame.name in self._qualified_tails
            return Origin(frame.file, frame.line, frame.first_line) if is_users else None
        source = self._source(frame.file) if frame.file.endswith(_GENERATED) else None
        if source is None:
            return None
        origin = source.origin(frame.name, frame.line)
        if origin and origin.file.endswith(_SOURCES):
            folder = os.path.dirname(frame.file)
            if f"{folder}/".endswith(f"/{os.path.dirname(origin.file)}/".replace("//", "/")):
                return origin._replace(file=os.path.join(folder, os.path.basename(origin.file)))
        return origin

    def _source(self, path: str) -> GeneratedSource | None:
        if path not in self._sources and len(self._sources) < _MAX_FILES:
            beside = os.path.join(os.path.dirname(self._path), os.path.basename(path))
            places = (root + each for each in (path, beside) for root in (self._root, ""))
            sources = (read_generated(place, self._built) for place in places)
            self._sources[path] = next(filter(None, sources), None)
        return self._sources.get(path)

    @cached_property
    def _is_cython_module(self) -> bool:
        return bool(self._symbols.names_with("__pyx_"))

    @cached_property
    def _qualified_names(self) -> set[str]:
        """The names that the module's functions give in tracebacks."""
        return {name.decode() for name in _QUALIFIED.findall(self._elf.section(".rodata"))}

    @cached_property
    def _qualified_tails(self) -> set[str]:
        return {name.rpartition(".")[2] for name in self._qualified_names}

    @cached_property
    def _wrappers(self) -> list[str]:
        names = []
        for name in self._symbols.names_with("__pyx_pw_"):
            if mangled := _ARGUMENT_TYPES.fullmatch(name):
                name = mangled[2][: int(mangled[1])]
            names += _WRAPPER.findall(name)
        return names

    def _wrapped(self, prefix: str) -> str | None:
        """The function whose wrapper has this prefix, ignoring scopes whose length matches it."""
        start = f"__pyx_pw_{prefix}"
        for wrapper in self._wrappers:
            if wrapper.startswith(start):
                function = self.function(wrapper)
                if function and wrapper == start + function.name:
                    return function.name
        return None
