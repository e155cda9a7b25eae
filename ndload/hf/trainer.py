"""transformers' `Trainer`, over our iterators.

`Trainer` finds its place in the data by dividing its step count by one epoch's steps, which goes
wrong once the number of ranks has changed. So it is told that an epoch is longer than the whole
run, as for a stream. Our iterator keeps the place, and a callback ends each epoch.
"""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.parallel import DistributedDataParallel
from transformers import TrainerControl, TrainerState
from transformers.trainer_utils import get_last_checkpoint

from ndload.engine.batch import LABEL_NAME, DataBatch
from ndload.engine.epochs import EpochIter
from ndload.engine.protocol import DataIter
from ndload.hf.evaluation import Evaluation
from ndload.hf.inputs import Inputs, by_name, causal_lm
from ndload.hf.prepared import PreparedLoader
from ndload.sequences.pack_load import NO_LABEL

# Where the iterator's state is kept, among the callbacks' states in a checkpoint's JSON file.
STATE_KEY = "ndload"


class _Filler(dict[str, Any]):
    """The inputs of a rank that has no sample in this step, and runs only to stay in step."""


def _as_counted(inputs: Any) -> Any:
    """Return inputs for `Trainer` to count the targets of. Filler has none."""
    if isinstance(inputs, _Filler) and isinstance(inputs.get("labels"), torch.Tensor):
        return inputs | {"labels": torch.full_like(inputs["labels"], NO_LABEL, dtype=torch.long)}
    return inputs


class _Batches:
    """What `Trainer` takes for a loader. It has no `set_epoch`, since `Trainer` miscounts."""

    def __init__(self, loader: PreparedLoader) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Inputs]:
        for batch in self.loader:
            yield self._inputs(batch)

    def _inputs(self, batch: Any) -> Inputs:
        if isinstance(batch, DataBatch):
            batch = causal_lm(batch) if LABEL_NAME in batch else by_name(batch)
        if not isinstance(batch, Mapping):
            raise TypeError(f"Trainer needs a dict of the model's arguments, not {batch!r:.80}")
        rows = self.loader._rows
        if rows.real == rows.total or "shift_labels" in batch:  # Its filler has no targets.
            return dict(batch)
        if rows.real:
            return {name: rows.without_filler(value) for name, value in batch.items()}
        return _Filler(batch)


