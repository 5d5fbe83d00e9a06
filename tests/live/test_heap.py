"""`gdbprof heap`, held against what `gc` and `sys.getsizeof` say inside the program."""

import array
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from gdbprof.builds.interpreter import BuildOptions
from gdbprof.heap.census import take_census
from gdbprof.heap.subject import open_process
from gdbprof.model.errors import GdbprofError
from tests.live import machine

COUNT = 1000  # of each kind of object that the program makes
BUILDS = [
    *((version, "") for version in machine.VERSIONS[machine.VERSIONS.index("3.9") :]),
    *(("python3.11", ""), ("python3.11-dbg", ""), ("3.12", "malloc"), ("3.14", "debug")),
]
every_build = pytest.mark.parametrize(("python", "allocator"), BUILDS)
PATHS = {
    "Order": "__main__.CACHE[…]",
    "InSlot": "__main__.slotted.part[…]",
    "InDict": "__main__.spelled.extra[…]",
    "InPair": "__main__.pair.extra[…]",
    "InClass": "__main__.Registry.entries[…]",
    "InClosure": "__main__.closure.__closure__[…][…]",
    "InDefault": "__main__.defaulted.__defaults__[…][…]",
    "InDeque": "__main__.queue[…]",
    "InSet": "__main__.members[…]",
    "InKey": "__main__.keyed.keys()",
    "InLocal": "hoarding.py:main.<locals>.rows[…]",
    "InThread": "hoarding.py:worker.<locals>.batch[…]",
    "InTraceback": "__main__.ERRORS[…].__traceback__.tb_next.tb_frame.<locals>.rows[…]",
}


def await_stillness(pid):
    """Until the main thread reads stdin, and any other waits for a lock with no timeout."""
    while True:
        calls = {
            int(t.name): (t / "syscall").read_text() for t in Path(f"/proc/{pid}/task").iterdir()
        }
        main, others = calls.pop(pid).split(), [call.split() for call in calls.values()]
        if main[1:2] == ["0x0"] and all(call[4:5] == ["0x0"] for call in others):
            return
        time.sleep(0.005)


@pytest.fixture
def hoard(start):
    """Start the program. Its `next()` plays a scene, and gives what the program says of it."""

    def hoard(*scenes, python="3.11", allocator="", **environment):
        environment = {**os.environ, "PYTHONMALLOC": allocator, **environment}
        target = start("hoarding.py", *scenes, python=python, env=environment, gives_way=False)
        await_stillness(target.pid)

        def play(holds_still=True):
            target.stdin.write(b"\n")
            target.stdin.flush()
            said = json.loads(target.stdout.readline())
            if holds_still:
                await_stillness(target.pid)
            return said

        target.next = play
        return target

    return hoard


def census_of(pid, holders=None, **options):
    with open_process(pid, BuildOptions()) as subject:
        return take_census(subject, holders, sys.maxsize, **options)


def by_name(census, field):
    found = Counter()
    for row in census.types:
        found[row.name.rpartition(".")[2]] += getattr(row, field)
    return found


def planted(census):
    """The largest path to each type."""
    return {row.type.rpartition(".")[2]: row for row in reversed(census.holders)}


@every_build
def test_counts_sizes_and_holders_are_the_programs_own(hoard, python, allocator):
    target = hoard("sized", "held", "tracked", python=python, allocator=allocator)
    sizes, _, tracked = target.next(), target.next(), target.next()
    census = census_of(target.pid, "")
    assert (census.change.held_still, census.change.lost_references) == (True, 0)

    stored = [row for row in census.holders if row.path == "__main__.STORE[…]"]
    assert {row.type.rpartition(".")[2]: [row.count, row.bytes] for row in stored} == sizes

    counts = by_name(census, "count")
    # The program's own count takes in a few objects that the counting itself makes.
    assert {name: n for name, n in tracked.items() if counts[name] < n - 5} == {}
    exact = "function", "module", "set", "deque", "Order", "Link", "InCycle", "InNative"
    assert {name: counts[name] for name in exact} == {name: tracked[name] for name in exact}

    rows = planted(census)
    found = {name: (rows[name].path, rows[name].count, rows[name].basis) for name in PATHS}
    assert found == {name: (path, COUNT, "certain") for name, path in PATHS.items()}
    assert re.fullmatch(
        r"__main__.generator(.gi_frame)?.<locals>.rows\[…]", rows["InGenerator"].path
    )
    assert (rows["Link"].path, rows["Link"].count) == ("__main__.chain.next.…", COUNT - 2)
    unnamed = [(rows[name].path, rows[name].basis) for name in ("InCache", "InNative", "InCycle")]
    assert unnamed == [
        ("__main__.lookup.<C member>[…]", "inferred"),
        ("<list held by native code>[…]", "native"),  # its weak references hold nothing
        ("<garbage>", "garbage"),
    ]
    sees_leaks = allocator != "malloc"
    assert (counts["range"] - tracked.get("range", 0) >= COUNT) == sees_leaks == (not census.notes)


