"""Training under Hugging Face's Accelerate and `Trainer`. This needs the `hf` extra."""

from ndload._base.extras import require

require("torch", "hf")
# Our Trainer overrides methods that older releases may lack, and would then lose its place.
require("accelerate", "hf", at_least=(1, 16))
require("transformers", "hf", at_least=(5, 27))

from ndload.hf.inputs import causal_lm  # noqa: E402
from ndload.hf.prepared import PreparedLoader, prepare  # noqa: E402
from ndload.hf.trainer import Trainer  # noqa: E402

__all__ = ["PreparedLoader", "Trainer", "causal_lm", "prepare"]
