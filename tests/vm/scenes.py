"""Build and run tests/programs/aarch64/scenes.py, and say what its stacks must be."""

import json

from tests.live import machine

GCC, CLANG = "aarch64-linux-gnu-gcc", "clang"
SIGNED = "-mbranch-protection=standard"
SIGNAL = "<signal handler called>"
SANDWICH = "py_outer", "c_middle", "py_callback"
# By thread, what follows the sandwich. The last is the leaf, or calls the C library's.
SCENES = {
    "c_busy": ["c_busy"],
    "c_sleeps": ["c_sleeps", "sleep"],
    "c_futex": ["c_futex", "syscall"],
    "c_own_leaf": ["c_own_leaf", "c_right_caller", "own_leaf"],
    "c_faults": ["c_faults", "faulting_leaf", SIGNAL, "on_signal", "c_sleeps"],
    "c_assembly": ["c_assembly", "c_sleeps"],
    "c_thread": ["c_thread"],
}
SLEEPERS = [name for name in SCENES if name != "c_busy"]


def library(guest, source, *flags, compiler=GCC):
    """Its path in the machine. A copy stays in the machine's folder here."""
    flags += ("--target=aarch64-linux-gnu", "-fuse-ld=lld") * (compiler == CLANG)
    flags += ("-lstdc++",) * source.endswith(".cpp")
    path = guest.folder / f"{source.rpartition('/')[2].partition('.')[0]}.so"
    guest.put(machine.compile_library(source, path, *flags, compiler=compiler))
    return f"/home/user/{path.name}"


def scenes(guest, *names, flags=(SIGNED,), python="python3", seconds=100_000):
    path = library(guest, "aarch64/scenes.c", *flags)
    return f"{python} /programs/aarch64/scenes.py {path} {seconds} {' '.join(names)}"


def of_thread(profile, name):
    """From the moment when it has come to its scene."""
    own = [stack for stack in profile.stacks if stack.sample.thread.name == name]
    return own[next(n for n, stack in enumerate(own) if stack.holds(*SCENES[name])) :]


def check_scenes(profile, names, at_least=20):
    for name in names:
        stacks = of_thread(profile, name)
        exact = [stack for stack in stacks if stack.is_exact]
        assert len(exact) >= max(at_least, 0.99 * len(stacks)), [
            s for s in stacks if not s.is_exact
        ]
        inside = [stack for stack in exact if name != "c_busy" or stack.holds(name)]
        assert len(inside) >= len(exact) / 2
        for stack in inside:
            assert stack.holds(*SANDWICH, *SCENES[name]), stack
            assert [stack.count(each) for each in (*SANDWICH, name, "c_other_caller")] == [
                1
            ] * 4 + [0]


def check_dump(text, names):
    threads = {each["name"]: each for each in json.loads(text)["threads"]}
    for name in names:
        wanted = [*SANDWICH, *SCENES[name]]
        shown = [frame["name"] for frame in threads[name]["frames"]]
        assert threads[name]["quality"] == "exact"
        assert [each for each in shown if each in wanted] in (wanted, wanted[::-1])
