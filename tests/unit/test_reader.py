import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.model.causes import Cause
from gdbprof.model.dumps import Crash
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import (
    CodeLocation,
    FrameGroup,
    NativeFrame,
    NativeStack,
    Proof,
    PythonStack,
    Quality,
    Reason,
    Role,
)
from gdbprof.model.growth import Release, Resident, Timing, Touch
from gdbprof.output.formats import FORMATS, render
from gdbprof.recording import writer
from gdbprof.recording.growth import StoredTouch
from gdbprof.recording.reader import open_recording
from tests.recordings import ASLEEP, MAIN, WORKER, Builder, c, mixed_run, py, raw_counts

LOCK = Cause("Lock", "guard", address=2**63 + 16, holder=100)
SITE = CodeLocation("/srv/ext.so", 0x1234, (c("outer"), c("inner", inlined=True)), Role.LOOP)
EVIDENCE = (
    NativeStack((NativeFrame(SITE, 2**64 - 64, 2**64 - 16, (7, 2**63)),), Reason.TOO_DEEP, True),
    PythonStack(
        (FrameGroup(2**63 + 8, (py("a"), py("b")), True),), Proof.HELD, Reason.NO_ANCHOR, (py("p"),)
    ),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd ?#%20 name.gdbprof"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "sound.gdbprof"
    with Builder(path, notes=("a note",), subprocesses=True) as run:
        run.keep("/srv/app.py", "def main():\n")
        run.add([py("main"), c("spin")], 2, evidence=EVIDENCE)
        run.add([py("main"), py("nap")], 1, WORKER, ASLEEP, cause=LOCK, locks=(8,))
        run.writer.add_crashed_thread(1, 1, 1, Crash(100, 100, 11, "a cause", 16, "ret", "spin"))
        run.writer.add_memory(Resident(0.0, 100, 8192, 4096))
        run.writer.add_memory(StoredTouch(1, 1, 1, Touch(0.1, Timing.AT_FAULT, 12288, 0, 4096, 64)))
        run.writer.add_memory(Release(0.2, 100, 64, 0.1))
        run.writer.add_sample(1.0, 20, 1, 1, 1, is_early=True)
    return path


def read_all(path):
    with open_recording(path) as recording:
        evidence = [recording.evidence(merge) for merge, *_ in recording.merge_counts()]
        recording.crashes()
        recording.readings(), recording.touches(), recording.releases()
        return list(recording.samples()), evidence


def execute(path, sql, *arguments):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql, arguments).fetchall() if arguments else db.executescript(sql)


def test_what_was_written_is_read_back(path):
    with Builder(path, rank=3, notes=("mind this",), exit_code=-11) as run:
        run.add([py("main"), c("spin")], 2)
        doubt = {"quality": Quality.PARTIAL, "reason": Reason.TOO_DEEP, "evidence": EVIDENCE}
        merge = run.add([py("nap")], 3, WORKER, ASLEEP, pause=0, **doubt)
    with open_recording(path) as recording:
        first, *_, last = samples = list(recording.samples())
        assert (recording.facts.rank, recording.facts.notes) == (3, ("mind this",))
        assert recording.merge_counts()[0] == (merge, Quality.PARTIAL, Reason.TOO_DEEP, 3)
        assert recording.evidence(merge) == EVIDENCE
    assert len(samples) == 5
    assert (first.thread, first.stack, first.pause) == (MAIN, (py("main"), c("spin")), 0.0005)
    assert (last.time, last.tick, last.status, last.reason) == (0.2, 4, ASLEEP, Reason.TOO_DEEP)


def test_a_growing_recording_reads_as_it_stood_and_never_holds_up_the_writer(path):
    with Builder(path) as run:
        run.add([py("early")], 10_000)
        run.commit()
        with open_recording(path) as recording:
            samples = recording.samples()
            next(samples)
            run.add([py("late")], 5, WORKER)
            run.commit()
            assert (sum(1 for _ in samples), recording.facts.complete) == (9_999, False)
            recording.refresh()
            assert [s.stack for s in recording.samples(after=10_000)] == [(py("late"),)] * 5


@contextlib.contextmanager
def read_only(folder):
    """Root could write anyway, so it steps down meanwhile."""
    user = os.geteuid()
    for file in folder.iterdir():
        file.chmod(0o444)
    folder.chmod(0o555)
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


@pytest.fixture
def public_path():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # only its owner may enter tmp_path
        yield Path(folder, "run.gdbprof")


