"""hanging.py SCENE [LIBRARY]: threads that wait. Only those on their way use `time.sleep`."""

import ctypes
import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading
import time

registry = threading.Lock()
library = ctypes.CDLL(sys.argv[2]) if sys.argv[2:] else None


def start(function, name=None):
    thread = threading.Thread(target=function, name=name or function.__name__)
    thread.daemon = True
    thread.start()
    return thread


def ready():
    os.write(1, b"ready\n")


def meet(arrived):
    arrived.append(1)
    while len(arrived) < 2:
        time.sleep(0.01)


class Bank(object):
    def __init__(self):
        self.audit = threading.RLock() if sys.version_info[0] > 2 else threading.Lock()


def locks(timeout=None):
    accounts, bank, arrived = threading.Lock(), Bank(), []

    def transfer():
        with registry:  # it has left this one, whose `__exit__` lies stale on its stack
            pass
        with open(os.devnull), accounts:
            meet(arrived)
            with bank.audit:
                pass

    def report():
        with bank.audit:
            meet(arrived)
            accounts.acquire(timeout=timeout) if timeout else accounts.acquire()

    first = start(transfer)
    start(report)
    ready()
    first.join()


def timed():
    locks(timeout=9999)


def objects():
    import concurrent.futures
    import queue

    done, jobs, changed = threading.Event(), queue.Queue(), threading.Condition(threading.Lock())
    room, shards = queue.Queue(1), {"a": threading.Lock()}
    room.put(0)
    shards["a"].acquire()
    answer = concurrent.futures.ThreadPoolExecutor(1, "pool").submit(signal.pause)

    def waits():
        with changed:
            changed.wait()

    start(lambda: done.wait(), "event")
    start(lambda: jobs.get(), "get")
    start(lambda: room.put(1), "put")
    start(waits, "condition")
    start(lambda: answer.result(), "future")
    start(lambda: shards["a"].acquire(), "shard")
    ready()
    signal.pause()


def imports():
    with open("slow.py", "w") as module:
        module.write("import __main__, signal\n__main__.start(__main__.second)\nsignal.pause()\n")
    sys.path.insert(0, os.getcwd())
    ready()
    __import__("slow")


def second():
    __import__("slow")


def native():
    start(lambda: library.write_then_lock(), "writer")
    ready()
    library.lock_then_read()


def gil():
    def back_into_python():
        library.lock_until_wanted()

    start(back_into_python)
    while not ctypes.c_int.in_dll(library, "is_locked").value:
        time.sleep(0.01)
    ready()
    ctypes.PyDLL(sys.argv[2]).want_lock()


def descriptors():
    server = socket.create_server(("127.0.0.1", 0))
    client, _ = socket.create_connection(server.getsockname()), server.accept()
    with open("job.lock", "w") as held, open("job.lock", "w") as wanted:
        fcntl.flock(held, fcntl.LOCK_EX)
        start(lambda: client.recv(1), "socket")
        start(lambda: fcntl.flock(wanted, fcntl.LOCK_EX), "flock")
        writes = "import sys; sys.stderr.write('x' * 1000000)"
        pipe = subprocess.PIPE
        child = subprocess.Popen([sys.executable, "-c", writes], stdout=pipe, stderr=pipe)
        start(lambda: os.waitpid(child.pid, 0), "reaper")
        ready()
        child.stdout.read()


def forked():
    start(lambda: (registry.acquire(), signal.pause()), "holder")
    while not registry.locked():
        time.sleep(0.01)
    if os.fork() == 0:
        with registry:
            pass
    ready()
    signal.pause()


def contended():
    """Each takes both locks, in either order, but never while another has one."""
    gate, pair = threading.Lock(), [threading.Lock(), threading.RLock()]

    def work(order):
        while True:
            with gate, order[0], order[1]:
                sum(range(300))
            with order[0]:
                time.sleep(0.0001)

    for order in [pair, pair[::-1]] * 3:
        start(lambda order=order: work(order), "worker")
    ready()
    signal.pause()


def idle_pool():
    import multiprocessing

    with multiprocessing.Pool(2) as pool:
        pool.map(abs, range(9))
        ready()
        threading.Event().wait()


def stalls():
    """Busy, then blocked until a line comes, and then likewise again."""
    ready()
    for _ in range(2):
        while not os.path.exists("block"):
            time.sleep(0.01)
        os.unlink("block")
        sys.stdin.readline()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
