"""Disks and kernels for virtual machines, unpacked from the distributions' own packages.

`python -m tests.vm.images` makes those that every run needs.
"""

import hashlib
import lzma
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from tests.live import machine

CPUS = {"arm64": "aarch64", "amd64": "x86_64"}
_REVISION = 2  # of the recipe for a root
_MODULES = ("virtio_pci", "virtio_blk", "virtio_console", "crc32c_generic", "ext4")
_INIT = """#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /busybox insmod $module; done
until /busybox mount -t ext4 /dev/vda /mnt; do /busybox sleep 0.1; done
/busybox mount -t proc proc /mnt/proc
/busybox mount -t sysfs sys /mnt/sys
/busybox mount --move /dev /mnt/dev
/busybox cp /agent.py /mnt/agent.py
exec /busybox switch_root /mnt /bin/busybox sh -c '/usr/bin/python3 -IS /agent.py; exit'
"""


class Kernel(NamedTuple):
    arch: str
    release: str
    package: str


class Root(NamedTuple):
    arch: str
    release: str
    controller: str  # the version of the Python that runs gdbprof
    packages: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()  # each is installed in a folder of /opt that is named after it


class System(NamedTuple):
    root: Root
    kernel: Kernel
    is_parallel: bool = False
    cpus: int = 2  # of a parallel one


ARM = System(
    Root(
        "arm64",
        "bookworm",
        "3.11",
        ("python3.11-dbg", "libpython3.11-dev", "gdbserver", "libgomp1", "musl-dev"),
        ("greenlet",),
    ),
    Kernel("arm64", "bookworm", "linux-image-cloud-arm64"),
)
# All of its programs sign their return addresses, and its C library sleeps in a leaf function.
ARM_16K = System(
    Root("arm64", "trixie", "3.13", ("gdbserver",), ("greenlet",)),
    Kernel("arm64", "trixie", "linux-image-arm64-16k"),
)
CONDA_PYTHONS = (*(f"python=3.{minor}" for minor in range(9, 15)), "python-freethreading=3.14")
ARM_CONDA = System(Root("arm64", "bookworm", "3.11", conda=CONDA_PYTHONS), ARM.kernel)
AMD = System(
    Root("amd64", "bookworm", "3.11", wheels=("py-spy",)),
    Kernel("amd64", "bookworm", "linux-image-cloud-amd64"),
)
DEBIAN_11 = System(
    Root("amd64", "bullseye", "3.11", conda=("python=3.11",)),
    Kernel("amd64", "bullseye", "linux-image-cloud-amd64"),
)
OLDEST = System(AMD.root, Kernel("amd64", "xenial", "linux-image-4.15.0-142-generic"))
TOO_OLD = System(AMD.root, Kernel("amd64", "xenial", "linux-image-4.4.0-21-generic"))


def _run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def _cached(kind, *key, make):
    return machine.cached(f"vm-{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}", make)


def _unpack(arch, release, packages, folder):
    keys = [f"--keyring={_ubuntu_keys()}"] if release == "xenial" else []
    # The security archive of a release that has ended loses its files before its index.
    ended = ['--setup-hook=sed -i /security/d "$1"/etc/apt/sources.list'] * (release == "bullseye")
    _run(
        *("mmdebstrap", "--quiet", "--variant=extract", f"--architectures={arch}", *keys, *ended),
        *(f"--include={','.join(packages)}", release, folder),
    )


def _ubuntu_keys():
    def make(folder):
        _unpack("amd64", "trixie", ["ubuntu-keyring"], folder / "tree")

    return _cached("ubuntu-keys", make=make) / "tree/usr/share/keyrings"


def conda_folder(specification):
    return specification.replace("=", "-")


def conda_environment(arch, specification):
    def make(folder):
        platform = "linux-aarch64" if arch == "arm64" else "linux-64"
        _run(
            *(
                machine.conda_client(),
                "create",
                "-qy",
                "--platform",
                platform,
                "-p",
                folder / "env",
            ),
            *("--override-channels", "-c", "conda-forge", specification),
        )

    return _cached("conda", arch, specification, make=make) / "env"


