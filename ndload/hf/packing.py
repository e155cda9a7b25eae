"""Has language models refuse the batches of `causal_lm` that they would get a wrong loss from.

`model(**causal_lm(batch))` shows us no model, and transformers ignores arguments that a model has
no use for. So the check is put in front of the models' own methods.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from transformers import GenerationMixin, PreTrainedModel

# Other kinds of layer carry a state along a row, or pool its tokens, whatever the positions.
PACKABLE_LAYERS = frozenset(
    ("full_attention", "sliding_attention", "chunked_attention", "indexed_attention", "mlp", "moe")
)
# These types of model take positions only for their embeddings, and not for their attention masks.
EMBED_POSITIONS_ONLY = ("big_bird", "megatron-bert", "openai-gpt", "reformer", "rembert")
# These count positions from one past the padding token.
LATE_POSITIONS = (
    *("camembert", "data2vec-text", "roberta", "roberta-prelayernorm"),
    *("xlm-roberta", "xlm-roberta-xl", "xmod"),
)
# These compare each token's logits with the label in its own place, as encoder-decoders do.
UNSHIFTED = (
    *("bart", "bigbird_pegasus", "blenderbot", "blenderbot-small", "cpmant", "marian", "mbart"),
    *("mvp", "pegasus", "plbart", "prophetnet", "trocr", "whisper", "xlm", "xlnet"),
)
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
        if "shift_labels" in kwargs:
            _check(model, takes_positions, "cu_seq_lens_q" in kwargs)
        return method(model, *args, **kwargs)

    return checked


def _check(model: PreTrainedModel, takes_positions: bool, is_packed: bool) -> None:
    config = getattr(model.config, "text_config", model.config)
    if config.model_type in UNSHIFTED or getattr(config, "is_encoder_decoder", False):
        raise ValueError(
            f"a {type(model).__name__} does not shift its labels, so with causal_lm it would learn "
            "to repeat its input. Give it fields by name, as in "
            "BucketIter({'input_ids': inputs}, {'labels': targets}, batch_size)"
        )
    if is_packed and (
        not takes_positions
        or config.model_type in EMBED_POSITIONS_ONLY + LATE_POSITIONS
        or any(layer not in PACKABLE_LAYERS for layer in getattr(config, "layer_types", None) or ())
    ):
        raise ValueError(
            f"a {type(model).__name__} does not keep sequences apart by position_ids that count "
            "from 0, so those in a packed row would see each other or be out of place. Use "
            "BucketSentenceIter, which gives each a row, or TokenIter without eos"
        )
