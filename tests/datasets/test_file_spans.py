"""The kernel that reads spans of files. Data sets would hide its failures, by reading in Python."""

import os

import numpy as np
import pytest

from ndload._core.datasets.file_spans import read_spans
from ndload.datasets.storage import LOCAL

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs pread")


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / name for name in ("a", "b c", "é")]
    for number, path in enumerate(paths):
        path.write_bytes(np.random.default_rng(number).bytes(100))
    return [LOCAL.at(str(path)) for path in paths]


@pytest.mark.parametrize("count", [0, 1, 200])
def test_it_reads_what_python_reads(files, count):
    rng = np.random.default_rng(count)
    chosen = [files[number] for number in rng.integers(3, size=count)]
    offsets, sizes = rng.integers(51, size=(2, count))
    expected = [file.read(*span) for file, *span in zip(chosen, offsets, sizes, strict=True)]
    assert read_spans(chosen, offsets, sizes) == expected


@pytest.mark.parametrize("fault", ["touched", "removed", "a pipe", "past the end"])
def test_it_gives_up_on_a_file_that_is_not_as_it_was(files, fault):
    path, sizes = files[1].path, np.full(3, 100)
    if fault == "touched":
        os.utime(path, ns=(0, files[1].stamp[1] + 10**9))
    elif fault == "past the end":
        sizes[1] += 1
    else:
        os.remove(path)
        if fault == "a pipe":
            os.mkfifo(path)
    assert read_spans(files, np.zeros_like(sizes), sizes) is None
