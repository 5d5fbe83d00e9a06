"""A core file, from the kernel or gcore, as a target."""

from __future__ import annotations

import bisect
import os
import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from elftools.elf.elffile import ELFFile

from gdbprof.arch import Architecture, Unsupported, of_elf
from gdbprof.elf.file import memory_file, open_elf, open_regular
from gdbprof.linux.ptrace import parse_signal_details
from gdbprof.model.errors import GdbprofError
from gdbprof.model.mappings import VDSO, Mapping
from gdbprof.model.memory import PAGE, SPAN, Memory
from gdbprof.model.samples import State
from gdbprof.model.snapshots import ThreadContext
from gdbprof.model.sources import Home
from gdbprof.targets.target import ThreadInfo, pointer_with_id

MAX_NOTES = 256 << 20  # bytes
_PRSTATUS, _PRPSINFO, _AUXV, _FILE, _SIGINFO = 1, 3, 6, 0x46494C45, 0x53494749
_AT_PAGESZ, _AT_RANDOM, _AT_SYSINFO_EHDR = 6, 25, 33
_THREAD = "<12xh18xi76x{}Q"  # elf_prstatus, with so many registers
_PROCESS = struct.Struct("<24xii8x16s80s")  # elf_prpsinfo


class NotACore(GdbprofError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"Cannot read {path} as a core file: {cause}.",
            "Give an uncompressed core, such as `gcore PID` or `coredumpctl dump -o FILE` writes.",
        )


class CoreThread(NamedTuple):
    tid: int
    signal: int
    registers: tuple[int, ...]  # in the kernel's order


class _Load(NamedTuple):
    start: int
    end: int
    offset: int
    stored: int  # how many of its bytes the core holds
    executable: bool


