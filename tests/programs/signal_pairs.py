"""Four children, once they are traced, raise two signals in turn and count what else arrives."""

import os
import signal
import time
from pathlib import Path

PAIR = signal.SIGUSR1, signal.SIGUSR2


def count_wrong_pairs():
    arrived, arrivals = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(arrivals)
    for number in PAIR:
        signal.signal(number, lambda *_: None)
    while "TracerPid:\t0\n" in Path("/proc/self/status").read_text():
        time.sleep(0.02)
    wrong = 0
    for _ in range(1000):
        for number in PAIR:
            signal.raise_signal(number)
        wrong += os.read(arrived, 99) != bytes(PAIR)
    return wrong


for _ in range(4):
    if not os.fork():
        os._exit(min(count_wrong_pairs(), 99))
print([os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(4)])
