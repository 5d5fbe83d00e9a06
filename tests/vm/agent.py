"""Runs in a virtual machine, and runs there the shell commands that come through a virtio port."""

import glob
import marshal
import os
import struct
import subprocess
import time


def port(name):
    while True:
        for path in glob.glob("/sys/class/virtio-ports/*/name"):
            with open(path) as stream:
                if stream.read().strip() == name:
                    return "/dev/" + path.split("/")[-2]
        time.sleep(0.01)


def run(command, user, environment, given):
    """Through files, so that what it leaves in the background keeps nobody waiting."""
    streams = [open(os.memfd_create("stream"), "w+b") for _ in range(3)]  # noqa: SIM115
    streams[0].write(given)
    streams[0].seek(0)
    status = subprocess.call(
        ["/bin/dash", "-c", command],
        **dict(zip(("stdin", "stdout", "stderr"), streams)),  # noqa: B905
        env=environment,
        cwd="/home/user",
        user=user,
        group=user,
        start_new_session=True,
    )
    return status, *(os.pread(each.fileno(), 1 << 30, 0) for each in streams[1:])


def main():
    os.chown("/home/user", 1000, 1000)
    os.symlink("/proc/self/fd", "/dev/fd")
    os.symlink(port("spare"), "/dev/spare")
    os.chmod("/dev/spare", 0o666)
    fd = os.open(port("agent"), os.O_RDWR)
    with open(fd, "rb") as requests, open(os.dup(fd), "wb") as replies:
        while header := requests.read(4):
            request = marshal.loads(requests.read(*struct.unpack("I", header)))
            reply = marshal.dumps(run(*request), 4)
            replies.write(struct.pack("I", len(reply)) + reply)
            replies.flush()


main()
