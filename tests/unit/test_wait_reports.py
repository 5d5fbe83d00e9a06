"""`report --waits`, `--every` and `--spans` on made-up recordings, and threads that are idle."""

import json
import random
import shutil
import sqlite3
from pathlib import Path

import pytest

from gdbprof.analysis.display import Display
from gdbprof.analysis.idle import idle_reason
from gdbprof.analysis.over_time import thread_charts
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.selection import Selection
from gdbprof.model.causes import Cause
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import WAITING_FOR_CPU, Quality, Reason, marker
from gdbprof.model.samples import Gil, Span, State, Status, Thread
from gdbprof.output.formats import FORMATS
from tests.recordings import (
    HOLDING,
    HOSTILE_NAMES,
    PROCESS,
    RELEASED,
    SUSPENDED,
    WAITING,
    Builder,
    c,
    plumbing,
    py,
    raw_counts,
    report,
)

A, B, C, D = (Thread(PROCESS, 200 + n, name) for n, name in enumerate("abcd"))
IN_FUTEX, IN_SLEEP, IN_POLL = (
    Status(State.SLEEPING, call, Gil.NEITHER) for call in ("futex", "clock_nanosleep", "poll")
)
LOCK, TIMER = Cause("Lock", "app.guard", address=64), Cause("timer")
DATABASE = Cause("socket", "10.0.0.7:5432", "read")
ACQUIRE = plumbing("lock_PyThread_acquire_lock")


def std(name, file):
    return py(name, 9, f"/usr/lib/python3.11/{file}")


def installed(name, file):
    return py(name, 9, f"/venv/lib/python3.11/site-packages/{file}")


WORKER = [std("run", "threading.py"), std("_worker", "concurrent/futures/thread.py")]
QUERY = [py("books", 20), installed("inner", "django/a.py"), installed("execute", "django/b.py")]
QUERY += [installed("execute", "psycopg/cursor.py"), installed("wait", "psycopg/connection.py")]
GETCONN = [py("books", 19), installed("getconn", "psycopg_pool/pool.py")]
GETCONN += [installed("wait", "psycopg_pool/pool.py"), std("wait", "threading.py"), ACQUIRE]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.gdbprof"


@pytest.fixture
def shop(path):
    """4 s. A lock with a sleeping holder, a query, an idle worker, and a dry pool from 2 to 3 s."""
    with Builder(path, idle=True, waits=True) as run:
        run.add([py("price", 11), ACQUIRE], 40, A, IN_FUTEX, tick=0, cause=LOCK)
        run.add([py("price", 12)], 40, B, IN_SLEEP, tick=0, cause=TIMER, locks=(64,))
        run.add(GETCONN, 20, A, IN_FUTEX, tick=40, cause=Cause("Condition", "Client._cond"))
        run.add(QUERY, 24, B, IN_POLL, tick=40, cause=DATABASE)
        run.add(QUERY, 6, B, IN_POLL, tick=64)
        run.add([py("books", 21)], 20, A, HOLDING, tick=60)
        run.add([py("books", 22), c("compress")], 10, B, RELEASED, tick=70)
        run.add([py("main", 3), *WORKER], 80, C, IN_FUTEX, tick=0, cause=Cause("SimpleQueue"))
    return path


def answer(path, *arguments):
    return json.loads(report(path, "--json", *arguments)[0])["answer"]


def objects(path, *arguments):
    return {each["title"]: each for each in answer(path, "--waits", *arguments)["objects"]}


def holders(waited):
    return [
        (h["threads"], h["frame"]["line"], h["doing"], h["is_inferred"], h["seconds"])
        for h in waited["holders"]
    ]


def test_objects_are_listed_by_seconds_with_their_lines_and_calls(shop):
    found = objects(shop)
    assert {title: each["seconds"] for title, each in found.items()} == {
        "Lock `app.guard`": 2.0,
        "a timer in price (app.py)": 2.0,
        "socket 10.0.0.7:5432 (psycopg)": 1.5,
        "Condition `Client._cond` (psycopg_pool)": 1.0,
    }
    *_, database, pool = found.values()
    assert (database["inferred"], pool["inferred"]) == (0.3, 0)
    assert database["lines"][0]["calls"] == ["execute (django)", "execute (psycopg)"]
    text = report(shop, "--waits")[0]
    assert "at books (app.py:19) → getconn (psycopg_pool)" in text
    assert "(20% inferred from the stack)" in text
    assert "held by b (inferred) at price (app.py:12)" in text


