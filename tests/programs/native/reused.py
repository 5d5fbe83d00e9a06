"""py_one > jit_one and py_two > jit_two in turn, each compiled anew into the other's memory."""

import ctypes

from llvmlite import binding

SOURCE = """
define void @NAME() uwtable {
start:
  %slot = alloca i64
  br label %loop
loop:
  %count = phi i64 [0, %start], [%next, %loop]
  store volatile i64 %count, ptr %slot
  %next = add i64 %count, 1
  %again = icmp ult i64 %next, 100000000
  br i1 %again, label %loop, label %end
end:
  ret void
}
"""


def run(name):
    machine = binding.Target.from_default_triple().create_target_machine()
    module = binding.parse_assembly(SOURCE.replace("NAME", name))
    with binding.create_mcjit_compiler(module, machine) as engine:
        engine.finalize_object()
        ctypes.CFUNCTYPE(None)(engine.get_function_address(name))()


def py_one():
    run("jit_one")


def py_two():
    run("jit_two")


binding.initialize_native_target()
binding.initialize_native_asmprinter()
print("ready", flush=True)
while True:
    py_one()
    py_two()