@pytest.mark.parametrize("python", ["3.9", "python3.11", "3.14t", "3.15"])
def test_nothing_is_invented_where_objects_have_been_freed(hoard, python):
    target = hoard("discarded", python=python)
    before = by_name(census_of(target.pid), "count")
    target.next()
    after = by_name(census_of(target.pid), "count")
    # It frees a thousand of each type. Running new code leaves a few strings and tuples behind.
    assert {name: n for name, n in (after - before).items() if n > 100} == {}
    assert after["Order"] == after["Text"] == after["deque"] - before["deque"] == 0


@pytest.mark.parametrize("python", ["3.9", "python3.11", "python3.11-dbg", "3.14t", "3.15"])
def test_large_objects_that_an_extension_leaks_are_found(hoard, python):
    target = hoard("leaked", python=python)
    before = by_name(census_of(target.pid), "bytes")["bytes"]
    size = target.next()
    # Running new code makes a few small ones.
    assert abs(by_name(census_of(target.pid), "bytes")["bytes"] - before - size) < 3000


@pytest.mark.parametrize("python", ["3.11", "3.14t"])
def test_a_stale_header_in_a_native_block_is_no_object(hoard, python):
    target = hoard("stale", python=python)
    target.next()
    census = census_of(target.pid)
    assert census.bytes < 100e6 and census.change.lost_references == 0


