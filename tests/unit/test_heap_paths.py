"""The pure parts of the heap's census: paths, pages, pools and growth."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdbprof.builds.layout_sources import _tables
from gdbprof.heap.pages import WINDOW, Marks, Pages, Regions
from gdbprof.heap.paths import ATTRIBUTES, INSIDE, ITEM, MAX_DEPTH, TOP, VALUE, Paths
from gdbprof.heap.pools import find_pools
from gdbprof.heap.roots import _unmarked
from gdbprof.model.memory import Unreadable

BASE = 1 << 30
NAMES = {1: "app", 2: "CACHE", 3: "a customer's name"}
quickly = settings(max_examples=60, derandomize=True, deadline=None)


class Bytes:
    def __init__(self, content):
        self.content, self.range = content, range(BASE, BASE + len(content))

    def read_some(self, address, size):
        return self.content[address - BASE :][:size] if address >= BASE else b""


def pages_of(words):
    memory = Bytes(b"".join(word.to_bytes(8, "little") for word in words))
    return Pages(memory, Regions([memory.range]), 1)


def follow(paths, steps):
    path = TOP
    for step in steps:
        path = paths[path, step]
    return path


@pytest.mark.parametrize(
    ("steps", "text"),
    [
        ([1, ATTRIBUTES, 2, VALUE], "app.CACHE[…]"),
        ([1, ATTRIBUTES], "app.__dict__"),
        ([1, ATTRIBUTES, 3], "app.__dict__[…]"),
        ([1, ".head", *[".next"] * 1000, ".value"], "app.head.next.….value"),
    ],
)
def test_a_path_reads_as_python(steps, text):
    paths = Paths()
    assert paths.spell(follow(paths, steps), NAMES.get) == text


@quickly
@given(st.lists(st.sampled_from([ITEM, ITEM, ITEM, ".left", ".right", INSIDE]), max_size=200))
def test_a_folded_path_is_short_and_still_shows_a_guess(steps):
    paths = Paths()
    route = paths.route(follow(paths, ["app", *[ITEM] * (len(steps) % 30), *steps]))
    assert len(route) <= MAX_DEPTH + 3
    assert (INSIDE in route) == (INSIDE in steps)


def test_an_array_is_read_whole_across_pages_and_runs():
    pages = pages_of(range(2 * WINDOW + 512))
    for start, count in (0, 0), (1020, 300), (5, WINDOW), (7, 2 * WINDOW + 9):
        found = [word for window in pages.windows(BASE + 8 * start, count) for word in window]
        assert found == list(range(start, start + count))


def test_a_wild_length_is_refused_and_rereading_is_bounded():
    pages = pages_of(range(4096))
    with pytest.raises(Unreadable):
        pages.windows(BASE, 1 << 60)
    with pytest.raises(Unreadable):
        for _ in range(20):
            pages.words(BASE, 4096)


def test_a_list_of_the_collector_that_leads_in_a_circle_ends():
    pages = pages_of(BASE + 8 * (index + 4 if index < 2000 else 800) for index in range(2048))
    found = list(_unmarked(BASE, range(0), pages, Marks(pages.regions)))
    assert len(set(found)) == 501
    assert len(found) < 2000


@quickly
@given(st.binary(min_size=48, max_size=400), st.sampled_from(_tables(3, 9) + _tables(3, 14)))
def test_other_data_is_not_taken_for_a_pool(data, table):
    memory = Bytes((data * 2000)[: 1 << 16])
    assert find_pools(memory, table.layout, [memory.range]) == []
