"""Sets right what `Trainer` gathers in an evaluation, whose batches have any size and order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
import transformers
from accelerate.utils import recursively_apply

from ndload.engine.wrappers.base import Wrapper
from ndload.hf.inputs import Inputs, count_targets
from ndload.hf.prepared import PreparedLoader
from ndload.hf.rows import gather_real
from ndload.mixtures.mix_iter import MixIter
from ndload.torch.seeds import SeededIter


class Evaluation:
    """Stands in for two of a trainer's functions during one loop, even if they are a subclass's."""

    def __init__(self, trainer: transformers.Trainer, loader: PreparedLoader) -> None:
        self._loader, self._args, self._accelerator = loader, trainer.args, trainer.accelerator
        self._step, self._compute_metrics = trainer.prediction_step, trainer.compute_metrics
        self._loss = self._weight = 0.0
        self._samples: list[int] = []  # of all ranks, as are the losses
        self._losses: list[torch.Tensor] = []
        source: Any = loader
        while isinstance(source, Wrapper):
            source = source._inner
        # A mixture's sample numbers are those of several sources, so they give no order.
        self._sorts = self._args.eval_do_concat_batches and not isinstance(source, MixIter)
        if isinstance(source, SeededIter):
            # It follows the seed that `Trainer` set. A resumed run first evaluates at a later step,
            # so that draw must neither depend on the training's generator nor move it.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(torch.initial_seed())
                source._refresh()

    def prediction_step(self, model: Any, inputs: Inputs, *args: Any, **kwargs: Any) -> Any:
        """Return a batch's loss, logits and labels, and note whose they are."""
        rows = self._loader._rows
        weight = int(count_targets(inputs)) if "shift_labels" in inputs else rows.real
        loss, logits, labels = self._step(model, inputs, *args, **kwargs)
        if self._sorts and isinstance(rows.samples, torch.Tensor):
            self._samples += gather_real(rows.samples, self._accelerator, rows).tolist()
        if loss is None:
            return loss, logits, labels
        if "loss" in self._args.include_for_metrics and rows.samples is not None:
            each = loss.float().mean().repeat(rows.total)
            self._losses.append(gather_real(each, self._accelerator, rows))
        mean = loss.float().mean().item()  # It is NaN if a masked model's batch has no target.
        if weight and (math.isfinite(mean) or not self._args.logging_nan_inf_filter):
            self._loss, self._weight = self._loss + weight * mean, self._weight + weight
        return loss, logits, labels

    def compute_metrics(self, given: transformers.EvalPrediction, **kwargs: Any) -> Any:
        """Return the metrics, from one prediction and one loss for each sample."""
        losses = given.losses
        if self._losses and self._args.batch_eval_metrics:
            losses = self._losses[-1]
        elif self._losses:
            losses = [each.cpu().numpy() for each in self._losses]
            losses = np.concatenate(losses) if self._args.eval_do_concat_batches else losses
        fields = given.predictions, given.label_ids, given.inputs, losses
        if not self._args.batch_eval_metrics:
            fields = self.in_order(fields)
        return self._compute_metrics(transformers.EvalPrediction(*fields), **kwargs)

    def in_order(self, gathered: Any) -> Any:
        """Sort every array that has a row for each sample."""
        order = np.argsort(self._samples, kind="stable")
        return recursively_apply(
            lambda rows: rows[order],
            gathered,
            test_type=lambda each: isinstance(each, np.ndarray) and len(each) == len(order),
        )

    def mean_loss(self) -> float | None:
        """Return the mean over all ranks' samples, or targets, if there were any."""
        sums = torch.tensor([self._loss, self._weight], device=self._args.device)
        loss, weight = self._accelerator.reduce(sums, "sum").tolist()
        return loss / weight if weight else None