def test_my_lines_say_what_they_wait_for(shop):
    inside = {
        each["frame"]["line"]: each["inside"] for each in answer(shop, "--by", "mine")["lines"]
    }
    assert inside[20] == [{"name": "socket 10.0.0.7:5432 (psycopg)", "share": 1}]


def test_an_object_is_not_inferred_where_one_line_waits_for_several(path):
    with Builder(path, idle=True, waits=True) as run:
        run.add(QUERY, 20, A, IN_POLL, cause=DATABASE)
        run.add(QUERY, 20, A, IN_POLL, cause=DATABASE._replace(name="10.0.0.8:5432"))
        run.add(QUERY, 10, A, IN_POLL)
    assert objects(path)["a poll in execute (psycopg)"]["seconds"] == 0.5


def test_a_lock_that_changes_hands_during_one_wait_has_each_holder(path):
    lock = Cause("RLock", "app.guard", address=64, holder=B.tid)
    with Builder(path, idle=True, waits=True) as run:
        run.add([py("price", 11)], 60, A, IN_FUTEX, tick=0, cause=lock)
        run.add([py("audit", 30)], 20, B, IN_POLL, tick=0, cause=DATABASE, locks=(64,))
        run.add([py("audit", 31)], 40, B, IN_SLEEP, tick=20, cause=TIMER)
        run.add([py("count", 40)], 30, C, HOLDING, tick=20, locks=(64,))
    waited = objects(path)["RLock `app.guard`"]
    assert holders(waited) == [
        (["c"], 40, "running Python", True, 1.5),
        (["b"], 30, "waiting for socket 10.0.0.7:5432", False, 1.0),
    ]
    assert waited["holder_unknown"] == 0.5


def test_a_lock_taken_by_acquire_is_held_by_the_thread_just_past_that_line(path):
    with Builder(path, idle=True, waits=True) as run:
        run.add([py("price", 11), ACQUIRE], 60, A, IN_FUTEX, tick=0, cause=LOCK)
        run.add([py("price", 12)], 40, B, IN_SLEEP, tick=0, cause=TIMER)
        # Two threads at once are at line 15, so the lock is free there.
        run.add([py("price", 15)], 60, C, IN_SLEEP, tick=0, cause=TIMER)
        run.add([py("price", 15)], 30, D, IN_SLEEP, tick=0, cause=TIMER)
    waited = objects(path)["Lock `app.guard`"]
    assert holders(waited) == [(["b"], 12, "waiting for a timer in price (app.py)", True, 2.0)]
    assert waited["holder_unknown"] == 1.0


def test_the_gil_is_an_object_with_a_holder_even_without_idle(path):
    with Builder(path) as run:
        run.add([py("serve", 5)], 20, A, WAITING, tick=0)
        run.add([py("crunch", 7)], 20, B, HOLDING, tick=0)
    assert holders(objects(path)["the GIL"]) == [(["b"], 7, "running Python", False, 1.0)]
    assert "made without --idle" in report(path, "--waits")[1]


def test_a_task_that_awaits_others_is_told_from_one_that_awaits_an_object(path):
    main = [marker("task main"), py("main", 3)]
    with Builder(path, idle=True, waits=True, tasks=True) as run:
        run.add(main, 20, A, SUSPENDED, tick=0)
        run.add([*main, marker("task one"), py("pay", 8)], 10, A, SUSPENDED, tick=0, cause=DATABASE)
    assert list(objects(path)) == ["other tasks in main (app.py)", "socket 10.0.0.7:5432"]


def test_a_tasks_object_is_inferred_from_other_tasks_at_its_line(path):
    acquiring = [py("price", 11), std("acquire", "asyncio/locks.py")]
    lock = Cause("asyncio.Lock", "app.guard", address=64)
    with Builder(path, idle=True, waits=True, tasks=True) as run:
        run.add([marker("task Task-1"), *acquiring], 20, A, SUSPENDED, cause=lock)
        run.add([marker("task Task-2"), *acquiring], 10, A, SUSPENDED)
    ((title, waited),) = objects(path).items()
    assert (title, waited["seconds"], waited["inferred"]) == ("asyncio.Lock `app.guard`", 1.5, 0.5)


