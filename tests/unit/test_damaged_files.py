"""A damaged file in the cache or in a folder of recordings costs only itself."""

import pytest

from gdbprof.linux import cache
from gdbprof.model.errors import GdbprofError
from tests.recordings import Builder, py, report


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return cache.folder("kind")


def test_no_flipped_bit_in_a_cached_file_is_believed(own_cache):
    cache.write("kind", "a", b'{"line": 72}')
    whole = (own_cache / "a").read_bytes()
    flipped = (int.from_bytes(whole, "big") ^ 1 << bit for bit in range(8 * len(whole)))
    for damaged in b"", whole[:-1], *(each.to_bytes(len(whole), "big") for each in flipped):
        (own_cache / "a").write_bytes(damaged)
        assert cache.read("kind", "a") is None
    for name in "ab":
        (own_cache / name).write_bytes(whole)
    assert (cache.read("kind", "a"), cache.read("kind", "b")) == (b'{"line": 72}', None)


def test_a_fetched_program_is_believed_only_as_it_was_sealed(own_cache):
    own_cache.mkdir(parents=True)
    (own_cache / "program").write_bytes(b"code")
    assert not cache.is_intact("kind", "program")
    cache.seal("kind", "program")
    assert cache.is_intact("kind", "program")
    (own_cache / "program").write_bytes(b"codf")
    assert not cache.is_intact("kind", "program")


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "runs").mkdir()
    with Builder(folder / "1.gdbprof") as run:
        run.add([py("work")], 3000)
    return folder


@pytest.mark.parametrize("damage", ["empty", "cut", "zeroed", "foreign"])
def test_a_folder_is_reported_without_its_damaged_file(folder, damage):
    whole = (folder / "1.gdbprof").read_bytes()
    content = {
        "empty": b"",
        "cut": whole[: len(whole) // 2],
        "zeroed": whole[:-8192] + bytes(4096) + whole[-4096:],
        "foreign": b"notes\n" * 100,
    }
    (folder / "0.gdbprof").write_bytes(content[damage])
    printed, warned = report(folder)
    assert "work" in printed and "3,000 samples" in printed
    assert "0.gdbprof" in warned and "It is left out." in warned
    with pytest.raises(GdbprofError, match=r"0\.gdbprof"):
        report(folder / "0.gdbprof", folder / "1.gdbprof")
    (folder / "1.gdbprof").unlink()
    with pytest.raises(GdbprofError, match=r"0\.gdbprof"):
        report(folder)


def test_a_missing_folder_is_made_for_an_output(folder, tmp_path):
    report(folder, "-o", tmp_path / "new/deeper/run.txt")
    assert "work" in (tmp_path / "new/deeper/run.txt").read_text()
