"""The recommender example, by what it learns."""

import runpy
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
EXAMPLE = Path(__file__).parents[2] / "examples" / "recommender.py"


@pytest.fixture(scope="module")
def example():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield runpy.run_path(str(EXAMPLE))
    torch.set_num_threads(threads)


def test_it_learns_tastes_from_recent_history(example, tmp_path):
    example["generate"](tmp_path)
    recall, by_popularity = example["run"](tmp_path, epochs=2)
    # Knowing a user's genre gives 45%: ten of its twenty films, nine times in ten.
    assert 0.38 < recall < 0.5 and by_popularity < 0.06
    assert example["run"](tmp_path, "uniform", epochs=2)[0] < recall - 0.1


def test_it_learns_nothing_from_random_ratings(example, tmp_path):
    example["generate"](tmp_path)
    rows = np.loadtxt(tmp_path / "ratings.csv", int, delimiter=",", skiprows=1)
    rows[:, 1] = np.random.default_rng(0).permutation(rows[:, 1])
    np.savetxt(tmp_path / "ratings.csv", rows, "%d", ",", header="userId,movieId,timestamp")
    assert example["run"](tmp_path, epochs=2)[0] < 0.05  # Guessing gives 2.5%.
