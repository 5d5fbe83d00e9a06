import os
import re

import pytest

from tests.live import machine
from tests.live.builds import between, build, marked_lines
from tests.live.profiles import Profile

pytestmark = pytest.mark.warm_gdb

BURN = "(anonymous namespace)::burn"
CALLS = {
    "visit": "geo::visit<...>",
    "lambda": "geo::visit<...>::{lambda}",
    "call": "geo::Grid<double>::operator()",
    "less": "geo::Grid<double>::operator<",
    "inlined": "geo::inlined",
}
BINDINGS = {
    "boost": ("-DBOOST -lboost_python311", [], "python3.11"),
    "pybind11": ("-I$PYTHONPATH/pybind11/include", ["pybind11==2.13.6"], "3.11"),
    "nanobind": (
        "-DNANOBIND -I$PYTHONPATH/nanobind/include -I$PYTHONPATH/nanobind/ext/robin_map/include "
        "$PYTHONPATH/nanobind/src/nb_combined.cpp",
        ["nanobind==2.2.0"],
        "3.11",
    ),
}


def shapes(compiler):
    return build(f"{compiler} -shared -fPIC shapes.cpp -o shapes.so", "shapes.cpp") / "shapes.so"


@pytest.mark.parametrize("compiler", ["g++ -O0", "g++ -O2", "g++ -O2 -flto", "clang++ -O2"])
def test_names_are_short_and_have_their_lines(start, record, compiler):
    target = start("native/run_library.py", shapes(f"{compiler} -g"), "names")
    lines = marked_lines("shapes.cpp")
    expected = [f"{name} (shapes.cpp:{lines[mark]})" for mark, name in CALLS.items()]
    profile = record(target, [re.escape(BURN)], count=5)
    for stack in profile.stacks_with(re.escape(BURN)):
        assert between(stack, "names", BURN) == expected
        assert stack.is_exact
    whole = r"geo::Grid<double>::operator<\(geo::Grid<double> const&\) const"
    assert Profile(profile.path, full_names=True).stacks_with(whole)


def test_symbols_alone_give_the_same_names(start, record):
    target = start("native/run_library.py", shapes("g++ -O2"), "names")
    expected = [f"{name} (shapes.so)" for mark, name in CALLS.items() if mark != "inlined"]
    for stack in record(target, [re.escape(BURN)], count=5).stacks_with(re.escape(BURN)):
        assert between(stack, "names", BURN) == expected


@pytest.mark.parametrize("debug", ["-g", ""])
def test_an_openmp_worker_is_named_after_the_function_of_its_region(start, record, debug):
    def workers(profile):
        return [stack for stack in profile.matching(re.escape(BURN)) if not stack.holds("main")]

    library = shapes(f"g++ -O2 -fopenmp {debug}")
    environment = {**os.environ, "OMP_WAIT_POLICY": "passive"}
    target = start("native/run_library.py", library, "parallel", env=environment)
    for stack in workers(record(target, workers)):
        assert stack.labels[-2].startswith("geo::spread (")
        assert stack.is_exact


@pytest.mark.parametrize("linker", ["gold", "lld"])
def test_folded_functions_show_every_name_that_they_may_have(start, record, linker):
    options = "-O1 -g -fvisibility-inlines-hidden -ffunction-sections -Wl,-Bsymbolic,--icf=all"
    target = start("native/run_library.py", shapes(f"g++ {options} -fuse-ld={linker}"), "twins")
    for stack in record(target, ["geo::twin.*"], count=5).stacks_with("geo::twin.*"):
        assert stack.labels[-1] == "geo::twin_a | geo::twin_b (shapes.so)"


@pytest.mark.parametrize("binding", BINDINGS)
def test_a_callback_sits_below_its_bound_function(start, record, binding):
    options, packages, python = BINDINGS[binding]
    script = f"g++ -std=c++17 -g -shared -fPIC $INCLUDE bound.cpp {options} -o bound.so"
    built = build(script, "bound.cpp", packages=packages, python=python)
    profile = record(start("native/run_binding.py", built, "bound", python=python), ["hook"])
    relay = rf"work::relay \(bound.cpp:{marked_lines('bound.cpp')['relay']}\)"
    for stack in profile.stacks_with("hook"):
        assert stack.holds("main", relay, "hook")
        if binding == "boost":
            assert stack.holds("main", "boost::.*", relay)
        else:
            assert stack.labels[-3].startswith("main ") and re.fullmatch(relay, stack.labels[-2])
        assert stack.is_exact
        assert max(map(len, stack.labels)) < 160
        assert not stack.count("_Z.*")
    for stack in Profile(profile.path, interpreter_frames=True).stacks_with("hook"):
        assert stack.holds("main", f"{binding}::.*", relay, "hook")


def test_cffi_calls_back(start, record, layers):
    path = machine.packages("3.11", "cffi==1.17.1")
    target = start("native/run_cffi.py", layers, env={**os.environ, "PYTHONPATH": str(path)})
    for stack in record(target, ["c_leaf"], count=5).stacks_with("c_leaf"):
        assert stack.holds("main", "c_middle", "py_callback", "c_leaf")
        assert stack.is_exact


def test_numpy_and_its_blas_workers(start, record):
    def workers(profile):
        return [stack for stack in profile.matching(".*gemm.*") if not stack.holds("<module>")]

    path = machine.packages("3.11", "numpy==2.1.3")
    target = start("native/matrices.py", env={**os.environ, "PYTHONPATH": str(path)})
    profile = record(
        target,
        lambda seen: (
            workers(seen)
            and seen.matching("multiply", ".*gemm.*")
            and seen.matching("order", ".*sort.* \\(_multiarray.*")
        ),
    )
    for stack in profile.stacks_with("main", ".*gemm.*"):
        assert stack.holds("<module>", "main", "multiply", ".*gemm.*")
    assert sum(not stack.is_exact for stack in profile.stacks) <= 5 + 0.05 * len(profile.stacks)
    for stack in profile.copied:
        assert stack.is_exact or stack.count(r"\[native callers unknown: .*")
        assert not stack.count("_Z.*")
