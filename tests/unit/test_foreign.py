"""Reading other profilers' files, as they are written and as users bring them."""

import codecs
import gzip
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdbprof.comparison import profiles as imported
from gdbprof.comparison.profiles import Clock
from gdbprof.comparison.readers import source
from gdbprof.comparison.readers.detect import parse, read_profile
from gdbprof.comparison.readers.labels import labelled_frame
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Frame, Kind
from tests import profiles
from tests.profiles import FORMATS, MAIN, PROFILE, TEXT_FORMATS, event, mojo, varint


def counts(profile, clock=None):
    """The samples of each stack, by the names of its Python frames."""
    stacks = profile.clocks[clock] if clock else next(iter(profile.clocks.values()))
    found = Counter()
    for stack, sums in stacks.totals.items():
        names = (f.name for f in stack if f.kind is Kind.PYTHON and "runpy" not in f.file)
        found[tuple(names)] += round(sums.count)
    return +found


def expected(profile=PROFILE):
    return {tuple(name for name, _ in stack): n for stack, n in profile.items()}


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "profile").write_bytes(data)
        return read_profile(tmp_path / "profile")

    return read


@pytest.fixture
def refusal(read):
    def refusal(data):
        with pytest.raises(GdbprofError) as caught:
            read(data)
        assert caught.value.remedy
        return caught.value.problem

    return refusal


