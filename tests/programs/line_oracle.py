"""Compile each line of input, a JSON string, and answer with every code object's line table and
the line that this interpreter itself gives for each offset. Runs on every version."""

import ctypes
import json
import sys

line_of = ctypes.pythonapi.PyCode_Addr2Line
line_of.argtypes = ctypes.py_object, ctypes.c_int


def describe(code):
    table = code.co_linetable if hasattr(code, "co_linetable") else code.co_lnotab
    step = 1 if sys.version_info < (3,) else 2
    lines = [(at, line_of(code, at)) for at in range(0, len(code.co_code), step)]
    yield list(bytearray(table)), code.co_firstlineno, lines
    for constant in code.co_consts:
        if hasattr(constant, "co_code"):
            for each in describe(constant):
                yield each


sys.stdout.write("ready\n")
sys.stdout.flush()
for request in iter(sys.stdin.readline, ""):
    answer = list(describe(compile(json.loads(request), "made.py", "exec")))
    sys.stdout.write(json.dumps(answer) + "\n")
    sys.stdout.flush()