class Damaged:
    """Memory in which one word of some hundred is another one, or a wild number."""

    def __init__(self, memory, seed):
        self._memory, self._random = memory, random.Random(seed)
        self.gather = memory.gather

    def read_some(self, address, size):
        data = self._memory.read_some(address, size)
        if len(data) < 4096 or len(data) % 8:
            return data
        words, choice = array.array("Q", data), self._random.choice
        for index in self._random.sample(range(len(words)), len(words) // 300):
            words[index] = choice([0, 1, 2**63, 2**64 - 1, 2**40, choice(words), address + 3])
        return words.tobytes()


@pytest.mark.parametrize("python", ["3.9", "3.12", "3.14t"])
def test_damaged_memory_is_survived_and_reported(hoard, python):
    target = hoard("sized", "held", python=python)
    target.next(), target.next()
    with open_process(target.pid, BuildOptions()) as subject:
        for seed in range(2):
            census = take_census(subject._replace(memory=Damaged(subject.memory, seed)), "")
            assert census.change.lost_references > 0


def test_an_arrays_buffer_counts_once_and_its_objects_are_followed(hoard):
    target = hoard("arrays", PYTHONPATH=machine.packages("3.11", "numpy"), OPENBLAS_NUM_THREADS="1")
    size = target.next()
    census = census_of(target.pid, "")
    [owned] = (row for row in census.holders if row.path == "__main__.owned[…]")
    assert (owned.type, owned.count, owned.bytes) == ("numpy.ndarray", 2 * COUNT, size)
    assert planted(census)["InArray"].path == "__main__.boxed[…]"


@pytest.mark.extended
def test_a_tensors_storage_counts_once(hoard):
    target = hoard("tensors", PYTHONPATH=machine.packages("3.11", "torch"))
    size = target.next(holds_still=False)
    row = census_of(target.pid, "Tensor").holders[0]
    assert (row.path, row.count) == ("__main__.KEPT[…]", 2 * COUNT)
    assert size < row.bytes < size + 2 * COUNT * 200


@pytest.mark.parametrize(
    ("scene", "finding"),
    [
        ("native", "not Python objects"),
        ("fragmented", "arenas are mostly empty"),
        ("retained", "malloc keeps"),
        ("held", None),
    ],
)
def test_memory_that_is_not_objects_is_explained(hoard, scene, finding):
    target = hoard(scene)
    target.next()
    findings = census_of(target.pid).findings
    assert [finding in text for text in findings] == [True] * bool(finding)


def test_reading_a_forked_worker_leaves_its_pages_shared(hoard):
    def private(pid):
        text = Path(f"/proc/{pid}/smaps_rollup").read_text()
        return int(re.search(r"Private_Dirty: *(\d+)", text)[1])

    worker = hoard("forked").next(holds_still=False)
    await_stillness(worker)
    before = private(worker)
    assert by_name(census_of(worker), "bytes")["str"] > 20e6
    assert private(worker) - before < 2000  # kB; the parent may still be on its way to its wait


def test_a_busy_process_is_read_and_said_to_have_run(hoard):
    target = hoard("churning")
    target.next(holds_still=False)
    census = census_of(target.pid, "")
    assert not census.change.held_still
    assert planted(census)["InDeque"].count == COUNT


def test_a_process_that_ends_meanwhile_gives_no_counts(hoard):
    def end(done, expected):
        target.kill()
        target.wait()

    target = hoard("held")
    target.next()
    with pytest.raises(GdbprofError, match="ended or ran another program"):
        census_of(target.pid, on_progress=end)


def test_the_command_shows_growth_and_holders_but_no_values(hoard, gdbprof, tmp_path):
    target = hoard("held")
    before = gdbprof("heap", "-p", target.pid, "--json").stdout
    (tmp_path / "before.json").write_text(before)
    assert set(json.loads(before)["types"][0]) == {"name", "count", "bytes"}
    target.next()
    grown = gdbprof("heap", "-p", target.pid, "--since", "before.json", "--limit", 0, "--holders")
    assert re.search(r"\+1,001  __main__.Order\n", grown.stdout)
    assert re.search(r" 1,000 +__main__.CACHE\[…] → __main__.Order\n", grown.stdout)
    assert "the counts are exact" in grown.stdout
    assert "secret" not in grown.stdout

    missing = gdbprof("heap", "-p", target.pid, "--holders", "order")
    assert missing.returncode == 1
    assert "similar names: __main__.Order" in missing.stderr


def test_a_core_has_the_objects_of_its_process(hoard, gdbprof, tmp_path):
    target = hoard("held")
    target.next()
    live = json.loads(census_of(target.pid, "Order").to_json())
    subprocess.run(
        ["gcore", "-o", tmp_path / "core", str(target.pid)], capture_output=True, check=True
    )
    done = gdbprof("heap", "--core", f"core.{target.pid}", "--holders", "Order", "--json")
    read = json.loads(done.stdout)
    assert (read["types"], read["holders"]) == (live["types"], live["holders"])
    assert read["resident_bytes"] is None


def test_what_cannot_be_read_is_refused(spawn, gdbprof, tmp_path):
    old = spawn([machine.python("3.8"), "-uc", "print('ready'); input()"])
    other = spawn(["sh", "-c", "echo ready; read line"])
    assert old.stdout.readline() == other.stdout.readline() == b"ready\n"
    (tmp_path / "other.json").write_text('{"types": [{"name": "a", "count": "1", "bytes": 2}]}')
    for arguments, message in [
        (("-p", old.pid), "reads 3.9 to 3.15"),
        (("-p", other.pid), "is not a Python process"),
        (("-p", old.pid, "--since", "other.json"), "not the JSON of an earlier census"),
        (("--core", "other.json"), "as a core file"),
    ]:
        done = gdbprof("heap", *arguments)
        assert (done.returncode, done.stdout) == (1, "")
        assert message in done.stderr
