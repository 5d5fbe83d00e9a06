"""Time goes to the right file and line: namesakes, forked workers, and code sent to a worker."""

import json

import pytest

import gdbprof
from gdbprof.analysis.activity import Activity
from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.cli.views.dump_text import dump_lines
from gdbprof.model.dumps import Dump, ThreadDump
from gdbprof.model.frames import Quality
from gdbprof.model.samples import Process, Thread
from gdbprof.model.sources import SourceFile
from gdbprof.recording.reader import open_recording
from tests.recordings import (
    ASLEEP,
    HOLDING,
    MAIN,
    Builder,
    c,
    plumbing,
    py,
    raw_counts,
    recording_of,
    report,
)

LIB = "/usr/lib/python3.11"


def answer(*arguments):
    return json.loads(report(*arguments, "--json")[0])["answer"]


def my_lines(*arguments):
    lines = answer(*arguments, "--by", "mine")["lines"]
    return {"{name} ({file}:{line})".format(**each["frame"]): each["seconds"] for each in lines}


@pytest.mark.parametrize(
    "names",
    [
        {"/srv/blog/views.py": "blog/views.py", "/srv/store/views.py": "store/views.py"},
        {"/a/x/v.py": "a/x/v.py", "/b/x/v.py": "b/x/v.py", "/b/y/v.py": "y/v.py"},
        {"/a/api/__init__.py": "a/api/__init__.py", "/b/api/__init__.py": "b/api/__init__.py"},
        {"/srv/random.py": "srv/random.py", f"{LIB}/random.py": "random.py"},
        {"v.py": "./v.py", "/srv/x/v.py": "x/v.py"},
        {"/v.py": "/v.py", "/x/v.py": "x/v.py", "/y/x/w.py": "w.py"},
        {"/a/json/d.py": "a/json/d.py", "/b/d.py": "b/d.py", f"{LIB}/json/d.py": "json/d.py"},
    ],
)
def test_a_file_gets_as_much_of_its_path_as_tells_it_apart(tmp_path, names):
    run = recording_of(tmp_path / "run.gdbprof", {(py("f", 1, path),): 1 for path in names})
    assert {row["frame"]["path"]: row["frame"]["file"] for row in answer(run)["rows"]} == names


def test_native_files_are_told_apart_only_where_they_could_be_confused(tmp_path):
    system = "/usr/lib/libx.so"
    frames = [
        *(c("run", 1, f"/src/{folder}/main.c") for folder in "ab"),
        *(c(name, 1, f"/rustc/{name}/mod.rs", system) for name in ("iter", "ptr")),
        *(c("inc", 1, f"{up}Include/object.h", system) for up in ("", "../")),
    ]
    run = recording_of(tmp_path / "run.gdbprof", {(frame,): 1 for frame in frames})
    expected = {"run (a/main.c)": 1, "run (b/main.c)": 1, "iter (mod.rs)": 1, "ptr (mod.rs)": 1}
    assert raw_counts(run, "--nolineno") == expected | {"inc (object.h)": 2}


@pytest.mark.parametrize(
    ("digests", "expected"),
    [("aa", {"f (job.py:1)": 2}), ("ab", {"f (n0/job.py:1)": 1, "f (n1/job.py:1)": 1})],
)
def test_one_file_at_another_path_on_each_host_is_one_file(tmp_path, digests, expected):
    for rank, digest in enumerate(digests):
        file, installed = f"/n{rank}/job.py", f"/n{rank}/lib/python3.11/site-packages/x/y.py"
        with Builder(tmp_path / f"{rank}.gdbprof", rank=rank) as run:
            run.add([py("f", 1, file), py("g", 1, installed)], 20)
            run.writer.add_source(SourceFile(file, file, digest))
    assert my_lines(tmp_path) == expected
    assert answer(tmp_path)["rows"][0]["own"]["seconds"] == 2


