"""Mark as plumbing the frames of pybind11, nanobind and PyTorch that only pass a call on.

A compiler may inline the bound function into such a frame, which then does the work itself. So a
stretch of them is hidden only if a native function next to it is left to take its time.
"""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import groupby

from gdbprof.model.frames import Frame, Kind

_DISPATCH = re.compile(
    r"pybind11::(?:cpp_function::(?:dispatcher|initialize|cpp_function<)"
    r"|detail::(?:argument_loader|object_api|simple_collector|unpacking_collector)<.*>::"
    r"(?:call|operator\(\))|detail::function_ref<.*>::(?:callback_fn|operator\(\)))"
    r"|nanobind::detail::(?:func_create<|\w+_vectorcall|api<.*>::operator\(\))"
    r"|c10::(?:impl::(?:wrap_kernel_functor_unboxed|make_boxed_from_unboxed_functor"
    r"|BoxedKernelWrapper|call_functor_with_args_from_stack|detail::WrapFunctionIntoFunctor_<.*>::op)"
    r"|(?:Dispatcher|KernelFunction|BoxedKernel|OperatorHandle|TypedOperatorHandle<.*>)::"
    r"(?:call|redispatch)|callUnboxedKernelFunction)"
    r"|at::(?:_ops::\w+::redispatch$|redispatch::|\(anonymous namespace\)::wrapper_)"
    r"|torch::(?:autograd::VariableType|ADInplaceOrView)::\(anonymous namespace\)::"
    r"|torch::autograd::TypeError_to_NotImplemented_<"
)
_RUNTIME = re.compile(r"/(?:lib(?:c|m|pthread|gcc_s|stdc\+\+|c\+\+)|ld)[-.][^/]*$|^\[")


@lru_cache(maxsize=1 << 14)
def _is_dispatch(name: str) -> bool:
    return bool(_DISPATCH.match(name))


def fold_dispatch(frames: list[Frame]) -> list[Frame]:
    marks = [frame.kind is Kind.NATIVE and _is_dispatch(frame.name) for frame in frames]
    if not any(marks):
        return frames
    shown = (index for index, frame in enumerate(frames) if not frame.plumbing)
    stretches = [list(stretch) for _, stretch in groupby(shown, marks.__getitem__)]
    for number, stretch in enumerate(stretches):
        if not marks[stretch[0]]:
            continue
        is_called_by_own = (
            number > 0 and frames[stretches[number - 1][-1]].library == frames[stretch[0]].library
        )
        calls_work = number + 1 < len(stretches) and _does_work(frames[stretches[number + 1][0]])
        for index in stretch if is_called_by_own or calls_work else stretch[:-1]:
            frames[index] = frames[index]._replace(plumbing=True)
    return frames


def _does_work(frame: Frame) -> bool:
    """True if the frame shows the binding's work. A bare `malloc` or `memcpy` would not."""
    return frame.kind is Kind.NATIVE and not _RUNTIME.search(frame.library)
