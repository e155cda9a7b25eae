import numpy as np
import pytest
import torch
import transformers

import ndload
from ndload.hf import causal_lm
from ndload.torch import Loader
from tests.integration.hf.models import WORDS, conversations, language_model, loss_singly

TOKENS, MASKS = conversations(12)


@pytest.fixture(params=["llama eager", "llama sdpa", "gpt2 eager", "gpt2 sdpa"])
def model(request):
    return language_model(*request.param.split())


def assert_loss(model, batch, expected):
    torch.testing.assert_close(model(**causal_lm(batch)).loss, expected)


@pytest.mark.parametrize("ignore_label", [-100, 0])
def test_packed_rows_have_the_loss_of_their_sequences(model, ignore_label):
    options = {"last_batch_handle": "pad", "ignore_label": ignore_label, "dtype": np.uint16}
    assert_loss(
        model, next(ndload.PackedIter(TOKENS, 24, 8, **options)), loss_singly(model, TOKENS)
    )
    labels = [np.where(mask, each, -100) for each, mask in zip(TOKENS, MASKS, strict=True)]
    for targets in ({"loss_mask": MASKS}, {"labels": labels}):
        batch = next(Loader(ndload.PackedIter(TOKENS, 24, 8, **options, **targets)))
        assert_loss(model, batch, loss_singly(model, TOKENS, MASKS))


@pytest.mark.parametrize(("layout", "padding"), [("NT", -1), ("TN", 0)])
def test_padded_sentences_have_the_loss_of_their_sequences(model, layout, padding):
    it = ndload.BucketSentenceIter(TOKENS, 16, 1, padding, layout=layout, last_batch_handle="pad")
    assert_loss(model, next(it), loss_singly(model, TOKENS))


def test_the_labels_alone_give_the_same_loss(model):
    inputs = causal_lm(next(ndload.PackedIter(TOKENS, 24, 8, loss_mask=MASKS)))
    del inputs["shift_labels"], inputs["num_items_in_batch"]
    torch.testing.assert_close(model(**inputs).loss, loss_singly(model, TOKENS, MASKS))


def test_a_segment_changes_no_other(model):
    batch = next(ndload.PackedIter(TOKENS, 24, 8))
    before, changed = model(**causal_lm(batch)).logits, batch.segment_ids == 1
    batch["data"][changed] = (batch["data"][changed] + 1) % WORDS
    differs = (model(**causal_lm(batch)).logits != before).any(-1)
    assert differs.tolist() == changed.tolist()


def test_filler_has_no_loss_and_no_gradient(model):
    batch = next(ndload.PackedIter([[1, 2]], 4, 2, num_parts=2, part_index=1))
    loss = model(**causal_lm(batch)).loss
    loss.backward()
    assert loss == 0 and not any(each.grad.any() for each in model.parameters())


@pytest.mark.parametrize("kind", ["opt", "mistral", "qwen2"])
def test_offsets_and_sliding_windows_go_by_each_sequence(kind):
    model = language_model(kind)
    assert_loss(model, next(ndload.PackedIter(TOKENS, 24, 8)), loss_singly(model, TOKENS))


@pytest.mark.parametrize(
    "kind", ["bloom", "mamba", "lfm2", "openai-gpt", "megatron-bert", "roberta"]
)
def test_a_model_that_would_mix_packed_sequences_raises(kind):
    model = language_model(kind, "eager").eval()
    inputs = causal_lm(next(ndload.PackedIter(TOKENS, 24, 8)))
    for call in model, model.forward:
        with pytest.raises(ValueError, match="Use BucketSentenceIter"):
            call(**inputs)
    assert_loss(model, next(ndload.BucketSentenceIter(TOKENS, 12, 1)), loss_singly(model, TOKENS))


def test_a_model_that_does_not_shift_labels_raises():
    t5 = transformers.T5ForConditionalGeneration(transformers.T5Config(d_model=8, num_layers=1))
    for model in language_model("bart"), language_model("xlm", "eager"), t5:
        with pytest.raises(ValueError, match="does not shift its labels"):
            model(**causal_lm(next(ndload.BucketSentenceIter(TOKENS, 4, 1))))


def test_a_compiled_model_takes_packed_rows():
    model, inputs = language_model(), causal_lm(next(ndload.PackedIter(TOKENS, 24, 8)))
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(**inputs).loss, model(**inputs).loss)


def test_labels_that_are_not_the_next_tokens_are_refused():
    with pytest.raises(ValueError, match=r"PackedIter\(tokens, ..., labels="):
        causal_lm(next(ndload.BucketIter(TOKENS, TOKENS, 12, buckets=1)))
    with pytest.raises(TypeError, match="a label for each token"):
        causal_lm(next(ndload.BucketIter(TOKENS, np.arange(12), 4)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.int32, np.uint32])
def test_batches_suit_an_embedding_and_a_loss_as_they_come(dtype):
    data, label = next(Loader(ndload.PackedIter([each.astype(dtype) for each in TOKENS], 24, 8)))
    logits = torch.nn.functional.embedding(data, torch.zeros(WORDS, WORDS))
    assert torch.nn.functional.cross_entropy(logits.mT, label) == pytest.approx(np.log(WORDS))
