"""Call each function of features.pyx from `via_NAME`, on a thread that then waits for ever."""

import array
import importlib
import sys
import threading


def hook():
    return sys.modules["my_pkg.features"].leaf()


def while_importing():
    if sys.argv[2:] == ["importing"]:
        print("ready", flush=True)
        hook()


sys.path.insert(0, sys.argv[1])
sys.while_importing = while_importing
features = importlib.import_module("my_pkg.features")
shape = features.Shape_2d(hook)
CALLS = {
    "plain_def": "features.plain_def(hook)",
    "both_ways": "features.both_ways(hook)",
    "recursive": "features.recursive(hook)",
    "c_recursive": "features.c_recursive(hook)",
    "method": "shape.method()",
    "virtual": "shape.virtual()",
    "getitem": "shape[0]",
    "add": "shape + hook",
    "area": "shape.area",
    "ordinary": "features.Ordinary().method(hook)",
    "outer": "features.outer(hook)",
    "with_lambda": "features.with_lambda(hook)",
    "counting": "list(features.counting(hook))",
    "with_genexpr": "features.with_genexpr(hook)",
    "waiting": "next(features.waiting(hook).__await__(), None)",
    "fused": "features.fused(1.5, hook)",
    "parallel": "features.parallel(cells)",
}
cells = array.array("i", [0, 0])
for name, call in CALLS.items():
    exec(f"def via_{name}(): {call}")
    threading.Thread(target=globals()[f"via_{name}"]).start()
print("ready", flush=True)
