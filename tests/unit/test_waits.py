"""The graph of waits, exception tables, ranks, and groups of dumps."""

import dis
import json
import select
import struct
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gdbprof.cli.main import gdbprof
from gdbprof.cpython.frame_contents import handlers_in
from gdbprof.linux.calls import blockage_of
from gdbprof.linux.ranks import job_rank
from gdbprof.model.errors import GdbprofError
from gdbprof.model.waits import Holder, Wait
from gdbprof.waits.cycles import described
from gdbprof.waits.graph import Waiter, WaitGraph


def lock(holder, **more):
    return Wait(
        "Lock", f"l{holder}", f"for Lock `l{holder}`", ", held by", (Holder(1, holder),), **more
    )


@given(st.lists(st.none() | st.tuples(st.integers(1, 6), st.booleans()), min_size=6, max_size=6))
def test_deadlocks_are_the_untimed_cycles_and_nothing_else(edges):
    waits = {n: edge and lock(edge[0], has_timeout=edge[1]) for n, edge in enumerate(edges, 1)}
    graph = WaitGraph({Holder(1, n): Waiter(f"t{n}", wait) for n, wait in waits.items()}, {})

    def comes_back(start):
        at = start
        for _ in edges:
            if not waits[at] or waits[at].has_timeout:
                return False
            if (at := waits[at].holders[0].tid) == start:
                return True
        return False

    found = [described(graph, cycle) for cycle in graph.cycles()]
    stuck = [thread.tid for cycle in found if cycle.is_deadlock for thread in cycle.threads]
    assert sorted(stuck) == list(filter(comes_back, waits))


def test_a_thread_that_has_run_or_could_help_rules_a_deadlock_out():
    reads = Wait("pipe", "", "to read fd 3, a pipe", " from", (Holder(2),))
    writes = Wait("pipe", "", "to write fd 2, a full pipe", " to", (Holder(1),))
    waiters = {Holder(1, 1): Waiter("a", reads), Holder(2, 2): Waiter("b", writes)}
    (cycle,) = (graph := WaitGraph(waiters, {})).cycles()
    assert described(graph, cycle).is_deadlock
    assert not described(graph, cycle, [Holder(2, 2)]).is_deadlock
    graph = WaitGraph({**waiters, Holder(1, 3): Waiter("runs", None)}, {})
    assert not described(graph, cycle).is_deadlock


@given(
    st.lists(
        st.tuples(st.none() | st.integers(1, 5), st.booleans(), st.booleans()),
        min_size=5,
        max_size=5,
    )
)
def test_no_deadlock_is_ended_by_letting_every_thread_do_all_that_it_could(threads):
    """Each thread has a holder or runs, may be woken from outside, or may be woken by anyone."""
    everyone = frozenset(Holder(1, n) for n in range(1, 6))
    waiters = {
        Holder(1, n): Waiter(
            f"t{n}",
            holder and lock(holder),
            "A signal." * has_doubt,
            everyone if is_open else frozenset(),
        )
        for n, (holder, has_doubt, is_open) in enumerate(threads, 1)
    }
    awake = set()
    for _ in threads:
        awake |= {
            n
            for n, (holder, has_doubt, is_open) in enumerate(threads, 1)
            if not holder or has_doubt or holder in awake or (is_open and awake)
        }
    graph = WaitGraph(waiters, {})
    for cycle in (described(graph, each) for each in graph.cycles()):
        can_end = any(thread.tid in awake for thread in cycle.threads)
        assert (cycle.is_deadlock, cycle.is_probable, bool(cycle.remarks)) == (
            not can_end,
            can_end,
            can_end,
        )


