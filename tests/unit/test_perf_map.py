import os

import pytest

from gdbprof.model.mappings import PerfMapFile
from gdbprof.symbols.perf_map import MAX_NAME, MAX_SIZE, PerfMap


@pytest.fixture
def path(tmp_path):
    (tmp_path / "perf.map").write_text("1000 10 first\n0x1010 0x10 second\n")
    return tmp_path / "perf.map"


def names(perf_map, *addresses):
    return [symbol and symbol.name for symbol in map(perf_map.covering, addresses)]


def own(path, started=0):
    return PerfMap(PerfMapFile(str(path), frozenset({os.getuid()}), started))


def test_a_name_covers_its_own_bytes_only(path):
    assert names(own(path), 0xFFF, 0x100F, 0x1010, 0x1020) == [None, "first", "second", None]


def test_a_line_counts_once_it_is_whole_and_replaces_what_it_overlaps(path):
    perf_map = own(path)
    with path.open("a", buffering=1) as stream:
        print("1008 4 lo", end="", file=stream, flush=True)
        assert names(perf_map, 0x1008) == ["first"]
        print("o" * 5000, file=stream)
    assert names(perf_map, 0x1000, 0x1008, 0x1010) == [None, "l" + "o" * (MAX_NAME - 1), "second"]


def test_a_file_that_cannot_be_trusted_names_nothing(path, tmp_path):
    (tmp_path / "link").symlink_to(path)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "huge").write_bytes(path.read_bytes())
    os.truncate(tmp_path / "huge", MAX_SIZE + 1)
    anothers = PerfMap(PerfMapFile(str(path), frozenset({os.getuid() + 1}), 0))
    stale = own(path, started=path.stat().st_mtime + 60)
    for perf_map in anothers, stale, *(own(tmp_path / n) for n in ("link", "pipe", "huge", "none")):
        assert perf_map.covering(0x1000) is None
