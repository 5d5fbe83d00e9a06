"""stages.py NAME STEP...: work in a function called NAME until a file `NAME.go` appears.

Then take the step: `exit N`, `kill N`, `exec ARGV...` (or `slow-exec`, `thread-exec`, `run`),
`daemon NAME`, or `children METHOD...`, each child working in a function named after its method.
"""

import mmap
import multiprocessing
import os
import subprocess
import sys
import threading

kept = []


def work(name):
    source = f"def {name}():\n    while not exists('{name}.go'):\n        sum(range(20000))\n"
    scope = {"exists": os.path.exists}
    exec(compile(source, f"{name}.py", "exec"), scope)
    scope[name]()


def daemonise(name):
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            work(name)
        os._exit(0)
    os.wait()


def main(name, step, *words):
    print("ready", flush=True)
    work(name)
    if step == "exit":
        sys.exit(int(words[0]))
    elif step == "kill":
        os.kill(os.getpid(), int(words[0]))
    elif step == "exec":
        os.execvp(words[0], words)
    elif step == "slow-exec":  # the kernel takes milliseconds to unmap all these
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        kept.extend(mmap.mmap(-1, 4096, flags) for _ in range(10000))
        os.execvp(words[0], words)
    elif step == "thread-exec":
        threading.Thread(target=os.execvp, args=(words[0], words)).start()
        threading.Event().wait()
    elif step == "run":
        subprocess.run(words, check=True)
    elif step == "daemon":
        daemonise(words[0])
    elif step == "children":
        children = [multiprocessing.get_context(m).Process(target=work, args=[m]) for m in words]
        for child in children:
            child.start()
        for child in children:
            child.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
