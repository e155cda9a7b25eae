"""What only several ranks can show of `ndload.hf`. Each check is a run, and leaves a file."""

import sys
from pathlib import Path

import job
import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch_job  # noqa: F401
import transformers
from accelerate import Accelerator
from torch.utils.data import DataLoader, IterableDataset

import ndload
import ndload.hf

sys.path.append(str(Path(__file__).parents[1] / "hf"))
import models

TOKENS, MASKS = models.conversations(23)


def packed():
    """Three batches on each rank, of which one is filler, with unlike numbers of targets."""
    it = ndload.PackedIter(TOKENS, 35, 1, loss_mask=MASKS, num_parts="auto")
    assert (it.num_samples, len(it)) == (5, 3)
    return it


def assert_took_one_step_on_all_targets(model, tokens=TOKENS, masks=MASKS):
    alone = models.language_model()
    models.loss_singly(alone, tokens, masks).backward()
    for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs - 0.1 * theirs.grad)


def accelerate_weighs_targets_equally(folder):
    accelerator, model = (
        Accelerator(cpu=True, gradient_accumulation_steps=4),
        models.language_model(),
    )
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
    for inputs in ndload.hf.prepare(accelerator, packed()).causal_lm():
        with accelerator.accumulate(model):
            accelerator.backward(model(**inputs).loss)
            optimizer.step()
            optimizer.zero_grad()
    assert_took_one_step_on_all_targets(model)


def trainer_weighs_targets_equally(folder):
    arguments = models.arguments(folder, gradient_accumulation_steps=4, num_train_epochs=1)
    for it in (packed(), packed().map(ndload.hf.causal_lm)):
        model = models.language_model()
        trainer = ndload.hf.Trainer(model, arguments, train_dataset=it, eval_dataset=packed())
        trainer.train()
        assert_took_one_step_on_all_targets(model)
        expected = models.loss_singly(model, TOKENS, MASKS).item()
        assert trainer.evaluate()["eval_loss"] == pytest.approx(expected)


def training_after_an_evaluation_is_refused(folder):
    arguments = models.arguments(folder, num_train_epochs=1)
    trainer = ndload.hf.Trainer(models.language_model(), arguments, train_dataset=packed())
    trainer.evaluate(packed())
    with pytest.raises(RuntimeError, match="eval_on_start"):
        trainer.train()


def as_lists(given):
    return {"labels": given.label_ids.tolist(), "losses": given.losses.tolist()}


def metrics_have_each_sample_once(folder):
    accelerator = Accelerator(cpu=True)
    for batch_size, handle in [(4, "keep"), (4, "pad"), (1, "keep")]:
        options = {"last_batch_handle": handle, "num_parts": "auto"}
        it = ndload.NDArrayIter(*models.numbered(11), batch_size, **options)
        found = []
        for batch in ndload.hf.prepare(accelerator, it):
            labels, odd = accelerator.gather_for_metrics((batch["labels"], batch.index % 2 > 0))
            assert accelerator.gather_for_metrics(batch.index.tolist()) == labels.tolist()
            assert odd.tolist() == (labels % 2 > 0).tolist()
            found += labels.tolist()
        assert found == list(range(11))

        model = models.Regression().eval()
        alone = model(*(torch.tensor(*each.values()) for each in models.numbered(11)))
        it = ndload.NDArrayIter(*models.numbered(11), batch_size, shuffle=True, **options)
        arguments = models.arguments(folder, include_for_metrics=["loss"])
        result = ndload.hf.Trainer(model, arguments, compute_metrics=as_lists).predict(it)
        assert result.metrics["test_labels"] == list(range(11))
        assert sum(result.metrics["test_losses"]) == pytest.approx(11 * alone["loss"].item())
        assert result.label_ids.tolist() == list(range(11))
        assert result.predictions == pytest.approx(alone["logits"].tolist())
        assert result.metrics["test_loss"] == pytest.approx(alone["loss"].item())


class WithOwnLoss(ndload.hf.Trainer):
    def compute_loss(self, model, inputs, **_):
        return model(**inputs)["loss"]


def a_rank_with_only_filler_adds_no_gradient(folder):
    model, alone = models.Regression(), models.Regression()
    model.dropout.p = alone.dropout.p = 0
    x, labels = np.ones((1, 2), np.float32), np.ones(1, np.float32)
    it = ndload.NDArrayIter({"x": x}, {"labels": labels}, 4, num_parts="auto")
    WithOwnLoss(model, models.arguments(folder, max_steps=1), train_dataset=it).train()
    alone(torch.tensor(x), torch.tensor(labels))["loss"].backward()
    torch.testing.assert_close(
        model.linear.bias, alone.linear.bias - 0.1 * alone.linear.bias.grad / 2
    )


def filler_has_no_targets_and_no_loss(folder):
    arguments = models.arguments(
        folder, gradient_accumulation_steps=4, num_train_epochs=1, logging_nan_inf_filter=False
    )
    tokens = [each for each in TOKENS if len(each) > 1][:3]
    rows = [{"input_ids": each, "labels": each} for each in tokens]
    model, it = models.language_model(), ndload.torch.DataLoader(rows, num_parts="auto")
    ndload.hf.Trainer(model, arguments, train_dataset=it).train()
    assert_took_one_step_on_all_targets(model, tokens, None)

    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(num_hidden_layers=1, num_labels=models.WORDS, **sizes)
    model = transformers.BertForTokenClassification(config)
    it = ndload.BucketIter({"input_ids": tokens}, {"labels": tokens}, 1, num_parts="auto")
    assert ndload.hf.Trainer(model, arguments, train_dataset=it).train().training_loss > 0


def sharding_twice_or_never_is_refused(folder):
    class Stream(IterableDataset):
        def __iter__(self):
            for batch in ndload.NDArrayIter(*models.numbered(8), 1, num_parts="auto"):
                yield {"x": batch["x"][0], "labels": batch["labels"][0]}

    accelerator, model = Accelerator(cpu=True), models.Regression()
    for parts in ("auto", 1):
        sampler = ndload.BucketSampler(range(1, 9), 2, buckets=1, num_parts=parts)
        for given in ({"batch_sampler": sampler}, {"sampler": sampler, "batch_size": None}):
            with pytest.raises(TypeError, match=r"ndload\.torch\.DataLoader"):
                accelerator.prepare(DataLoader(range(8), **given))
    with pytest.raises(ValueError, match=r"num_parts=1, but .* 2 ranks"):
        ndload.hf.prepare(accelerator, ndload.NDArrayIter(np.arange(8), None, 2, num_parts=1))
    with pytest.raises(ValueError, match="num_parts='auto'"):
        list(ndload.hf.prepare(accelerator, ndload.torch.Loader(DataLoader(range(8)))))
    # By default only the first rank would read the stream, and so only that one would raise.
    arguments = models.arguments(
        folder, max_steps=2, accelerator_config={"dispatch_batches": False}
    )
    with pytest.raises(RuntimeError, match=r"ndload\.hf\.Trainer"):
        transformers.Trainer(model, arguments, train_dataset=Stream()).train()
    assert not model.seen


def check(run):
    globals()[run.folder.name](run.folder)
    (run.folder / f"passed{dist.get_rank()}").touch()


job.main(check)
dist.destroy_process_group()
