"""A target may map any bytes. The ELF readers give less for a damaged file, and never raise."""

import contextlib

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gdbprof.builds.build import describe, is_cpython
from gdbprof.elf import rebuilt
from gdbprof.elf.debug_files import find_debug_file
from gdbprof.elf.file import memory_file, open_elf
from gdbprof.elf.symbol_index import SymbolIndex
from gdbprof.elf.unwind_index import UnwindIndex
from gdbprof.model.mappings import Mapping
from gdbprof.symbols.builtins import builtin_names

SETTINGS = settings(
    max_examples=120, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
# The headers and tables lie at the two ends of a file, and unwind data in its third page.
PLACES = st.integers(0, 1400) | st.integers(-2400, -1) | st.integers(0x2000, 0x2100)
VALUES = st.sampled_from([b"\0" * 8, b"\xff" * 8, b"\x7f"]) | st.binary(min_size=1, max_size=4)
DAMAGE = st.lists(st.tuples(PLACES, VALUES), min_size=1, max_size=12)


def damaged(path, damage):
    content = bytearray(path.read_bytes())
    for place, value in damage:
        place %= len(content)
        content[place : place + len(value)] = value
    return bytes(content)


def read_everything(content):
    if (elf := open_elf(memory_file(content))) is None:
        return
    with contextlib.closing(elf):
        assert not is_cpython(elf)
        assert describe(elf, None, "damaged.so") is None
        assert find_debug_file(elf, "/nowhere/damaged.so") is None
        assert all(map(str.isidentifier, builtin_names(elf).values()))
        symbols, index = SymbolIndex(elf), UnwindIndex(elf)
        for address in range(0x1000, 0x1200, 16):
            function, symbol = index.function_at(address), symbols.covering(address)
            assert function is None or address in function
            assert symbol is None or 0 <= address - symbol.address < symbol.size


@SETTINGS
@given(damage=DAMAGE, length=st.none() | st.integers(0, 16000))
def test_a_damaged_file(layers, damage, length):
    read_everything(damaged(layers, damage)[:length])


class Loaded:
    """Memory that holds some bytes at address zero."""

    def __init__(self, content):
        self._content = content

    def read_some(self, address, size):
        return self._content[address : address + size] if address >= 0 else b""


@SETTINGS
@given(damage=DAMAGE)
def test_a_damaged_image_in_memory(layers, damage):
    content = damaged(layers, damage)
    # The writable segment is loaded a page above its place in the file.
    memory = Loaded(content[:0x3000] + content[0x2000:])
    if image := rebuilt.rebuild(memory, 0, Mapping(0x1000, 0x2000, 0x1000, 1, "/damaged.so"), 4096):
        read_everything(image)
