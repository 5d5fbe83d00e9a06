"""Build the optional capture library. Everything else is in pyproject.toml."""

import os
import platform

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

FOLDER = "gdbprof/engines/capture"
LIBRARY = Extension(
    "gdbprof.engines.capture.libcapture",
    [f"{FOLDER}/{name}.c" for name in ("copy", "look", "threads", "traps")],
    depends=[f"{FOLDER}/capture.h", f"{FOLDER}/worker.h"],
    libraries=["rt"],
    extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread"],
    optional=True,  # without a compiler, gdbprof captures in Python
)


class PlainLibrary(build_ext):
    """The library uses no Python API, so its name needs no version of Python."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        *_, system = super().get_tag()
        return "py3", "none", system


setup(
    ext_modules=[LIBRARY] if platform.system() == "Linux" else [],
    cmdclass={"build_ext": PlainLibrary, "bdist_wheel": WheelForAnyPython},
)
