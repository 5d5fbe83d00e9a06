"""What a JIT says of its code: jitdump files, registered objects, and mangled names."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdbprof.elf.file import memory_file
from gdbprof.model.frames import Stage
from gdbprof.symbols.jitdump import JitDump
from gdbprof.symbols.names.fortran import fortran_name
from gdbprof.symbols.names.numba import numba_function
from gdbprof.targets.jit_objects import JitList

HEADER = struct.pack("<4sII28x", b"DTiJ", 1, 40)


def record(kind, body):
    return struct.pack("<II8x", kind, 16 + len(body)) + body


def load(address, size, name):
    return record(0, struct.pack("<8xQQQ8x", address, address, size) + name + b"\0" + bytes(size))


def test_a_jitdump_is_followed_as_it_grows():
    rows = [(0x1000, 7, b"a.js\0"), (0x1008, 9, b"\xff\0")]
    lines = b"".join(struct.pack("<QI4x", at, line) + file for at, line, file in rows)
    first = record(2, struct.pack("<QQ", 0x1000, 2) + lines) + load(0x1000, 16, b"first")
    later = record(1, struct.pack("<16xQQQ8x", 0x1000, 0x2000, 16)) + load(0x1004, 4, b"second")
    with memory_file(HEADER + first + later[:-3]) as file:
        dump = JitDump(file)
        assert dump.line_at(dump.covering(0x100F), 0x100F) == ("a.js", 9)
        assert (dump.covering(0x1010), dump.covering(0x2001).name) == (None, "first")
        assert dump.line_at(dump.covering(0x2001), 0x2001) == ("a.js", 7)
        file.seek(0, 2)
        file.write(later[-3:])
        file.flush()
        assert (dump.covering(0x1000), dump.covering(0x1005).name) == (None, "second")


@given(st.lists(st.tuples(st.integers(0, 4), st.binary(max_size=80))), st.binary(max_size=40))
def test_records_before_damage_are_kept_or_replaced(records, tail):
    content = HEADER + load(1 << 40, 8, b"kept") + b"".join(record(*each) for each in records)
    with memory_file(content + tail) as file:
        symbol = JitDump(file).covering(1 << 40)
    assert symbol is None or symbol.address <= 1 << 40 < symbol.address + symbol.size
    assert records or tail or symbol.name == "kept"


class Process:
    DESCRIPTOR = 8

    def __init__(self):
        self.bytes = bytearray(4096)

    def read_some(self, address, size):
        return bytes(self.bytes[address : address + size])

    def register(self, *codes, last=0):
        """An object for each stretch of code, in a list whose last entry leads to `last`."""
        entries = [256 * (n + 1) for n in range(len(codes))]
        struct.pack_into("<IIQQ", self.bytes, self.DESCRIPTOR, 1, 1, 0, (*entries, 0)[0])
        for entry, before, after, code in zip(
            entries, [0, *entries], [*entries[1:], last], codes, strict=False
        ):
            struct.pack_into("<QQQQ", self.bytes, entry, after, before, entry + 32, 128)
            struct.pack_into("<5s35xQ12xH", self.bytes, entry + 32, b"\x7fELF\x02", 64, 1)
            struct.pack_into("<8xQQ8xQ", self.bytes, entry + 96, 6, code.start, len(code))


def test_an_object_counts_only_if_it_is_listed_before_the_pause_and_after():
    process, one, other = Process(), range(0x5000, 0x5100), range(0x5080, 0x5200)
    objects = JitList(process, process.DESCRIPTOR)

    def at(address):
        return [found.code for found in objects.covering([address])]

    process.register(one, last=256)  # a cycle
    assert at(0x5090) == []
    objects.update()
    assert at(0x5090) == [(one,)]
    process.register(other)  # in the same memory, so that the descriptor does not change
    assert at(0x5090) == []
    objects.update()
    assert (at(0x5090), at(0x5000)) == ([(other,)], [])
    process.register(one)
    objects.update()
    assert at(0x5000) == [(one,)]
    process.register()
    assert at(0x5000) == []


@given(st.binary(max_size=600))
def test_any_bytes_give_only_objects_that_cover_the_address(noise):
    process = Process()
    process.register(range(0x5000, 0x5100), range(0x6000, 0x6100))
    process.bytes[250 : 250 + len(noise)] = noise
    objects = JitList(process, process.DESCRIPTOR)
    objects.update()
    assert all(any(0x6001 in code for code in each.code) for each in objects.covering([0x6001]))


TAGS = "B2v1B8c8tJTC_2E5ArrayIdLi1E1C7mutable7alignedE"


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        (f"_ZN3pkg3mod4step{TAGS}", ("step", "pkg.mod.step", Stage.BODY)),
        (f"_ZN7cpython3mod4step{TAGS}", ("step", "mod.step", Stage.WRAPPER)),
        (f"cfunc._ZN3mod4step{TAGS}", ("step", "mod.step", Stage.WRAPPER)),
        (f"_ZN3mod1f12_3clocals_3e4a_2b{TAGS}", ("a_2b", "mod.f.<locals>.a_2b", Stage.BODY)),
        (f"_ZN13_3cdynamic_3e23__numba_array_expr_0x7f{TAGS}", ("<array expression>",) * 2 + (2,)),
        ("_ZN3mod4nameB5cxx11Ev", None),
    ],
)
def test_numbas_names(symbol, expected):
    assert numba_function(symbol) == expected


def test_fortrans_names():
    for symbol in "__heat_MOD_step", "_QMheatPstep", "heat_mp_step_":
        assert fortran_name(symbol) == "heat::step"
    assert [fortran_name(each) for each in ("row.0", "dgemm_", "f.isra.0")] == ["row", None, None]


def test_the_shift_that_llvm_adds_for_perf_is_taken_off_the_lines():
    rows = b"".join(struct.pack("<QI4x", 0x1040 + 8 * n, 7 + n) + b"a.c\0" for n in range(2))
    records = record(2, struct.pack("<QQ", 0x1000, 2) + rows) + load(0x1000, 200, b"f")
    with memory_file(HEADER + records) as file:
        dump = JitDump(file)
        lines = [dump.line_at(dump.covering(0x1000), at)[1] for at in (0x1000, 0x1008, 0x1040)]
        assert lines == [7, 8, 8]
