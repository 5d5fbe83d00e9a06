"""`report --memory` in each format, and resident sizes in the other outputs."""

import gzip
import json

import pytest

from gdbprof.analysis.display import Display
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.resident import charts, process_sizes
from gdbprof.analysis.selection import Selection
from gdbprof.model.errors import GdbprofError
from gdbprof.model.growth import Page, Resident
from gdbprof.output.pprof import profile_message
from gdbprof.output.resident import marked_growth
from gdbprof.recording.joining import join
from tests.growing import MB, PAGE, Growing
from tests.recordings import WORKER, Builder, mixed_run, py, raw_counts, report

KEPT = 48 * MB
SOURCE = "\n" * 5 + "items.append(load())  # kept\n" + "\n" * 10


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "run.gdbprof"
    with Builder(path, memory=True) as run:
        run.keep("/srv/app.py", SOURCE)
        run.add([py("main"), py("compute")], 20)
        process = Growing(run, 64)
        process.allocate("leak", 32 * MB)
        process.allocate("mapping", 16 * MB, page=Page.MAPPED, proven=False)
        process.free(process.allocate("temporary", 100 * MB))
        process.free(process.allocate("temporary", 100 * MB))
    return path


def answer(*arguments):
    return json.loads(report(*arguments, "--json")[0])["answer"]


def test_the_text_names_lines_and_stacks_and_says_what_it_means(path):
    text, _ = report(path, "--memory")
    assert "50.3 MB of new memory still resident at the end; 155 MB resident at the peak" in text
    assert " 33.6 MB  66.7%  leak (app.py:6)\n" in text
    assert "mapping (app.py:9)  100% estimated, 100% file or shared" in text
    assert "first touched the memory, but other code may hold it now" in text
    assert "temporary" not in text
    assert "compute" not in text


@pytest.mark.parametrize(("flag", "temporary"), [("--peak", 100), ("--touched", 200)])
def test_the_peak_and_all_that_was_touched(path, flag, temporary):
    found = answer(path, "--memory", flag)
    sizes = {each["frame"]["name"]: each["bytes"] / MB for each in found["lines"]}
    assert sizes == {"temporary": temporary, "leak": 32, "mapping": 16}
    assert found["measures"] == {"end": KEPT, "peak": KEPT + 100 * MB, "touched": KEPT + 200 * MB}


def test_source_and_groupings(path):
    assert "33.6 MB     6  items.append(load())  # kept" in report(path, "--memory", "--source")[0]
    rows = answer(path, "--memory", "--by", "function", "--sort", "total")["rows"]
    assert [(row["frame"]["name"], row["bytes"], row["total"]) for row in rows] == [
        ("main", 0, KEPT),
        ("leak", 32 * MB, 32 * MB),
        ("mapping", 16 * MB, 16 * MB),
    ]


def test_every_format_is_weighted_in_bytes(path):
    assert raw_counts(path, "--memory") == {
        "main (app.py:1);leak (app.py:6)": 32 * MB,
        "main (app.py:1);mapping (app.py:9);[estimated];[file or shared memory]": 16 * MB,
    }
    files = {name: path.with_name(name) for name in ("a.json", "a.svg", "a.pb.gz", "a.trace.json")}
    for file in files.values():
        report(path, "--memory", "-o", file)
    (speedscope,) = json.loads(files["a.json"].read_text())["profiles"]
    assert (speedscope["unit"], sum(speedscope["weights"])) == ("bytes", KEPT)
    assert "leak (app.py:6) (33.6 MB, 66.67%)" in files["a.svg"].read_text()
    pprof = profile_message().FromString(gzip.decompress(files["a.pb.gz"].read_bytes()))
    assert pprof.string_table[pprof.sample_type[-1].unit] == "bytes"
    assert sum(sample.value[-1] for sample in pprof.sample) == KEPT
    events = json.loads(files["a.trace.json"].read_text())["traceEvents"]
    assert {e["name"]: e["args"]["bytes"] for e in events}["leak (app.py:6)"] == 32 * MB


def test_the_page_is_weighted_in_bytes(path):
    report(path, "--memory", "-o", page := path.with_name("a.html"))
    assert '"unit":"bytes"' in page.read_text()


def test_filters_apply_and_the_profile_of_time_is_untouched(path):
    assert answer(path, "--memory", "--frame", "leak")["bytes"] == 32 * MB
    assert answer(path, "--memory", "--thread", WORKER.name)["bytes"] == 0
    assert raw_counts(path) == {"main (app.py:1);compute (app.py:1)": 20}


def test_a_copy_of_a_recording_has_its_memory(path, tmp_path):
    join([path], copy := tmp_path / "copy.gdbprof")
    assert raw_counts(copy, "--memory", "--peak") == raw_counts(path, "--memory", "--peak")


def test_an_estimate_says_so(tmp_path):
    with Builder(path := tmp_path / "run.gdbprof", memory=True) as run:
        process = Growing(run)
        process.allocate("leak", 8 * PAGE)
        process.seen("leak")
    assert "This is an estimate" in report(path, "--memory")[0]
    assert answer(path, "--memory")["is_estimate"]
    assert list(raw_counts(path, "--memory")) == ["[estimated];main (app.py:1);leak (app.py:6)"]


@pytest.mark.parametrize(
    "flags", [["--gil"], ["--contention"], ["--stalls", "1"], ["--peak", "--touched"]]
)
def test_questions_about_time_are_refused_with_memory(path, flags):
    with pytest.raises(GdbprofError, match="are two"):
        report(path, "--memory", *flags)


def test_a_recording_without_memory_stacks_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(GdbprofError, match="recorded without --memory"):
        report(mixed_run(tmp_path / "run.gdbprof"), "--memory")


@pytest.mark.parametrize(
    ("peak", "words"), [(90, None), (900, "RSS went from 50 MB to 60 MB, with a peak of 900 MB")]
)
def test_any_recording_has_a_chart_and_mentions_marked_growth(tmp_path, peak, words):
    with Builder(path := tmp_path / "run.gdbprof") as run:
        run.add([py("main")], 60)
        for time, size in enumerate([50, peak, 60]):
            run.writer.add_memory(Resident(time, 100, (size - 10) * 10**6, 10**7))
    profile = Profile([path], Display(), Selection())
    anonymous, file, _ = charts(profile)[0].series
    assert (anonymous.times, anonymous.values[-1], file.values[0]) == ([0, 1, 2, 3], 5e7, 1e7)
    assert marked_growth(process_sizes(profile)) == (words and f"{words} at 1.0 s")
