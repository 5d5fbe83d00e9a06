"""What only a real kernel's settings can show, for an ordinary user on x86-64."""

import json
import shlex
from collections import Counter

import pytest

from tests.live import machine
from tests.live.profiles import Profile
from tests.vm.guest import USER
from tests.vm.images import AMD, DEBIAN_11, OLDEST, TOO_OLD

pytestmark = pytest.mark.timeout(1200)
extended = pytest.mark.extended

SANDWICH = "py_outer", "c_middle", "py_callback", "c_leaf"
SLEEPER = """python3 -c 'print("ready", flush=True); input()' """
QUICKLY = "--no-native --rate 20"


def working(name, seconds=2):
    """A command that spends so long in a function of that name. Emulation skips many ticks."""
    body = f"end = time.monotonic() + {seconds}\n while time.monotonic() < end: pass"
    return "python3 -c " + shlex.quote(f"import time\ndef {name}():\n {body}\n{name}()")


def refusal(guest, arguments, user=USER):
    done = guest.run(f"gdbprof {arguments}", user)
    assert done.returncode == 1, done
    return " ".join(done.stderr.split())


def sandwich(guest):
    path = guest.folder / "layers.so"
    guest.put(machine.compile_library("layers.c", path, compiler="x86_64-linux-gnu-gcc"))
    return "nice -n 5 python3 /programs/sandwich.py ./layers.so"


def test_scope_1_allows_a_command_and_its_orphans_but_no_stranger(boot):
    guest = boot(AMD)
    with guest.started(SLEEPER) as pid:
        assert "ptrace_scope is 1" in refusal(guest, f"dump --no-native --pid {pid}")
    wrapper = shlex.quote(f"({working('orphan')} &) | cat")
    profile = guest.record(f"{QUICKLY} -- dash -c {wrapper}")
    assert profile.facts.engine == "ptrace"
    assert len([stack for stack in profile.stacks_with("orphan") if stack.is_exact]) >= 3


def test_a_replaced_probe_keeps_the_children_of_a_command(boot):
    """The program itself kills the probe, which is the ancestor of that name."""
    guest = boot(AMD)
    script = f"""
        pid=$$
        until read name < /proc/$pid/comm; [ $name = gdbprof-probe ]; do
            read _ _ _ pid _ < /proc/$pid/stat
        done
        {working("before", 0.5)}; kill -KILL $pid; {working("after", 3)}; exit 7"""
    guest.run(f"gdbprof record -o lost.gdbprof {QUICKLY} -- dash -c {shlex.quote(script)}")
    profile = Profile(guest.get("lost.gdbprof"))
    assert "The probe was lost and replaced." in profile.facts.notes
    assert profile.facts.exit_code == 7
    assert len([stack for stack in profile.stacks_with("after") if stack.is_exact]) >= 3
    left = "while cat /proc/[0-9]*/comm 2> /dev/null | busybox grep -q gdbprof; do sleep 0.1; done"
    guest.check(left)


@extended
def test_crosscheck_works_on_a_command_and_says_why_not_behind_a_wrapper(boot):
    guest, command = boot(AMD), working("checked", 1000)
    checking = "crosscheck --with py-spy --rate 20 --duration 2 --"
    refused = refusal(guest, f"{checking} dash -c {shlex.quote(working('checked', 2) + '; :')}")
    assert "ptrace_scope is 1" in refused and "`exec`" in refused
    done = guest.run(f"gdbprof {checking} {command.replace('1000', '6')}")
    assert "checked" in done.stdout, done


@extended
def test_gdb_says_that_it_cannot_follow_children_under_scope_1(boot):
    guest = boot(AMD)
    script = f"{working('child')}; exec {working('first')}"
    profile = guest.record(f"{QUICKLY} --engine gdb -s -- dash -c {shlex.quote(script)}")
    assert profile.matching("first")
    assert any("ptrace_scope is 1" in note for note in profile.facts.notes)


@extended
@pytest.mark.parametrize("scope", [0, 2, 3])
def test_the_other_scopes(boot, scope):
    guest = boot(AMD)
    guest.set("kernel.yama.ptrace_scope", scope)
    with guest.started(SLEEPER) as pid:
        dump = f"dump --no-native --pid {pid}"
        for user, is_allowed in (USER, scope == 0), (0, scope < 3):
            if is_allowed:
                assert "<module>" in guest.check(f"gdbprof {dump}", user)
            else:
                assert f"ptrace_scope is {scope}" in refusal(guest, dump, user)
                assert f"ptrace_scope is {scope}" in refusal(guest, "record -- touch ran", user)
                assert f"ptrace_scope is {scope}" in guest.run("gdbprof doctor", user).stdout
    assert guest.run("ls ran").returncode
    if scope == 3:  # only a reboot lowers it
        guest.close()


@extended
@pytest.mark.parametrize("level", [-1, 0, 1, 2, 3])
def test_perf_is_used_where_the_paranoia_allows_it(boot, level):
    guest = boot(AMD)
    guest.set("kernel.perf_event_paranoid", level)
    profile = guest.record(f"{QUICKLY} -- {working('busy')}")
    assert profile.facts.engine == ("perf" if level <= 1 else "ptrace")
    assert profile.stacks_with("busy")[0].is_exact
    if level > 1:
        assert f"perf_event_paranoid is {level}" in refusal(guest, "record --engine perf -- true")


