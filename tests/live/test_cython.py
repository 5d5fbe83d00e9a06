import os
import re
import shutil
import subprocess

import pytest

from gdbprof.model.frames import Kind
from tests.live.builds import between, build, having, marked_lines
from tests.live.profiles import Profile

pytestmark = pytest.mark.warm_gdb

LINES = marked_lines("features.pyx")
# For each caller, the calls down to the hook: a name, with its line's mark where that differs.
CHAINS = {
    "plain_def": "plain_def",
    "both_ways": "both_ways",
    "recursive": "recursive@recursive_again recursive@recursive_again recursive",
    "c_recursive": "c_recursive@c_recursive_again c_recursive@c_recursive_again c_recursive",
    "method": "method",
    "virtual": "virtual hidden_one",
    "getitem": "__getitem__@getitem",
    "add": "__add__@add",
    "area": "area",
    "ordinary": "method@ordinary",
    "outer": "outer inner",
    "with_lambda": "with_lambda lambda",
    "counting": "counting",
    "with_genexpr": "with_genexpr genexpr",
    "waiting": "waiting",
    "fused": "fused c_fused",
}
BUILDS = {
    "optimised": ("3.0.11", "", "gcc -O2"),
    "old and traced": ("0.29.37", "-X binding=True,profile=True,linetrace=True", "gcc -O0"),
    "c++": ("3.1.4", "--cplus -X binding=False", "g++ -O1 -x c++"),
    "line directives": ("3.1.4", "--line-directives", "gcc -O0"),
}
EVERY_CALL = having(*([f"via_{name}", "c_wait"] for name in [*CHAINS, "parallel"]))


def features(name="optimised"):
    version, options, compiler = BUILDS[name]
    script = f"""
        mkdir my_pkg; touch my_pkg/__init__.py; mv features.pyx my_pkg
        $PYTHON -m cython -3 {options} my_pkg/features.pyx -o my_pkg/features.c
        {compiler} -g -DCYTHON_TRACE=1 -fopenmp -shared -fPIC $INCLUDE my_pkg/features.c \\
            -o my_pkg/features.so
    """
    return build(script, "features.pyx", packages=[f"Cython=={version}"])


def labels(chain):
    calls = (call.partition("@") for call in chain.split())
    return [f"{name} (features.pyx:{LINES[mark or name]})" for name, _, mark in calls]


def in_cython(stack, first, last):
    """Without the builtins, such as `next`, through which a generator is run."""
    return [label for label in between(stack, first, last) if "(features." in label]


@pytest.fixture
def run(start):
    return lambda *arguments: start("native/run_features.py", *arguments)


@pytest.mark.parametrize("name", BUILDS)
def test_each_call_is_one_frame_with_its_line(run, record, name):
    profile = record(run(features(name)), EVERY_CALL, idle=True, rate=10)
    for caller, chain in CHAINS.items():
        for stack in profile.stacks_with(f"via_{caller}", "c_wait"):
            assert in_cython(stack, f"via_{caller}", "hook") == labels(chain)
            assert between(stack, "hook", "c_wait") == labels("leaf c_only small")
            assert stack.is_exact
    for stack in profile.stacks_with("via_parallel", "c_wait"):
        assert between(stack, "via_parallel", "c_wait") == labels("parallel@parallel_body")
    assert not profile.matching("__[pP]yx_.*")


def test_a_worker_of_prange_shows_the_loops_line(run, record):
    def workers(profile):
        return [s for s in profile.matching("parallel", "c_wait") if not s.holds("via_parallel")]

    for stack in workers(record(run(features()), workers, idle=True, rate=10)):
        assert between(stack, "start_thread", "c_wait")[-1:] == labels("parallel@parallel_body")


def test_module_level_code_and_whole_names(run, record):
    profile = record(run(features(), "importing"), ["c_wait"], count=1, idle=True, rate=10)
    for stack in profile.stacks_with("c_wait"):
        assert stack.holds(re.escape(*labels("<module>@module")), "while_importing")
        assert [f.kind for f in stack.sample.stack if f.name == "c_only"] == [Kind.CYTHON]
    everything = Profile(profile.path, full_names=True, interpreter_frames=True)
    assert everything.stacks_with(r"my_pkg\.features\.leaf", r"my_pkg\.features\.c_only \[cdef\]")


def test_without_debug_information_the_names_remain(run, record, tmp_path):
    copy = shutil.copytree(features("old and traced"), tmp_path / "copy")
    subprocess.run(["strip", "-g", copy / "my_pkg/features.so"], check=True)
    profile = record(run(copy), EVERY_CALL, idle=True, rate=10)
    for caller, chain in CHAINS.items():
        names = [f"{call.partition('@')[0]} (features.so)" for call in chain.split()]
        for stack in profile.stacks_with(f"via_{caller}", "c_wait"):
            assert in_cython(stack, f"via_{caller}", "hook") == names


def test_a_stripped_module_still_names_what_python_calls(run, record, tmp_path):
    copy = shutil.copytree(features(), tmp_path / "copy")
    subprocess.run(["strip", copy / "my_pkg/features.so"], check=True)
    profile = record(
        run(copy), having(["via_method", "hook"], ["via_fused", "hook"]), idle=True, rate=10
    )
    for name in "method", "fused":
        for stack in profile.stacks_with(f"via_{name}", "hook"):
            assert stack.holds(f"via_{name}", rf"{name} \(features\.so\)", "hook")


@pytest.mark.parametrize("change", ["moved", "missing", "newer", "shifted"])
def test_lines_come_only_from_the_c_file_that_was_compiled(run, record, tmp_path, change):
    script = """
        mkdir my_pkg; touch my_pkg/__init__.py; mv features.pyx my_pkg
        $PYTHON -m cython -3 my_pkg/features.pyx
        gcc -g -fdebug-prefix-map="$PWD"=/nowhere -shared -fPIC $INCLUDE my_pkg/features.c \\
            -o my_pkg/features.so
    """
    built = build(script, "features.pyx", packages=["Cython==3.0.11"])
    source = shutil.copytree(built, tmp_path / "copy") / "my_pkg/features.c"
    text, written = source.read_text(), source.stat().st_mtime
    if change == "missing":
        source.unlink()
    elif change == "newer":
        source.write_text(text.replace(f'.pyx":{LINES["leaf"]}\n', '.pyx":1\n'))
        os.utime(source, (written + 3600,) * 2)
    elif change == "shifted":
        source.write_text(text.replace("\n", "\n\n\n", 1))
        os.utime(source, (written,) * 2)
    profile = record(run(tmp_path / "copy", "importing"), ["c_wait"], count=1, idle=True, rate=10)
    unlined = [f"{name} (features.so)" for name in ("leaf", "c_only", "small")]
    for stack in profile.stacks_with("c_wait"):
        shown = between(stack, "hook", "c_wait")
        assert shown == (labels("leaf c_only small") if change == "moved" else unlined)


@pytest.mark.extended
def test_mypyc_functions_have_their_python_names(start, record):
    script = "CFLAGS='-O0 -g' $PYTHON -m mypyc typed.py > log; rm typed.py"
    built = build(script, "typed.py", packages=["mypy==1.11.2", "setuptools==75.1.0"])
    profile = record(start("native/run_binding.py", built, "typed"), ["hook"], count=5)
    for stack in profile.stacks_with("hook"):
        names = [label.split()[0] for label in between(stack, "main", "hook")]
        assert names == ["run", "Caller", "__init__", "call_back"]
