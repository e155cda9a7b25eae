import numpy as np
import pytest

import ndload
from ndload import TokenIter
from ndload.testing import check_iterator

EOS = 99
_rng = np.random.default_rng(0)
DOCUMENTS = [[*_rng.integers(EOS, size=_rng.integers(12)).tolist(), EOS] for _ in range(30)]
STREAM = [token for document in DOCUMENTS for token in document]


class Lazy(ndload.Source):
    def __init__(self, documents):
        self.documents = documents

    def __len__(self):
        return len(self.documents)

    def take(self, index):
        return [np.array(self.documents[number], np.uint8) for number in index]


FORMS = {
    "lists": DOCUMENTS,
    "a vector": np.array(STREAM, np.uint16),
    "a source with empty documents": Lazy([each for one in DOCUMENTS for each in ([], one, [])]),
}


@pytest.mark.parametrize("eos", [None, EOS])
@pytest.mark.parametrize("last", ["keep", "pad"])
def test_it_keeps_the_promises(eos, last):
    check_iterator(lambda **o: TokenIter(DOCUMENTS, 7, 4, eos=eos, last_batch_handle=last, **o))


@pytest.mark.parametrize("length", [1, 5, 40, len(STREAM) - 1])
@pytest.mark.parametrize("tokens", FORMS.values(), ids=FORMS)
def test_rows_are_the_stream_cut_up(tokens, length):
    it = TokenIter(tokens, length, 3)
    assert it.num_samples * length + it.num_dropped_tokens + 1 == it.num_tokens == len(STREAM)
    for batch in it:
        assert batch["data"].dtype == batch.label[0].dtype == np.int64
        for start, data, label in zip(batch.index * length, *batch, strict=True):
            assert data.tolist() == STREAM[start : start + length]
            assert label.tolist() == STREAM[start + 1 : start + length + 1]


@pytest.mark.parametrize("length", [1, 5, 40])
def test_segments_end_at_eos_and_at_the_end_of_a_row(length):
    for batch in TokenIter(DOCUMENTS, length, 7, eos=EOS, last_batch_handle="pad"):
        labels, positions, ids, bounds, owners = [], [], [], [0], []
        for sample in batch.index[batch.valid]:
            position, segment = 0, 1
            for at in range(sample * length, (sample + 1) * length):
                labels.append(-100 if STREAM[at] == EOS else STREAM[at + 1])
                positions.append(position)
                ids.append(segment)
                position += 1
                if STREAM[at] == EOS or (at + 1) % length == 0:
                    position, segment = 0, segment + 1
                    bounds.append(len(ids))
                    owners.append(sample)
        filler = batch.pad * length
        bounds += range(len(ids) + length, len(ids) + filler + 1, length)
        assert batch.label[0].ravel().tolist() == labels + [-100] * filler
        assert batch.position_ids.ravel().tolist() == positions + [0] * filler
        assert batch.segment_ids.ravel().tolist() == ids + [0] * filler
        assert (batch.cu_seqlens.tolist(), batch.max_seqlen) == (bounds, np.diff(bounds).max())
        assert batch.sequence_index.tolist() == owners + [-1] * batch.pad


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "int32"])
def test_eos_has_no_label_in_any_dtype(dtype):
    data, label = next(TokenIter([[1, EOS], [2, 3, EOS]], 4, 1, eos=EOS, dtype=dtype))
    assert (data.dtype, label.tolist()) == (dtype, [[EOS, -100, 3, EOS]])


def test_a_dtype_never_changes_a_token():
    batch = next(TokenIter(DOCUMENTS, 4, 2, dtype="uint8"))
    assert [array.dtype for array in batch] == [np.uint8, np.int64]
    with pytest.raises(ValueError, match="300"):
        next(TokenIter([[1, 300, 2]], 2, 1, dtype="uint8"))


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        ("train.bin", {}, "open_dataset"),
        ([[1, 2]], {}, "take 5 tokens, but there are only 2"),
        (np.ones(9), {}, "must be integers"),
        (np.ones(9, np.uint16), {"eos": 70_000}, "eos"),
        (DOCUMENTS, {"dtype": "float32"}, "must be an integer"),
    ],
)
def test_what_cannot_be_cut_is_refused(tokens, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TokenIter(tokens, 4, 2, **options)
