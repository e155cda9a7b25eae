import tempfile
import tracemalloc

import numpy as np
import pytest

from ndload.text import spill


def pieces(count, known=True):
    for i in range(count):
        progress = (i + 1) / count if known else 0.5
        yield progress, [np.full((1000, 8), i), np.empty((1000, 0)), np.array([-i])]


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(("limit", "mapped"), [(0, True), (10**6, True), (10**9, False)])
def test_same_arrays_in_memory_and_on_disk(tmp_path, monkeypatch, known, limit, mapped):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tracemalloc.start()
    try:
        wide, empty, narrow = spill.collect(pieces(100, known), limit)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (peak < wide.nbytes / 3) == mapped
    np.testing.assert_array_equal(wide, np.repeat(np.arange(100), 8000).reshape(-1, 8))
    assert empty.shape == (100_000, 0)
    assert narrow.tolist() == list(range(0, -100, -1))
    del wide, narrow
    assert not list(tmp_path.iterdir())


def test_the_default_limit_is_a_quarter_of_the_ranks_memory(monkeypatch):
    monkeypatch.setattr(spill.machine, "memory", lambda: 4000)
    assert spill.default_memory_limit() == 1000