class Core:
    """A `Target`, and its own `Memory`.

    Memory that the core omits is read from the mapped files.
    """

    def __init__(self, path: Path, root: str = "") -> None:
        """`root` is a folder that stands for the process's `/`."""
        stream = open_regular(str(path))
        if stream is None:
            raise NotACore(path, "it is not a readable file")
        self._stream = stream
        self.root = root
        self._files: dict[str, BinaryIO | None] = {}
        self._mapped: list[Mapping] = []
        self._auxiliary: dict[int, int] = {}
        self.threads: dict[int, CoreThread] = {}  # the thread that got the signal comes first
        self.pid = self.parent = self.program = 0
        self.name = self.command = ""
        self.signal_details: tuple[int | None, int] = None, 0
        self.known_thread_pointers: Callable[[], Iterable[int]] = tuple
        try:
            self._parse(ELFFile(stream))
        except Exception as error:  # pyelftools lets many kinds through on a damaged file
            stream.close()
            if isinstance(error, Unsupported):
                raise
            cause = str(error) if isinstance(error, ValueError) else "it is damaged, or not ELF"
            raise NotACore(path, cause) from None
        self.mappings = self._code_mappings()

    @property
    def memory(self) -> Memory:
        return self

    def refresh(self) -> None:
        """Nothing changes in a core."""

    def perf_map(self) -> None:
        """A core has no perf map: one on this machine might be another process's."""

    def home(self) -> Home:
        """Where to find source files. The core's time stands in for the unknown start time."""
        file = os.fstat(self._stream.fileno())
        return Home(self.root, "", file.st_mtime, file.st_uid, frozenset({file.st_gid}))

    def close(self) -> None:
        for stream in filter(None, (self._stream, *self._files.values())):
            stream.close()

    def _parse(self, elf: ELFFile) -> None:
        if elf["e_type"] != "ET_CORE":
            raise ValueError("it is a program or a library")
        arch = of_elf(elf["e_machine"], elf.elfclass) if elf.little_endian else None
        if arch is None:
            raise Unsupported("The core's process", f"{elf.elfclass}-bit {elf.get_machine_arch()}")
        self.arch: Architecture = arch
        size = os.fstat(self._stream.fileno()).st_size
        headers = list(map(elf._get_segment_header, range(elf.num_segments())))
        self.is_truncated = any(h["p_offset"] + h["p_filesz"] > size for h in headers)
        self._loads = sorted(
            _Load(start, start + h["p_memsz"], h["p_offset"], h["p_filesz"], bool(h["p_flags"] & 1))
            for h in headers
            if h["p_type"] == "PT_LOAD" and (start := h["p_vaddr"]) and h["p_offset"] >> 62 == 0
        )
        for header in headers:
            if header["p_type"] == "PT_NOTE":
                length = min(header["p_filesz"], MAX_NOTES)
                for kind, body in _notes(
                    os.pread(self._stream.fileno(), length, header["p_offset"])
                ):
                    self._take_note(kind, body)
        if not self.threads:
            raise ValueError("it is cut off" if self.is_truncated else "it lists no thread")

    def _take_note(self, kind: int, body: bytes) -> None:
        sets = dict(self.arch.register_sets)
        if kind == _PRSTATUS:
            signal, tid, *registers = struct.unpack_from(_THREAD.format(sets[kind]), body)
            self.threads[tid] = CoreThread(tid, signal, tuple(registers))
        elif kind in sets and self.threads:  # it follows its thread's status
            last = self.threads[next(reversed(self.threads))]
            more = struct.unpack_from(f"<{sets[kind]}Q", body)
            self.threads[last.tid] = last._replace(registers=last.registers + more)
        elif kind == _PRPSINFO:
            self.pid, self.parent, *texts = _PROCESS.unpack_from(body)
            self.name, self.command = (
                text.partition(b"\0")[0].decode(errors="backslashreplace").strip() for text in texts
            )
        elif kind == _SIGINFO and len(self.threads) == 1:
            self.signal_details = parse_signal_details(body)
        elif kind == _AUXV:
            self._auxiliary = dict(struct.iter_unpack("<QQ", body))
        elif kind == _FILE:
            count, page = struct.unpack_from("<QQ", body)
            table, names = body[16 : 16 + 24 * count], body[16 + 24 * count :].split(b"\0")
            self._mapped = sorted(
                Mapping(start, end, pages * page, 0, os.fsdecode(name))
                for (start, end, pages), name in zip(
                    struct.iter_unpack("<QQQ", table), names, strict=False
                )
            )

    def _load_at(self, address: int) -> _Load | None:
        index = bisect.bisect_right(self._loads, address, key=lambda load: load.start) - 1
        return self._loads[index] if index >= 0 and address < self._loads[index].end else None

    def _mapping_at(self, address: int) -> Mapping | None:
        index = bisect.bisect_right(self._mapped, address, key=lambda each: each.start) - 1
        return self._mapped[index] if index >= 0 and address < self._mapped[index].end else None

    def _read_stored(self, address: int, size: int) -> bytes | None:
        """Read from the core itself. None if it omits the address; empty if it is truncated."""
        load = self._load_at(address)
        if load is None or (into := address - load.start) >= load.stored:
            return None
        return os.pread(self._stream.fileno(), min(size, load.stored - into), load.offset + into)

    def read_some(self, address: int, size: int) -> bytes:
        content = bytearray()
        while (left := size - len(content)) > 0:
            at = address + len(content)
            part = self._read_stored(at, left)
            if part is None and (mapping := self._mapping_at(at)) and (file := self._file(mapping)):
                offset = mapping.offset + at - mapping.start
                part = os.pread(file.fileno(), min(left, mapping.end - at), offset % (1 << 62))
            if not part:
                break
            content += part
        return bytes(content)

    def gather(self, spans: bytes, size: int) -> bytes:
        return b"".join(self.read_some(*span) for span in SPAN.iter_unpack(spans))

    def _file(self, mapping: Mapping) -> BinaryIO | None:
        """The file at that path, if its first page is the one that the core kept."""
        if mapping.path not in self._files:
            stream = open_regular(self.root + mapping.name)
            head = stream.read(PAGE) if stream else b""
            firsts = (m for m in self._mapped if m.path == mapping.path and not m.offset)
            is_same = any(self._read_stored(m.start, len(head)) == head for m in firsts)
            if stream and not (is_same or (self.root and self.lacks_headers)):
                stream.close()
                stream = None
            self._files[mapping.path] = stream
        return self._files[mapping.path]

    @cached_property
    def lacks_headers(self) -> bool:
        """True if `coredump_filter` dropped the ELF headers, which identify each file's build."""
        heads = (self._read_stored(m.start, 4) for m in self._mapped if not m.offset)
        return bool(self._mapped) and not self.is_truncated and b"\x7fELF" not in heads

    def has_file(self, mapping: Mapping) -> bool:
        return self._file(mapping) is not None

    def open_mapped(self, mapping: Mapping) -> BinaryIO | None:
        if mapping.path == VDSO:
            size = min(mapping.end - mapping.start, 1 << 20)
            return memory_file(self.read_some(mapping.start, size))
        return open_regular(self.root + mapping.name) if self._file(mapping) else None

    def _code_mappings(self) -> tuple[Mapping, ...]:
        found = [mapping for mapping in self._mapped if self._is_code(mapping)]
        for start, end, _, _, executable in self._loads:
            if executable and not self._mapping_at(start):
                is_vdso = start == self._auxiliary.get(_AT_SYSINFO_EHDR)
                found.append(Mapping(start, end, 0, 0, VDSO if is_vdso else ""))
        return tuple(sorted(found))

    def _is_code(self, mapping: Mapping) -> bool:
        if load := self._load_at(mapping.start):
            return load.executable
        # gcore leaves out what has not changed since it was mapped, and so its permissions too.
        if (elf := open_elf(self.open_mapped(mapping))) is None:
            return not self._file(mapping) and (self._read_head(mapping) or b"")[:4] == b"\x7fELF"
        elf.close()
        page = self._auxiliary.get(_AT_PAGESZ, PAGE)
        return any(s.executable and s.offset & -page == mapping.offset for s in elf.segments)

    def _read_head(self, mapping: Mapping) -> bytes | None:
        first = next(each for each in self._mapped if each.path == mapping.path)
        return self._read_stored(first.start, 4)

    def stored(self) -> list[range]:
        """The memory that the core itself holds."""
        return [range(load.start, load.start + load.stored) for load in self._loads]

    def heap(self) -> list[range]:
        return [
            range(load.start, load.start + load.stored)
            for load in self._loads
            if not load.executable and self._mapping_at(load.start) is None
        ]

    def thread_ids(self) -> Collection[int]:
        return self.threads

    def thread_info(self, tid: int) -> ThreadInfo:
        # A core has only the process's name.
        return ThreadInfo(self.name if tid == self.pid else "", State.STOPPED)

    def thread_pointer(self, tid: int) -> int:
        return self.context(tid).thread_pointer

    def stack_range(self, tid: int) -> range | None:
        return self.context(tid).stack_range

    def context(self, tid: int) -> ThreadContext:
        kernel, count = self.threads[tid].registers, len(self.arch.kernel_registers)
        kernel = (kernel + (0,) * count)[:count]  # an old gcore leaves out the thread register
        context = self.arch.kernel_context(State.STOPPED, kernel, None, self)
        top = context.thread_pointer or pointer_with_id(self, self.known_thread_pointers, tid)
        context = context._replace(thread_pointer=top)
        if tid == self.pid:
            top = self._auxiliary.get(_AT_RANDOM, 0)  # bytes that lie just above the first frame
        load = self._load_at(top)
        return context._replace(stack_range=range(load.start, top) if load else None)


def _notes(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + 12 <= len(data):
        name_size, size, kind = struct.unpack_from("<III", data, at)
        start = at + 12 + (name_size + 3 & -4)
        if data[at + 12 : at + 12 + name_size] in (b"CORE\0", b"LINUX\0") and start + size <= len(
            data
        ):
            yield kind, data[start : start + size]
        at = start + (size + 3 & -4)
