"""`gdbprof compare` and `gdbprof diff`, as a user or a script runs them."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests import profiles
from tests.profiles import MAIN, PARSE, PROFILE, RENDER

SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = ("<script>\x1b[31m&", "/srv/my app/app.py")


@pytest.fixture
def gdbprof(tmp_path):
    profiles.recording(tmp_path / "before")
    profiles.recording(tmp_path / "after", PROFILE | {(MAIN, PARSE): 300, (MAIN, HOSTILE): 400})
    (tmp_path / "same").write_bytes(profiles.py_spy_raw())
    (tmp_path / "short").write_bytes(profiles.py_spy_raw({(MAIN, PARSE): 6, (MAIN, RENDER): 4}))

    def run(*arguments):
        command = [sys.executable, "-m", "gdbprof", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("other", "status", "words"),
    [
        ("same", 0, "Verdict: agree."),
        ("after", 3, "Verdict: disagree."),
        ("short", 4, "Record B 120 times as long"),
    ],
)
def test_the_exit_status_tells_the_verdict(gdbprof, other, status, words):
    result = gdbprof("compare", "before", other)
    assert (result.returncode, result.stderr) == (status, "")
    assert words in result.stdout
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["compare", "before", "none"], 1, "Cannot read none: no such file"),
        (["compare", "before", "same", "--margin", "nan"], 2, "--margin"),
        (["compare", "before", "same", "--tolerance", "20"], 2, "--tolerance"),
        (["crosscheck", "--with=austin", "--native", "true"], 2, "--native is for py-spy"),
        (["crosscheck", "--with=tachyon", "--blocking", "true"], 2, "Add --idle"),
        (["diff", "before", "after", "-o", "./after"], 1, "one of the two profiles"),
        (["diff", "before", "after", "-o", "diff.png"], 1, "neither .html nor .svg"),
    ],
)
def test_a_mistake_gets_a_message(gdbprof, arguments, status, words):
    result = gdbprof(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr
    assert "Traceback" not in result.stderr


def test_the_json_keeps_its_shape(gdbprof):
    found = json.loads(gdbprof("compare", "--json", "before", "after").stdout)
    keys = "version verdict a b margin tolerance resolution functions calls unseen notes"
    assert list(found) == keys.split()
    keys = "name path format samples effective_samples seconds duration record_factor skipped"
    assert list(found["a"]) == keys.split()
    assert (found["version"], found["verdict"]) == (1, "disagree")
    row = found["functions"][1]
    assert row["function"] == {"name": HOSTILE[0], "file": "app.py", "native": False}
    assert list(row["own"]) == list(row["total"]) == ["a", "b", "change", "p_value", "significant"]
    assert row["own"]["b"] == pytest.approx({"value": 0.2, "low": 0.183, "high": 0.218}, abs=1e-3)


def test_diff_separates_change_from_noise(gdbprof):
    result = gdbprof("diff", "before", "after")
    assert result.stdout.startswith("The sampled time was 100.00 s before and 100.00 s after")
    assert "60.00     40.00    -20.00*     -20.00  Parser.parse" in result.stdout
    assert "render" not in result.stdout and "within the noise" in result.stdout
    assert "render" in gdbprof("diff", "--limit", "0", "before", "after").stdout
    assert (result.returncode, result.stderr) == (0, "")
    assert gdbprof("diff", "--check", "before", "after").returncode == 3


def test_the_flame_graph_colours_only_what_changed(gdbprof, tmp_path):
    gdbprof("diff", "before", "after", "-o", "diff.svg")
    picture = ElementTree.parse(tmp_path / "diff.svg")
    hues = {}
    for box in picture.iterfind(f".//{SVG}g[@data-box]"):
        red, _, blue = bytes.fromhex(box.find(f"{SVG}rect").get("fill")[1:])
        name = box.find(f"{SVG}title").text.split(" (")[0]
        hues[name] = "grey" if red == blue else "red" if red > blue else "blue"
    assert hues == {
        "all": "grey",
        "<module>": "grey",
        "Parser.parse": "blue",
        "scan": "grey",
        "render": "grey",
        "<script>\\x1b[31m&": "red",
    }
