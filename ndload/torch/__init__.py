"""Batches as PyTorch tensors. This needs the `torch` extra."""

from ndload._base.extras import require

require("torch", "torch")

from ndload.torch.data_loader import DataLoader  # noqa: E402
from ndload.torch.loader import Loader  # noqa: E402
from ndload.torch.tensors import TensorBatch  # noqa: E402

__all__ = ["DataLoader", "Loader", "TensorBatch"]
