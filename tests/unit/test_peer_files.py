"""The files of pyinstrument, Scalene and profiling.sampling, and peers' names for Cython."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gdbprof
from gdbprof.comparison.cython_names import common_names
from gdbprof.comparison.findings import Verdict
from gdbprof.comparison.readers.detect import parse
from gdbprof.comparison.readers.labels import labelled_frame
from gdbprof.comparison.report import shortfall
from gdbprof.model.errors import GdbprofError
from tests.recordings import WORKER, Builder, py

APP, LAUNCHER = "/srv/app.py", "/venv/lib/python3.11/site-packages/pyinstrument/__main__.py"
COUNT = 1000  # samples in `main` itself, and as many below `order`


def session():
    above = [
        "MainThread\0<thread>\x001",
        f"main\0{LAUNCHER}\x0031\x01l417",
        "<module>\0<string>\x001",
    ]
    main, order = f"main\0{APP}\x001\x01l2", f"order\0{APP}\x005\x01cJob\x01l6"
    stacks = [*above, main], [*above, main, order, "sorted\0<built-in>\x000"]
    return {"duration": 2.0, "frame_records": [[stack, 0.001] for stack in stacks] * COUNT}


def tree(node):
    order = node("order", APP, 1.0, node("sorted", "<built-in>", 0.6), node("[await]", "", 0.4))
    return node("main", APP, 2.0, node("[self]", APP, 1.0), order)


def rendered():
    def node(name, file, time, *children):
        return {"function": name, "file_path": file, "time": time, "children": list(children)}

    return {"duration": 2.0, "sample_count": 2 * COUNT, "root_frame": tree(node)}


def page():
    def node(name, file, time, *children):
        identifier = f"{name}\0{file}\x001" if file else name
        return {"identifier": identifier, "time": time, "children": list(children)}

    return {"session": {"duration": 2.0, "sample_count": 2 * COUNT}, "frame_tree": tree(node)}


def scalene():
    stacks = [f"{APP} main:2;"], [f"{APP} main:3;", f"{APP} Job.order:6;"]
    rows = [[stack, {"count": COUNT, "cpu_samples": 0.5}] for stack in stacks]
    return {"files": {}, "elapsed_time_sec": 2.0, "stacks": rows}


def gecko():
    thread = {
        "samples": {"stack": [0, 2] * COUNT},
        "stackTable": {"frame": [0, 1, 2], "prefix": [None, 0, 1]},
        "frameTable": {"func": [0, 1, 2]},
        "funcTable": {"name": [0, 1, 3], "resource": [0, 0, 1]},
        "resourceTable": {"name": [2, 4]},
    }
    strings = {"stringArray": ["main", "Job.order", "app.py", "<GC>", "~"]}
    return {"meta": {"misc": "Python profiler"}, "shared": strings, "threads": [thread]}


DOCUMENTS = session, rendered, page, scalene, gecko


def as_file(make, document=None):
    text = json.dumps(make() if document is None else document)
    in_page = f"<!DOCTYPE html><script>const sessionData = {text}; show()</script>"
    return (in_page if make is page else text).encode()


def against(tmp_path, make, in_main=COUNT, more=lambda run: None):
    with Builder(tmp_path / "run.gdbprof", idle=True) as run:
        run.add([py("main")], in_main)
        run.add([py("main"), py("order", full_name="Job.order")], COUNT)
        more(run)
    (tmp_path / "theirs").write_bytes(as_file(make))
    return gdbprof.compare(tmp_path / "run.gdbprof", tmp_path / "theirs")


@pytest.mark.parametrize("make", DOCUMENTS)
def test_the_same_stacks_agree_and_no_marker_is_a_function(tmp_path, make):
    found = against(tmp_path, make)
    shares = {row.function.name.rpartition(".")[2]: row.own.b.value for row in found.functions}
    assert shares == pytest.approx({"main": 0.5, "order": 0.5})
    assert (found.verdict, found.b.samples) == (Verdict.AGREE, 2 * COUNT)


@pytest.mark.parametrize("make", DOCUMENTS)
def test_other_shares_disagree(tmp_path, make):
    assert against(tmp_path, make, in_main=COUNT // 2).verdict is Verdict.DISAGREE


def test_pyinstrument_is_held_against_the_main_thread_alone(tmp_path):
    found = against(
        tmp_path, session, more=lambda run: run.add([py("serve")], COUNT, WORKER, tick=0)
    )
    assert found.verdict is Verdict.AGREE and "only its main thread counts" in " ".join(found.notes)


def test_scalene_is_not_blamed_for_leaving_libraries_out(tmp_path):
    library = py("loads", file="/usr/lib/python3.11/json/__init__.py")
    found = against(tmp_path, scalene, 1, lambda run: run.add([py("main"), library], COUNT - 1))
    assert found.verdict is Verdict.AGREE and len(found.functions) == 2


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"HCAT\x01\0\0\0", "replay --collapsed"),
        (b'{"type":"meta","v":0}\n{}', "JSONL, which has no stacks"),
        (b"{\xa9\x03\xfa\x06app.py", "a pstats file"),
        (as_file(scalene, scalene() | {"stacks": []}), "--stacks"),
        (as_file(gecko, gecko() | {"meta": {}}), "not from profiling.sampling"),
        (as_file(page)[:-200], "cut off"),
    ],
)
def test_a_file_without_stacks_says_what_to_do(data, words):
    with pytest.raises(GdbprofError) as caught:
        parse("theirs", data)
    assert words in f"{caught.value.problem} {caught.value.remedy}"


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(DOCUMENTS), st.data())
def test_a_damaged_document_is_read_or_refused(make, data):
    parent = document = make()
    while True:
        keys = list(parent) if isinstance(parent, dict) else range(min(len(parent), 3))
        child = parent[key := data.draw(st.sampled_from(keys))]
        if not (child and isinstance(child, dict | list) and data.draw(st.integers(0, 3))):
            break
        parent = child
    parent[key] = data.draw(st.sampled_from([None, -1, 0, 2, 1e300, True, "", "x", [], [[]], {}]))
    with contextlib.suppress(GdbprofError):
        (stacks,) = parse("theirs", as_file(make, document)).clocks.values()
        assert all(0 <= sums.weight < 1e30 for sums in stacks.totals.values())


@pytest.mark.parametrize(
    ("ours", "theirs", "common"),
    [
        ("spin:3 work:6", "cy_spin:3 cy_work:6", "spin work"),
        ("spin:3", "mangled:3", "spin"),
        ("spin:3 work:6", "cy_work:3 cy_work:6", "work work"),  # it misses that one is inlined
        ("spin:3 work:6", "work:3", "work"),
        ("work:6", "cy_work:6 cy_do_work:9", "work -"),
        ("spin:3", "cy_spin:4", "spin"),
        ("spin:3", "other:9", "-"),
    ],
)
def test_cython_functions_are_matched_by_file_and_line(ours, theirs, common):
    a, b = (
        [labelled_frame(f"{name} ({folder}cy.pyx:{line})") for name, line in pairs]
        for folder, text in (("/build/", ours), ("", theirs))
        for pairs in [[word.split(":") for word in text.split()]]
    )
    names = common_names(a, b)
    assert " ".join(names.get(frame, "-") for frame in b) == common


def test_a_higher_rate_is_not_advised_if_ticks_were_skipped(tmp_path):
    (tmp_path / "theirs").write_text("main (app.py:1) 20\n")
    with Builder(tmp_path / "run.gdbprof", missed=80) as run:
        run.add([py("main")], 20)
    advice = shortfall(gdbprof.compare(tmp_path / "run.gdbprof", tmp_path / "theirs"))
    assert advice.endswith("would not help, since A already skipped 80% of its ticks.")
