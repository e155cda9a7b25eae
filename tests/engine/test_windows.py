import json
import random
import weakref
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import ndload
from ndload.datasets.dataset import Selection
from ndload.engine.blocks import Blocks
from ndload.engine.plans import windows
from ndload.testing import check_iterator

MIB = 1 << 20


class Hold:
    def __call__(self):
        pass


class Numbers(ndload.Source):
    """Row i is i. It notes the blocks that it is asked to hold, and reads outside them."""

    thread_safe = True

    def __init__(self, counts, nbytes=4 * MIB):
        self.blocks = Blocks(np.cumsum([0, *counts]), np.full(len(counts), nbytes))
        self.holds, self.unheld, self.most_held = Counter(), 0, 0
        self.held = weakref.WeakValueDictionary()

    def __reduce__(self):
        return Numbers, (np.diff(self.blocks.bounds).tolist(), self.blocks.nbytes[0])

    def __len__(self):
        return int(self.blocks.bounds[-1])

    def example(self):
        return np.empty(0, np.int64)

    def hold(self, block):
        self.holds[block] += 1
        return self.held.setdefault(block, Hold())

    def take(self, index):
        blocks = np.searchsorted(self.blocks.bounds, index, "right") - 1
        self.unheld += sum(block not in self.held for block in blocks.tolist())
        self.most_held = max(self.most_held, len(self.held))
        return index


def make(source, batch_size=7, shuffle=True, **options):
    return ndload.NDArrayIter(source, None, batch_size, shuffle, **options)


def real(batches):
    return [x for b in batches for x in b.data[0][: len(b.index) - b.pad].tolist()]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("handle", ["keep", "pad", "discard"])
def test_the_promises_hold(shuffle, handle):
    counts = [0, *(i % 4 for i in range(200))]
    check_iterator(lambda **o: make(Numbers(counts), 23, shuffle, last_batch_handle=handle, **o))


@pytest.mark.parametrize("seed", range(60))
def test_any_series_of_resumes_serves_each_sample_once(seed):
    rng = random.Random(seed)
    counts = [1, *(rng.randrange(6) for _ in range(rng.choice([0, 2, 40, 200])))]
    shuffle, state, served = rng.random() < 0.8, None, []
    for last in [False] * rng.randrange(5) + [True]:
        parts, size = rng.randint(1, 6), rng.choice([1, 2, 5, 16])
        handle = rng.choice(["keep", "pad", "discard"])
        options = {"num_parts": parts, "last_batch_handle": handle, "num_threads": 0}
        ranks = [
            make(Numbers(counts), size, shuffle, part_index=r, **options) for r in range(parts)
        ]
        for it in ranks if state else []:
            it.load_state_dict(state)
        (remaining,) = {it.remaining for it in ranks}
        steps = remaining if last else rng.randrange(max(remaining, 1))
        for it in ranks:
            batches = [it.next() for _ in range(steps)]
            assert all(0 < len(b.index) <= size for b in batches)
            assert handle == "keep" or all(len(b.index) == size for b in batches)
            served += real(batches)
        (text,) = {json.dumps(it.state_dict()) for it in ranks}
        state = json.loads(text)
    assert len(set(served)) == len(served) == sum(counts) - ranks[0].num_dropped


def test_ranks_take_runs_of_one_order_and_open_each_block_about_once():
    counts = [20] * 1280  # 20 windows of 64 blocks.
    order = real(make(Numbers(counts), 50))
    sources = [Numbers(counts) for _ in range(4)]
    runs = [
        real(make(s, 9, num_parts=4, part_index=r, num_threads=0)) for r, s in enumerate(sources)
    ]
    assert [x for run in runs for x in run] == order
    assert sum(source.holds.total() for source in sources) <= 1280 + 3 * 64
    assert all(s.unheld == 0 and s.most_held <= 2 * 64 for s in sources)


def test_a_resume_opens_only_what_is_to_come():
    it = make(Numbers([20] * 1280), 64)
    list(islice(it, 300))
    resumed = make(source := Numbers([20] * 1280), 64)
    resumed.load_state_dict(it.state_dict())
    assert len(real(resumed)) == 6400
    assert source.holds.total() <= 320 + 64


def test_each_window_spans_sorted_data_and_changes_with_the_epoch():
    it = make(Numbers([10] * 630), 630)  # A batch is a window.
    first, second = ([batch.index for batch in it] for _ in range(2))
    for index in first:
        assert len(set(index // 10)) == 63
        assert np.bincount(index // 700, minlength=9).min() >= 50
    assert {frozenset(index) for index in first}.isdisjoint(map(frozenset, second))


def test_one_window_is_shuffled_uniformly():
    orders = Counter(tuple(real(make(Numbers([1, 2, 1]), seed=seed))) for seed in range(1200))
    assert len(orders) == 24
    assert sum((count - 50) ** 2 / 50 for count in orders.values()) < 50  # Chi-squared, p = 0.001.


def test_blocks_too_large_to_mix_get_a_full_shuffle():
    assert real(make(Numbers([9] * 40, 200 * MIB))) == real(make(np.arange(360)))


def test_rolled_over_samples_begin_the_next_epoch():
    counts = [3] * 200
    stream = real(batch for it in [make(Numbers(counts))] for _ in range(3) for batch in it)
    it = make(source := Numbers(counts), last_batch_handle="roll_over", num_threads=0)
    served = real(it) + real(islice(it, 30))
    resumed = make(source, 11, last_batch_handle="roll_over", num_threads=0)
    resumed.load_state_dict(it.state_dict())
    served += real(resumed) + real(resumed)
    assert len(stream) - 11 < len(served) and served == stream[: len(served)]
    assert source.unheld == 0


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_selection_keeps_its_blocks(shuffle):
    rng, source = np.random.default_rng(0), Numbers([10] * 500)
    first, second = rng.integers(5000, size=3000), rng.permutation(3000)[:2000]
    it = make(Selection(Selection(source, first), second), 7, shuffle, num_threads=0)
    batches = list(it)
    index = np.concatenate([batch.index for batch in batches])
    assert real(batches) == first[second][index].tolist()
    assert (np.sort(index) if shuffle else index).tolist() == list(range(2000))
    if shuffle:
        assert (source.unheld, max(source.holds.values())) == (0, 1)


def test_a_state_is_refused_over_other_blocks():
    state = make(Numbers([4] * 100)).state_dict()
    with pytest.raises(ValueError, match="blocks="):
        make(Numbers([2] * 200)).load_state_dict(state)
    state["legs"].insert(0, state["legs"][0] | {"num_parts": windows.MAX_PARTS + 1, "steps": 1})
    with pytest.raises(ValueError, match="num_parts"):
        make(Numbers([4] * 100)).load_state_dict(state)


def test_a_seed_gives_the_order_that_saved_states_rely_on():
    order = real(make(Numbers([5] * 300), seed=3))
    assert order[::300] == [1463, 276, 517, 1470, 671]
