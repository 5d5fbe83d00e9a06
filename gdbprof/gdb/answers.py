"""gdb's answers about a library, cached on disk for the next run."""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from gdbprof.elf.file import ElfFile
from gdbprof.linux import cache
from gdbprof.model.log import ignored

KIND = "symbols"
MAX_ANSWERS = 30_000  # for one library
_MAX_TEXT = 32 << 20  # bytes of them
_MAX_HASHED = 1 << 20  # bytes of a file that is only in memory, such as the vDSO


class Answers:
    """One library's cached answers: JSON under zlib, with the file's own name inside."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._known = self._read()
        self._is_changed = False

    def get(self, question: str, ask: Callable[[], Any]) -> Any:
        """The cached answer, or else the result of `ask`, which is cached unless it is None."""
        if (text := self._known.get(question)) is not None:
            return json.loads(text)
        if (answer := ask()) is not None:
            if len(self._known) >= MAX_ANSWERS:
                self._known = dict(islice(self._known.items(), MAX_ANSWERS // 2, None))
            self._known[question], self._is_changed = json.dumps(answer), True
        return answer

    def save(self) -> bool:
        """Write the answers, with any that another run has added. False if there is nothing new."""
        if not self._is_changed:
            return False
        kept, room = {}, _MAX_TEXT // 2  # escaping doubles a text at worst
        for question, text in islice(reversed((self._read() | self._known).items()), MAX_ANSWERS):
            if (room := room - len(question) - len(text) - 8) > 0:
                kept[question] = text
        content = json.dumps([self._name, dict(reversed(kept.items()))])
        cache.write(KIND, self._name, zlib.compress(content.encode(), 1))
        self._is_changed = False
        return True

    def _read(self) -> dict[str, str]:
        if packed := cache.read(KIND, self._name):
            with ignored(zlib.error, ValueError, TypeError, AttributeError, RecursionError):
                unpacker = zlib.decompressobj()
                name, known = json.loads(unpacker.decompress(packed, _MAX_TEXT))
                if unpacker.eof and name == self._name and {*map(type, known.values())} <= {str}:
                    return dict(known)
        return {}


def name_for(files: Iterable[ElfFile], asker: bytes) -> str | None:
    """A cache file's name, or None if answers could change. `asker` identifies gdb and script.

    Stripping keeps a build id, and a linker can be given one, so size and time count too.
    """
    digest, build_id = hashlib.sha256(asker), ""
    for file in files:
        stat, build_id = os.fstat(file.stream.fileno()), build_id or file.build_id
        if ".debug_gnu_pubnames" in file.sections:  # the rest is in .dwo files, which may come
            return None
        if stat.st_nlink:
            place = () if file.build_id else (stat.st_dev, stat.st_ino, stat.st_ctime_ns)
            digest.update(repr((file.build_id, stat.st_size, stat.st_mtime_ns, *place)).encode())
        elif file.build_id and stat.st_size <= _MAX_HASHED:
            digest.update(file.head(_MAX_HASHED))
        else:
            return None
    return f"{build_id[:40]}-{digest.hexdigest()[:24]}"
