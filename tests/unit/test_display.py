import pytest

from gdbprof.analysis.display import Display, frame_label, short_file, visible
from gdbprof.model.frames import Frame, Kind, marker
from gdbprof.model.samples import Process, Thread
from tests.recordings import PROCESS, Builder, c, plumbing, py, raw_counts, recording_of


@pytest.mark.parametrize(
    ("path", "short"),
    [
        ("/home/me/target.py", "target.py"),
        ("/v/lib/python3.12/site-packages/pandas/core/rolling.py", "pandas/core/rolling.py"),
        ("/usr/lib/python3/dist-packages/yaml/__init__.py", "yaml/__init__.py"),
        ("/opt/lib/python3.14t/asyncio/events.py", "asyncio/events.py"),
        ("/home/me/tool/__main__.py", "tool/__main__.py"),
        ("<frozen importlib._bootstrap>", "<frozen importlib._bootstrap>"),
    ],
)
def test_a_file_is_shortened_to_its_package(path, short):
    assert short_file(path) == short


METHOD = py("step", 12, first_line=10, full_name="Solver.step")


@pytest.mark.parametrize(
    ("frame", "flags", "label"),
    [
        (METHOD, {}, "step (app.py:12)"),
        (METHOD, {"function": True}, "step (app.py:10)"),
        (METHOD, {"nolineno": True}, "step (app.py)"),
        (METHOD, {"full_filenames": True}, "step (/srv/app.py:12)"),
        (METHOD, {"full_names": True}, "Solver.step (app.py:12)"),
        (c("spin", 7), {"function": True}, "spin (ext.c)"),
        (c("deflate", 0, "", "/lib/libz.so.1"), {}, "deflate (libz.so.1)"),
        (Frame(Kind.NATIVE, "0x7f00"), {}, "0x7f00"),
        (marker("gap"), {}, "[gap]"),
    ],
)
def test_how_a_frame_reads(frame, flags, label):
    assert frame_label(frame, Display(**flags)) == label


@pytest.mark.parametrize(
    ("stack", "flags", "names"),
    [
        ([plumbing("loop"), py("f"), c("g")], {}, ["f", "g"]),
        ([plumbing("loop"), py("f")], {"interpreter_frames": True}, ["loop", "f"]),
        ([py("f"), marker("gap"), c("g")], {"native": False}, ["f", "[gap]"]),
        ([plumbing()], {}, ["[interpreter]"]),
        ([c("g")], {"native": False}, ["[native code]"]),
        ([], {}, ["[no stack]"]),
    ],
)
def test_dump_and_report_show_the_same_frames_and_never_none(tmp_path, stack, flags, names):
    display = Display(**flags)
    shown = visible(stack, display)
    assert [frame.name for frame in shown] == names
    path = recording_of(tmp_path / "run.gdbprof", {tuple(stack): 2})
    options = ["--no-native"] * (not display.native)
    options += ["--interpreter-frames"] * display.interpreter_frames
    assert raw_counts(path, *options) == {";".join(frame_label(f, display) for f in shown): 2}


def test_a_renamed_thread_is_one_thread_under_its_last_name(tmp_path):
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add([py("f")], 1, Thread(Process(100, PROCESS.command), 100, "python"))
        run.add([py("f")], 2, Thread(PROCESS, 100, "MainThread"))
    expected = {"thread (100): MainThread;f (app.py:1)": 3}
    assert raw_counts(run.path, "-t") == expected
    assert raw_counts(run.path, "-t", "--thread", "^python$") == expected


def test_a_child_process_sits_below_its_parent(tmp_path):
    with Builder(tmp_path / "run.gdbprof", subprocesses=True) as run:
        run.add([py("f")])
        run.add([py("g")], 2, Thread(Process(200, "python child.py", parent=100), 200))
    child = 'process 100:"python app.py";process 200:"python child.py";g (app.py:1)'
    assert raw_counts(run.path) == {'process 100:"python app.py";f (app.py:1)': 1, child: 2}
    assert raw_counts(run.path, "--process", "200") == {child: 2}
    assert raw_counts(run.path, "--process", "child") == {child: 2}
