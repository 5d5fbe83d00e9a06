"""Two profiles are brought to common ground, and only real differences count."""

import itertools
import math

import pytest

from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.comparison.findings import Cause, Verdict
from gdbprof.comparison.judgement import compare
from gdbprof.comparison.significance import fisher, holm
from gdbprof.model.errors import GdbprofError
from gdbprof.output.formats import render
from tests import profiles
from tests.profiles import FORMATS, MAIN, PARSE, PROFILE, RENDER, SCAN, py_spy_raw
from tests.recordings import ASLEEP, WORKER, Builder, c, plumbing, py, recording_of


@pytest.fixture
def saved(tmp_path):
    numbers = itertools.count()

    def saved(data):
        path = tmp_path / f"profile-{next(numbers)}"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return saved


@pytest.fixture
def ours(tmp_path):
    return tmp_path / "run.gdbprof"


def own_shares(comparison):
    rows = (row for row in comparison.functions if row.own.a.value or row.own.b.value)
    return {r.function.name: (round(r.own.a.value, 3), round(r.own.b.value, 3)) for r in rows}


def differing(comparison):
    return {row.function.name for row in comparison.functions if row.own.significant}


def is_identical(comparison):
    changes = [each.change.value for row in comparison.functions for each in (row.own, row.total)]
    return comparison.verdict is Verdict.AGREE and max(map(abs, changes)) < 1e-9


@pytest.mark.parametrize("write", FORMATS)
def test_one_profile_agrees_with_itself_in_every_format(saved, ours, write):
    found = compare(profiles.recording(ours), saved(write()))
    assert is_identical(found)
    assert own_shares(found)["Parser.parse"] == (0.35, 0.35)
    assert (found.a.effective_samples, found.b.effective_samples) == (2000, 2000)


@pytest.mark.parametrize("format", ["raw", "speedscope"])
def test_a_recording_agrees_with_its_own_exports(ours, tmp_path, format):
    recording_of(ours, {(py("main"), plumbing(), c("spin")): 900, (py("main"),): 601})
    render([ours], format, tmp_path / "export", Display(threads=True), Selection())
    found = compare(ours, tmp_path / "export")
    assert is_identical(found)
    assert found.b.effective_samples == 1501
    assert own_shares(found)["spin"] == (0.6, 0.6)


def test_a_shift_is_found_and_has_its_interval(saved):
    shifted = PROFILE | {(MAIN, PARSE): 400, (MAIN, RENDER): 1099}
    found = compare(saved(py_spy_raw()), saved(py_spy_raw(shifted)))
    assert found.verdict is Verdict.DISAGREE
    assert differing(found) == {"Parser.parse", "render"}
    change = next(row.own.change for row in found.functions if row.function.name == "render")
    assert (change.low, change.value, change.high) == pytest.approx((0.119, 0.15, 0.18), abs=1e-3)


def test_equal_shares_of_few_samples_are_no_agreement(ours):
    profiles.recording(ours, {(MAIN, PARSE): 100, (MAIN, RENDER): 100}, rate=20)
    found = compare(ours, ours)
    assert found.verdict is Verdict.TOO_FEW_SAMPLES
    assert found.a.duration * found.a.record_factor == pytest.approx(60)
    assert compare(ours, ours, margin=0.25).verdict is Verdict.AGREE


def test_a_difference_below_the_tolerance_is_shown_but_agrees(saved):
    a, b = saved("f 100000\ng 100000\n".replace("g 1", "h 1\ng 1")), saved("f 101600\ng 98400\nh 1")
    assert compare(a, b).verdict is Verdict.AGREE
    assert differing(compare(a, b)) == {"f", "g"}
    assert compare(a, b, tolerance=0).verdict is Verdict.DISAGREE


