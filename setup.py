"""Compiles the Cython kernels. All other settings are in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# NDLOAD_CHECKED=1 turns memoryview bounds checks back on, for debugging a kernel.
CHECKED = os.environ.get("NDLOAD_CHECKED") == "1"
FLAGS = [] if sys.platform == "win32" else ["-O3", "-g0"]
# Cython's memoryview support is compiled once into this module and not into every kernel.
RUNTIME = "ndload._core._cyutility"

kernels = [
    Extension(".".join(source.with_suffix("").parts), [source.as_posix()], extra_compile_args=FLAGS)
    for source in sorted(Path("ndload/_core").rglob("*.pyx"))
]
runtime = Extension(RUNTIME, ["ndload/_core/_cyutility.c"], extra_compile_args=FLAGS)

setup(
    ext_modules=cythonize(
        [runtime, *kernels],
        build_dir="build/checked" if CHECKED else "build",
        shared_utility_qualified_name=RUNTIME,
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
            "auto_pickle": False,
            "autotestdict": False,
            "freethreading_compatible": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
