"""Merges of real stacks, saved by `gdbprof explain --save` and replayed without a process."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gdbprof.cli.explain import explain
from gdbprof.model.errors import GdbprofError
from gdbprof.recording import bundle
from gdbprof.stacks.pairing_by_count import miscount
from gdbprof.stacks.plumbing import tidy_merge

BUNDLES = Path(__file__).with_name("bundles")
CALLBACK = ["main", "py_outer", "c_middle", "py_callback", "c_leaf"]
THROW = ["main", "c_middle", "outer", "middle", "inner", "on_throw", "c_leaf"]
CUT = ["main", "py_outer", "py_callback", "[native callers unknown: no unwind data]", "c_leaf"]
# Each bundle's quality, its telling frames, and the frame at which pairing by count fails.
TRUTH = {
    "callback-2.7": ("exact", CALLBACK, None),
    "callback-3.11-debug": ("exact", CALLBACK, None),
    "throw-3.10": ("exact", THROW, "outer"),
    "throw-3.13": ("exact", THROW, None),
    "no-unwind-data-3.12": ("partial", CUT, "<module>"),
    "cyclic-chain-3.9": (
        "partial",
        ["[Python callers unknown: broken chain]", "middle", "leaf"],
        "middle",
    ),
}


@pytest.mark.parametrize("path", sorted(BUNDLES.iterdir()), ids=lambda path: path.stem)
def test_a_bundle_replays_to_its_true_stack(path):
    quality, names, miscounted = TRUTH[path.stem]
    (case,) = bundle.load(path)
    merged = tidy_merge(case.native, case.python, case.collecting)
    assert (merged.frames, merged.quality) == (case.merged, quality)
    assert [f.name for f in merged.frames if f.name in names and not f.plumbing] == names
    wrong = miscount(case.native, case.python, merged)
    assert (wrong and wrong.frame.name) == miscounted
    assert bundle.decode(bundle.encode([case]), "again") == [case]
    assert CliRunner().invoke(explain, [str(path)]).exit_code == 0


SMALL = (BUNDLES / "no-unwind-data-3.12.json").read_text()
odd_values = st.sampled_from([None, -1, 1 << 70, 0.5, "\x1b[2J\ud800", [], {}, [[]]])


@given(st.data(), odd_values)
def test_a_damaged_bundle_is_explained_or_refused(tmp_path_factory, data, value):
    content = parent = json.loads(SMALL)
    while True:
        key = data.draw(
            st.sampled_from(list(parent if type(parent) is dict else range(len(parent))))
        )
        if (
            not isinstance(parent[key], list | dict)
            or not parent[key]
            or data.draw(st.integers(0, 5)) == 5
        ):
            break
        parent = parent[key]
    parent[key] = value
    path = tmp_path_factory.mktemp("bundle") / "damaged.json"
    path.write_text(json.dumps(content))
    result = CliRunner().invoke(explain, [str(path)])
    assert result.exception is None or isinstance(result.exception, GdbprofError)
    assert "\x1b" not in result.output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_bundle_that_an_editor_has_saved_again_still_opens(tmp_path, encoding):
    path = tmp_path / "edited.json"
    path.write_text(json.dumps(json.loads(SMALL), indent=2), encoding, newline="\r\n")
    assert bundle.looks_like_bundle(path)
    assert bundle.load(path) == bundle.decode(SMALL.encode(), "original")
