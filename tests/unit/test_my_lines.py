"""The user's own lines: whose they are, what they were doing, and their source."""

import os
import re

import pytest

from gdbprof.analysis.mine import Mine
from gdbprof.model.frames import WAITING_FOR_CPU, Frame, Kind
from gdbprof.model.samples import Gil, Status, Thread, Trait
from gdbprof.model.sources import SourceFile, digest_of
from tests.recordings import (
    ASLEEP,
    MAIN,
    PROCESS,
    RELEASED,
    WORKER,
    Builder,
    c,
    mixed_run,
    py,
    raw_counts,
    report,
)

SITE = "/venv/lib/python3.11/site-packages"
START = [c(name, 0, "", "/lib/libc.so.6") for name in ("clone3", "start_thread")]
POOL = [Thread(PROCESS, 200 + number, "pool") for number in range(2)]


def native(name, library):
    return c(name, 0, "", f"{SITE}/{library}")


def my_lines(*arguments):
    """The figures of each row, by its place."""
    table = report(*arguments, "--by", "mine")[0].partition("GIL  line\n")[2]
    rows = re.findall(r"^(.{6}) .{8}  (.{6}) (.{6}) (.{6}) (.{6})  \S+ \((.*?)\)(.*)", table, re.M)
    return {place: ([float(f.strip(" %") or 0) for f in row], rest) for *row, place, rest in rows}


@pytest.mark.parametrize(
    ("frame", "is_mine"),
    [
        (py("f", file="/home/me/project/lib/util.py"), True),
        (py("f", file="app.py"), True),
        (py("f", file="<stdin>"), True),
        (py("f", file=f"{SITE}/numpy/linalg.py"), False),
        (py("f", file="/usr/lib/python3/dist-packages/six.py"), False),
        (py("f", file="/opt/conda/lib/python3.13t/json/decoder.py"), False),
        (py("f", file="<frozen os>"), False),
        (py("f", file="/venv/bin/pytest"), False),
        (c("f"), True),
        (c("f", file="/usr/include/c++/12/vector"), False),
        (c("f", file="/build/glibc/malloc.c", library="/lib/x86_64-linux-gnu/libc.so.6"), False),
        (Frame(Kind.CYTHON, "f", "pandas/a.pyx", 3, library=f"{SITE}/pandas/a.so"), False),
    ],
)
def test_whose_file_it_is(frame, is_mine):
    assert Mine().has(frame) is is_mine


def test_each_line_is_split_by_what_it_was_doing(tmp_path):
    lines = my_lines(mixed_run(tmp_path / "run.gdbprof"))
    assert lines["app.py:15"][0] == [36.4, 36.4, 0, 0, 0]
    assert lines["app.py:40"] == ([27.3, 0, 18.2, 0, 9.1], "  → deflate 67%")
    assert "app.py:50" not in lines
    lines = my_lines(mixed_run(tmp_path / "idle.gdbprof", idle=True))
    assert lines["app.py:50"] == ([31.2, 0, 0, 31.2, 0], "  → poll 100%")


def test_a_pattern_says_what_is_mine(tmp_path):
    lines = my_lines(mixed_run(tmp_path / "run.gdbprof"), "--mine", "threading")
    assert list(lines) == ["threading.py:975"]


def pool_run(path, second_caller=False):
    """`sort` has two workers for 30 ticks, and `scan` one for 10. Another pool has no caller."""
    with Builder(path) as run:
        for name, line, workers, first, count in ("sort", 5, 2, 0, 30), ("scan", 6, 1, 30, 10):
            waiting = [py("main", line), native("collect", "polars.so")]
            for thread in [MAIN, WORKER][: 1 + second_caller]:
                run.add(waiting, count, thread, ASLEEP, tick=first, traits=Trait.BYSTANDER)
            for thread in POOL[:workers]:
                run.add([*START, native(name, "polars.so")], count, thread, RELEASED, tick=first)
        run.add([*START, native("poll", "other.so")], 40, Thread(PROCESS, 300), RELEASED, tick=0)
    return path


def test_a_pool_tells_what_a_line_does_and_adds_no_time(tmp_path):
    lines = my_lines(pool_run(tmp_path / "run.gdbprof"))
    assert lines == {
        "app.py:5": ([75, 0, 75, 0, 0], "  → sort 100%, 2.0 threads (inferred)"),
        "app.py:6": ([25, 0, 25, 0, 0], "  → scan 100%"),
    }