def test_threads_of_one_tick_count_as_one_sample_on_both_sides(saved, ours):
    with Builder(ours) as run:
        for name, tick in ("parse", 0), ("render", 150):
            run.add([py(name)], 150, tick=tick)
            run.add([py(name)], 150, tick=tick, thread=WORKER)
    found = compare(ours, saved("parse (app.py:1) 300\nrender (app.py:1) 300\n"))
    assert (found.a.samples, found.a.effective_samples) == (600, 300)
    assert (found.b.samples, found.b.effective_samples) == (600, 300)


def test_a_file_that_names_its_threads_bounds_its_own_ticks(saved):
    path = saved("tid:1;a.py:f:1 1000\ntid:2;a.py:f:1 1000\ntid:3;a.py:g:1 1000\n")
    assert compare(path, path).a.effective_samples == 1000


def test_one_long_sample_is_not_many_short_ones(saved):
    stalled = "P1;T0:1;a.py:f:1 10000\n" * 1000 + "P1;T0:1;a.py:g:1 5000000\n"
    found = compare(saved(stalled), saved("f (a.py:1) 2000\n"))
    assert own_shares(found)["g"] == (0.333, 0)
    assert found.verdict is Verdict.TOO_FEW_SAMPLES


def test_torn_stacks_show_as_calls_that_one_side_never_makes(saved):
    torn = PROFILE | {(MAIN, PARSE, SCAN): 440, (MAIN, RENDER, SCAN): 30, (SCAN,): 30}
    found = compare(saved(py_spy_raw()), saved(py_spy_raw(torn)))
    calls = {(c.caller and c.caller.name, c.callee.name, c.side) for c in found.calls}
    assert calls == {("render", "scan", "b"), (None, "scan", "b")}
    assert found.verdict is Verdict.DISAGREE


def test_a_native_thread_is_named_and_does_not_distort_the_rest(saved, ours):
    with Builder(ours) as run:
        run.add([py("main")], 1000, tick=0)
        run.add([c("worker"), c("crunch")], 1000, tick=0, thread=WORKER)
    found = compare(saved("main (app.py:1) 1000\n"), ours)
    (unseen,) = found.unseen
    assert (unseen.side, unseen.cause, unseen.share) == ("b", Cause.NATIVE_THREADS, 0.5)
    assert [each.function.name for each in unseen.functions] == ["crunch", "worker"]
    assert found.verdict is Verdict.DISAGREE
    assert own_shares(found) == {"main": (1, 1)}
    assert found.b.effective_samples == 1000


def test_a_few_samples_of_start_up_are_no_native_thread(saved, ours):
    recording_of(ours, {(c("_dl_start"),): 3, (plumbing(),): 2, (py("main"),): 1000})
    assert compare(ours, saved("main (app.py:1) 1000\n")).verdict is Verdict.AGREE


def test_py_spys_native_names_are_no_disagreement(saved, ours):
    root = (c("start", file="", library="/lib/libc.so.6"), plumbing(), py("main"))
    recording_of(
        ours,
        {
            (*root, c("ns::Grid<double>::step"), c("lerp", inlined=True)): 600,
            (*root, c("pack"), c("deflate_slow", file="", library="/lib/libz.so.1")): 500,
            (*root, c("pack"), c("libz.so.1+0x31a", file="", library="/lib/libz.so.1")): 100,
            (*root, plumbing("gc_collect_main")): 300,
        },
    )
    spy = "0x7f24a (libc.so.6);main (app.py:3)"
    theirs = saved(
        f"{spy};ns::Grid<double, std::less<int> >::step (ext.so) 600\n"
        f"{spy};pack.constprop.0 (ext.c:9);0x7f11a (libz.so.1) 600\n"
        f"{spy};gc_collect_main (libpython3.11.so.1.0) 300\n"
    )
    found = compare(ours, theirs)
    assert is_identical(found)
    assert own_shares(found).keys() == {"ns::Grid::step", "pack", "main"}
    assert any("not compared is lerp, with 40% of A's" in note for note in found.notes)


def test_one_tool_is_held_to_all_its_native_names(ours, tmp_path):
    other = recording_of(tmp_path / "other", {(py("main"), c("slow")): 500})
    recording_of(ours, {(py("main"), c("fast")): 500})
    assert differing(compare(ours, other)) == {"fast", "slow"}


