"""Turns batches into the keyword arguments of transformers models."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from ndload.engine.batch import DataBatch
from ndload.hf.packing import guard_models
from ndload.sequences.pack_load import NO_LABEL
from ndload.torch.tensors import to_tensors

Inputs = dict[str, Any]


def causal_lm(batch: DataBatch) -> Inputs:
    """Return the arguments with which a causal language model learns from a batch.

    The loss of `model(**causal_lm(batch))` is the mean over the batch's targets, as if each
    sequence were run alone, or zero if there are none. A model whose loss would be another raises
    ValueError when it is called: Mamba, BLOOM or RoBERTa on packed rows, and BART on any.

    Args:
        batch: Tokens and their next tokens, as arrays or tensors, from a `PackedIter`, a
            `TokenIter`, a `BucketSentenceIter` or a `MixIter` of such iterators.

    Returns:
        A dict whose tensors are on the batch's device. `labels` line up with `input_ids`, as
        transformers expects, and `shift_labels` with the logits.

    Raises:
        TypeError: If the batch has not one matrix of tokens and one of labels.
        ValueError: If the labels are not the next tokens.

    Examples:
        >>> import ndload
        >>> batch = next(ndload.PackedIter([[7, 8, 9]], 4, 1, loss_mask=[[0, 0, 1]]))
        >>> inputs = causal_lm(batch)
        >>> inputs["input_ids"].tolist(), inputs["labels"].tolist()
        ([[7, 8, 9, 0]], [[-100, -100, 9, -100]])
    """
    guard_models()
    batch = to_tensors(batch)
    tokens, following = _tokens_and_labels(batch)
    is_target = (following >= 0) & (following != getattr(batch, "ignore_label", NO_LABEL))
    is_target &= batch.valid[:, None]
    # With a cache, a model would let a row's segments attend to each other.
    inputs: Inputs = {"use_cache": False}
    if getattr(batch, "position_ids", None) is not None:
        inputs["position_ids"] = batch.position_ids
        # FlashAttention goes by these, and finds them for itself only in a batch of one row.
        inputs["cu_seq_lens_q"] = inputs["cu_seq_lens_k"] = batch.cu_seqlens
        inputs["max_length_q"] = inputs["max_length_k"] = batch.max_seqlen
    else:
        if hasattr(batch, "masks"):
            # Padding follows a row's tokens, which cannot see it, so any real token will do.
            tokens = tokens.where(_by_rows(batch, batch.masks[batch.provide_data[0].name]), 0)
            is_target &= _by_rows(batch, batch.masks[batch.provide_label[0].name])
        if (is_target[:, :-1] & (following[:, :-1] != tokens[:, 1:])).any():
            raise ValueError(
                "each label of this batch should be the token after its own. For labels that "
                "line up with the tokens, use PackedIter(tokens, ..., labels=labels)"
            )
    following = following.where(is_target, NO_LABEL).contiguous()
    labels = torch.nn.functional.pad(following[:, :-1], (1, 0), value=NO_LABEL)
    return {
        "input_ids": tokens,
        "labels": labels,
        "shift_labels": following,  # These include the label of a row's last token.
        "num_items_in_batch": is_target.sum().clamp(min=1),  # The summed loss is divided by it.
        **inputs,
    }


def _tokens_and_labels(batch: DataBatch) -> tuple[torch.Tensor, torch.Tensor]:
    if not isinstance(batch, DataBatch) or not batch.data or len(batch.label) != 1:
        raise TypeError(f"causal_lm takes a batch of tokens and labels, not {batch!r:.200}")
    tokens, label = batch.data[0], batch.label[0]
    if tokens.ndim != 2 or tokens.shape != label.shape:
        raise TypeError(
            f"causal_lm needs a label for each token, unlike {batch!r:.200}. For other tasks, name "
            "the fields as the model does, as in BucketIter({'input_ids': x}, {'labels': y}, 32)"
        )
    return _by_rows(batch, tokens).long(), _by_rows(batch, label).long()


def _by_rows(batch: DataBatch, matrix: torch.Tensor) -> torch.Tensor:
    """Return a matrix of the batch with a row for each sequence, even under the layout "TN"."""
    return matrix.T if batch.provide_data[0].batch_axis == 1 else matrix


def by_name(batch: DataBatch) -> Inputs:
    """Return each tensor under its field's name, with padding marked as transformers marks it."""
    inputs = {desc.name: batch[desc.name] for desc in batch.provide_data + batch.provide_label}
    masks = getattr(batch, "masks", {})
    if "input_ids" in masks:
        inputs["input_ids"] = inputs["input_ids"].long()
        # A tokenizer may have padded the sequences already, as its own mask then says.
        inputs["attention_mask"] = masks["input_ids"].long() * inputs.get("attention_mask", 1)
    if "labels" in inputs and not inputs["labels"].is_floating_point():
        inputs["labels"] = inputs["labels"].long()
        if "labels" in masks:
            inputs["labels"] = inputs["labels"].where(masks["labels"], NO_LABEL)
    return inputs


def count_targets(inputs: Mapping[str, Any]) -> torch.Tensor:
    """Return the number of targets in what `causal_lm` returned, as a tensor."""
    return (inputs["shift_labels"] != NO_LABEL).sum()