def test_namesakes_have_their_own_source(tmp_path):
    with Builder(tmp_path / "run.gdbprof") as run:
        for app, count in ("blog", 30), ("store", 10):
            run.keep(f"/srv/{app}/views.py", f"def index():\n    {app}()\n")
            run.add([py("index", 2, f"/srv/{app}/views.py", first_line=1)], count)
    _, blog, store = report(run.path, "--source")[0].split("\nindex (")
    assert blog.startswith("blog/views.py:1): 75.0%") and "blog()" in blog
    assert store.startswith("store/views.py:1): 25.0%") and "store()" in store


def test_top_tells_namesakes_apart_when_the_second_appears(tmp_path):
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add([py("index", 2, "/srv/blog/views.py")], 20)
        run.commit()
        with open_recording(run.path) as recording:
            activity = Activity(recording, Selection())
            activity.update(Display())
            assert [each.label.file for each in activity.usage(Display(), "line")] == ["views.py"]
            run.add([py("index", 2, "/srv/store/views.py")], 40)
            run.commit()
            activity.update(Display())
            usage = {
                each.label.file: each.own_seconds for each in activity.usage(Display(), "line")
            }
    assert usage == {"blog/views.py": 1, "store/views.py": 2}


def test_a_dump_tells_namesakes_apart():
    stack = py("index", 2, "/srv/blog/views.py"), py("index", 2, "/srv/store/views.py")
    thread = ThreadDump(MAIN, HOLDING, stack, Quality.EXACT, None, ((), ()), ())
    text = "\n".join(dump_lines(Dump((thread,)), Display()))
    assert "index (blog/views.py:2)" in text and "index (store/views.py:2)" in text


def pool(path, launcher):
    """A parent computes for 2 s. Its worker polls for 4 s, and runs the user's `load` for 1 s."""
    worker = Thread(Process(101, "python app.py", parent=100), 101)
    inherited = [py("train", 32), launcher, plumbing()]
    own = [*inherited, py("_bootstrap", 314, f"{LIB}/multiprocessing/process.py")]
    with Builder(path, idle=True) as run:
        run.add([py("train", 36)], 40)
        run.add([*own, py("get", 113, f"{LIB}/x.py")], 80, worker, ASLEEP, tick=0)
        run.add([*own, py("load", 17)], 20, worker, tick=80)
    return path


def test_a_forked_worker_is_not_charged_to_the_line_that_forked_it(tmp_path):
    fork = py("_launch", 71, f"{LIB}/multiprocessing/popen_fork.py")
    run = pool(tmp_path / "run.gdbprof", fork)
    assert my_lines(run) == {"train (app.py:36)": 2, "load (app.py:17)": 1}
    totals = {row["frame"]["name"]: row["total"]["seconds"] for row in answer(run)["rows"]}
    assert totals == {"train": 2, "[forked]": 5, "_bootstrap": 5, "get": 4, "load": 1}
    assert all(stack.startswith("train") for stack in raw_counts(run))


def test_a_function_that_only_has_the_name_of_a_workers_entry_keeps_its_callers(tmp_path):
    run = pool(tmp_path / "run.gdbprof", py("_launch", 5, f"{LIB}/other.py"))
    assert my_lines(run)["train (app.py:32)"] == 4


def test_functions_that_cloudpickle_has_sent_are_mine_and_stay_apart(tmp_path):
    first, second = (py(name, 8, "<dynamic-code>") for name in ("crunch", "clean"))
    run = recording_of(tmp_path / "run.gdbprof", {(first,): 40, (second,): 20})
    assert my_lines(run) == {"crunch (<dynamic-code>:8)": 2, "clean (<dynamic-code>:8)": 1}
    assert "cloudpickle has dropped" in report(run, "--source")[0]


def test_the_library_tells_whose_a_frame_is():
    installed = py("f", 1, f"{LIB}/json/decoder.py")
    assert gdbprof.is_mine(py("f")) and not gdbprof.is_mine(installed)
    assert gdbprof.is_mine(installed, "json/") and not gdbprof.is_mine(py("f"), "json/")
