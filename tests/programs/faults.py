"""faults.py LIBRARY SCENE...: a child crashes in each scene, once it is traced.

`+` after a scene's name turns faulthandler on. A single scene is played by the process itself,
after a line on stdin.
"""

import ctypes
import faulthandler
import mmap
import os
import resource
import signal
import sys
import tempfile
import threading
import time

library = ctypes.CDLL(sys.argv[1])


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, name="worker")
    thread.start()
    thread.join()


def store():
    library.store(0x10)


def null_store():
    library.store(0)


def in_handler():
    library.innocent()


def cut_file():
    with tempfile.TemporaryFile() as file:
        file.truncate(8192)
        memory = mmap.mmap(file.fileno(), 8192)
        file.truncate(0)
        memory[5000] = 1


def sent():
    if not os.fork():
        os.kill(os.getppid(), signal.SIGSEGV)
        os._exit(0)
    time.sleep(600)


def thread_overflow():
    threading.stack_size(256 << 10)
    in_thread(library.descend_by_pages)


def large_overflow():
    resource.setrlimit(resource.RLIMIT_STACK, (40 << 20, 40 << 20))
    library.descend_by_pages()


def large_frames():
    resource.setrlimit(resource.RLIMIT_STACK, (8 << 20, 8 << 20))
    library.descend_by_leaps()


def huge_overflow():
    def dive(depth):
        return list(map(dive, [depth + 1]))

    sys.setrecursionlimit(10**8)
    threading.stack_size(256 << 20)
    in_thread(dive, 0)


def raised_later():
    library.handle_by_raising_later()
    store()


def told_to_process():
    library.handle_by_telling_the_process()
    in_thread(store)


def handler_aborts():
    library.handle_by_aborting()
    store()


def aborts():
    library.gives_up()


def survived():
    library.survive_a_fault()
    signal.raise_signal(signal.SIGSEGV)


def null_call():
    library.call(None)


def call_into_data():
    library.call(ctypes.create_string_buffer(16))


def wild_jump():
    library.call_by_jump(ctypes.c_void_p(0x4321_0))


def play(scene):
    if scene.endswith("+"):
        faulthandler.enable(os.open(os.devnull, os.O_WRONLY), all_threads=False)
    globals()[scene.rstrip("+")]()


def is_traced():
    with open("/proc/self/status") as status:
        return "TracerPid:\t0\n" not in status.read()


resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
if len(sys.argv) == 3:
    print("ready", flush=True)
    sys.stdin.readline()
    play(sys.argv[2])
children = {}
for scene in sys.argv[2:]:
    if not (child := os.fork()):
        while not is_traced():
            time.sleep(0.02)
        play(scene)
    children[child] = scene
for child, scene in children.items():
    print(scene, child, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
