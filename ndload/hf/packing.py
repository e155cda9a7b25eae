"""Has language models refuse packed rows whose sequences they would not keep apart.

`model(**causal_lm(batch))` shows us no model, and transformers ignores arguments that a model has
no use for. So the check is put in front of the models' own methods.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from transformers import GenerationMixin, PreTrainedModel

# Layers of these kinds carry a state along a row, whatever the positions.
RECURRENT_LAYERS = ("linear_attention", "conv", "mamba", "hybrid")
# These models take positions only for their embeddings, and not for their attention masks.
EMBED_POSITIONS_ONLY = ("big_bird", "megatron-bert", "openai-gpt", "reformer", "rembert", "xlm")
_guarded: set[type] = set()


def guard_models() -> None:
    """Add the check to each of transformers' language models that has been imported."""
    for kind in set(GenerationMixin.__subclasses__()) - _guarded:
        _guarded.add(kind)
        if kind.__module__.startswith("transformers") and issubclass(kind, PreTrainedModel):
            takes_positions = "position_ids" in inspect.signature(kind.forward).parameters
            # PEFT calls `forward` directly, and Accelerate may have bound the earlier one already.
            for name in "__call__", "forward":
                setattr(kind, name, _checked(getattr(kind, name), takes_positions))


def _checked(method: Callable[..., Any], takes_positions: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def checked(model: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        if "cu_seq_lens_q" in kwargs and "shift_labels" in kwargs:
            config = getattr(model.config, "text_config", model.config)
            layers = getattr(config, "layer_types", None) or ()
            goes_by_positions = takes_positions and config.model_type not in EMBED_POSITIONS_ONLY
            if not goes_by_positions or any(layer in RECURRENT_LAYERS for layer in layers):
                raise ValueError(
                    f"a {type(model).__name__} does not keep sequences apart by position_ids, so "
                    "those in a packed row would see each other. Use BucketSentenceIter, which "
                    "gives each a row, or TokenIter without eos"
                )
        return method(model, *args, **kwargs)

    return checked
