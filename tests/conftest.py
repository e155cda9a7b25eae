import importlib.util
import os
import re
from pathlib import Path

import pytest

pytest_plugins = ["tests.record_fixtures", "tests.engine.kinds"]

# Hugging Face's libraries must neither download nor report anything.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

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


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keeps the tests, and the programs that they start, out of the user's caches."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NDLOAD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skip_for_want_of_a_library((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skip_for_want_of_a_library((yield), item)


def _skip_for_want_of_a_library(report, node):
    """Some optional libraries have no wheel for some Pythons. That is no failure, except in CI."""
    if report.failed and not os.environ.get("CI"):
        # The command and the docstrings' examples print their errors.
        said = report.longreprtext + report.capstdout + report.capstderr
        found = re.search(r"No module named \W+(\w+)", said)
        if found and importlib.util.find_spec(found[1]) is None:
            report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"needs {found[1]}")
    return report


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run tests/stress at full length")


@pytest.fixture(scope="session")
def repeats(request):
    """Choose between a stress test's quick count and its full one."""
    return lambda quick, full: full if request.config.getoption("--full") else quick
