"""The pages that a cache has missed go into the plan for the thread's next capture."""

import ctypes
import os

import pytest

from gdbprof.linux.memory import live_memory
from gdbprof.model.memory import PAGE, PageCache


@pytest.mark.parametrize("address", [-8, 1 << 63, (1 << 64) - 4, (1 << 64) + 7])
def test_a_wild_pointer_leaves_no_page_that_a_plan_could_not_hold(address):
    word = ctypes.c_uint64(7)
    cache = PageCache(live_memory(os.getpid()))
    cache.begin()
    assert cache.read_some(address, 8) == b""
    assert cache.read_some(ctypes.addressof(word), 8) == bytes(word)
    assert cache.missed == {ctypes.addressof(word) & -PAGE}
