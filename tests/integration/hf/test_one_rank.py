import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState

import ndload
import ndload.hf
from ndload.engine import unprepared
from tests.integration.hf.models import (
    Regression,
    arguments,
    conversations,
    language_model,
    numbered,
)

COUNT = 26  # seven batches of up to four


@pytest.fixture(autouse=True)
def forget_the_accelerator():
    yield
    AcceleratorState._reset_state(True)
    GradientState._reset_state()


def arrays(batch_size=4, **options):
    return ndload.NDArrayIter(*numbered(COUNT), batch_size, shuffle=True, **options)


def data_loader():
    data, label = numbered(COUNT)
    rows = [{"x": x, "labels": y} for x, y in zip(data["x"], label["labels"], strict=True)]
    return ndload.torch.DataLoader(rows, 4, shuffle=True, seed=0)


def as_dict(batch):
    return {"x": batch["x"], "labels": batch["labels"]}


KINDS = {
    "iterator": arrays,
    "padded": lambda: arrays(last_batch_handle="pad"),
    "mapped on threads": lambda: arrays(last_batch_handle="pad", num_threads=2).map(as_dict),
    "prefetched": lambda: ndload.torch.Loader(ndload.PrefetchingIter(arrays())).map(as_dict),
    "DataLoader": data_loader,
}


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


def test_accumulation_steps_at_the_last_batch_and_metrics_have_no_filler(make):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    loader = ndload.hf.prepare(accelerator, make())
    for _ in range(2):
        steps, labels, names = [], [], []
        for batch in loader:
            with accelerator.accumulate():
                steps.append(accelerator.sync_gradients)
            labels += accelerator.gather_for_metrics(batch["labels"]).tolist()
            names += accelerator.gather_for_metrics(list(map(str, batch["labels"].tolist())))
        assert np.flatnonzero(steps).tolist() == [2, 5, 6]
        assert sorted(labels) == list(range(COUNT)) and names == list(map(str, labels))


@pytest.mark.parametrize(("saved_at", "stepped"), [(1, 0), (3, 3), (5, 3), (7, 7), (8, 7)])
def test_a_checkpoint_resumes_after_the_last_step(tmp_path, make, saved_at, stepped):
    def run(resume):
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
        loader, seen = ndload.hf.prepare(accelerator, make()), []
        if resume:
            accelerator.load_state(tmp_path)
        for _ in range(loader.epoch, 2):
            for batch in loader:
                with accelerator.accumulate():
                    seen.append((batch["labels"].tolist(), accelerator.sync_gradients))
                if len(seen) == saved_at and not resume:
                    accelerator.save_state(tmp_path)
        return seen

    assert run(resume=False)[stepped:] == run(resume=True)


def train(folder, it, resume=None, **options):
    trainer = ndload.hf.Trainer(Regression(), arguments(folder, **options), train_dataset=it)
    trainer.train(resume)
    return trainer


@pytest.mark.parametrize("strategy", ["steps", "epoch"])
def test_the_trainer_resumes_exactly_from_every_checkpoint(tmp_path, make, strategy):
    options = {"gradient_accumulation_steps": 3, "num_train_epochs": 2}
    whole = train(tmp_path, make(), save_strategy=strategy, save_steps=1, **options)
    seen = whole.model.seen
    assert sorted(seen[:COUNT]) == sorted(seen[COUNT:]) == list(range(COUNT))
    assert seen[:COUNT] != seen[COUNT:] and (whole.state.global_step, whole.state.epoch) == (6, 2)
    for step, done in enumerate([12, 24, 26, 38, 50, 52], 1):
        if strategy == "steps" or step % 3 == 0:
            resumed = train(tmp_path / "again", make(), f"{tmp_path}/checkpoint-{step}", **options)
            assert resumed.model.seen == seen[done:]
            assert torch.equal(resumed.model.linear.weight, whole.model.linear.weight)


def test_the_trainer_resumes_exactly_beside_an_evaluation_that_has_no_seed(tmp_path):
    def noisy(rows):
        batch = torch.utils.data.default_collate(rows)
        return batch | {"labels": batch["labels"] + torch.rand(len(rows))}

    def run(resume):
        model = Regression()
        torch.manual_seed(1 if resume else 2)  # Until the trainer sets its own, any seed may hold.
        data = ndload.torch.DataLoader(data_loader().dataset, 13, collate_fn=noisy)
        options = {"eval_strategy": "epoch", "save_strategy": "epoch"}
        trainer = ndload.hf.Trainer(model, arguments(tmp_path, **options), None, arrays(13), data)
        trainer.train(resume)
        return model.linear.weight.tolist(), trainer.evaluate()["eval_loss"]

    assert run(None) == run(f"{tmp_path}/checkpoint-2")


