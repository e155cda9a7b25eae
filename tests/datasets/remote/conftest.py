import os

import pytest

from ndload._base import remote
from ndload.datasets.remote import columns
from ndload.engine.plans import windows
from tests.datasets.remote.serving import serving


@pytest.fixture(autouse=True)
def _small_and_private(monkeypatch, tmp_path):
    """Shrinks blocks and windows, and keeps the user's proxies and logins out."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "FSSPEC_")):
            monkeypatch.delenv(name)
    (tmp_path / "empty").touch()
    for name in ("NETRC", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "empty"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NDLOAD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(remote, "BACK_OFF", (0, 0))
    monkeypatch.setattr(columns, "PIECE_BYTES", 20_000)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 60_000)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "served").mkdir()
    return tmp_path / "served"


@pytest.fixture
def server(folder):
    with serving(folder) as server:
        yield server