def test_a_commit_cut_off_by_sigkill_is_undone_even_in_a_read_only_folder(public_path):
    path = mixed_run(public_path)
    with read_only(path.parent):
        assert len(read_all(path)[0]) == 320
    path.chmod(0o644)
    half_commit = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]);"
        "db.execute('PRAGMA cache_size = 1');"
        "db.executemany('INSERT INTO samples VALUES (0, 0, 9, 9, 9, 0, 1)', [()] * 50000);"
        "os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", half_commit, path])
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    assert len(before) == 2
    assert len(read_all(path)[0]) == 320
    with read_only(path.parent):
        assert len(read_all(path)[0]) == 320
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_a_stack_stored_under_two_ids_is_added_up(path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_REMEMBERED", 3)
    with Builder(path) as run:
        merges = {run.add([py("main"), py(name)]) for name in "abcdabcd"}
    assert len(merges) > 4
    assert raw_counts(path, "--nolineno") == {f"main (app.py);{n} (app.py)": 2 for n in "abcd"}
    assert len(path.with_suffix(".txt").read_text().splitlines()) == 4


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("PRAGMA application_id = 1", "not a gdbprof recording"),
        ("PRAGMA user_version = 4", "Upgrade gdbprof"),
        ("UPDATE stacks SET parent = id", "does not come before"),
        ("UPDATE native_stacks SET parent = id", "does not come before"),
        ("UPDATE stacks SET frame = 99", "does not exist"),
        ("UPDATE samples SET merge = 99", "does not exist"),
        ("UPDATE samples SET thread = -1", "does not exist"),
        ("UPDATE statuses SET cause = 99", "does not exist"),
        ("UPDATE statuses SET locks = 'many'", "in `statuses`"),
        ("UPDATE touches SET merge = 99", "does not exist"),
        ("UPDATE memory SET anonymous = -1", "out of range"),
        ("UPDATE frames SET name = -1", "does not exist"),
        ("UPDATE samples SET time = 'soon'", "not numbers"),
        ("UPDATE samples SET time = 0.5", "not numbers"),
        ("UPDATE samples SET tick = NULL WHERE rowid = 2", "not numbers"),
        ("DELETE FROM frames WHERE id = 1", "missing"),
        ("UPDATE texts SET text = x'ff'", "should be text"),
        ("UPDATE facts SET value = 'NaN' WHERE name = 'rate'", "out of range"),
        ("UPDATE facts SET value = '0' WHERE name = 'rate'", "no rate"),
        ("DROP TABLE texts; CREATE VIEW texts AS SELECT 1 AS id, 'x' AS text", "no table"),
    ],
)
def test_damage_is_one_clear_error(sound, path, damage, words):
    shutil.copy(sound, path)
    execute(path, damage)
    with pytest.raises(GdbprofError, match=words):
        read_all(path)


def test_other_files_are_refused_with_the_cause(sound, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(sound.read_bytes()[:20_000])
    (tmp_path / "run.svg").write_text("<svg>" * 200)
    shutil.copy(sound, tmp_path / "run.gdbprof")
    causes = {
        "absent": "No such file",
        ".": "not a gdbprof recording",
        "empty": "not a gdbprof recording",
        "cut": "damaged",
        "run.svg": "Did you mean .*run.gdbprof",
    }
    for name, words in causes.items():
        with pytest.raises(GdbprofError, match=words):
            read_all(tmp_path / name)
    assert not (tmp_path / "absent").exists()


def is_rendered_or_refused(path, format):
    output = path.with_name("output")
    output.unlink(missing_ok=True)
    try:
        render([path], format, output, Display(threads=True, source=True), Selection(idle=True))
        read_all(path)
    except GdbprofError as error:
        return path.name in error.problem
    return output.exists()


CELLS = st.none() | st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 9) | st.floats()
CELLS |= (
    st.text(max_size=5) | st.binary(max_size=3) | st.sampled_from(["[1]", "1e999", "-7", "1,2"])
)


@settings(max_examples=250)
@given(data=st.data(), value=CELLS, format=st.sampled_from(list(FORMATS)))
@pytest.mark.slow
def test_no_value_in_any_cell_gives_a_traceback(sound, data, value, format):
    path = shutil.copy(sound, sound.with_name("mutant.gdbprof"))
    tables = execute(path, "SELECT name FROM sqlite_master WHERE type = ?", "table")
    (table,) = data.draw(st.sampled_from(tables))
    columns = execute(path, "SELECT name FROM pragma_table_info(?) WHERE NOT pk", table)
    (column,) = data.draw(st.sampled_from(columns))
    key = "name" if table == "facts" else "rowid"
    (row,) = data.draw(st.sampled_from(execute(path, f"SELECT {key} FROM {table} WHERE ?", 1)))
    execute(path, f"UPDATE OR IGNORE {table} SET {column} = ? WHERE {key} = ?", value, row)
    assert is_rendered_or_refused(path, format)


@settings(max_examples=150)
@given(data=st.data(), byte=st.integers(0, 255))
@pytest.mark.slow
def test_no_changed_byte_gives_a_traceback(sound, data, byte):
    content = bytearray(sound.read_bytes())
    content[data.draw(st.sampled_from([i for i, used in enumerate(content) if used]))] = byte
    path = sound.with_name("flipped.gdbprof")
    path.write_bytes(content)
    assert is_rendered_or_refused(path, "table")