def test_workers_go_under_their_one_possible_caller(tmp_path):
    run, start = pool_run(tmp_path / "run.gdbprof"), "clone3 (libc.so.6);start_thread (libc.so.6)"
    below = "collect (polars.so);[pool thread, caller inferred]"
    assert raw_counts(run, "--attribute-workers") == {
        f"main (app.py:5);{below};sort (polars.so)": 60,
        f"main (app.py:6);{below};scan (polars.so)": 10,
        f"{start};poll (other.so)": 40,
    }
    assert sum(raw_counts(run, "--idle").values()) == 110  # bystanders count in no share
    two = pool_run(tmp_path / "two.gdbprof", second_caller=True)
    assert raw_counts(two, "--attribute-workers") == raw_counts(run)


def test_spinning_is_labelled_in_stripped_runtimes_and_work_is_not(tmp_path):
    def nameless(library, offset):
        return native(f"{library}+{offset}", library)

    start, barrier, next_chunk = (nameless("libgomp-a3.so.1", f"0x{n}") for n in "123")
    server, kernel = (nameless("libopenblas.so.0", f"0x{n}") for n in "12")
    region, waits = native("region", "ext.so"), Status(gil=Gil.NEITHER, waits_for_cpu=True)
    with Builder(path := tmp_path / "run.gdbprof") as run:
        run.add([*START, start, barrier], 50)
        run.add([*START, start, region, barrier, WAITING_FOR_CPU], 20, status=waits)
        run.add([*START, start, region, next_chunk], 10)
        run.add([*START, start], 1)
        run.add([*START, server], 7)
        run.add([*START, server, kernel], 5)
    leaves = {count: stack.split(";", 2)[2] for stack, count in raw_counts(path).items()}
    assert leaves[50] == "libgomp-a3.so.1+0x1;libgomp-a3.so.1+0x2;[OpenMP barrier]"
    assert leaves[20].endswith("+0x2;[OpenMP barrier]")
    assert leaves[7] == "libopenblas.so.0+0x1;[BLAS idle]"
    assert not any("[" in leaves[count] for count in (10, 1, 5))
    notes = re.findall("Note: (.*): threads that spin", report(path)[0])
    assert notes == ["75% of the time is [OpenMP barrier]"]


def test_functions_are_annotated(tmp_path):
    printed = report(mixed_run(tmp_path / "run.gdbprof"), "--source")[0]
    assert re.search(r"\n +14  def callback\(x\):\n 36.4% +36.4% +15      return x \* x", printed)
    assert re.search(r"\n 52.7% +16.4% +20      c_solve\(callback\)  → kernel 100%", printed)


TEXT = "import os\n\n@decorated\ndef work():\n    first()\n    second()\n\nother = 1\n"


@pytest.fixture
def with_file(tmp_path):
    (file := tmp_path / "project/pkg/job.py").parent.mkdir(parents=True)
    file.write_text(TEXT)
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add([py("work", 5, str(file), first_line=3)], 10)
        run.writer.add_source(SourceFile(str(file), str(file), digest_of(TEXT.encode())))
    return run.path, file


def test_a_function_is_shown_whole_and_alone(with_file):
    printed = report(with_file[0], "--source")[0]
    assert re.findall(r" (\d)  [@d ]", printed.partition("own lines")[2]) == list("3456")


def test_a_changed_file_is_never_shown(with_file):
    run, file = with_file
    before = file.stat()
    file.write_text(TEXT.replace("first", "frost"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    printed = report(run, "--source")[0]
    assert "job.py has changed since the run" in printed
    assert "frost" not in printed and "second()" not in printed


def test_a_checkout_elsewhere_will_do(with_file, tmp_path, monkeypatch):
    run, _ = with_file
    moved = (tmp_path / "project").rename(tmp_path / "clone")
    assert "is not here" in report(run, "--source")[0]
    monkeypatch.chdir(moved)
    assert "second()" in report(run, "--source")[0]


def test_a_recording_cannot_make_a_report_quote_any_file(with_file, tmp_path):
    with Builder(tmp_path / "forged.gdbprof") as run:
        run.add([py("<module>", 5, str(with_file[1]))], 10)
    assert "first()" not in report(run.path, "--source")[0]
