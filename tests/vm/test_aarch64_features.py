"""Each feature on aarch64, with the programs that the other tests use."""

import json
from contextlib import closing

import pytest

from gdbprof.builds import layout_sources
from gdbprof.builds.installation import find_build, from_headers
from gdbprof.model.frames import Reason
from tests.live import machine, test_cython, test_greenlets, test_tasks
from tests.live.builds import build
from tests.live.hidden_rules import compare
from tests.vm import images
from tests.vm.images import ARM, ARM_16K, ARM_CONDA, CONDA_PYTHONS
from tests.vm.scenes import GCC, SANDWICH, SIGNED, SLEEPERS, check_dump, check_scenes, scenes

pytestmark = pytest.mark.timeout(1200)
extended = pytest.mark.extended

# The GIL ends in a mutex that is larger on aarch64, but whose futex is its first word. The tasks
# come after it, and are not read by a shipped table there.
DIFFERING = "gil.size", "interpreter.tasks"


@pytest.fixture
def attachable(boot):
    def attachable(system=ARM):
        guest = boot(system)
        guest.set("kernel.yama.ptrace_scope", 0)
        return guest

    return attachable


def offsets_of(python, compiler, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    found = find_build(str(python))
    with closing(found.elf):
        truth, table = from_headers(found), layout_sources.shipped_tables(found)[0]
        table = layout_sources.with_published_offsets(table, found) or table
    return [
        {f: at for f, at in each.offsets.items() if f not in DIFFERING} for each in (truth, table)
    ]


@pytest.mark.parametrize("version", ["3.8", "3.15", "3.14t"])
def test_headers_give_the_same_layout_for_both_processors(version, monkeypatch):
    arm, x86 = (
        offsets_of(machine.python(version), f"{cpu}-linux-gnu-gcc", monkeypatch)[0]
        for cpu in ("aarch64", "x86_64")
    )
    assert arm == x86


@pytest.mark.parametrize("name", ["python3.11", "python3.11-dbg"])
def test_the_shipped_tables_hold_for_debians_builds(name, monkeypatch):
    tree = images.root_folder(ARM.root) / "tree"
    compiler = f"{GCC} -idirafter {tree}/usr/include"
    truth, table = offsets_of(tree / "usr/bin" / name, compiler, monkeypatch)
    assert table == truth


@extended
@pytest.mark.parametrize("specification", [*CONDA_PYTHONS, "python-freethreading=3.13"])
def test_the_shipped_tables_hold_for_conda_forges_builds(specification, monkeypatch):
    python = images.conda_environment("arm64", specification) / "bin/python"
    truth, table = offsets_of(python, GCC, monkeypatch)
    assert {field: table.get(field) for field in truth} == truth  # old headers lack dicts' keys


@pytest.mark.parametrize("is_stripped", [pytest.param(False, marks=extended), True])
def test_no_derived_rule_contradicts_the_unwind_data(is_stripped):
    library = images.root_folder(ARM.root) / "tree/usr/lib/aarch64-linux-gnu/libstdc++.so.6"
    outcomes, wrong = compare(library, 400, is_stripped)
    assert wrong == []
    assert outcomes["right"] > 250


@extended
@pytest.mark.parametrize("specification", CONDA_PYTHONS)
def test_each_version_has_its_true_stacks(boot, specification):
    guest = boot(ARM_CONDA)
    python = f"/opt/{images.conda_folder(specification)}/bin/python -X perf"
    command = scenes(guest, "c_sleeps", "c_busy", python=python, seconds=2)
    profile = guest.record(f"--idle --rate 20 -- nice -n 5 {command}")
    # As Python shuts down, it takes the states of daemon threads away.
    while any(stack.sample.reason is Reason.NO_THREAD_STATE for stack in profile.stacks[-6:]):
        profile.stacks.pop()
    check_scenes(profile, ["c_sleeps", "c_busy"], at_least=10)


@extended
def test_dump_explain_doctor_and_gdbs_own_commands(attachable):
    guest, names = attachable(), [name for name in SLEEPERS if name != "c_own_leaf"]
    with guest.started(scenes(guest, *names)) as pid:
        check_dump(guest.check(f"gdbprof dump --json --pid {pid}"), names)
        assert "exact" in guest.check(f"gdbprof explain --pid {pid}")
        report = guest.check(f"gdbprof doctor --pid {pid}")
        assert "aarch64 Linux" in report and "checked against live frames" in report
        guest.check("gdbprof gdbinit > gdbinit")
        inside = guest.check(f"gdb -nx -batch -x gdbinit -p {pid} -ex 'thread 2' -ex 'gdbprof bt'")
        assert sorted(SANDWICH, key=inside.rindex, reverse=True) == list(SANDWICH)


@extended
def test_locals(attachable):
    guest = attachable()
    with guest.started("python3 /programs/variables.py") as pid:
        dump = json.loads(guest.check(f"gdbprof dump --json --locals --no-native --pid {pid}"))
    (inner,) = (frame for frame in dump["threads"][0]["frames"] if frame["name"] == "inner")
    values = {each["name"]: each["value"] for each in inner["locals"]}
    assert (values["first"], values["thinned"]) == ("'one'", "{2: 'kept'}")


@extended
@pytest.mark.parametrize("system", [ARM, ARM_16K], ids=["4k", "16k"])
def test_parents_and_suspended_greenlets(attachable, system):
    guest = attachable(system)
    with guest.started("nice -n 10 python3 /programs/greenlet_scenes.py threaded") as pid:
        profile = guest.record(f"--async --idle --rate 5 -d 4 --pid {pid}")
    running = profile.stacks_with("spin")
    assert {test_greenlets.story(stack) for stack in running} == {test_greenlets.RUNNING}
    assert all(stack.is_exact for stack in running)
    assert test_greenlets.suspended_beside(profile, running[-1])["[greenlet] parked"] == 3


@extended
def test_asyncio_tasks(attachable):
    guest = attachable()
    with guest.started("nice -n 10 python3 /programs/task_scenes.py family asyncio") as pid:
        profile = guest.record(f"--async --idle --no-native --rate 5 -d 3 --pid {pid}")
    assert set(map(test_tasks.story, profile.stacks)) >= {test_tasks.CRUNCH, *test_tasks.AT_REST}


@extended
def test_cython_as_cpp_with_openmp(attachable):
    guest = attachable()
    include = f"-I{guest.root}/usr/include/python3.11 -idirafter {guest.root}/usr/include"
    script = f"""
        mkdir my_pkg; touch my_pkg/__init__.py; mv features.pyx my_pkg
        $PYTHON -m cython -3 --cplus my_pkg/features.pyx -o my_pkg/features.cpp
        aarch64-linux-gnu-g++ -O1 -g {SIGNED} -fopenmp -shared -fPIC {include} \\
            -fdebug-prefix-map=$PWD=/home/user \\
            my_pkg/features.cpp -o my_pkg/features.so
    """
    guest.put(build(script, "features.pyx", packages=["Cython==3.1.4"]) / "my_pkg")
    with guest.started("python3 /programs/native/run_features.py .") as pid:
        profile = guest.record(f"--idle --rate 2 -d 3 --pid {pid}")
    for caller, chain in test_cython.CHAINS.items():
        for stack in profile.stacks_with(f"via_{caller}", "c_wait"):
            assert stack.is_exact
            assert test_cython.in_cython(stack, f"via_{caller}", "hook") == test_cython.labels(
                chain
            )
    assert all(stack.is_exact for stack in profile.stacks_with("via_parallel", "c_wait"))


@extended
def test_musl(attachable):
    guest = attachable()
    headers, libraries = (f"{guest.root}/usr/{d}/aarch64-linux-musl" for d in ("include", "lib"))
    script = f"""{GCC} -O2 -g -static -nostdlib -isystem {headers} {libraries}/crt1.o musl.c \\
        {libraries}/libc.a -lgcc -o musl"""
    guest.put(build(script, "musl.c") / "musl")
    with guest.started("dash -c 'echo ready; exec nice -n 15 ./musl'") as pid:
        profile = guest.record(f"--idle --wait --rate 10 -d 3 --pid {pid}")
    chains = ["main", "sorts", "qsort.*", "compare"], ["raises", "raise", "sorts", "compare"]
    for chain in *chains, ["waits", "pthread_cond_timedwait"]:
        assert all(stack.is_exact for stack in profile.stacks_with(*chain))