@pytest.mark.parametrize("batch_size", [2, 9])
def test_the_trainer_resumes_with_another_batch_size(tmp_path, batch_size):
    first = train(tmp_path, arrays(), max_steps=9, save_strategy="steps").model.seen
    rest = train(tmp_path, arrays(batch_size), True, num_train_epochs=3).model.seen
    assert first + rest == train(tmp_path, arrays(), num_train_epochs=3).model.seen


@pytest.mark.parametrize("strategy", ["steps", "epoch"])
def test_evaluating_on_the_training_iterator_does_not_move_it(tmp_path, make, strategy):
    it, settings = make(), arguments(tmp_path, eval_strategy=strategy, eval_steps=4)
    trainer = ndload.hf.Trainer(Regression(), settings, train_dataset=it, eval_dataset=it)
    trainer.train()
    assert trainer.model.seen == train(tmp_path, make()).model.seen


def test_the_trainer_follows_epochs_of_other_lengths(tmp_path):
    seen = train(tmp_path, arrays(last_batch_handle="roll_over"), num_train_epochs=2).model.seen
    assert sorted(seen) == sorted(2 * list(range(COUNT)))
    assert train(tmp_path, arrays(), num_train_epochs=1.5).state.global_step == 7 + 4


def test_a_checkpoint_without_a_position_is_refused(tmp_path):
    train(tmp_path, data_loader().dataset, max_steps=2, save_strategy="steps")
    with pytest.raises(ValueError, match="set ignore_data_skip=True"):
        train(tmp_path, arrays(), True)
    again = train(tmp_path, arrays(), True, ignore_data_skip=True, num_train_epochs=1)
    assert sorted(again.model.seen) == list(range(COUNT))


@pytest.mark.parametrize("padded_already", [False, True])
def test_padded_fields_reach_a_classifier_by_name(tmp_path, padded_already):
    tokens, _ = conversations(10)
    labels = np.arange(10, dtype=np.int32) % 2
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(num_hidden_layers=1, initializer_range=1.0, **sizes)
    model = transformers.BertForSequenceClassification(config).eval()
    singly = torch.cat([model(torch.tensor(each)[None]).logits for each in tokens])
    fields = {"input_ids": [each.astype(np.uint16) for each in tokens]}
    if padded_already:
        fields = {"input_ids": [np.pad(each, (0, 3)) for each in tokens]}
        fields["attention_mask"] = [np.sign(each) for each in fields["input_ids"]]
    it = ndload.BucketIter(fields, {"labels": labels}, 4, buckets=2)
    trainer = ndload.hf.Trainer(model, arguments(tmp_path))
    predictions, their_labels, _ = trainer.predict(it)
    assert predictions == pytest.approx(singly.detach().numpy(), abs=1e-4)
    assert their_labels.tolist() == labels.tolist()
    loss = trainer.evaluate(it)["eval_loss"]
    expected = torch.nn.functional.cross_entropy(singly, torch.tensor(labels).long())
    assert loss == pytest.approx(expected.item(), rel=1e-4)


class WithOwnStep(ndload.hf.Trainer):
    """Like `Seq2SeqTrainer` when it generates, it does not call the method that it overrides."""

    def prediction_step(self, model, inputs, *_, **__):
        return inputs["labels"].mean(), (inputs["x"], -inputs["labels"]), inputs["labels"]


def evaluate(folder, it, **options):
    """Return the loss, and all that `compute_metrics` was given."""
    given, settings = [], arguments(folder, include_for_metrics=["loss", "inputs"], **options)
    model = Regression()
    model.main_input_name = "x"

    def note(predicted, compute_result=True):
        given.append(predicted)
        return {}

    trainer = WithOwnStep(model, settings, compute_metrics=note)
    return trainer.evaluate(it)["eval_loss"], given


def test_metrics_get_a_row_for_each_sample_in_order(tmp_path, make):
    loss, (given,) = evaluate(tmp_path, make())
    x, labels = (each.popitem()[1] for each in numbered(COUNT))
    np.testing.assert_equal(given[0], (x, -labels))
    np.testing.assert_equal((given.label_ids, given.inputs), (labels, x))
    assert loss == pytest.approx(labels.mean())
    assert len(given.losses) == COUNT
    first = np.asarray(next(make())["labels"])
    assert given.losses[first.astype(int)] == pytest.approx(first.mean())


@pytest.mark.parametrize(
    "option", [{"batch_eval_metrics": True}, {"eval_do_concat_batches": False}]
)
def test_metrics_by_batch_get_a_loss_for_each_sample(tmp_path, option):
    _, given = evaluate(tmp_path, arrays(), **option)
    found = [(each.label_ids, each.losses) for each in given]
    if "eval_do_concat_batches" in option:
        found = zip(*found[0], strict=True)
    for (labels, losses), batch in zip(found, arrays(), strict=True):
        assert labels.tolist() == batch["labels"].tolist()
        assert losses.tolist() == [batch["labels"].mean()] * len(labels)


