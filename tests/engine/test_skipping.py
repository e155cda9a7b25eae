import gc
import time
import weakref
from itertools import chain

import numpy as np
import pytest

from ndload import DataBatch, IndexedIter, NDArrayIter, PrefetchingIter, Source
from ndload.testing import check_iterator
from tests.engine.helpers import Numbers, real


class Damaged(IndexedIter):
    def __init__(self, bad, *arguments, **options):
        super().__init__(*arguments, on_error="skip", **options)
        self.bad = set(bad)

    def load(self, index, seed):
        if found := self.bad.intersection(index.tolist()):
            raise OSError(f"cannot read {min(found)}")
        return DataBatch(index * 10)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("handle", ["keep", "pad"])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_bad_samples_become_filler_and_the_ranks_stay_in_step(batch_size, handle, threads, caplog):
    bad = {0, 1, 2, 3, 17, 49}
    options = {"last_batch_handle": handle, "num_threads": threads, "num_parts": 3}
    ranks = [Damaged(bad, 50, batch_size, part_index=rank, **options) for rank in range(3)]
    assert ranks[0].provide_data[0].shape == (batch_size,)
    for _ in range(2):
        shares = [list(it) for it in ranks]
        assert sorted(real(chain(*shares))) == sorted(set(range(50)) - bad)
        for rank, share in enumerate(shares):
            whole = Numbers(50, batch_size, part_index=rank, **options)
            assert [len(batch.index) for batch in share] == [len(batch.index) for batch in whole]
            assert all(np.array_equal(batch["data"], batch.index * 10) for batch in share)
    errors = {sample: str(error) for it in ranks for sample, error in it.skipped.items()}
    assert errors == {sample: f"cannot read {sample}" for sample in bad}
    assert len(caplog.records) == sum(len(it.skipped) for it in ranks)


def test_storage_that_fails_later_is_noticed_though_the_filler_still_loads():
    it = Damaged(range(8), 1000, 8)
    it.bad = set(range(1000)) - set(next(it).index.tolist())
    with pytest.raises(RuntimeError, match="most samples fail"):
        for _ in range(20):
            next(it)


def test_a_skipped_samples_error_keeps_no_array_alive():
    arrays = []

    class Wrapping(Damaged):
        def load(self, index, seed):
            pixels = np.ones(10)
            arrays.append(weakref.ref(pixels))
            try:
                return super().load(index, seed)
            except OSError:
                raise ValueError("damaged") from None

    it = Wrapping({4}, 10, 3)
    assert len(list(it)) == 4 and list(it.skipped) == [4]
    gc.collect()
    assert all(array() is None for array in arrays)


def test_skipping_resumes_and_repeats():
    check_iterator(
        lambda **options: Damaged({5}, 12, 3, shuffle=True, **options), exactly_once=False
    )


def test_a_source_can_fail_in_a_group_of_steps():
    class Rows(Source):
        thread_safe = True

        def __len__(self):
            return 900

        def take(self, index):
            if 700 in index:
                raise ValueError("damaged")
            return index

    it, seen = NDArrayIter(Rows(), batch_size=2), []
    with pytest.raises(ValueError, match="damaged"):
        for batch in it:
            seen += batch.index.tolist()
    assert seen == list(range(700))
    skipping = PrefetchingIter(NDArrayIter(Rows(), batch_size=2, on_error="skip"))
    assert real(skipping) == [*range(700), *range(701, 900)]
    assert list(skipping.skipped) == [700]


def test_it_gives_up_if_most_samples_fail_but_not_for_a_damaged_stretch():
    assert len(real(Damaged(range(300), 3000, 16))) == 2700
    with pytest.raises(RuntimeError, match=r"most samples fail.*cannot read"):
        list(Damaged([n for n in range(3000) if n % 4], 3000, 16))
    unplugged = Damaged(range(16), 3000, 16)
    next(unplugged)
    unplugged.bad = set(range(3000))
    with pytest.raises(RuntimeError, match="most samples fail"):
        next(unplugged)


def test_an_error_that_no_sample_causes_is_raised():
    class Clashing(Numbers):
        def load(self, index, seed):
            if len(set(index)) > 1:
                raise ValueError("sizes differ")
            return super().load(index, seed)

    it = Clashing(8, 4, on_error="skip")
    with pytest.raises(ValueError, match="sizes differ"):
        next(it)
    assert not it.skipped


def test_stats_tell_a_slow_load_from_a_slow_loop():
    class Slow(Numbers):
        def load(self, index, seed):
            time.sleep(0.01)
            return super().load(index, seed)

    it = Slow(5, 1).map(lambda batch: batch)
    list(it)
    stats = it.stats()
    assert (stats.batches, stats.threads) == (5, 0)
    assert stats.elapsed >= stats.waited >= stats.loading >= 0.05
    ahead = PrefetchingIter(Slow(5, 1, num_threads=2))
    for _ in ahead:
        time.sleep(0.02)
    stats = ahead.stats()
    assert stats.elapsed - stats.waited >= 0.08 and stats.loading >= 0.05
    assert str(stats).startswith("5 batches in ") and str(stats).endswith(" s on 3 threads")
