"""A process on another machine, or in another container, that gdb reaches through a gdbserver."""

from __future__ import annotations

import hashlib
import logging
import os
import struct
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import BinaryIO

from gdbprof.arch import Unsupported, of_gdb
from gdbprof.elf.file import memory_file, open_elf, open_regular
from gdbprof.gdb.link import GdbMemory, Link
from gdbprof.linux import cache, maps
from gdbprof.linux.threads import LiveThread
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import clean_text
from gdbprof.model.log import ignored
from gdbprof.model.mappings import VDSO, Mapping
from gdbprof.model.memory import PAGE, Memory
from gdbprof.targets.linux_process import LinuxProcess
from gdbprof.targets.target import ThreadInfo

NO_ROOT = os.devnull  # no path leads through it, so no file of ours is taken for the target's
CONNECTION_LOST = GdbprofError(
    "The connection to the remote process was lost.",
    "The samples up to then are kept. Check that the process is still running: if gdbserver was"
    " killed, the process may need `kill -CONT`.",
)
_HEAD = 1024  # bytes, with a file's program headers and its build id
_BUILD_ID_NOTE = struct.pack("<I4s", 3, b"GNU")  # its type and owner
_log = logging.getLogger(__name__)


class _RemoteThread(LiveThread):
    def __init__(self, process: RemoteProcess, tid: int) -> None:
        super().__init__(process.pid, tid)
        self._read_file = process.read_file

    def _read(self, name: str) -> bytes:
        return self._read_file(f"/proc/{self.pid}/task/{self.tid}/{name}")


class RemoteProcess(LinuxProcess):
    def __init__(self, link: Link, pid: int, root: str = "") -> None:
        """`root` is a local folder that holds the process's programs at their remote paths."""
        self._link, self._root = link, root
        self._copies: dict[Mapping, str | None] = {}
        if (arch := of_gdb(name := link.architecture())) is None:
            raise Unsupported("The remote process", f"`{clean_text(name)}`")
        super().__init__(pid, arch, GdbMemory(link, pid))

    @property
    def root(self) -> str:
        return self._root or NO_ROOT

    @property
    def host(self) -> str:
        with ignored(OSError):
            name = self.read_file("/proc/sys/kernel/hostname")[:255]
            return clean_text(os.fsdecode(name).strip())
        return "remote"

    def read_file(self, path: str) -> bytes:
        return self._link.remote_file(path)

    def thread_ids(self) -> Collection[int]:
        return [thread.tid for thread in self._link.threads() if thread.pid == self.pid]

    def heap(self) -> Iterable[range]:
        return maps.heap(self._maps_text)

    def perf_map(self) -> None:
        return None

    def open_mapped(self, mapping: Mapping) -> BinaryIO | None:
        path = self.local_copy(mapping)
        return open_regular(path) if path else None

    def local_copy(self, mapping: Mapping) -> str | None:
        """The local path of a copy of the mapped file, which is fetched if necessary."""
        if mapping not in self._copies:
            self._copies[mapping] = self._find_copy(mapping) if mapping.has_image else None
        return self._copies[mapping]

    def _new_thread(self, tid: int) -> LiveThread:
        return _RemoteThread(self, tid)

    def _find_thread_pointer(self, tid: int) -> int:
        return 0

    def _find_copy(self, mapping: Mapping) -> str | None:
        if mapping.path == VDSO:
            image = self.memory.read_some(mapping.start, min(mapping.end - mapping.start, 1 << 20))
            return _store(image, None) if image else None
        own = [m for m in self.all_mappings if (m.inode, m.name) == (mapping.inode, mapping.name)]
        starts = [m.start for m in own if not m.offset and m.start <= mapping.start]
        head = self.memory.read_some(starts[-1], PAGE) if starts else b""
        if not head.startswith(b"\x7fELF"):
            return None
        build_id = _build_id(head)
        if self._root and _is_same(open_regular(self._root + mapping.name), head, build_id):
            return self._root + mapping.name
        if build_id and cache.is_intact("binaries", build_id):
            return str(cache.folder("binaries") / build_id)
        mapped = f"/proc/{self._tid}/map_files/{mapping.start:x}-{mapping.end:x}"
        for path in mapped, f"/proc/{self._tid}/root{mapping.name}":
            with ignored(OSError):
                _log.info("fetching %s", mapping.name)
                content = self.read_file(path)
                if _is_same(memory_file(content), head, build_id):
                    return _store(content, build_id)
        return None


def _build_id(head: bytes) -> str | None:
    """Find the build id in a file's first page, where the linker puts it."""
    at = head.find(_BUILD_ID_NOTE)
    size = int.from_bytes(head[at - 4 : at], "little") if at >= 8 else 0
    return head[at + 8 : at + 8 + size].hex() if 8 <= size <= 64 else None


def _is_same(stream: BinaryIO | None, head: bytes, build_id: str | None) -> bool:
    """True if the file is the build whose first page is `head`, stripped or not."""
    if (elf := open_elf(stream)) is None:
        return False
    try:
        return elf.build_id == build_id if build_id else elf.head(_HEAD) == head[:_HEAD]
    finally:
        elf.close()


def _store(content: bytes, build_id: str | None) -> str:
    folder = cache.folder("binaries")
    path = Path(folder, build_id or hashlib.sha256(content).hexdigest())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as partial:
            partial.write(content)
        os.replace(partial.name, path)
    except OSError as error:
        raise GdbprofError(
            f"Cannot keep the remote program's files in {folder}: {error.strerror}.",
            "Set XDG_CACHE_HOME to a writable folder with some space.",
        ) from None
    cache.seal("binaries", path.name)
    return str(path)


class _NoMemory:
    def read_some(self, address: int, size: int) -> bytes:
        return b""

    def gather(self, spans: bytes, size: int) -> bytes:
        return b""


class FetchedFiles:
    """The `TargetFiles` of a remote process in the controller, which has only file copies."""

    memory: Memory = _NoMemory()

    def __init__(self, root: str) -> None:
        self.root = root or NO_ROOT
        self.copies: dict[Mapping, str | None] = {}

    def open_mapped(self, mapping: Mapping) -> BinaryIO | None:
        path = self.copies.get(mapping)
        return open_regular(path) if path else None

    def perf_map(self) -> None:
        return None

    def home(self) -> None:
        return None

    def thread_ids(self) -> Collection[int]:
        return ()

    def thread_info(self, tid: int) -> ThreadInfo:
        raise ProcessLookupError(f"thread {tid} is on another machine")