def test_code_without_a_file_keeps_its_name(path):
    with Builder(path, idle=True, waits=True) as run:
        run.add([py("<module>", 1, "<string>")], 20, A, IN_SLEEP, cause=TIMER)
    assert list(objects(path)) == ["a timer in <module> (<string>)"]


def test_waits_that_an_error_has_hidden_are_pointed_out(path):
    with Builder(path, idle=True, waits=True) as run:
        run.add([py("price", 12)], 18, A, IN_SLEEP, cause=TIMER)
        run.add([marker("unknown")], 2, A, IN_SLEEP, Quality.PARTIAL, Reason.INTERNAL_ERROR)
    assert "10.0% of the samples lack frames because of an error" in report(path, "--waits")[0]


def test_a_holder_outside_my_code_is_not_said_to_call_its_own_callers(path):
    library = [*WORKER, installed("handle", "gunicorn/a.py"), installed("parse", "gunicorn/b.py")]
    with Builder(path, idle=True, waits=True) as run:
        run.add([py("price", 11)], 20, A, WAITING, tick=0)
        run.add(library, 20, B, HOLDING, tick=0)
    assert "held by b at parse (gunicorn/b.py:9)\n" in report(path, "--waits")[0]


def test_a_running_thread_that_was_not_copied_is_not_said_to_run_python(path):
    with Builder(path, idle=True, waits=True) as run:
        run.add([py("books", 21)], 15, A, HOLDING)
        run.add([marker("not copied")], 5, A, Status(), Quality.PARTIAL, Reason.NOT_COPIED)
    (interval,) = answer(path, "--every", "1")["intervals"]
    assert interval["threads"] == {"Python": 0.75, "unknown code": 0.25}
    assert "Python  unknown" in report(path, "--every", "1")[0]


def test_cpu_wait_is_not_charged_to_an_unknown_holder_of_the_gil(path):
    woken = Status(gil=Gil.WAITING, waits_for_cpu=True)
    with Builder(path) as run:
        run.add([py("price", 11), WAITING_FOR_CPU], 20, A, woken)
    assert [each["cpu_wait"] for each in answer(path, "--contention")["holders"]] == [0]


def test_the_time_outside_my_lines_follows_the_selection(path):
    with Builder(path) as run:
        run.add([py("books", 21)], 20, A, HOLDING)
        run.add(WORKER, 10, A, HOLDING)
        run.add([*WORKER, WAITING_FOR_CPU], 30, A, Status(gil=Gil.HELD, waits_for_cpu=True))
    assert answer(path, "--by", "mine")["elsewhere"] == 2
    assert answer(path, "--by", "mine", "--cpu")["elsewhere"] == 0.5


def test_a_recording_of_format_2_has_waits_by_their_stacks(shop):
    with sqlite3.connect(shop) as db:
        db.executescript(
            "DROP TABLE causes; ALTER TABLE statuses DROP cause; ALTER TABLE statuses DROP locks;"
            "DELETE FROM facts WHERE name = 'waits'; PRAGMA user_version = 2"
        )
    db.close()
    found = objects(shop)
    assert list(found) == [
        "a Lock in price (app.py)",
        "a timer in price (app.py)",
        "a poll in execute (psycopg)",
        "a Condition in getconn (psycopg_pool)",
    ]
    assert holders(found["a Lock in price (app.py)"])[0][:2] == (["b"], 12)
    assert "only by their stacks" in report(shop, "--waits")[0]


def test_format_1_can_be_asked_too(path):
    shutil.copy(Path(__file__).parents[1] / "replay/recordings/format-1.gdbprof", path)
    assert "No thread was seen waiting. Record with --idle." in report(path, "--waits")[0]
    assert list(answer(path, "--every", "1")["intervals"][0]["threads"]) == ["native code"]