@pytest.mark.parametrize("write", FORMATS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_each_format_is_told_from_its_content(read, write, pack):
    assert counts(read(pack(write()))) == expected()


def test_a_recording_may_be_packed(read, tmp_path):
    data = profiles.recording(tmp_path / "run.gdbprof").read_bytes()
    assert counts(read(gzip.compress(data))) == expected()


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", " \n\n")).encode(),
    "comments": lambda text: ("# taken on Monday\n#\n" + text).encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("write", TEXT_FORMATS)
@pytest.mark.parametrize("save", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, write, save):
    profile = {(MAIN, ("größe", "/srv/my app/é (2).py")): 30, (MAIN,): 1}
    assert counts(read(SAVED[save](write(profile).decode()))) == expected(profile)


@pytest.mark.parametrize("spell", ["{:.1f}".format, "{:e}".format, lambda n: f"{n / 100:.2f}"])
def test_fractional_weights_stand_for_the_same_samples(read, spell):
    data = profiles.py_spy_raw({stack: spell(n) for stack, n in PROFILE.items()})
    assert counts(read(data)) == expected()


@pytest.mark.parametrize(
    "roots",
    [
        "thread (7): MainThread;",
        "thread (0x7F1): a;b;",
        'process 5:"python -c import a; a.run()";process 6:"worker";thread (7);',
        'process 5:"python -c \nimport a\n# go\na.run(1) 2\n";',
    ],
)
def test_py_spys_roots_are_no_functions(read, roots):
    profile = read(profiles.py_spy_raw(roots=roots))
    assert counts(profile) == expected()
    assert {stack[0].name for stack in profile.clocks[Clock.UNKNOWN].totals} == {"<module>"}


@pytest.mark.parametrize(
    ("label", "kind", "name", "file"),
    [
        ("f (a (1)/b.py:3)", Kind.PYTHON, "f", "a (1)/b.py"),
        ("f (b.py)", Kind.PYTHON, "f", "b.py"),
        ("main (gunicorn:8)", Kind.PYTHON, "main", "gunicorn"),
        ("f (<frozen os>:3)", Kind.PYTHON, "f", "<frozen os>"),
        ("main (python3.11)", Kind.NATIVE, "main", "python3.11"),
        ("deflate (libz.so.1.2.13)", Kind.NATIVE, "deflate", "libz.so.1.2.13"),
        ("F<void (int)>::operator() (f.h:2)", Kind.NATIVE, "F<void (int)>::operator()", "f.h"),
        ("solve(int, char)", Kind.NATIVE, "solve(int, char)", ""),
        ("dot (m.pyx:4)", Kind.CYTHON, "dot", "m.pyx"),
        ("py::K.f:/a/b.py", Kind.PYTHON, "K.f", "/a/b.py"),
    ],
)
def test_a_label_gives_its_frame(label, kind, name, file):
    assert labelled_frame(label) == Frame(kind, name, file, 4 if kind is Kind.CYTHON else 0)


def test_perfs_command_and_kernel_frames_go(read):
    stacks = read(profiles.perf()).clocks[Clock.RUNNING].totals
    assert {(stack[0].name, stack[-1].name) for stack in stacks} == {
        ("_start", "_PyEval_EvalFrameDefault")
    }


def test_austins_full_mode_gives_both_clocks_and_its_errors(read):
    tick = "P1;T0:1;a.py:work:1 100,0,-8\nP1;T0:2;a.py:wait:1 100,1,0\n"
    profile = read(f"# mode: full\n{tick * 2}P1;T0:1;:INVALID: 90,0,0\n".encode())
    assert counts(profile, Clock.RUNNING) == {("work",): 2}
    assert counts(profile, Clock.WALL) == {("work",): 2, ("wait",): 2}
    assert profile.dropped == pytest.approx(1 / 5)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_each_version_of_mojo_is_read(read, version):
    assert counts(read(mojo(version=version))) == expected()


def test_mojo_may_repeat_a_threads_last_stack(read):
    again = event(2, 5, 0, "5") + event(13) + event(9, 9_000)
    assert counts(read(mojo({(MAIN,): 1}, version=4) + again * 2)) == {("<module>",): 3}


def test_mojo_may_give_a_key_to_another_frame(read):
    other = event(2, 5, 0, "5") + event(11, 1002, "other") + event(3, 1000, 1001, 1002, 1, 1, 1, 1)
    data = mojo({(MAIN,): 2}) + other + event(5, 1000) + event(9, 9_000)
    assert counts(read(data)) == {("<module>",): 2, ("other",): 1}


def test_an_austin_file_without_its_end_is_read_with_a_note(read):
    profile = read(profiles.austin_text().partition(b"# duration")[0])
    assert counts(profile) == expected()
    assert "cut off" in profile.notes[0]


def evented(*events):
    profile = {"type": "evented", "unit": "none"}
    profile["events"] = [{"type": kind, "frame": frame, "at": at} for kind, frame, at in events]
    frames = [{"name": "f"}, {"name": "g"}]
    return json.dumps({"shared": {"frames": frames}, "profiles": [profile]}).encode()


BAD = [
    (b"", "it is empty"),
    (b"# austin: 3.7.0\n\n", "no samples"),
    (b"a;b 0\n", "no samples"),
    (b"a;b 3\na;c (x.p", "line 2: 'a;c (x.p' does not end in a weight"),
    (b"a;b 3\n\na;c -1\n", "line 3: the weight -1 is negative"),
    (b"a;b 1e999\n", "line 1: the weight 1e999"),
    (b"a;b nan\n", "line 1"),
    (b"a;b 1,234\n", "line 1: the weight '1,234' is ambiguous"),
    (b"Dear reader,\n", "line 1: 'Dear reader,' is not a stack"),
    (b"\x89PNG\r\n\x1a\n\0\0", "binary data"),
    (b"<?xml version='1.0'?><svg/>", "a picture"),
    (b"PERFILE2\0", "perf's raw data"),
    (b"python  6730  1112.035731:   10101010 cpu-clock:\n", "perf script"),
    (b'{"traceEvents": []}', "not a speedscope file"),
    (b"[" * 200_000, "nested too deeply"),
    (b"# mode: memory\nP1;T0:1;a.py:f:1 8\n", "line 1: it measures memory"),
    (b"a;" * 120_000 + b"b 1\n", "line 1: a stack is deeper than 110,000"),
    (b"a" * (5 << 20) + b" 1\n", "line 1: it is longer than 4 MiB"),
    (gzip.compress(profiles.austin_text())[:-20], "gzip stream is cut off"),
    (profiles.speedscope_sampled()[:500], "line 1, column 501: the JSON is cut off"),
    (profiles.speedscope_sampled().replace(b"[0]", b"[9]"), "profiles[0].samples[1999]"),
    (profiles.speedscope_sampled().replace(b"seconds", b"bytes"), "it measures memory"),
    (evented(("O", 0, 0), ("O", 1, 1), ("C", 0, 2)), "events[2]: it closes a frame"),
    (evented(("O", 0, 5), ("C", 0, 2)), "events[1]: its time"),
    (evented(("O", 0, 0), ("O", 1, 1)), "never closed"),
    (mojo()[:1003], "cut off"),
    (b"MOJ" + varint(9), "byte 3: it is MOJO version 9"),
    (b"MOJ\x03" + event(2, 5, 0, "5") + event(5, 77), "byte 9: frame 77 is used but"),
    (b"MOJ\x03\x09" + b"\xff" * 99, "longer than 64 bits"),
]


@pytest.mark.parametrize(("data", "words"), BAD, ids=[words for _, words in BAD])
def test_a_bad_file_is_refused_with_the_place_and_the_cause(refusal, data, words):
    assert words in refusal(data)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path, words in (tmp_path / "none", "no such file"), (tmp_path, "is a directory"):
        with pytest.raises(GdbprofError, match=words):
            read_profile(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_on_size_holds_after_unpacking(refusal, monkeypatch, pack):
    monkeypatch.setattr(source, "MAX_BYTES", 1 << 20)
    assert "more than 1 MiB" in refusal(pack(b"a;b 1\n" * 200_000))


@pytest.mark.parametrize("write", FORMATS)
def test_the_limit_on_frames_holds_in_each_format(refusal, monkeypatch, write):
    monkeypatch.setattr(imported, "MAX_FRAMES", 5)
    assert "more than 5 frames" in refusal(write())


NAMES = st.from_regex(r"[a-zA-Zßé数_][\w]{0,6}", fullmatch=True)
FRAMES = st.tuples(NAMES, st.sampled_from(["/a/b.py", "/my files/é.py", "<string>", "/a (1)/c.py"]))
STACKS = st.lists(FRAMES, min_size=1, max_size=4).map(tuple)


@settings(max_examples=60)
@given(st.dictionaries(STACKS, st.integers(1, 30), max_size=4), st.sampled_from(FORMATS))
@pytest.mark.slow
def test_what_is_written_is_read_back(profile, write):
    profile = profile | {(MAIN,): 1, (MAIN, MAIN): 1}
    if write is profiles.speedscope_evented:
        profile = dict.fromkeys(profile, 1)
    wanted = Counter()
    for stack, n in profile.items():
        wanted[tuple(name for name, _ in stack)] += n
    assert counts(parse("file", write(profile))) == wanted


def is_read_or_refused(data):
    try:
        profile = parse("file", data)
    except GdbprofError as error:
        return error.problem.startswith("Cannot read file")
    totals = [sums for stacks in profile.clocks.values() for sums in stacks.totals.values()]
    return all(0 <= sums.weight < 1e60 and 0 <= sums.squares < 1e120 for sums in totals)


@settings(max_examples=400)
@given(st.sampled_from(FORMATS), st.integers(0, 999), st.integers(0, 999), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused(write, start, length, patch):
    data = write(dict.fromkeys(PROFILE, 2))
    start %= len(data)
    assert is_read_or_refused(data[:start] + patch + data[start + length**3 // 10**6 :])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.sampled_from(TEXT_FORMATS[-2:]), st.lists(st.integers(0, 9), max_size=5), JSON)
def test_any_value_at_any_place_of_a_speedscope_file_is_read_or_refused(write, route, value):
    holder = root = [json.loads(write(dict.fromkeys(PROFILE, 1)))]
    key = 0
    for step in route:
        inner = holder[key]
        if isinstance(inner, dict | list):
            keys = list(inner) if isinstance(inner, dict) else range(len(inner))
            holder, key = inner, keys[step % len(keys)]
    holder[key] = value
    assert is_read_or_refused(json.dumps(root[0]).encode())
