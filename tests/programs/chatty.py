"""Programs that are hard to sample without privilege: `python chatty.py LIBRARY SCENE`."""

import ctypes
import hashlib
import os
import sys
import threading

library = ctypes.CDLL(sys.argv[1])


def ready():
    print("ready", flush=True)


def pipe():
    source, sink = os.pipe()
    if not os.fork():
        os.close(sink)
        while os.read(source, 1 << 16):
            pass
        os._exit(0)
    ready()
    library.solve(sink)


def null():
    ready()
    library.solve(os.open(os.devnull, os.O_WRONLY))


def alternate_stack():
    def in_handler():
        ready()
        while True:
            pass

    library.on_alternate_stack(ctypes.CFUNCTYPE(None)(in_handler))


def variable_frame():
    ready()
    library.sleep_in_variable_frame(100)


def crowd():
    def work():
        gate.wait()
        hashlib.pbkdf2_hmac("sha256", b"a", b"b", 2**30)

    gate = threading.Barrier(33)
    for _ in range(32):
        threading.Thread(target=work).start()
    gate.wait()
    ready()


def reused_code():
    """Two functions take turns at one address. Each is called only by its own caller."""
    sources = {name: f"def {name}():\n for _ in range(3000): pass" for name in ("left", "rite")}

    def call(name):
        space = {}
        exec(sources[name], space)
        space.pop(name)()

    def calls_left():
        call("left")

    def calls_rite():
        call("rite")

    ready()
    while True:
        calls_left()
        calls_rite()


globals()[sys.argv[2]]()
