"""Chains of glibc's chunks, laid out by hand. tests/live/test_heap.py reads real ones."""

import struct

from gdbprof.heap.malloc import MallocHeaps
from gdbprof.heap.pages import Pages, Regions
from gdbprof.model.memory import PAGE

START, CHUNKS = 0x5500_0000_1000, 24
WHOLE = range(START, START + CHUNKS * PAGE)


class Heap:
    """Each chunk is a page. The last is the free top, and only one other is free."""

    def __init__(self, free=20):
        self.addresses_read = []
        self.data = bytearray(len(WHOLE))
        for index in range(CHUNKS):
            header = (PAGE, PAGE) if index == free + 1 else (0, PAGE | 1)
            struct.pack_into("<QQ", self.data, index * PAGE, *header)

    def read_some(self, address, size):
        self.addresses_read.append(address)
        return bytes(self.data[address - START :][:size]) if address in WHOLE else bytes(size)


def heaps_in(memory, mappings):
    return MallocHeaps(Pages(memory, Regions(mappings), 1 << 20), mappings, [WHOLE], [])


def test_a_heap_that_is_split_into_two_mappings_counts_once():
    middle = START + 4 * PAGE
    found = heaps_in(Heap(), [range(START, middle), range(middle, WHOLE.stop)])
    assert (found.is_known, found.free_bytes, len(found.blocks)) == (True, 2 * PAGE, CHUNKS - 2)


def test_memory_that_is_only_reserved_is_not_read():
    memory, reserved = Heap(), range(0x7000_0000_0000, 0x7010_0000_0000)
    assert heaps_in(memory, [WHOLE, reserved]).is_known
    assert not any(address in reserved for address in memory.addresses_read)


def test_a_chain_that_breaks_is_believed_only_if_it_was_long():
    for broken, blocks in (3, 0), (12, 12):
        memory = Heap()
        struct.pack_into("<Q", memory.data, broken * PAGE + 8, 9)
        found = heaps_in(memory, [WHOLE])
        assert (found.is_known, len(found.blocks)) == (False, blocks)
