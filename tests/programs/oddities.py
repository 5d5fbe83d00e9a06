"""Code that strains a reader of code objects, on every version."""

import ctypes
import itertools
import os
import sys

leaf = ctypes.PyDLL(sys.argv[1]).c_leaf


def define(name, file, padding=""):
    """Its call of `call` is on the line after the padding, which never runs."""
    scope = {}
    source = "def %s(call, x=0):\n%s call()\n" % (name, padding)
    exec(compile(source, file, "exec"), scope)
    return scope[name]


class Text(str):
    """Its instances are never compact."""


def names():
    texts = [b"plain", b"caf\xc3\xa9", b"\xe5\x87\xbd\xe6\x95\xb0", b"\xf0\xa0\x80\x80x"]
    if sys.version_info < (3,):
        functions = [define("f", text + ".py") for text in texts]
    else:
        functions = [define(text.decode(), text.decode() + ".py") for text in texts]
        functions.append(define("subclass", Text("text.py")))
        functions.append(define("undecodable", os.fsdecode(b"\xff.py")))
    return functions


def long_table():
    function = define("long_table", "long.py", " if x:\n" + "  x = x\n" * 34999)
    code = function.__code__
    assert len(getattr(code, "co_linetable", None) or code.co_lnotab) > 65536
    return function


lasting = names() + [long_table()]  # noqa: RUF005
os.write(1, b"ready\n")
for number in itertools.cycle(range(100, 200)):
    lasting[number % len(lasting)](leaf)
    # Each is freed before the next is made, and its name, file and line agree.
    define("f%d" % number, "m%d.py" % number, "\n" * (number - 2))(leaf)
