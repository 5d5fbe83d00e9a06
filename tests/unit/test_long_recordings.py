"""Times of day over rotated files, the bounds of the cache, and commands without secrets."""

import os
from datetime import datetime

import pytest

from gdbprof.linux import cache
from gdbprof.model.errors import GdbprofError
from gdbprof.model.samples import redacted
from tests.recordings import py, recording_of, report


@pytest.fixture
def night(tmp_path):
    """Three files of a minute each, from 23:59."""
    first = datetime(2031, 1, 31, 23, 59).timestamp()
    for n, name in enumerate(["before", "after", "later"]):
        facts = {"rate": 1, "started": first + 60 * n, "piece": n + 1}
        recording_of(tmp_path / f"run-{n}.gdbprof", {(py(name),): 60}, **facts)
    return tmp_path


@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        ([], {"before": 60, "after": 60, "later": 60}),
        (["--from", "23:59:50", "--to", "0:00:20"], {"before": 10, "after": 20}),
        (["--from", "2031-02-01 00:01:15"], {"later": 45}),
        (["--to", "00:00"], {"before": 60}),
        (["--from", "23:00", "--to", "3:00"], {"before": 60, "after": 60, "later": 60}),
        (["--from", "100", "--to", "130"], {"after": 20, "later": 10}),
    ],
)
def test_a_range_of_times_spans_files(night, flags, counts):
    report(night, "-o", night / "out.txt", *flags)
    lines = (line.split() for line in (night / "out.txt").read_text().splitlines())
    assert {words[0]: int(words[-1]) for words in lines} == counts


def test_files_of_one_run_are_not_taken_for_ranks(night):
    text, _ = report(night)
    assert "180 samples in 180.0 s" in text and "rank" not in text.lower()


def test_a_time_outside_the_recordings_is_answered_with_theirs(night):
    with pytest.raises(GdbprofError, match="Nothing was recorded") as caught:
        report(night, "--from", "2031-03-01")
    assert "2031-01-31 23:59:00 to 2031-02-01 00:02:00" in caught.value.remedy


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for age, name in enumerate("abcd"):
        cache.write("kind", name, bytes(10_000))
        os.utime(cache.folder("kind") / name, (age, age))
    assert cache.read("kind", "a") == bytes(10_000)
    cache.trim("kind", 25_000)
    assert sorted(os.listdir(cache.folder("kind"))) == ["a", "d"]


@pytest.mark.parametrize(
    ("command", "kept"),
    [
        ("python app.py", "python app.py"),
        ("python app.py --token x", "python app.py [redacted]"),
        ("python -m pkg.main x", "python -m pkg.main [redacted]"),
        ("python -c key=1", "python [redacted]"),
        ("server --key=a.py", "server [redacted]"),
    ],
)
def test_redacted(command, kept):
    assert redacted(command) == kept
