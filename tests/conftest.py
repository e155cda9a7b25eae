import os
from pathlib import Path

import pytest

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