@pytest.mark.parametrize(
    ("arguments", "resumed", "has_timeout"),
    [
        ((0x5000, 2, 0xFFFFFFFF, 7), "poll", False),
        ((0x5000, 1, 250, 0), "poll", True),
        ((0x5010, 137, 0, 0x7FFC00000000), "", True),  # a futex
        ((1, 0, 0x7FFC00000010, 0), "clock_nanosleep", True),
        ((0x7FFC00000010, 0x7FFC00000020), "nanosleep", True),
    ],
)
def test_the_call_behind_restart_syscall(arguments, resumed, has_timeout):
    table = struct.pack("<ihhihh", 3, select.POLLIN, 0, 4, select.POLLOUT, 0).ljust(4096, b"\0")
    memory = SimpleNamespace(read_some=lambda at, size: table[max(0, at - 0x5000) :][:size])
    found = blockage_of("restart_syscall", arguments, arguments[0], memory)
    assert (found.resumed, found.has_timeout) == (resumed, has_timeout)
    assert found.polled == ((3, False), (4, True))[: arguments[1] * (resumed == "poll")]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="it has no exception tables")
def test_exception_tables_are_read_as_dis_does():
    code = json.decoder.py_scanstring.__code__
    entries = dis.Bytecode(code).exception_entries
    assert entries
    assert handlers_in(code.co_exceptiontable) == [
        (range(each.start // 2, each.end // 2), each.depth) for each in entries
    ]


@pytest.mark.parametrize("inner", ["RANK", "PALS_RANKID", "FLUX_TASK_RANK", "MV2_COMM_WORLD_RANK"])
def test_the_innermost_launcher_gives_the_rank(inner):
    assert job_rank({b"SLURM_PROCID": b"0", inner.encode(): b"17"}) == 17
    assert job_rank({inner.encode(): b"first"}) is None


def dumped(rank, *names, file=""):
    frames = [
        {
            "kind": "python",
            "name": "train",
            "file": "/job/train.py",
            "line": len(names[0]),
            "library": "",
        }
    ]
    frames += [
        {"kind": "native", "name": n, "file": "", "line": 0, "library": "/x.so"} for n in names
    ]
    wait = {"kind": "file", "name": file, "text": f"to read fd 3, {file}"} if file else None
    thread = {"pid": 7, "tid": 7, "name": "", "rank": rank, "state": "sleeping", "syscall": "read"}
    return {"host": f"n{rank}", "threads": [{**thread, "frames": frames, "wait": wait}]}


def grouped(*arguments, **options):
    return CliRunner().invoke(
        gdbprof, ["group", *map(str, arguments)], catch_exceptions=False, **options
    )


def test_ten_thousand_ranks_come_to_two_stacks(tmp_path):
    dumps = [
        dumped(rank, "all_reduce", f"spin{rank % 3}")
        for rank in range(10_000)
        if rank not in (5, 17)
    ]
    (tmp_path / "most.json").write_text("\n".join(map(json.dumps, dumps)))
    (tmp_path / "odd.json").write_text(json.dumps(dumped(17, "read", file="/data/\x1b[2Jx")))
    (tmp_path / "hung.json").write_text('{"threads": [')
    done = grouped(tmp_path)
    summary, odd, most = done.stdout.split("\n\n")
    assert summary.splitlines()[-2:] == [
        "9,998 ranks wait in `all_reduce` at train.py:10; rank 17 is in `read` on /data/\\x1b[2Jx.",
        "No dump has these ranks: 5.",
    ]
    assert (
        odd.startswith("rank 17 (process 7 on n17)")
        and "hung.json is empty, cut off" in done.output
    )
    assert (
        most == "9,998 ranks (0-4, 6-16, 18-9999)\n    all_reduce (x.so)\n    train (train.py:10)\n"
    )


def test_the_labelled_and_mingled_lines_of_pdsh_are_read():
    first, second = (
        [f"node{rank}: {line}" for line in json.dumps(dumped(rank, "wait"), indent=2).splitlines()]
        for rank in (0, 1)
    )
    mingled = "\n".join(line for pair in zip(first, second, strict=True) for line in pair)
    assert grouped("-", input=mingled).stdout.startswith("2 ranks (0-1) wait in `wait`")


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"threads": [1]}', "Error: no process", "{" * 9999]
)
def test_what_is_no_dump_gets_a_message(text):
    with pytest.raises(GdbprofError, match="dump"):
        grouped("-", input=text)
