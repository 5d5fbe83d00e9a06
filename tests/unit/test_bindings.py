"""The dispatch frames of pybind11, nanobind and PyTorch are folded, and no work is hidden."""

import json

import pytest

from gdbprof.stacks.plumbing import tidy
from gdbprof.symbols.names.torch import operator_name
from tests.recordings import RELEASED, Builder, c, plumbing, py, report

DISPATCHER = c("pybind11::cpp_function::dispatcher")
THUNK = c("pybind11::cpp_function::initialize<...>::{lambda}::_FUN")
CALLBACK = c("pybind11::detail::object_api<pybind11::handle>::operator()<...>")
CASTER = c("pybind11::detail::list_caster<...>::load")
MEMCPY = c("memcpy", library="/lib/libc.so.6")
TORCH = [
    c(name, 0, "", "/venv/lib/python3.11/site-packages/torch/lib/libtorch_cpu.so")
    for name in (
        "aten::matmul",
        "c10::impl::wrap_kernel_functor_unboxed_<...>::call",
        "at::native::matmul",
        "aten::mm",
        "torch::autograd::VariableType::(anonymous namespace)::mm",
        "at::_ops::mm::redispatch",
        "at::(anonymous namespace)::wrapper_CPU_mm",
        "mkl_blas_sgemm",
    )
]


@pytest.mark.parametrize(
    ("native", "shown"),
    [
        ([DISPATCHER, THUNK, c("solve")], [c("solve")]),
        ([DISPATCHER, THUNK], [THUNK]),  # the bound function was inlined into it
        ([DISPATCHER, THUNK, MEMCPY], [THUNK, MEMCPY]),
        ([DISPATCHER, THUNK, CASTER], [CASTER]),
        ([DISPATCHER, c("solve"), CALLBACK, plumbing(), py("f")], [c("solve"), py("f")]),
        (TORCH, [TORCH[index] for index in (0, 2, 3, 7)]),
        (TORCH[3:6], [TORCH[3]]),
    ],
)
def test_frames_that_only_pass_a_call_on_are_hidden(native, shown):
    frames = tidy([py("main"), plumbing(), *native], {})
    assert [frame for frame in frames[1:] if not frame.plumbing] == shown
    assert [frame.name for frame in frames[2:]] == [frame.name for frame in native]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("mm", "mm"),
        ("mul__Tensor", "mul_"),
        ("sum_dim_IntList", "sum"),
        ("where_self_out", "where"),
        ("_softmax_backward_data", "_softmax_backward_data"),
        ("take_along_dim", "take_along_dim"),
        ("_cast_Float", "_cast_Float"),
    ],
)
def test_an_operator_has_its_name_without_the_overload(symbol, name):
    assert operator_name(f"at::_ops::{symbol}::call") == f"aten::{name}"
    assert operator_name(f"at::_ops::{symbol}::redispatch") is None


def test_a_lines_native_work_is_its_innermost_operator(tmp_path):
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add(tidy([py("train"), *TORCH], {}), 5, status=RELEASED)
    (line,) = json.loads(report(run.path, "--by", "mine", "--json")[0])["answer"]["lines"]
    assert line["inside"] == [{"name": "aten::mm", "share": 1}]