def test_a_mixture_is_predicted_in_the_order_of_its_rows(tmp_path):
    def mixture():
        return ndload.MixIter({"a": arrays(), "b": arrays(seed=1)}, {"a": 1, "b": 1}, 8)

    found = ndload.hf.Trainer(Regression(), arguments(tmp_path)).predict(mixture()).label_ids
    assert found.tolist() == [label for batch in mixture() for label in batch["labels"]]


def test_a_batch_without_targets_leaves_the_evaluated_loss_finite(tmp_path):
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 8}
    model = transformers.BertForMaskedLM(transformers.BertConfig(num_hidden_layers=1, **sizes))
    rows = [{"input_ids": np.array([1, 2]), "labels": np.array([-100, y])} for y in (3, -100, 4)]
    settings = arguments(tmp_path, per_device_eval_batch_size=1)
    theirs = transformers.Trainer(model, settings).evaluate(rows)
    ours = ndload.hf.Trainer(model, settings).evaluate(ndload.torch.DataLoader(rows))
    assert ours["eval_loss"] == pytest.approx(theirs["eval_loss"])


def test_a_step_without_targets_leaves_the_model_as_it_was(tmp_path):
    model, it = language_model(), ndload.PackedIter([[1, 2]], 4, 1, loss_mask=[[0, 0]])
    settings = arguments(tmp_path, logging_nan_inf_filter=False)
    assert ndload.hf.Trainer(model, settings, train_dataset=it).train().training_loss == 0
    assert all(map(torch.equal, model.parameters(), language_model().parameters()))


def test_a_model_that_would_mix_packed_sequences_is_refused(tmp_path):
    model, it = language_model("bloom", "eager"), ndload.PackedIter([[1, 2], [3, 4]], 4, 1)
    with pytest.raises(ValueError, match="would see each other"):
        ndload.hf.Trainer(model, arguments(tmp_path), train_dataset=it).train()


def test_plain_accelerate_and_trainer_say_what_to_write(tmp_path, make):
    class WithLoaders(transformers.Trainer):
        def get_train_dataloader(self):
            return make()

        def get_eval_dataloader(self, _):
            return make()

    settings = arguments(tmp_path)  # First, since it resets every Accelerator.
    accelerator, model = Accelerator(cpu=True), Regression()
    for misuse in (
        lambda: accelerator.prepare(model, make()),
        lambda: accelerator.prepare_data_loader(make()),
        lambda: accelerator.skip_first_batches(ndload.hf.prepare(accelerator, make()), 1),
        lambda: transformers.Trainer(model, settings, train_dataset=make()).train(),
        lambda: transformers.Trainer(model, settings).evaluate(make()),
        lambda: WithLoaders(model, settings).train(),
        lambda: WithLoaders(model, settings).evaluate(),
    ):
        with pytest.raises(TypeError, match=r"ndload\.hf\.Trainer"):
            misuse()
    assert not model.seen


@pytest.mark.parametrize(
    "code",
    [
        "it = ndload.NDArrayIter([1]); import accelerate as a; list(a.Accelerator().prepare(it))",
        "import accelerate; accelerate.Accelerator().prepare(ndload.NDArrayIter([1]))",
    ],
)
def test_the_order_of_imports_lets_no_iterator_past(code):
    command = [sys.executable, "-c", f"import ndload; {code}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "Write loader = ndload.hf.prepare" in result.stderr


def test_an_accelerate_that_lacks_a_checked_method_is_refused(monkeypatch):
    monkeypatch.setattr(unprepared, "_guarded", set())
    monkeypatch.setattr(unprepared, "_missing", [])
    monkeypatch.setattr(unprepared, "METHODS", {("accelerate", "Accelerator"): ["_renamed"]})
    assert len(list(arrays())) == 7  # Only importing it does no harm.
    Accelerator(cpu=True)
    with pytest.raises(RuntimeError, match=r"there is no accelerate\.Accelerator\._renamed"):
        list(arrays())


def test_batches_that_hide_their_filler_are_refused():
    accelerator = Accelerator(cpu=True)
    for it in (ndload.BucketSampler([1, 2], 2), ndload.PrefetchingIter(arrays().map(as_dict))):
        with pytest.raises(TypeError, match="which rows are filler"):
            list(ndload.hf.prepare(accelerator, it))


def test_the_example_learns_answers_and_not_prompts(tmp_path):
    script = Path(__file__).parents[3] / "examples" / "fine_tune.py"
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # More only slow so small a model.
    printed = subprocess.check_output([sys.executable, script, tmp_path], env=one_thread, text=True)
    figures = dict(line.split(": ") for line in printed.splitlines()[-3:])
    assert float(figures["right answers"].rstrip("%")) > 95
    assert float(figures["loss on answers"]) < 0.1
    # Guessing gives about 2.3, and any training on the prompts would come near that.
    assert float(figures["loss on prompts"]) > 4