def root_folder(root):
    """It holds the files under `tree`, and the same as the file system `disk`."""
    wheels = [each for each in metadata.requires("gdbprof") if "extra ==" not in each]

    def make(folder):
        tree = folder / "tree"
        base = "python3", "gdb", "busybox-static", "util-linux", "dash", "coreutils", "tar"
        _unpack(root.arch, root.release, (*base, *root.packages), tree)
        for name in "proc", "dev", "sys", "tmp", "opt", "home/user", "bin", "lib":
            if not (tree / name).exists() and (tree / "usr" / name).exists():
                (tree / name).symlink_to(f"usr/{name}")
            (tree / name).mkdir(parents=True, exist_ok=True)
        if (tree / "usr/lib/debug").exists():  # so that python3 is a stripped build
            (tree / "usr/lib/debug").rename(tree / "opt/debug")
        (tree / "tmp").chmod(0o1777)
        (tree / "etc/passwd").write_text("root:x:0:0::/tmp:\nuser:x:1000:1000::/home/user:\n")
        _run(
            *(sys.executable, "-m", "pip", "install", "--quiet", "--target", tree / "site"),
            *("--platform", f"manylinux2014_{CPUS[root.arch]}", "--no-compile"),
            *("--platform", f"manylinux_2_28_{CPUS[root.arch]}", "--only-binary", ":all:"),
            *("--python-version", root.controller, *wheels, *root.wheels),
        )
        for specification in root.conda:
            source = conda_environment(root.arch, specification)
            shutil.copytree(source, tree / "opt" / conda_folder(specification), symlinks=True)
        library = f"lib/python{root.controller}"
        compile_all(
            root, tree / "site", *tree.glob(f"usr/{library}"), *tree.glob(f"opt/*/{library}")
        )
        _run("/usr/sbin/mke2fs", "-q", "-t", "ext4", "-d", tree, folder / "disk", "8G")

    return _cached("root", root, wheels, _REVISION, make=make)


def compile_all(root, *folders):
    """Under emulation that would take longer than the tests."""
    unused = r"/(tests?|idlelib|lexers|lib2to3|site-packages|pydoc_data|tkinter)/"
    python = machine.python(root.controller)
    subprocess.run([python, "-m", "compileall", "-qq", "-x", unused, *folders], check=False)


def kernel_folder(kernel):
    """It holds `vmlinuz`, and under `modules` those that booting needs, in order."""

    def make(folder):
        tree = folder / "tree"
        _unpack(kernel.arch, kernel.release, [kernel.package], tree)
        (image,) = tree.glob("boot/vmlinuz-*")
        version = image.name.removeprefix("vmlinuz-")
        if not (tree / "lib").exists():
            (tree / "lib").symlink_to("usr/lib")
        _run("/usr/sbin/depmod", "-b", tree, version)
        asking = "/usr/sbin/modprobe", "-d", tree, "-S", version, "-q", "--show-depends", "-a"
        lines = subprocess.run([*asking, *_MODULES], capture_output=True, text=True).stdout
        paths = [Path(line.split()[1]) for line in lines.splitlines() if line.startswith("insmod")]
        (folder / "modules").mkdir()
        for number, path in enumerate(dict.fromkeys(paths)):
            content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else None
            (folder / f"modules/{number:02}.ko").write_bytes(content or path.read_bytes())
        shutil.copy(image, folder / "vmlinuz")
        shutil.rmtree(tree)

    return _cached("kernel", kernel, _MODULES, make=make)


def write_initrd(system, path):
    folder = path.with_suffix(".d")
    shutil.copytree(kernel_folder(system.kernel) / "modules", folder / "modules")
    shutil.copy(root_folder(system.root) / "tree/bin/busybox", folder)
    shutil.copy(Path(__file__).with_name("agent.py"), folder)
    for name in "dev", "mnt":
        (folder / name).mkdir()
    (folder / "init").write_text(_INIT)
    (folder / "init").chmod(0o755)
    names = "".join(f"{each.relative_to(folder)}\n" for each in sorted(folder.rglob("*")))
    _run("cpio", "--quiet", "-o", "-H", "newc", "-O", path, input=names, cwd=folder)


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(root_folder, each.root) for each in (ARM, AMD)]
        jobs += [pool.submit(kernel_folder, each.kernel) for each in (ARM, AMD)]
    for job in jobs:
        job.result()