def test_qualified_names_are_cut_if_one_side_lacks_them(saved):
    short = py_spy_raw().replace(b"Parser.parse", b"parse")
    found = compare(saved(short), saved(profiles.austin_text()))
    assert is_identical(found)
    assert "parse" in own_shares(found)


def test_the_names_that_austin_leaves_empty_are_matched(saved):
    austin = "P1;T0:1;:main:1;::9 100\nP1;T0:1;:main:2 100\n" * 500
    spy = "main (é.py:1);größe (é.py:9) 500\nmain (é.py:2) 500\n"
    assert is_identical(compare(saved(austin), saved(spy)))


def test_namesakes_are_kept_apart_wherever_the_project_lies(saved):
    text = "run ({0}/a/jobs.py:1) {1}\nrun ({0}/b/jobs.py:1) {2}\nf ({0}/app.py:1) 9\n"
    a = saved(text.format("/home/x/v1", 900, 300))
    assert is_identical(compare(a, saved(text.format("/srv/v2", 900, 300))))
    swapped = compare(a, saved(text.format("/srv/v2", 300, 900)))
    assert {row.function.file for row in swapped.functions[:2]} == {"a/jobs.py", "b/jobs.py"}
    assert swapped.verdict is Verdict.DISAGREE


def test_bare_names_are_matched_with_python_functions(saved):
    bare = saved("main;work 700\nmain 700\n")
    assert is_identical(compare(bare, saved("main (a.py:1);work (a.py:2) 700\nmain (a.py:1) 700")))


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        ("# mode: cpu\n" + "P1;T0:1;app.py:work:1 9\n" * 1000, "Both count running threads"),
        (
            "# mode: wall\n" + "P1;T0:1;app.py:work:1 9\nP1;T0:2;app.py:wait:1 9\n" * 1000,
            "Both count wall time",
        ),
        ("work (app.py:1) 1000\n", "A gives running threads"),
        ("work (app.py:1) 1000\nwait (app.py:1) 1000\n", "A gives wall time"),
    ],
    ids=["cpu", "wall", "like cpu", "like wall"],
)
def test_a_recording_with_idle_threads_follows_the_others_clock(saved, ours, theirs, words):
    with Builder(ours, idle=True) as run:
        run.add([py("work")], 1000, tick=0)
        run.add([py("wait")], 1000, tick=0, thread=WORKER, status=ASLEEP)
    found = compare(ours, saved(theirs))
    assert is_identical(found)
    assert words in found.notes[0]


def test_clocks_that_cannot_be_matched_are_pointed_out(saved, ours):
    found = compare(profiles.recording(ours), saved(profiles.austin_text(mode="wall")))
    assert "Record both with --idle" in found.notes[0]


def test_perf_without_python_frames_meets_a_recording_on_native_ones(saved, ours):
    recording_of(ours, {(plumbing(), py("main"), c("spin")): 700, (plumbing(), py("main")): 700})
    perf = saved("python;_PyEval_EvalFrameDefault;spin 700\npython;_PyEval_EvalFrameDefault 700\n")
    assert is_identical(compare(ours, perf))
    with pytest.raises(GdbprofError, match="nothing in common"):
        compare(perf, saved(py_spy_raw()))


@pytest.mark.parametrize(
    ("a", "n", "b", "m"), [(9, 10, 2, 12), (1, 100, 0, 6000), (70, 99, 50, 99)]
)
def test_fishers_test_is_the_hypergeometric_tail(a, n, b, m):
    ways = sum(math.comb(n, k) * math.comb(m, a + b - k) for k in range(a, min(n, a + b) + 1))
    assert fisher(a / n, n, b / m, m) == pytest.approx(2 * ways / math.comb(n + m, a + b))


def test_holms_correction_with_equal_weights_is_the_textbook_one():
    assert holm([0.01, 0.04, 0.03, 0.005], [0.25] * 4) == pytest.approx([0.03, 0.06, 0.06, 0.02])
