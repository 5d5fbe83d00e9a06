"""gdbprof on aarch64, as an ordinary user under Yama's scope 1, and from this machine across."""

import subprocess

import pytest

from gdbprof.model.frames import Quality, Reason
from tests.live import machine
from tests.live.ladder import is_true
from tests.live.profiles import Profile
from tests.live.watching import GDBPROF, profile_so_far, wait_until
from tests.vm import shadow
from tests.vm.images import ARM, ARM_16K
from tests.vm.scenes import (
    CLANG,
    GCC,
    SANDWICH,
    SCENES,
    SIGNED,
    SLEEPERS,
    check_dump,
    check_scenes,
    library,
    scenes,
)

pytestmark = pytest.mark.timeout(1200)
extended = pytest.mark.extended


@pytest.mark.parametrize(
    ("system", "python", "flags", "engine"),
    [
        pytest.param(ARM, "python3", [SIGNED], "ptrace", id="signed"),
        pytest.param(ARM, "python3", [], "ptrace", id="stripped", marks=extended),
        pytest.param(ARM, "python3.11-dbg", ["-O0"], "ptrace", id="debug", marks=extended),
        pytest.param(ARM, "python3", [SIGNED], "perf", id="perf", marks=extended),
        pytest.param(ARM, "python3", [SIGNED], "gdb", id="gdb", marks=extended),
        pytest.param(ARM_16K, "python3", [SIGNED], "ptrace", id="16k", marks=extended),
        pytest.param(ARM_16K, "python3", [SIGNED], "perf", id="16k-perf", marks=extended),
    ],
)
def test_busy_and_sleeping_threads_have_their_true_stacks(boot, system, python, flags, engine):
    guest = boot(system)
    guest.set("kernel.perf_event_paranoid", 1 if engine == "perf" else 2)
    unstoppable = ["c_epoll", "c_own_leaf"] * (engine != "gdb")  # attaching would cut them short
    names = [name for name in (*SLEEPERS, "c_busy") if name != "c_own_leaf"]
    # Each new thread's first copy is slow here, so only every third tick is taken for about 4 s.
    command = scenes(guest, *unstoppable, *names, flags=flags, python=python, seconds=9)
    profile = guest.record(f"--engine {engine} --idle --rate 20 -- nice -n 5 {command}")
    assert (profile.facts.engine, profile.facts.exit_code, profile.facts.cut_calls) == (
        engine,
        0,
        0,
    )
    if engine == "perf":  # it never stops a thread, and this one may have slept before its event
        names.remove("c_futex")
    check_scenes(profile, [*names, *unstoppable[1:]], at_least=5 if engine == "gdb" else 20)
    assert all(stack.is_exact for stack in profile.stacks_with("without_python", "c_sleeps"))
    for stack in profile.stacks_with("py_callback", "syscall") if engine == "ptrace" else ():
        if stack.sample.thread.name == "c_epoll" and stack.sample.status.syscall == "epoll_pwait":
            assert stack.is_exact or stack.sample.reason is Reason.UNKNOWN_REGISTER
            assert stack.count("c_epoll") == stack.is_exact


def stepped(guest, steps, command):
    guest.check(f"python3 -m tests.vm.stepper steps {steps} {command}")

    def path_of(path):
        is_own = path.startswith("/home/user/")
        return guest.folder / path.rpartition("/")[2] if is_own else f"{guest.root}{path}"

    found = list(shadow.judged_steps(guest.get("steps"), path_of))
    assert len(found) > steps / 2
    assert [step for step in found if not step.is_true][:5] == []
    return found


@pytest.mark.parametrize(
    ("system", "compiler", "flags", "throws"),
    [
        pytest.param(ARM, CLANG, [SIGNED], False, id="clang"),
        pytest.param(
            ARM, GCC, [SIGNED, "-fstack-clash-protection"], True, id="gcc", marks=extended
        ),
        pytest.param(
            ARM,
            GCC,
            ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-g0", "-fno-exceptions"],
            False,
            id="no-unwind-data",
            marks=extended,
        ),
        pytest.param(ARM_16K, GCC, [SIGNED], False, id="16k", marks=extended),
    ],
)
def test_no_instruction_has_a_wrong_stack(boot, system, compiler, flags, throws):
    guest = boot(system)
    path = library(guest, "aarch64/tour.cpp", *flags, compiler=compiler)
    command = f"python3 /programs/aarch64/tour.py {path} {throws:d}"
    steps = stepped(guest, 40_000 if throws else 4000, command)
    met = {label.partition(" (")[0] for step in steps for label in step.labels}
    assert met >= {"shrink_wrapped", "large", "grows", "getppid@plt", "jumper", "py_callback"}
    assert not throws or met >= {"_Unwind_RaiseException", "__cxa_end_catch"}
    assert sum(step.quality is Quality.EXACT for step in steps) >= 0.95 * len(steps)


