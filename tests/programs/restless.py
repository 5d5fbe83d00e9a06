"""Start threads and children and take signals without end, and answer each line with `alive`.

A child that fails or a signal that is lost ends it with status 1. With the argument `forgiving`
it only reports what SIGKILL to an attached gdb can cause: a trapped child, or a lost signal.
"""

import os
import signal
import subprocess
import sys
import threading

received = []
is_forgiving = sys.argv[1:] == ["forgiving"]
rounds = threading.Semaphore(0)


def answer():
    for _ in sys.stdin:
        while rounds.acquire(blocking=False):
            pass
        for _ in range(2):  # a whole round that began after the question
            rounds.acquire()
        print("alive", flush=True)


def churn():
    thread = threading.Thread(target=sum, args=(range(2000),))
    thread.start()
    thread.join()
    child = os.fork()
    if child == 0:
        os._exit(0)
    signal.raise_signal(signal.SIGUSR1)
    faults = os.waitpid(child, 0)[1], subprocess.run(["true"]).returncode, not received
    if any(faults):
        print("fork's status, command's status, signal lost:", faults, file=sys.stderr, flush=True)
        trapped = (faults[0] in (0, signal.SIGTRAP), faults[1] in (0, -signal.SIGTRAP))
        if not (is_forgiving and all(trapped)):
            os._exit(1)
    received.clear()
    sum(range(50000))


signal.signal(signal.SIGUSR1, lambda *_: received.append(1))
threading.Thread(target=answer, daemon=True).start()
print("ready", flush=True)
while True:
    churn()
    rounds.release()
