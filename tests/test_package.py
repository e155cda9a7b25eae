"""What importing ndload does and does not do."""

import subprocess
import sys
import sysconfig

import pytest

import ndload

HEAVY = {"cv2", "fsspec", "jax", "matplotlib", "ml_dtypes", "pyarrow", "scipy", "torch", "tqdm"}
IMPORT_KERNELS = """
import importlib, pkgutil, sys, ndload._core
for module in pkgutil.iter_modules(ndload._core.__path__, "ndload._core."):
    importlib.import_module(module.name)
"""


def output_of(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_no_framework_or_extra_is_imported():
    code = "import sys, ndload.contrib, ndload.recordio; from ndload import *; print(*sys.modules)"
    assert HEAVY.isdisjoint(output_of(code))


def test_kernels_import_nothing_above_them():
    """The import linter reads Python only, so this covers the Cython sources."""
    code = IMPORT_KERNELS + "print(*sys.modules)"
    above = ("ndload.formats", "ndload.graph", "ndload.iterators")
    assert [name for name in output_of(code) if name.startswith(above)] == []


def test_every_public_name_is_there_and_documented():
    assert [name for name in ndload.__all__ if not getattr(ndload, name).__doc__] == []


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="has a GIL")
def test_the_gil_stays_off():
    assert output_of(IMPORT_KERNELS + "print(sys._is_gil_enabled())") == ["False"]
