import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.record_fixtures", "tests.engine.kinds"]

ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("NDLOAD_TEST_DATA", ROOT.parent / "shared" / "data"))


@pytest.fixture(scope="session")
def golden():
    """The folder of files that MXNet wrote."""
    return ROOT / "tests" / "golden"


@pytest.fixture(scope="session")
def real_data():
    """The folder of third-party files, which are not part of the repository."""
    if not REAL_DATA.is_dir():
        pytest.skip("set NDLOAD_TEST_DATA to the folder of third-party files")
    return REAL_DATA


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run tests/stress at full length")


@pytest.fixture(scope="session")
def repeats(request):
    """Choose between a stress test's quick count and its full one."""
    return lambda quick, full: full if request.config.getoption("--full") else quick
