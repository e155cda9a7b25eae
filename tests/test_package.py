"""What importing ndload does and does not do."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import ndload

HEAVY = {"cv2", "fsspec", "jax", "matplotlib", "ml_dtypes", "pyarrow", "scipy", "torch", "tqdm"}
IMPORT_KERNELS = """
import importlib, pkgutil, sys, ndload._core
for module in pkgutil.walk_packages(ndload._core.__path__, "ndload._core."):
    importlib.import_module(module.name)
"""


def output_of(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_no_framework_or_extra_is_imported():
    code = "import sys, ndload; print(*sys.modules)"
    assert HEAVY.isdisjoint(output_of(code))


def test_kernels_import_nothing_above_them():
    """The import linter reads Python only, so this covers the Cython sources."""
    sources = list((Path(__file__).parent.parent / "ndload" / "_core").rglob("*.p[xy][xd]"))
    above = re.compile(r"^\s*(from|import|cimport) (\.|ndload(?!\._core))", re.M)
    if not sources:
        pytest.skip("needs the sources")
    assert [source.name for source in sources if above.search(source.read_text("utf-8"))] == []


def test_every_public_name_is_there_and_documented():
    assert [name for name in ndload.__all__ if not getattr(ndload, name).__doc__] == []


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="has a GIL")
def test_the_gil_stays_off():
    assert output_of(IMPORT_KERNELS + "print(sys._is_gil_enabled())") == ["False"]
