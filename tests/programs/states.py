"""states.py LIBRARY SCENE: thread states that are not where their ids say, or are gone."""

import ctypes
import os
import sys
import threading

holding, releasing = ctypes.PyDLL(sys.argv[1]), ctypes.CDLL(sys.argv[1])
GUEST = """
import os
def guest():
    os.write(1, b"ready\\n")
    while True:
        sum(range(10000))
guest()
"""


def work():
    os.write(1, b"ready %d\n" % os.getpid())
    while True:
        releasing.spin()


def lender():
    holding.lend(ctypes.py_object(work))


def subinterpreter():
    interpreters = __import__("_xxsubinterpreters")
    made = interpreters.create()

    def host():
        interpreters.run_string(made, GUEST)

    threading.Thread(target=host).start()
    sys.stdin.read()


def is_waiting_for_ever(thread):
    with open(f"/proc/self/task/{thread.native_id}/syscall") as call:
        return call.read().split()[:5:4] == ["202", "0x0"]  # a futex, without a timeout


def forker():
    started = threading.Event()

    def left_behind():
        started.set()
        threading.Event().wait()

    old = threading.Thread(target=left_behind, daemon=True)
    old.start()
    started.wait()
    # It must not be waiting for the GIL at the fork, or the child would wait for it to take that.
    while not is_waiting_for_ever(old):
        os.sched_yield()
    if holding.fork() == 0:

        def successor():
            assert threading.get_ident() == old.ident
            work()

        threading.Thread(target=successor).start()
    sys.stdin.read()


def forking_thread():
    def fork():
        while not is_waiting_for_ever(threading.main_thread()):
            os.sched_yield()
        if holding.fork() == 0:
            work()

    threading.Thread(target=fork).start()
    threading.Event().wait()


def finalizer():
    class Slow:
        def __del__(self, write=os.write, read=os.read):
            write(1, b"ready\n")
            read(0, 1)

    def daemon():
        releasing.spin_for_ever(ctypes.byref(has_begun))

    has_begun = ctypes.c_int()
    threading.Thread(target=daemon, daemon=True).start()
    while not has_begun.value:
        pass
    sys.slow = Slow()


def two_pythons():
    releasing.in_second_python(os.fsencode(sys.argv[3]), GUEST.encode())


def destructors():
    class Slow:
        def __del__(self):
            holding.spin()

    def dying(_):
        _ = Slow()

    os.write(1, b"ready\n")
    while True:
        list(map(dying, range(9)))


globals()[sys.argv[2]]()
