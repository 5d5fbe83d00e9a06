"""Processes in other mount and pid namespaces, whose paths mean other files out here."""

import shutil

import pytest

from gdbprof.linux import proc
from tests.live import machine
from tests.live.binaries import Copy, by_build_id, holder, split

UNSHARE = "unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"


def contained(*binds):
    """A command prefix that puts each (source, target) in place and runs the rest as pid 1."""
    script = 'while [ "$1" != -- ]; do mount --bind "$1" "$2" || exit; shift 2; done; shift; '
    return [*UNSHARE, "sh", "-c", script + 'exec "$@"', "sh", *sum(binds, ()), "--"]


@pytest.mark.parametrize("python", ["3.8", "python3.11", "3.13"])
def test_a_container_s_own_binaries_and_debug_files(start, record, tmp_path, python):
    inside, outside, store = Copy(python, tmp_path / "image"), tmp_path / "app", tmp_path / "debug"
    outside.mkdir()
    for name in {"python", inside.holder.name}:
        shutil.copy(holder(machine.python("3.6")), outside / name)
    machine.compile_library("plugin.c", outside / "work.so", "-DNAME=c_outside")
    library = machine.compile_library("plugin.c", tmp_path / "image/work.so", "-DNAME=c_inside")
    split(library, by_build_id(store, library))

    starter = start(
        *("named_thread.py", outside / "work.so", "c_inside"),
        python=outside / "python",
        prefix=contained((tmp_path / "image", outside), (store, "/usr/lib/debug")),
        env={**inside.env, "LD_LIBRARY_PATH": f"{outside}:{inside.env['PYTHONHOME']}/lib"},
    )
    inner_id = int(starter.stdout.readline())
    [pid] = proc.descendants(starter.pid)
    [tid] = set(proc.threads(pid)) - {pid}
    assert proc.inner_id(tid) == inner_id != tid

    profile = record(pid, ["c_inside"], idle=True)
    assert not profile.matching("c_outside")
    assert profile.matching("<module>", "wait")
    for stack in profile.stacks_with("c_inside"):
        assert stack.holds("py_worker", r"c_inside \(plugin.c:\d\)")
        assert stack.is_exact
        thread = stack.sample.thread
        assert (thread.tid, thread.name) == (tid, "contained")
