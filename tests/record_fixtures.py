"""Fixtures for the tests of records, images and their commands."""

import json

import numpy as np
import pytest

from ndload import recordio


@pytest.fixture(scope="session")
def files(golden):
    return golden / "recordio"


@pytest.fixture(scope="session")
def manifest(golden):
    """What MXNet says that each golden .rec holds."""
    entries = json.loads((golden / "manifest.json").read_text())
    return lambda name: entries[f"recordio/{name}.rec"]["records"]


@pytest.fixture
def write(tmp_path):
    """Writes a list of records, or a dict of them by key, and returns the path of the .rec."""

    def write(records, name="data"):
        path = tmp_path / f"{name}.rec"
        pairs = records.items() if isinstance(records, dict) else enumerate(records)
        with recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "w", str) as writer:
            for key, record in pairs:
                writer.write_idx(key, record)
        return path

    return write


@pytest.fixture(scope="session")
def picture():
    """Returns an RGB array of noise, which is the same for the same arguments."""

    def picture(height=8, width=8, seed=0):
        return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)

    return picture


@pytest.fixture(scope="session")
def encode():
    import cv2

    return lambda rgb, extension=".png": cv2.imencode(extension, rgb[..., ::-1])[1].tobytes()


@pytest.fixture
def write_images(write, encode):
    """Writes RGB arrays, labelled by their positions unless labels are given."""

    def write_images(images, labels=None, extension=".png"):
        labels = range(len(images)) if labels is None else labels
        rows = enumerate(zip(images, labels, strict=True))
        return write([recordio.pack((0, y, i, 0), encode(x, extension)) for i, (x, y) in rows])

    return write_images
