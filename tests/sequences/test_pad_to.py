"""BucketIter with fields of very different lengths."""

import pickle

import numpy as np
import pytest

import ndload
from ndload.testing import check_iterator

LENGTHS = np.random.default_rng(0).integers(1000, 2000, 30)
WORDS = [list(range(1, 1 + number % 13)) for number in range(30)]


class Clips(ndload.Source):
    def __init__(self, folder):
        self.folder, self.lengths, self.read = folder, LENGTHS, []

    def __len__(self):
        return len(LENGTHS)

    def take(self, index):
        self.read += index.tolist()
        return [np.load(self.folder / f"{number}.npy") for number in index]


@pytest.fixture
def clips(tmp_path):
    for number, length in enumerate(LENGTHS):
        np.save(tmp_path / f"{number}.npy", np.full(length, number, np.float32))
    return Clips(tmp_path)


@pytest.mark.parametrize("multiple", [1, 8])
@pytest.mark.parametrize("pad_to", ["longest", {"text": "longest"}])
def test_a_field_is_padded_to_its_own_longest(clips, pad_to, multiple):
    options = {"pad_to": pad_to, "pad_to_multiple": multiple, "last_batch_handle": "pad"}
    it = ndload.BucketIter({"audio": clips}, {"text": WORDS}, 4, buckets=2, **options)
    assert len(clips.read) == 1  # One clip shows the dtype.
    assert it.describe(it.buckets[0])[1][0].shape == (4, None)
    for batch in pickle.loads(pickle.dumps(it)):
        samples = batch.index[batch.valid]
        longest = {"audio": LENGTHS[samples].max(), "text": max(*samples % 13, 1)}
        widths = {name: -(-length // multiple) * multiple for name, length in longest.items()}
        if pad_to != "longest":
            widths["audio"] = batch.bucket_key
        assert {name: batch[name].shape[1] for name in widths} == widths
        for row, sample in enumerate(samples):
            assert batch["text"][row, batch.masks["text"][row]].tolist() == WORDS[sample]
            assert batch["audio"][row].sum() == sample * LENGTHS[sample]


def test_it_keeps_the_promises(clips):
    check_iterator(lambda **o: ndload.BucketIter(clips, WORDS, 4, buckets=1, pad_to="longest", **o))


def test_the_report_leaves_out_a_field_that_is_not_padded_to_the_bucket(clips):
    it = ndload.BucketIter(clips, {"text": WORDS}, 4, buckets=1, pad_to={"text": "longest"})
    assert it.padding_fraction == pytest.approx(1 - LENGTHS.mean() / LENGTHS.max())
