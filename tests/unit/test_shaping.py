"""Stacks that are folded, hidden, cut and turned round; and stalls."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Reason, marker
from gdbprof.model.samples import NO_TRAITS, Process, Thread, Trait
from gdbprof.stacks.merge import gap
from tests.recordings import (
    ASLEEP,
    WAITING,
    WORKER,
    Builder,
    c,
    mixed_run,
    plumbing,
    py,
    raw_counts,
    recording_of,
    report,
)

IMPORTLIB = tuple(py(name, 9, "<frozen importlib._bootstrap>") for name in ("_find", "_load"))
PANDAS = py("<module>", 3, "/venv/lib/python3.11/site-packages/pandas/core/__init__.py")


def test_imports_and_default_task_names_are_folded(tmp_path):
    main = py("<module>", 1)
    counts = {(main, *IMPORTLIB, PANDAS): 5, (main, *IMPORTLIB, PANDAS, *IMPORTLIB, c("stat")): 2}
    counts |= {(marker(f"task {name}"), py("f")): 1 for name in ("Task-1", "Task-22", "login")}
    run = recording_of(tmp_path / "run.gdbprof", counts)
    imported = "<module> (app.py:1);import pandas.core (pandas/core/__init__.py:3)"
    assert raw_counts(run) == {
        imported: 5,
        f"{imported};[importlib];stat (ext.c:1)": 2,
        "[task Task-N];f (app.py:1)": 2,
        "[task login];f (app.py:1)": 1,
    }
    whole = "".join(raw_counts(run, "--full-names"))
    assert "_find" in whole and "Task-22" in whole and "import pandas" not in whole


def test_without_native_frames_a_cut_stacks_time_is_its_lines(tmp_path):
    cut = gap(Reason.NO_UNWIND_DATA), c("kernel")
    run = recording_of(tmp_path / "run.gdbprof", {(py("f", 4), *cut): 3, cut: 1})
    assert raw_counts(run, "--no-native") == {"f (app.py:4)": 3, "[native code]": 1}


def test_a_wait_keeps_the_frame_that_tells_what_it_is_for(tmp_path):
    names = "sem_wait", "__GI___futex_abstimed_wait_cancelable64", "__futex_abstimed_wait_common"
    libc = [c(name.removeprefix("__GI_"), 0, "", "/lib/libc.so.6") for name in names]
    stack = py("f"), plumbing("rlock_acquire"), plumbing("acquire_timed"), *libc
    (shown,) = raw_counts(recording_of(tmp_path / "run.gdbprof", {stack: 1}))
    assert re.sub(r" \(.*?\)", "", shown) == "f;rlock_acquire;sem_wait"


def test_hide_root_at_and_callers(tmp_path):
    run = mixed_run(tmp_path / "run.gdbprof")
    assert raw_counts(run, "--root-at", "c_solve", "--hide", "kern", "--nolineno") == {
        "c_solve (ext.c);callback (app.py)": 80,
        "c_solve (ext.c)": 36,
    }
    assert raw_counts(run, "--callers", "c_solve") == {
        "c_solve (ext.c);solve (app.py:20);main (app.py:30)": 116
    }
    printed = report(run, "--callers", "c_solve")[0].partition("Called from")[2]
    assert re.findall(r"(\S+)% +\S+( +)(\w+)", printed) == [
        ("58.0", "  ", "solve"),
        ("58.0", "    ", "main"),
        ("40.0", "  ", "callback"),
        ("18.0", "  ", "kernel"),
    ]
    with pytest.raises(GdbprofError, match="No selected sample has a function 'sol'"):
        report(run, "--callers", "sol")


def test_a_markers_name_is_no_class_of_characters(tmp_path):
    assert sum(raw_counts(mixed_run(tmp_path / "run.gdbprof"), "--frame", "[gap]").values()) == 4


FRAMES = st.sampled_from([py("a"), py("b"), c("c"), plumbing(), PANDAS, *IMPORTLIB, marker("gap")])


@given(stacks=st.lists(st.lists(FRAMES, max_size=6).map(tuple), min_size=1, max_size=5))
def test_folding_and_hiding_lose_no_sample(tmp_path_factory, stacks):
    counts = dict.fromkeys(stacks, 2)
    run = recording_of(tmp_path_factory.mktemp("run") / "run.gdbprof", counts)
    assert sum(raw_counts(run, "--hide", "^[ac]|importlib").values()) == 2 * len(counts)


def test_a_pools_processes_add_up(tmp_path):
    with Builder(tmp_path / "run.gdbprof", subprocesses=True) as run:
        for pid in 11, 12:
            process = Process(pid, f"python3.11 -m loky --name Worker-{pid} --pipe {pid}")
            run.add([py("work")], 5, Thread(process, pid))
    root = 'process N:"python3.11 -m loky --name Worker-N --pipe N"'
    assert raw_counts(run.path, "--merge-processes") == {f"{root};work (app.py:1)": 10}


def test_a_quiet_parent_is_told_to_follow_its_children(tmp_path):
    with Builder(tmp_path / "a", children=2) as quiet:
        quiet.ticks = 20
    assert "2 child processes: record with -s" in report(quiet.path)[0]
    assert "-s" not in report(recording_of(tmp_path / "b", {(py("f"),): 9}, children=2))[0]


def stalls(path, seconds):
    return re.findall(
        r"At (\S+) s, for (\S+) s: .* (kept .*)\n +(\w+)", report(path, "--stalls", seconds)[0]
    )


def test_a_stall_is_one_turn_and_not_many_that_look_alike(tmp_path):
    goes_on = Trait.IN_TURN | Trait.SAME_TURN
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add([py("handler")], 40, traits=Trait.IN_TURN)
        run.add([py("login")], 1, status=ASLEEP, traits=Trait.IN_TURN | Trait.BYSTANDER)
        run.add([py("login")], 7, status=ASLEEP, traits=goes_on | Trait.BYSTANDER)
        run.add([py("login"), py("reply")], 2, traits=goes_on)
        run.add([py("select")], 9, status=ASLEEP)
    assert stalls(run.path, "100ms") == [
        ("1.98", "0.50", "kept its event loop from polling, asleep", "login")
    ]
    assert stalls(run.path, "0.6") == []


def test_keeping_the_gil_is_a_stall_only_while_another_thread_wants_it(tmp_path):
    with Builder(tmp_path / "run.gdbprof") as run:
        for name, traits in (
            ("fair", NO_TRAITS),
            ("alone", Trait.SAME_HOLD),
            ("greedy", Trait.SAME_HOLD),
        ):
            run.add([py(name)], 20, traits=traits)
        for first in 0, 40:
            run.add([py("waiter")], 20, WORKER, WAITING, tick=first)
    assert stalls(run.path, "0.1") == [
        ("1.98", "1.00", "kept the GIL from other threads, running", "greedy")
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--source", "--stalls", "1"], "are two reports"),
        (["--source", "-f", "raw"], "cannot show --source"),
        (["--hide", "("], "not a regular expression"),
        (["--disassemble", "main"], "For Python code, use --source"),
    ],
)
def test_a_question_that_cannot_be_answered_gets_a_message(tmp_path, flags, message):
    with pytest.raises(GdbprofError, match=message):
        report(mixed_run(tmp_path / "run.gdbprof"), *flags)
