"""Find the files of a recording's libraries after the run, on any machine, by their build ids."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
import urllib.request
from collections.abc import Iterator, Sequence
from functools import cached_property
from http.client import HTTPException

from gdbprof.elf.file import ElfFile, open_elf, open_regular
from gdbprof.gdb.resolver import Resolver
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored
from gdbprof.pipeline.options import Options
from gdbprof.symbols.library import Library

MAX_FILES = 200_000  # the most files that are searched in the debug folders
_BUILD_ID = re.compile(r"[0-9a-f]{8,128}")
_PATIENCE = 90  # seconds of silence from a server


class Binaries:
    """Opens libraries by their build ids. Call `close` when done."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._servers = os.environ.get("DEBUGINFOD_URLS", "").split() * options.debuginfod
        if options.debuginfod and not self._servers:
            raise GdbprofError(
                "--debuginfod has no server.", "Set DEBUGINFOD_URLS to a server's URL."
            )
        self._held = contextlib.ExitStack()
        self._store = self._held.enter_context(tempfile.TemporaryDirectory(prefix="gdbprof-"))
        self._resolvers: dict[str, Resolver] = {}
        self._libraries: dict[tuple[str, str], Library | None] = {}

    def close(self) -> None:
        self._held.close()

    def library(self, path: str, build_id: str) -> Library | None:
        """Open the library if it is on this machine, or else its debug file. None if neither is."""
        if (path, build_id) not in self._libraries:
            is_sound = _BUILD_ID.fullmatch(build_id)
            self._libraries[path, build_id] = self._open(path, build_id) if is_sound else None
        return self._libraries[path, build_id]

    def unchanged(self, path: str, since: float) -> Library | None:
        """For a library without a build id: the file at its path, if it is older than the run."""
        elf = open_elf(open_regular(path))
        if elf is None:
            return None
        self._held.callback(elf.close)
        if elf.build_id or not elf.is_supported or os.fstat(elf.stream.fileno()).st_ctime > since:
            return None
        library = Library(elf.stream, path, "", self._resolver(elf), self._options.debug_dirs)
        self._held.callback(library.close)
        return library

    def _open(self, path: str, build_id: str) -> Library | None:
        places = [path, *self._places_of(build_id)]
        found = {place: elf for place in places if (elf := _with_id(place, build_id))}
        if not any(elf.has_dwarf for elf in found.values()) and (place := self._fetch(build_id)):
            found |= {place: elf} if (elf := _with_id(place, build_id)) else {}
        if not found:
            return None
        richest = max(found, key=lambda p: (found[p].has_dwarf, ".symtab" in found[p].sections))
        self._link(richest, build_id)
        self._find_supplement(found[richest])
        own = max(found.values(), key=lambda elf: (has_code(elf), elf is found[richest]))
        for other in found.values():
            if other is not own:
                other.close()
        folders = self._store, *self._options.debug_dirs
        library = Library(own.stream, path, "", self._resolver(own), folders)
        self._held.callback(library.close)
        return library

    def _places_of(self, build_id: str) -> list[str]:
        return [*self._in_folders.get(build_id, ()), f"/usr/lib/debug/{_stored_as(build_id)}"]

    def _link(self, path: str, build_id: str) -> None:
        link = f"{self._store}/{_stored_as(build_id)}"
        os.makedirs(os.path.dirname(link), exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.symlink(os.path.abspath(path), link)

    def _find_supplement(self, elf: ElfFile) -> None:
        """dwz moves what debug files share into a file that has a build id of its own."""
        build_id = elf.section(".gnu_debugaltlink").partition(b"\0")[2].hex()
        is_linked = os.path.exists(f"{self._store}/{_stored_as(build_id)}")
        if _BUILD_ID.fullmatch(build_id) and not is_linked:
            here = filter(os.path.isfile, self._places_of(build_id))
            if place := next(here, None) or self._fetch(build_id):
                self._link(place, build_id)

    def _resolver(self, elf: ElfFile) -> Resolver:
        if elf.arch.name not in self._resolvers:
            resolver = self._resolvers[elf.arch.name] = Resolver(elf.arch, self._options.gdb)
            self._held.callback(resolver.close)
            resolver.gdb.start()
        return self._resolvers[elf.arch.name]

    @cached_property
    def _in_folders(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for count, path in enumerate(_files_in(self._options.debug_dirs)):
            if count >= MAX_FILES:
                raise GdbprofError(
                    f"--debug-dir has more than {MAX_FILES:,} files.", "Give a smaller folder."
                )
            if stream := open_regular(path):
                with stream:
                    if stream.read(4) == b"\x7fELF" and (elf := open_elf(stream)):
                        found.setdefault(elf.build_id, []).append(path)
        return found

    def _fetch(self, build_id: str) -> str | None:
        path = f"{self._store}/{build_id}"
        for server in self._servers:
            url = f"{server.rstrip('/')}/buildid/{build_id}/debuginfo"
            with (
                ignored(OSError, ValueError, HTTPException),
                urllib.request.urlopen(url, timeout=_PATIENCE) as answer,
                open(path, "wb") as out,
            ):
                shutil.copyfileobj(answer, out)
                return path
        return None


def has_code(elf: ElfFile) -> bool:
    return ".text" in elf.sections and elf.sections[".text"].size > 0


def _stored_as(build_id: str) -> str:
    return f".build-id/{build_id[:2]}/{build_id[2:]}.debug"


def _with_id(path: str, build_id: str) -> ElfFile | None:
    elf = open_elf(open_regular(path))
    if elf and not (elf.is_supported and elf.build_id == build_id):
        elf.close()
        return None
    return elf


def _files_in(folders: Sequence[str]) -> Iterator[str]:
    for folder in folders:
        for above, _, names in os.walk(folder):
            yield from (os.path.join(above, name) for name in names)
