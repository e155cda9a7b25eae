import numpy as np
import pytest

from ndload import BucketIter, BucketSampler
from ndload.testing import check_iterator

LENGTHS = np.random.default_rng(0).integers(1, 30, 120)


def test_promises():
    check_iterator(lambda **options: BucketSampler(LENGTHS, 8, max_tokens=150, **options))


def test_batches_are_lists_of_those_of_bucket_iter():
    batches = list(BucketSampler(iter(LENGTHS), 8, seed=3))
    it = BucketIter([[0] * length for length in LENGTHS], batch_size=8, seed=3)
    assert batches == [batch.index.tolist() for batch in it]
    assert type(batches[0][0]) is int


def test_a_state_counts_what_the_loop_has_had():
    whole = list(BucketSampler(LENGTHS, 8))
    sampler = BucketSampler(LENGTHS, 8)
    list(sampler)  # A loader may have drawn the whole epoch ahead.
    resumed = BucketSampler(LENGTHS, 8)
    resumed.load_state_dict(sampler.state_dict(delivered=3))
    assert list(resumed) == whole[3:]
    sampler.load_state_dict(resumed.state_dict(delivered=2))
    assert next(sampler) == whole[5]
    with pytest.raises(ValueError, match="with 1 batches drawn in this loop, delivered"):
        sampler.state_dict(delivered=2)


@pytest.mark.parametrize("rank", [0, 1])
def test_every_rank_refuses_filler(rank):
    shard = {"num_parts": 2, "part_index": rank}
    for options in ({"batch_size": 1}, {"batch_size": 2, "last_batch_handle": "pad"}):
        with pytest.raises(ValueError, match="filler"):
            BucketSampler([4, 4, 4], **options, **shard)
    alone, shared = BucketSampler([4] * 4, 1), BucketSampler([4] * 4, 1, **shard)
    next(alone)
    with pytest.raises(ValueError, match="3 samples need 1 filler"):
        shared.load_state_dict(alone.state_dict())
    assert len(list(shared)) == 2