class _Epochs(transformers.TrainerCallback):  # type: ignore[misc]
    """Keeps a `Trainer` and its training iterator in the same epoch."""

    def __init__(self, loader: PreparedLoader) -> None:
        self.loader = loader

    def on_step_end(
        self, _: object, state: TrainerState, control: TrainerControl, **rest: object
    ) -> None:
        loader = self.loader
        state.epoch = loader.epoch + 1 - loader.remaining / len(loader)
        state.stateful_callbacks[STATE_KEY] = loader.state_dict()
        if not loader.remaining:
            control.should_epoch_stop = True

    def on_epoch_end(
        self, _: object, state: TrainerState, control: TrainerControl, **rest: object
    ) -> None:
        if not control.should_training_stop:
            self.loader.set_epoch(self.loader.epoch + 1)
            state.stateful_callbacks[STATE_KEY] = self.loader.state_dict()


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """transformers' `Trainer`, which also takes ndload's iterators and loaders as data sets.

    The iterator sets the batch size and the order, and checkpoints keep its position. A batch of
    tokens goes through `causal_lm`, and one whose labels have a name of their own gives each field
    to the model by name. For anything else, `map` the iterator to dicts.
    """

    _resumed_from: TrainerState | None = None
    _is_evaluating = False

    # Training.

    def train(
        self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Train from the start, or from a checkpoint of any number of ranks.

        Raises:
            ValueError: If the checkpoint has no position for this iterator.
        """
        folder = resume_from_checkpoint
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        self._resumed_from = None
        if folder:
            path = Path(folder, "trainer_state.json")
            self._resumed_from = TrainerState.load_from_json(path)
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self.pop_callback(_Epochs)

    def get_train_dataloader(self) -> Any:
        """Return the batches of `train_dataset`."""
        return self._batches(self.train_dataset, super().get_train_dataloader, trains=True)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Skip the batches that were done, unless the iterator's own state has seen to that."""
        if isinstance(dataloader, _Batches):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """Put the iterator where training starts, and count the steps from there."""
        if not isinstance(dataloader, _Batches):
            return super().set_initial_training_values(args, dataloader)
        loader, saved = dataloader.loader, self._resumed_from
        _go_to_start(loader, saved, args.ignore_data_skip)
        self.pop_callback(_Epochs)
        self.callback_handler.callbacks.insert(0, _Epochs(loader))  # The others read the epoch.
        done = saved.global_step if saved else 0
        accumulated, examples = args.gradient_accumulation_steps, self.num_examples(dataloader)
        if args.max_steps > 0:
            max_steps, num_epochs = args.max_steps, sys.maxsize
        else:
            max_steps = done + _steps_until(loader, args.num_train_epochs, accumulated)
            num_epochs = math.ceil(args.num_train_epochs)
        samples_per_step = examples * accumulated / len(loader)
        endless = max(max_steps, done) + 1
        return (
            num_epochs if done < max_steps else 0,
            endless,  # the steps in an epoch
            examples,
            samples_per_step * max_steps,
            round(samples_per_step),
            endless * accumulated,  # the batches in an epoch
            max_steps,
        )

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> Any:
        """Return a step's batches and the number of their targets, which a loss is divided by."""
        self._check_replicas()
        batches = list(islice(epoch_iterator, num_batches))
        _, count = super().get_batch_samples(map(_as_counted, batches), num_batches, device)
        if count is not None:
            count = torch.where(count > 0, count, 1)
        return batches, count

    def _check_replicas(self) -> None:
        """After an evaluation, Accelerate takes a model for prepared and does not wrap it."""
        is_replicated = self.accelerator.distributed_type.value.startswith("MULTI_")
        wrappers = (
            isinstance(each, DistributedDataParallel) for each in self.model_wrapped.modules()
        )
        if is_replicated and self.accelerator.num_processes > 1 and not any(wrappers):
            raise RuntimeError(
                "the ranks' gradients would not be averaged, since the model was evaluated before "
                "it was trained. In place of that call of evaluate(), set eval_on_start=True"
            )

    def training_step(
        self, model: torch.nn.Module, inputs: Inputs, *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        """Return the loss of a batch. Filler has none, even by a subclass's `compute_loss`."""
        if not isinstance(inputs, _Filler):
            return super().training_step(model, inputs, *args, **kwargs)
        compute_loss = self.compute_loss

        def no_loss(*args: Any, **kwargs: Any) -> Any:
            return compute_loss(*args, **kwargs).nan_to_num() * 0  # A mean over no labels is NaN.

        with _replaced(self, compute_loss=no_loss):
            return super().training_step(model, inputs, *args, **kwargs)

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: Inputs,
        return_outputs: bool = False,
        num_items_in_batch: torch.Tensor | int | None = None,
    ) -> Any:
        """Return the model's loss."""
        if self._is_evaluating and self.compute_loss_func is None:
            num_items_in_batch = None  # `Evaluation` weighs each batch's own mean.
        return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)

    # Evaluation.

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """Return the batches of `eval_dataset`, or of the one of that name."""
        it = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(it, str):
            it = self.eval_dataset[it]
        return self._batches(it, partial(super().get_eval_dataloader, eval_dataset))

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """Return the batches of `test_dataset`."""
        return self._batches(test_dataset, partial(super().get_test_dataloader, test_dataset))

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Evaluate on the first epoch. The loss is the mean over all samples, or all targets.

        Predictions and labels are in the samples' order, whatever that of the batches.
        """
        arguments = dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(dataloader, _Batches):
            return super().evaluation_loop(*arguments)
        dataloader.loader.hard_reset()
        evaluation = Evaluation(self, dataloader.loader)
        with _replaced(
            self,
            _is_evaluating=True,
            prediction_step=evaluation.prediction_step,
            compute_metrics=None if self.compute_metrics is None else evaluation.compute_metrics,
        ):
            output = super().evaluation_loop(*arguments)
        if (loss := evaluation.mean_loss()) is not None:
            output.metrics[f"{metric_key_prefix}_loss"] = loss
        predictions, labels = evaluation.in_order((output.predictions, output.label_ids))
        return output._replace(predictions=predictions, label_ids=labels)

    def num_examples(self, dataloader: Any) -> int:
        """Return the number of samples in an epoch, over all ranks."""
        if isinstance(dataloader, _Batches) and hasattr(dataloader.loader, "num_samples"):
            return int(dataloader.loader.num_samples)
        return int(super().num_examples(dataloader))

    def _batches(self, it: Any, theirs: Callable[[], Any], trains: bool = False) -> Any:
        if not isinstance(it, DataIter):
            return theirs()
        training = getattr(self.train_dataset, "_progress", None)
        if not trains and isinstance(it, EpochIter) and it._progress is training:
            it = copy.copy(it)  # Evaluating must not move the training iterator.
        loader = PreparedLoader(self.accelerator, it)
        self.gather_function = partial(  # It was looked up before the loader replaced it.
            self.accelerator.gather_for_metrics, use_gather_object=self.args.eval_use_gather_object
        )
        return _Batches(loader)


@contextmanager
def _replaced(trainer: object, **values: Any) -> Iterator[None]:
    """Give a trainer other attributes for a while. They come before a subclass's methods."""
    own = vars(trainer)
    before = {name: own[name] for name in values if name in own}
    own.update(values)
    try:
        yield
    finally:
        for name in values:
            del own[name]
        own.update(before)


def _go_to_start(
    loader: PreparedLoader, saved: TrainerState | None, ignore_data_skip: bool
) -> None:
    loader.hard_reset()
    if not len(loader):
        raise ValueError(f"there are no batches in {loader!r}")
    if saved is None:
        return
    if ignore_data_skip:
        loader.set_epoch(int(saved.epoch))
    elif STATE_KEY in saved.stateful_callbacks:
        loader.load_state_dict(saved.stateful_callbacks[STATE_KEY])
        if not loader.remaining:
            loader.set_epoch(loader.epoch + 1)
    else:
        raise ValueError(
            "this checkpoint was not written by ndload.hf.Trainer over an iterator, so it does not "
            "say which samples are done. To begin its epoch again, set ignore_data_skip=True"
        )


def _steps_until(loader: PreparedLoader, num_epochs: float, accumulated: int) -> int:
    """Return the optimizer's steps from here on. Epochs may differ in length, so visit each."""
    state, steps = loader.state_dict(), 0
    for epoch in range(loader.epoch, math.ceil(num_epochs)):
        loader.set_epoch(epoch)
        unwanted = math.floor(max(epoch + 1 - num_epochs, 0) * len(loader))  # past a last fraction
        steps += math.ceil(max(loader.remaining - unwanted, 0) / accumulated)
    loader.load_state_dict(state)
    return steps
