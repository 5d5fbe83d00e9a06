"""Builds without symbols, and the places where their debug files may be."""

import functools
import http.server
import re
import shutil
import threading

import pytest

from tests.live import binaries, machine
from tests.live.binaries import PLUMBING, Copy, assert_sandwich, by_build_id, run, split, strip
from tests.live.profiles import Profile

WITH_LINES = r"c_leaf \(layers.c:9\)", r"c_inlined \(layers.c:5\)"


@pytest.fixture
def library(tmp_path):
    return machine.compile_library("layers.c", tmp_path / "liblayers.so")


@pytest.mark.parametrize(
    ("python", "name"),
    [
        *((python, "python") for python in ("2.7", "3.6", "3.10", "optimised-3.9", "3.14t")),
        ("python3.11", "python"),
        ("python3.11", "renamed"),
    ],
)
def test_a_stripped_build_shows_builtins_and_hides_plumbing(start, record, tmp_path, python, name):
    copy = Copy(python, tmp_path / "copy", name)
    strip(copy.holder)
    wanted = [("main", "sort", "sorted", "key"), (r"match \(workloads.py:19\)", "match")]
    profile = record(
        start("workloads.py", **copy.options),
        until=lambda seen: len(seen.stacks) > 100 and all(seen.matching(*w) for w in wanted),
        rate=150,
    )
    inexact = [stack for stack in profile.stacks if not (stack.is_exact or stack.is_lost)]
    assert len(inexact) <= 0.02 * len(profile.stacks), inexact
    for stack in profile.stacks_with("key"):
        assert stack.holds(*wanted[0]) or not stack.is_exact
    assert not profile.matching(PLUMBING)


def test_the_loop_s_cold_part_is_known_without_its_name(start, record, tmp_path):
    copy = Copy("optimised-3.9", tmp_path / "copy")
    address = re.search(r"0*(\w+) t _PyEval_EvalFrameDefault\.cold", run("nm", copy.holder))[1]
    strip(copy.holder)
    wanted = rf"python\+0x{address}", "main", "busy"
    target = start("rare_opcodes.py", **copy.options)
    stacks = record(target, wanted, display={"interpreter_frames": True}).stacks_with(*wanted)
    assert sum(stack.is_exact for stack in stacks) > 0.9 * len(stacks)


@pytest.mark.parametrize("place", ["build id", "beside", ".debug", "debug dir", "no build id"])
def test_a_separate_debug_file_gives_lines(start, record, tmp_path, library, place):
    store = tmp_path / "store"
    store.mkdir()
    if place == "no build id":
        run("objcopy", "-R", ".note.gnu.build-id", library)
    if place == "build id":
        split(library, by_build_id(store, library))
    else:
        folder = {".debug": tmp_path / ".debug", "debug dir": store}.get(place, tmp_path)
        run("objcopy", f"--add-gnu-debuglink={split(library, folder / 'layers.dbg')}", library)
    profile = record(start("sandwich.py", library), WITH_LINES, count=5, debug_dirs=(str(store),))
    assert_sandwich(profile)


def test_another_build_s_debug_file_is_not_used(start, record, tmp_path, library):
    other = machine.compile_library("layers.c", tmp_path / "other.so", "-Dc_leaf=c_wrong")
    split(other, by_build_id(tmp_path, library))
    run("strip", library)
    profile = record(start("sandwich.py", library), ["c_leaf"], debug_dirs=(str(tmp_path),))
    assert_sandwich(profile, r"c_leaf \(liblayers.so\)")


@pytest.mark.parametrize("is_there", [True, False])
def test_dwarf_that_dwz_has_moved_to_a_shared_file(start, record, tmp_path, library, is_there):
    twin = shutil.copy(library, tmp_path / "twin.so")
    shared = tmp_path / "store/.dwz/layers.debug"
    shared.parent.mkdir(parents=True)
    run("dwz", "-m", shared, "-M", "/usr/lib/debug/.dwz/layers.debug", library, twin)
    if is_there:
        split(library, by_build_id(tmp_path / "store", library))
    wanted = WITH_LINES if is_there else [r"c_leaf \(liblayers.so\)"]
    stores = (str(tmp_path / "store"),) * is_there
    assert_sandwich(record(start("sandwich.py", library), wanted, count=5, debug_dirs=stores))


def test_damaged_dwarf_costs_only_the_lines(start, record, tmp_path, library):
    (tmp_path / "noise").write_bytes(bytes(range(7, 256)))
    run("objcopy", f"--update-section=.debug_info={tmp_path / 'noise'}", library)
    assert_sandwich(record(start("sandwich.py", library), ["c_leaf"], count=5))


@pytest.fixture
def debuginfod(tmp_path, monkeypatch):
    """A server on loopback for the files under tmp_path/served. Gives the paths asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "downloads"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield asked
        server.shutdown()


def test_debuginfod_is_asked_only_with_the_flag(start, record, tmp_path, library, debuginfod):
    path = f"/buildid/{binaries.build_id(library)}/debuginfo"
    split(library, tmp_path / f"served{path}")
    target = start("sandwich.py", library)
    assert_sandwich(record(target, ["c_leaf"], count=5), r"c_leaf \(liblayers.so\)")
    assert debuginfod == []
    assert_sandwich(record(target, WITH_LINES, count=5, debuginfod=True))
    assert path in debuginfod


def test_symbolize_fetches_the_file_that_dwz_shares(
    start, record, gdbprof, tmp_path, library, debuginfod
):
    twin, shared = shutil.copy(library, tmp_path / "twin.so"), tmp_path / "shared"
    run("dwz", "-m", shared, "-M", "/usr/lib/debug/.dwz/layers.debug", library, twin)
    split(library, tmp_path / f"served/buildid/{binaries.build_id(library)}/debuginfo")
    served = tmp_path / f"served/buildid/{binaries.build_id(shared)}/debuginfo"
    served.parent.mkdir()
    shared.rename(served)
    before = record(start("sandwich.py", library), [r"c_leaf \(liblayers.so\)"], count=20)
    assert gdbprof("symbolize", before.path, "--debuginfod", "-o", "new/named").returncode == 0
    assert Profile(tmp_path / "new/named").matching(r"c_middle \(layers.c:13\)")
