"""Mixtures of remote files that are larger than the cache."""

import numpy as np
import pytest

import ndload

TOKENS, LENGTH = 600_001, 150  # Each file has 2.4 MB, in 4,000 rows.
FIRST_TOKEN = {"web": 0, "code": 1_000_000}
ROWS = TOKENS // LENGTH


@pytest.fixture
def mixture(server, folder, tmp_path):
    for name, first in FIRST_TOKEN.items():
        np.arange(first, first + TOKENS, dtype="u4").tofile(folder / f"{name}.bin")

    def make(weights, machine, num_machines):
        cache = {"cache_dir": tmp_path / f"{machine} of {num_machines}", "cache_limit": 1_200_000}
        files = {
            name: ndload.open_dataset(f"{server.url}/{name}.bin", dtype="u4", **cache)
            for name in weights
        }
        sources = {
            name: ndload.TokenIter(each["tokens"], LENGTH, 1) for name, each in files.items()
        }
        return ndload.MixIter(sources, weights, 25, num_parts=num_machines, part_index=machine)

    return make


def take(it, steps):
    """Return the first token of each row of some batches."""
    rows = np.concatenate([next(it).data[0] for _ in range(steps)])
    np.testing.assert_equal(rows, rows[:, :1] + np.arange(LENGTH))
    return rows[:, 0]


def test_each_row_comes_once_across_new_weights_and_ranks(mixture):
    firsts = []
    for machine in range(2):
        it = mixture({"web": 3, "code": 1}, machine, 2)
        firsts.append(take(it, 40))  # 1,500 and 500 rows in all
    state = it.state_dict()
    for machine in range(3):
        it = mixture({"web": 1, "code": 1}, machine, 3)
        it.load_state_dict(state)
        firsts.append(take(it, 66))  # 2,475 more of each
    firsts = np.concatenate(firsts)
    assert len(np.unique(firsts)) == len(firsts)
    assert np.bincount(firsts >= FIRST_TOKEN["code"]).tolist() == [3975, 2975]


def test_a_machine_fetches_a_block_once_and_none_that_a_resume_has_passed(server, mixture):
    weights, stored = {"web": 1, "code": 1}, 2 * 4 * TOKENS
    it = mixture(weights, 0, 1)
    take(it, ROWS // 25)
    state = it.state_dict()
    take(it, ROWS // 25)
    assert stored < server.sent.total() < 1.15 * stored
    server.sent.clear()
    it = mixture(weights, 0, 2)
    it.load_state_dict(state)
    take(it, ROWS // 50)
    assert server.sent.total() < 0.7 * stored