@pytest.mark.parametrize("level", [pytest.param(1, marks=extended), 2])
def test_hidepid_hides_only_other_users_and_is_named(boot, level):
    guest = boot(AMD)
    guest.check(f"busybox mount -o remount,hidepid={level} /proc", user=0)
    try:
        assert "hidepid" in refusal(guest, "dump --no-native --pid 1")
        profile = guest.record(f"{QUICKLY} -s -- dash -c {shlex.quote(working('own') + '; :')}")
    finally:
        guest.check("busybox mount -o remount,hidepid=0 /proc", user=0)
    assert profile.matching("own")


@extended
@pytest.mark.parametrize(
    ("system", "engine"),
    [
        pytest.param(system, engine, id=f"{name}-{engine}")
        for name, system in [("6.1", AMD), ("5.10", DEBIAN_11), ("4.15", OLDEST)]
        for engine in ("perf", "ptrace", "gdb")
    ],
)
def test_older_kernels_give_true_stacks_and_shares(boot, system, engine):
    """Their scheduler is CFS. The clock is the program's own."""
    guest = boot(system._replace(is_parallel=True))
    guest.set("kernel.yama.ptrace_scope", 0)
    guest.set("kernel.perf_event_paranoid", 1)
    with guest.started(sandwich(guest)) as pid:
        if (system, engine) == (DEBIAN_11, "gdb"):
            assert "needs gdb 12" in refusal(guest, f"dump --engine gdb --pid {pid}")
            return
        if (system, engine) == (OLDEST, "perf"):
            assert "before Linux 5.10" in refusal(guest, f"dump --engine perf --pid {pid}")
            return
        profile = guest.record(f"--engine {engine} --rate 20 -d 2 --pid {pid}")
    assert all(stack.is_exact for stack in profile.stacks_with(*SANDWICH))
    assert profile.stacks[0].sample.thread.process.python.startswith(
        "3.9" if system is DEBIAN_11 else "3.11"
    )
    program = "taskset -c 0 python3 /programs/shares.py syscalls"
    recording = f"taskset -c 1 gdbprof record --engine {engine} --no-native -r 100 -d 30"
    script = f"""mkfifo {engine}; {program} < {engine} > clock & exec 3> {engine}
        until [ -s clock ]; do sleep 0.01; done
        {recording} -o {engine}.gdbprof --pid $! 3>&-; exec 3>&-; wait; tail -n 1 clock; rm clock"""
    clock, weights = json.loads(guest.check(script))["wall"], Counter()
    for stack in Profile(guest.get(f"{engine}.gdbprof")).stacks_with("part_.*"):
        weights[stack.holds("part_ask")] += stack.sample.weight
    share, true = weights[True] / weights.total(), clock["part_ask"] / sum(clock.values())
    print(f"{share:.1%} of {weights.total()} ticks, and {true:.1%} by the clock")
    assert abs(share - true) < 0.12


@extended
@pytest.mark.parametrize("engine", ["auto", "ptrace"])
def test_with_sixteen_cpus_each_busy_thread_is_copied_at_each_tick(boot, engine):
    """Half of the CPUs are idle, and ready to take a thread that has been preempted."""
    guest = boot(AMD._replace(is_parallel=True, cpus=16))
    guest.set("kernel.yama.ptrace_scope", 0)
    guest.set("kernel.perf_event_paranoid", 1)
    program = (
        "import hashlib, threading\n"
        "def work(): hashlib.pbkdf2_hmac('sha256', b'a', b'b', 2**30)\n"
        "for _ in range(8): threading.Thread(target=work).start()\n"
        "print('ready', flush=True)"
    )
    with guest.started(f"python3 -c {shlex.quote(program)}") as pid:
        profile = guest.record(f"--engine {engine} --no-native -r 2 -d 20 --pid {pid}")
    assert profile.loses_few, profile.losses
    ticks = Counter(stack.sample.thread.tid for stack in profile.matching("work"))
    assert len(ticks) == 8
    assert min(ticks.values()) >= 0.9 * profile.facts.ticks


@extended
def test_a_kernel_that_is_too_old_is_refused(boot):
    guest = boot(TOO_OLD)
    assert "needs 4.8 or later" in refusal(guest, "record -- touch ran")
    assert "needs 4.8 or later" in guest.run("gdbprof doctor").stdout
    assert guest.run("ls ran").returncode


def test_scope_1_allows_a_region_and_a_process_that_asks_for_it(boot):
    guest = boot(AMD)
    region = (
        "import gdbprof, time\nwith gdbprof.profile('region.gdbprof', idle=True, native=False):"
    )
    guest.check(f'{guest.controller} -c "{region} time.sleep(0.5)"')
    assert Profile(guest.get("region.gdbprof")).stacks_with("<module>")
    program = (
        "import gdbprof, time; gdbprof.allow_attach(); print('ready', flush=True); time.sleep(999)"
    )
    with guest.started(f'{guest.controller} -c "{program}"') as pid:
        assert "<module>" in guest.check(f"gdbprof dump --no-native --pid {pid}")
