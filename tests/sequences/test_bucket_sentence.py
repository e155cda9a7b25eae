import gzip
import json

import numpy as np
import pytest

from ndload import BucketSentenceIter, DataDesc, Ragged, encode_sentences
from ndload.testing import check_iterator

SENTENCES = [list(range(i, i + i % 9)) for i in range(50)]


def rows_of(batches, layout):
    """Return the sorted (bucket, data, label) rows of (bucket, data, label) batches."""
    turn = np.transpose if layout == "TN" else np.asarray
    return sorted(
        (key, *row)
        for key, data, label in batches
        for row in zip(turn(data).tolist(), turn(label).tolist(), strict=True)
    )


def test_rows_match_mxnet(golden):
    for case in json.loads((golden / "traces" / "bucket_sentence_iter.json").read_text()):
        it = BucketSentenceIter(case["sentences"], **case["args"])
        ours = rows_of([(batch.bucket_key, *batch) for batch in it], it.layout)
        theirs = [(b["bucket_key"], *b["data"], *b["label"]) for b in case["epochs"][0]]
        theirs = rows_of(theirs, it.layout)
        assert len(ours) == len(case["sentences"]) == len(theirs) + case["sentences_lost_per_epoch"]
        if "buckets" in case["args"] or not case["sentences_lost_per_epoch"]:
            assert all(row in ours for row in theirs)
            assert it.buckets == case["buckets"]
            assert it.default_bucket_key == case["default_bucket_key"]


@pytest.mark.parametrize("layout", ["NT", "TN"])
def test_promises(layout):
    states = [("h", (4, 3)), ("c", (2, 4, 3))]
    check_iterator(
        lambda **o: BucketSentenceIter(SENTENCES, 4, layout=layout, init_states=states, **o)
    )


def test_labels_are_the_next_tokens():
    it = BucketSentenceIter(
        [[5, 6, 7, 8], [9], []], 4, [3], too_long="truncate", shuffle=False, last_batch_handle="pad"
    )
    batch = next(it)
    assert batch["data"].tolist() == [[5, 6, 7], [9, -1, -1], [-1] * 3, [-1] * 3]
    assert batch["softmax_label"].tolist() == [[6, 7, -1]] + [[-1] * 3] * 3
    assert (batch.masks["softmax_label"] == (batch["softmax_label"] != -1)).all()


def test_remainders_long_and_empty_sentences_are_served():
    for lengths, buckets in [([1, 1, 1, 3], [1, 3]), ([2, 2, 1, 3], None), ([0, 0, 1, 1], [])]:
        it = BucketSentenceIter([[7] * length for length in lengths], 2, buckets)
        assert sorted(i for batch in it for i in batch.index) == [0, 1, 2, 3]


@pytest.mark.parametrize("convert", [list, Ragged.from_list])
def test_ids_are_exact(convert):
    for dtype, expected in [(None, np.int64), ("int32", np.int32), (float, np.float64)]:
        it = BucketSentenceIter(convert([[16777217, 2]]), 1, [3], dtype=dtype)
        data, label = next(it)
        assert (data.tolist(), label.tolist()) == ([[16777217, 2, -1]], [[2, -1, -1]])
        assert data.dtype == label.dtype == it.provide_data[0].dtype == expected
    for dtype in ("float32", "int16"):
        with pytest.raises(ValueError, match=r"is 16777217, which .* cannot hold"):
            BucketSentenceIter(convert([[16777217, 2]]), 1, dtype=dtype)


@pytest.mark.parametrize("layout", ["NT", "TN"])
@pytest.mark.parametrize("token", [2**16 - 1, 2**16, 2**31 - 1, 2**31, -5])
def test_tokens_of_any_size_come_back(token, layout):
    batch = next(BucketSentenceIter([[1, token], [2]], 2, layout=layout, shuffle=False))
    assert rows_of([(2, *batch)], layout) == [(2, [1, token], [token, -1]), (2, [2, -1], [-1, -1])]
    assert batch["data"].dtype == np.int64


def test_unsigned_tokens_widen_only_for_a_negative_label():
    tokens = [np.array([65535, 1], np.uint16)]
    assert next(BucketSentenceIter(tokens, 1, [3]))["data"].tolist() == [[65535, 1, -1]]
    assert next(BucketSentenceIter(tokens, 1, invalid_label=0))["data"].dtype == np.uint16


def test_init_states_follow_the_rows():
    states = [("h", (2, 5)), DataDesc("c", (3, 2, 2), np.float16, "LCN"), ("fixed", (7,))]
    it = BucketSentenceIter([[1], [2], [3]], 2, init_states=states, shuffle=False)
    assert [desc.shape for desc in it.provide_data] == [(2, 1), (2, 5), (3, 2, 2), (7,)]
    _, last = it
    assert [array.shape for array in last.data] == [(1, 1), (1, 5), (3, 2, 1), (7,)]
    assert last["c"].dtype == np.float16 and not last["h"].any()
    with pytest.raises(ValueError, match="distinct names"):
        BucketSentenceIter([[1]], 2, init_states=[("data", (2, 5))])


def test_real_text_comes_back_whole(real_data):
    with gzip.open(real_data / "text" / "tinyshakespeare.txt.gz", "rt") as file:
        sentences, _ = encode_sentences(line.split() for line in file)
    it = BucketSentenceIter(sentences, 64)
    found = {
        i: row[row >= 0].tolist() for b in it for i, row in zip(b.index, b["data"], strict=True)
    }
    assert found == dict(enumerate(sentences)) and it.padding_fraction < 0.05


def test_encoding_matches_mxnet(golden):
    for case in json.loads((golden / "traces" / "encode_sentences.json").read_text()):
        encoded, vocab = encode_sentences(case["sentences"], **case["args"])
        assert encoded == case["encoded"] and list(vocab.items()) == list(case["vocab"].items())


def test_unknown_tokens():
    vocab = {"a": 0, "b": 1, "<u>": 2}
    assert encode_sentences([["a", "x", "b", "y"]], vocab, unknown_token="<u>")[0] == [[0, 2, 1, 2]]
    assert vocab == {"a": 0, "b": 1, "<u>": 2}
    assert encode_sentences([["a"]], unknown_token="<u>") == ([[0]], {"\n": -1, "a": 0, "<u>": 1})
    with pytest.raises(ValueError, match="sentence 1 has the token 'x'"):
        encode_sentences([["a"], ["x"]], vocab)
    with pytest.raises(ValueError, match="'<unk>' is not in vocab"):
        encode_sentences([["a"]], vocab, unknown_token="<unk>")
