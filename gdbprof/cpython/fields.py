"""The members of CPython's structures that a layout gives the offsets of.

Each has its spellings, newest first; a build has the first that its types can resolve, or lacks
the field. `TYPE` alone stands for the type's size, and a bit field's offset is counted in bits.
"""

from __future__ import annotations

FIELDS: dict[str, tuple[str, ...]] = {
    "object.type": ("_object.ob_type",),
    "object.size": ("PyVarObject.ob_size",),
    "type.name": ("_typeobject.tp_name",),
    "type.flags": ("_typeobject.tp_flags",),
    "bytes.data": ("PyBytesObject.ob_sval", "PyStringObject.ob_sval"),
    "str.length": ("PyASCIIObject.length",),
    "str.kind_bit": ("PyASCIIObject.state.kind",),
    "str.compact_bit": ("PyASCIIObject.state.compact",),
    "str.ascii_bit": ("PyASCIIObject.state.ascii",),
    "str.ascii_data": ("PyASCIIObject",),
    "str.compact_data": ("PyCompactUnicodeObject",),
    "code.file": ("PyCodeObject.co_filename",),
    "code.name": ("PyCodeObject.co_name",),
    "code.qualified_name": ("PyCodeObject.co_qualname",),
    "code.first_line": ("PyCodeObject.co_firstlineno",),
    "code.line_table": ("PyCodeObject.co_linetable", "PyCodeObject.co_lnotab"),
    "code.instructions": ("PyCodeObject.co_code_adaptive",),
    "code.thread_copies": ("PyCodeObject.co_tlbc",),
    "frame.previous": ("_PyInterpreterFrame.previous", "_frame.f_back"),
    "frame.code": (
        "_PyInterpreterFrame.f_executable",
        "_PyInterpreterFrame.f_code",
        "_frame.f_code",
    ),
    "frame.instruction": ("_PyInterpreterFrame.instr_ptr", "_PyInterpreterFrame.prev_instr"),
    "frame.instruction_index": ("_frame.f_lasti",),
    "frame.owner": ("_PyInterpreterFrame.owner",),
    "frame.state": ("_frame.f_state", "_frame.f_executing"),
    "cframe.frame": ("_PyCFrame.current_frame",),
    "cframe.previous": ("_PyCFrame.previous",),
    "thread.next": ("_ts.next",),
    "thread.interpreter": ("_ts.interp",),
    "thread.pointer": ("_ts.thread_id",),
    "thread.frame": ("_ts.current_frame", "_ts.frame"),
    "thread.cframe": ("_ts.cframe",),
    "thread.stack_top": ("_ts.datastack_top",),
    "thread.stack_limit": ("_ts.datastack_limit",),
    "interpreter.next": ("_is.next",),
    "interpreter.threads": ("_is.threads.head", "_is.tstate_head"),
    "interpreter.gil": ("_is.ceval.gil",),
    "interpreter.collecting": ("_is.gc.collecting",),
    "runtime.interpreters": ("pyruntimestate.interpreters.head",),
    "runtime.gil": ("pyruntimestate.ceval.gil",),
    "runtime.collecting": ("pyruntimestate.gc.collecting",),
    "gil.size": ("_gil_runtime_state",),
    "gil.locked": ("_gil_runtime_state.locked",),
    "gil.holder": ("_gil_runtime_state.last_holder",),
    "gil.enabled": ("_gil_runtime_state.enabled",),
}

# Without these, no stack can be read on any version.
REQUIRED = (
    *("object.type", "object.size", "type.name", "type.flags", "bytes.data"),
    *("code.file", "code.name", "code.first_line", "code.line_table"),
    *("frame.previous", "frame.code", "interpreter.next", "interpreter.threads"),
    *("thread.next", "thread.interpreter", "thread.pointer"),
)

# The source files whose debug information describes all those types.
SOURCES = (
    "pystate.c",
    "frameobject.c",
    "codeobject.c",
    "bytesobject.c",
    "stringobject.c",
    "unicodeobject.c",
)

# From 3.13 a build publishes offsets in `_Py_DebugOffsets`. That structure changes with each
# version too, so a layout also says where in it each of these is: as "published.FIELD".
PUBLISHED = {
    "object.type": "pyobject.ob_type",
    "object.size": "bytes_object.ob_size",
    "type.name": "type_object.tp_name",
    "type.flags": "type_object.tp_flags",
    "bytes.data": "bytes_object.ob_sval",
    "str.length": "unicode_object.length",
    "str.ascii_data": "unicode_object.asciiobject_size",
    "code.file": "code_object.filename",
    "code.name": "code_object.name",
    "code.qualified_name": "code_object.qualname",
    "code.first_line": "code_object.firstlineno",
    "code.line_table": "code_object.linetable",
    "code.instructions": "code_object.co_code_adaptive",
    "code.thread_copies": "code_object.co_tlbc",
    "frame.previous": "interpreter_frame.previous",
    "frame.code": "interpreter_frame.executable",
    "frame.instruction": "interpreter_frame.instr_ptr",
    "frame.owner": "interpreter_frame.owner",
    "thread.next": "thread_state.next",
    "thread.interpreter": "thread_state.interp",
    "thread.pointer": "thread_state.thread_id",
    "thread.frame": "thread_state.current_frame",
    "interpreter.next": "interpreter_state.next",
    "interpreter.threads": "interpreter_state.threads_head",
    "interpreter.gil": "interpreter_state.ceval_gil",
    "runtime.interpreters": "runtime_state.interpreters_head",
}
FIELDS.update({f"published.{name}": (f"_Py_DebugOffsets.{p}",) for name, p in PUBLISHED.items()})
