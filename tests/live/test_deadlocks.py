"""A deadlock is called one only if nothing can end it, and the less usual kinds are found."""

import os
import re
import signal

import pytest

from gdbprof.dumping import dump as dumps
from gdbprof.linux import proc
from gdbprof.pipeline.options import Options
from tests.live import machine
from tests.live.hangs import is_at_rest, settled, waits_in
from tests.live.watching import wait_until

OLD_AND_NEW = ["3.8", "3.14"]


@pytest.fixture(scope="session")
def ownerless(tmp_path_factory):
    library = tmp_path_factory.mktemp("c") / "libdeadlocks.so"
    return machine.compile_library("deadlocks.cpp", library, "-pthread", compiler="g++")


def only_deadlock(dump):
    (cycle,) = dump.cycles
    assert cycle.is_deadlock and not cycle.is_probable, cycle
    return cycle.text


@pytest.mark.parametrize(
    ("scene", "reason", "end"),
    [
        ("gate", "opener can still run, and any thread may release a Lock.", "line"),
        ("lent", "borrower can still run, and any thread may release a Lock.", "line"),
        ("handler", "has a handler for SIGUSR1, which could end the wait.", "signal"),
        ("named_pipe", "Any process may open the named pipe", "pipe"),
    ],
)
def test_a_wait_that_then_ends_was_only_a_probable_deadlock(
    start, gdbprof, tmp_path, scene, reason, end
):
    target = start("deadlocks.py", scene)
    wait_until(lambda: is_at_rest(target.pid))
    done = gdbprof("dump", "--check", "--no-native", "-p", target.pid)
    assert done.returncode == 4 and done.stdout.startswith("Probable deadlock: MainThread")
    assert reason in done.stdout.partition("\n\n")[0]
    if end == "signal":
        target.send_signal(signal.SIGUSR1)
    elif end == "pipe":
        (tmp_path / "jobs").write_text("x")
    else:
        os.write(target.stdin.fileno(), b"\n")
    assert target.wait() == 0


def test_a_sockets_timeout_is_read_from_the_kernel(start):
    dump = settled(start("deadlocks.py", "timed_socket"), native=False)
    wait = waits_in(dump)["MainThread"]
    assert (wait.kind, wait.has_timeout, dump.cycles) == ("socket", True, ())


@pytest.mark.parametrize("python", [*OLD_AND_NEW, "3.11"])
def test_locks_that_context_managers_have_taken(start, python):
    dump = settled(start("deadlocks.py", "managers", python=python), native=False)
    assert only_deadlock(dump) == (
        "forwards waits for `second`, held by backwards, which waits for `first`, held by forwards"
    )


@pytest.mark.parametrize("python", ["3.8", "3.15"])
def test_the_lock_of_a_buffered_file(start, python):
    dump = settled(start("deadlocks.py", "buffered", python=python), native=False)
    (writer,) = (each.thread.tid for each in dump.threads if each.thread.name == "writer")
    wait = waits_in(dump)["MainThread"]
    assert wait.text == "for the lock of buffered file `log`"
    assert [holder.tid for holder in wait.holders] == [writer] and not wait.is_inferred


@pytest.mark.parametrize("python", OLD_AND_NEW)
def test_a_pool_whose_workers_all_wait_for_queued_futures(start, python):
    dump = settled(start("deadlocks.py", "pool", python=python), native=False)
    assert dump.cycles and all(cycle.is_deadlock for cycle in dump.cycles)
    assert "waits for Future `inner`, which is queued for pool_" in dump.cycles[0].text
    assert len(waits_in(dump)["pool_0"].holders) == 2


@pytest.mark.parametrize(("scene", "python"), [("loop_not_begun", "3.14"), ("loop_begun", "3.8")])
def test_a_loop_that_waits_for_its_own_future(start, scene, python):
    assert only_deadlock(settled(start("deadlocks.py", scene, python=python), native=False)) == (
        "MainThread waits for Future `reply`, which can be run only by the event loop of MainThread"
    )


@pytest.mark.parametrize(
    ("scene", "wait"),
    [
        ("joins", r"the end of \S+"),
        ("guarded", "a static variable of `guarded`, which is being initialised by initialiser"),
        ("once", "the `call_once` of `.*table_once`, which is being run by initialiser"),
    ],
)
def test_native_code_that_waits_with_the_gil(start, ownerless, scene, wait):
    text = only_deadlock(settled(start("deadlocks.py", scene, ownerless)))
    assert re.fullmatch(
        f"MainThread waits for {wait}, which waits for the GIL, held by MainThread", text
    )


def test_a_mutex_against_stop_the_world(start, ownerless):
    dump = settled(start("deadlocks.py", "world", ownerless, python="3.14t"))
    assert only_deadlock(dump) == (
        "MainThread waits for `cache_mutex`, held by collector,"
        " which waits to stop the world, which is held up by MainThread"
    )
    assert waits_in(dump)["bystander"].holders == dump.cycles[0].threads[1:]


def test_a_stop_does_not_hide_a_poll(start):
    target = start("deadlocks.py", "polls")
    wait_until(lambda: is_at_rest(target.pid))
    target.send_signal(signal.SIGSTOP)
    wait_until(lambda: proc.stat(target.pid).state == "T")
    target.send_signal(signal.SIGCONT)
    assert "a Unix socket, whose peer is" in only_deadlock(settled(target, native=False))


def test_an_rlocks_holder_is_only_inferred_if_nothing_but_its_id_says_so(start):
    assert waits_in(settled(start("deadlocks.py", "reused_id"), native=False))[
        "MainThread"
    ].is_inferred


def test_a_reused_descriptor_is_never_named(start):
    pids = tuple(start("deadlocks.py", "reused_descriptor").pid for _ in range(8))
    reads = []
    while len(reads) < 25:
        dump = dumps.examine(dumps.Several(pids), Options(native=False)).dump
        reads += [
            each.wait.kind for each in dump.threads if each.status.syscall == "read" and each.wait
        ]
    assert set(reads) <= {"pipe", "descriptor"}


def test_equal_idle_threads_are_printed_once(start, gdbprof):
    target = start("deadlocks.py", "idle_workers")
    wait_until(lambda: is_at_rest(target.pid))
    printed = gdbprof("dump", "--no-native", "-s", "-p", target.pid).stdout
    assert printed.count("It is idle (pool worker), and so are 8 more threads") == 2
    assert printed.count("_worker (") == printed.count("the same stack as thread") == 1
    whole = gdbprof("dump", "--no-native", "-s", "--every-thread", "-p", target.pid).stdout
    assert whole.count("_worker (") == 18
