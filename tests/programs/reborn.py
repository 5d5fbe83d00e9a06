"""Print the ids of two threads. After a line of input the second one execs."""

import os
import sys
import threading


def exec_when_told():
    sys.stdin.readline()
    os.execvp("cat", ["cat"])


threads = [threading.Thread(target=job) for job in (threading.Event().wait, exec_when_told)]
for thread in threads:
    thread.start()
print("ready", *(thread.native_id for thread in threads), sep="\n", flush=True)
threading.Event().wait()