def test_redacting_hides_peers_paths_and_keys(path):
    with Builder(path, idle=True, waits=True) as run:
        run.add(QUERY, 4, A, IN_POLL, cause=DATABASE)
        run.add([py("save")], 3, A, IN_POLL, cause=Cause("file", "/home/alice/a.db", "read"))
        run.add([py("save")], 2, A, IN_FUTEX, cause=Cause("Lock", "locks['alice']"))
        run.add([py("save")], 1, A, IN_FUTEX, cause=Cause("Lock", "locks[3]"))
    assert list(objects(path, "--redact")) == [
        "a socket in execute (psycopg)",
        "a file in save (app.py)",
        "Lock `locks[redacted]`",
        "Lock `locks[3]`",
    ]


def test_other_formats_put_each_stack_under_its_object_and_above_its_holder(shop):
    counts = raw_counts(shop, "--waits", "--no-native", "--frame", "price.*:11")
    stack = "[waits for Lock `app.guard`];price (app.py:11);[held by b, inferred];price (app.py:12)"
    assert counts == {stack: 40}
    assert sum(raw_counts(shop, "--waits").values()) == 130


@pytest.mark.parametrize("format", FORMATS)
def test_no_name_of_an_object_escapes_in_any_format(path, format):
    with Builder(path, idle=True, waits=True) as run:
        for name in HOSTILE_NAMES:
            run.add([py("main")], 1, A, IN_POLL, cause=Cause("file", name))
    report(path, "--waits", "-f", format, "-o", output := path.with_name("output"))
    if format in ("html", "flamegraph"):
        assert b"<img" not in output.read_bytes()
    assert output.stat().st_size
    assert "\x1b" not in report(path, "--waits")[0] + report(path, "--every", "1")[0]


def test_tables_leave_idle_workers_out_and_say_how_much(shop):
    document = json.loads(report(shop, "--json")[0])
    assert document["header"]["idle_workers"] == {"pool worker": 4.0}
    assert document["header"]["seconds"] == document["answer"]["mine"]["seconds"] == 8.0
    assert "left out: 4.0 s, or 33% of the time (pool workers)" in report(shop)[0]
    assert "_worker" not in report(shop, "--limit", "0")[0].replace("idle_worker", "")
    assert answer(shop, "--idle-workers")["mine"]["seconds"] == 12.0
    assert sum(raw_counts(shop).values()) == 240
    assert sum(raw_counts(shop, "--no-idle-workers").values()) == 160
    assert "Threads only waited for work" in report(shop, "--thread", "c")[0]


@pytest.mark.parametrize(
    ("stack", "reason"),
    [
        (WORKER, "pool worker"),
        ([*WORKER, std("run", "concurrent/futures/thread.py"), py("job")], ""),
        ([*WORKER, std("run", "concurrent/futures/thread.py")], ""),  # it runs a builtin
        ([py("serve"), std("accept", "socket.py")], "accept loop"),
        ([std("_run_once", "asyncio/base_events.py"), std("select", "selectors.py")], "event loop"),
        ([py("borrow"), std("get", "queue.py"), std("wait", "threading.py")], ""),
        ([std("worker", "multiprocessing/pool.py"), std("put", "multiprocessing/queues.py")], ""),
        (
            [
                py("train"),
                installed("_worker_loop", "torch/utils/data/_utils/worker.py"),
                std("get", "multiprocessing/queues.py"),
                std("select", "selectors.py"),
            ],
            "DataLoader worker",
        ),
        (
            [installed("_try_get_data", "torch/utils/data/dataloader.py"), std("get", "queue.py")],
            "",
        ),
        ([c("work"), c("pthread_cond_wait", library="/lib/libc.so.6")], "pool worker"),
        ([c("work"), plumbing("take_gil"), c("pthread_cond_timedwait")], ""),
        ([marker("Python frames unknown: no layout"), c("pthread_cond_wait")], ""),
        ([py("solve"), c("pthread_cond_wait")], ""),
        ([], ""),
    ],
)
def test_only_a_known_loop_counts_as_waiting_for_work(stack, reason):
    assert idle_reason(stack) == reason


