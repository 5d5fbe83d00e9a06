"""PyTorch's operators under the names that its manual and its own profiler use."""

from __future__ import annotations

import re

# Each call of an operator passes through `at::_ops::NAME_OVERLOAD::call`.
_CALL = re.compile(r"at::_ops::(\w+)::call")
# Nothing marks where the overload begins. Most have a capital, and the words here end no operator's
# own name. Any other overload stays in the name, as in `aten::sort_values`.
_OVERLOAD = re.compile(
    r"(?<=.)(?<!^_cast)(?:_(?:out|self|int|float|dtype|other|start|step|vec|grad_input"
    r"|memory_format|correction|using_ints|(?:dim_|source_)?[A-Z]\w+))+$"
)


def operator_name(name: str) -> str | None:
    """`aten::mul_` for `at::_ops::mul__Tensor::call`."""
    found = _CALL.fullmatch(name)
    return f"aten::{_OVERLOAD.sub('', found[1])}" if found else None