@extended
@pytest.mark.parametrize("python", ["python3", "python3.11-dbg"])
def test_the_fastest_switching_gives_no_wrong_stack(boot, python):
    guest = boot(ARM)
    headers = [f"-I{guest.root}/usr/include/python3.11{'d' * python.endswith('dbg')}"]
    library(
        guest, "rungs.c", SIGNED, "-fno-ipa-icf", *headers, f"-idirafter{guest.root}/usr/include"
    )
    steps = stepped(guest, 8000, f"{python} /programs/ladder.py /home/user")
    exact = [step.labels for step in steps if step.quality is Quality.EXACT]
    assert [labels for labels in exact if not is_true(labels)][:5] == []
    assert len(exact) >= 0.95 * len(steps)


def here(*arguments):
    argv = [*GDBPROF, *map(str, arguments)]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=900)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def record_until(names, path, *arguments):
    """Record until each function has been seen, since one tick can take seconds here."""

    def has_all():
        profile = profile_so_far(path)
        return profile and all(map(profile.matching, names))

    argv = [*GDBPROF, *map(str, ("record", "-o", path, *arguments))]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as recorder:
        try:
            wait_until(lambda: recorder.poll() is not None or has_all(), patience=900)
        finally:
            recorder.terminate()
        _, said = recorder.communicate()
    assert "Traceback" not in said, said
    return subprocess.CompletedProcess(argv, recorder.returncode, stderr=said)


def root_with(guest, folder):
    """Stands for the machine's `/`."""
    folder.mkdir()
    (folder / "home").mkdir()
    (folder / "home/user").symlink_to(guest.folder)
    for name in "usr", "lib":
        (folder / name).symlink_to(guest.root / name)
    return folder


@pytest.mark.parametrize(
    ("system", "maker"),
    [
        pytest.param(ARM, "kernel", id="kernel"),
        pytest.param(ARM, "gcore", id="gcore", marks=extended),
        pytest.param(ARM_16K, "kernel", id="16k-kernel", marks=extended),
        pytest.param(ARM_16K, "gcore", id="16k-gcore", marks=extended),
    ],
)
def test_a_core_is_read_on_another_processor(boot, tmp_path, system, maker):
    guest = boot(system)
    names = [name for name in SLEEPERS if maker != "gcore" or name != "c_own_leaf"]  # gdb wakes it
    command = scenes(guest, *names)
    with guest.started(f"prlimit --core=unlimited --stack=262144 {command}") as pid:
        if maker == "gcore":
            guest.check(f"gdb -nx -batch -p {pid} -ex 'gcore core'", user=0)
        else:
            guest.check(f"kill -ABRT {pid}; while [ -e /proc/{pid}/cwd ]; do sleep 0.01; done")
    reading = "dump", "--core", guest.get("core"), "--root", root_with(guest, tmp_path / "root")
    check_dump(here(*reading, "--json").stdout, names)
    refused = here(*reading, "--gdb", "/usr/bin/gdb")
    if machine.CPU != "aarch64":
        assert refused.returncode == 1
        assert "is for aarch64" in refused.stderr and "apt install gdb-multiarch" in refused.stderr


@pytest.mark.parametrize("gdb", ["gdb", pytest.param("/usr/bin/gdb", marks=extended)])
def test_a_gdbserver_is_sampled_from_another_processor(boot, tmp_path, gdb):
    guest, names = boot(ARM), ["c_sleeps", "c_futex", "c_busy"]
    with guest.started(f"nice -n 19 {scenes(guest, *names)}") as pid:
        # A port that nobody has connected to reads as ended, so the first byte starts the server.
        waiting = "until [ $(busybox dd bs=1 count=1 status=none <&3) ]; do sleep 0.01; done"
        serving = (
            f"exec 3<>/dev/spare; echo ready; {waiting}; exec gdbserver --attach - {pid} <&3 >&3"
        )
        with guest.started(f"dash -c '{serving}'", user=0):
            root, path = root_with(guest, tmp_path / "root"), tmp_path / "remote.gdbprof"
            where = "--remote", guest.spare_socket, "--root", root, "--gdb", gdb
            done = record_until(names, path, *where, "--idle", "--rate", 2)
    if gdb != "gdb" and machine.CPU != "aarch64":
        assert done.returncode == 1 and "apt install gdb-multiarch" in done.stderr
        return
    assert done.returncode == 0, done.stderr
    for name in names:
        for stack in Profile(path).stacks_with(name):
            assert stack.is_exact and stack.holds(*SANDWICH, *SCENES[name])