def test_every_shows_when_the_pool_ran_dry(shop):
    found = answer(shop, "--every", "1")
    means = {s: [each["threads"][s] for each in found["intervals"]] for s in found["states"]}
    assert means == {
        "Python": [0, 0, 0, 1],
        "native code": [0, 0, 0, 0.5],
        "Lock `app.guard`": [1, 1, 0, 0],
        "a timer in price (app.py)": [1, 1, 0, 0],
        "socket 10.0.0.7:5432 (psycopg)": [0, 0, 1, 0.5],
        "Condition `Client._cond` (psycopg_pool)": [0, 0, 1, 0],
    }
    last = answer(shop, "--every", "2", "--from", "2.5", "--to", "3")["intervals"]
    assert [(e["start"], e["end"], *e["threads"].values()) for e in last] == [(2.5, 3, 1, 1)]
    with pytest.raises(GdbprofError, match="shorter than"):
        report(shop, "--every", "1ms")


def test_the_chart_has_the_same_figures(shop):
    (chart,) = thread_charts(Profile([shop], Display(), Selection().in_any_state))
    for state in answer(shop, "--every", "1")["states"]:
        means = [each["threads"][state] for each in answer(shop, "--every", "1")["intervals"]]
        (series,) = (each for each in chart.series if each.name == state)
        assert series.means(0, 4.0, 4) == pytest.approx(means, abs=0.01)


def requests(path, lengths, stack_of, lateness=0.0):
    """One after another, at moments that have nothing to do with the ticks."""
    chance, now = random.Random(1), 0.0
    with Builder(path, idle=True, waits=True) as run:
        for length in lengths:
            now += chance.uniform(0, 0.05)
            spans = (Span((("route", "/books"),), round((now + lateness) * 1e6)),)
            for tick in range(int(now * 20) + 1, int((now + length) * 20) + 1):
                stack, status, cause = stack_of(tick / 20 - now)
                run.add(stack, 1, A, status, tick=tick, cause=cause, spans=spans)
            now += length
    return path


def test_slow_spans_are_held_against_typical_ones_by_wait_and_by_line(path):
    def stack_of(age):
        if age < 0.2:
            return QUERY, IN_POLL, DATABASE
        return GETCONN, IN_FUTEX, Cause("Condition", "Client._cond")

    found = answer(requests(path, ([0.2] * 9 + [1.2]) * 10, stack_of), "--spans")
    (label,), (contrast,) = found["labels"], found["contrasts"]
    assert [label[p] for p in ("p50", "p95", "p99")] == pytest.approx([0.2, 1.2, 1.2], abs=0.03)
    state, line = contrast["states"][0], contrast["lines"][0]
    assert state["doing"] == "waiting for Condition `Client._cond` (psycopg_pool)"
    assert line["frame"]["line"] == 19
    for gap in state, line:
        assert (gap["slow"], gap["typical"]) == pytest.approx((1.0, 0), abs=0.03)
    assert "Why route=/books is slow" in report(path, "--spans")[0]


@pytest.mark.parametrize("lateness", [0, 0.003])
def test_percentiles_allow_for_the_spans_that_fell_between_ticks(path, lateness):
    """Two in a hundred are slow, but they are a sixth of those that have samples."""
    lengths = ([0.005] * 49 + [0.5]) * 60
    requests(path, lengths, lambda age: ([py("books")], HOLDING, None), lateness)
    (label,) = answer(path, "--spans")["labels"]
    assert label["spans"] < 450
    assert label["estimated"] == pytest.approx(3000, rel=0.2)
    assert label["p50"] == pytest.approx(0.005, rel=0.2)
    assert label["p95"] < 0.01 < 0.45 < label["p99"]


def test_a_task_that_awaits_its_handlers_thread_does_not_double_a_span(path):
    spans = (Span((("route", "/books"),), 0),)
    with Builder(path, idle=True, waits=True, tasks=True) as run:
        run.add([marker("task one"), py("dispatch", 3)], 20, A, SUSPENDED, tick=0, spans=spans)
        run.add(QUERY, 15, B, IN_POLL, tick=5, cause=DATABASE, spans=spans)
    found = answer(path, "--spans")
    assert found["labels"][0]["seconds"] == 1.0
    assert (found["spans"][0]["line"]["line"], found["spans"][0]["line_share"]) == (20, 0.75)


def test_spans_that_differ_by_a_tick_are_not_called_slow(path):
    requests(path, [0.06] * 40, lambda age: ([py("books")], HOLDING, None))
    assert answer(path, "--spans")["contrasts"] == []
