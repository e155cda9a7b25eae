"""Replacements for PyG's loaders. This needs the `pyg` extra."""

from ndload._base.extras import require

require("torch_geometric", "pyg")

from ndload.pyg.data_loader import DataLoader  # noqa: E402
from ndload.pyg.loaders import LinkNeighborLoader, NeighborLoader  # noqa: E402

__all__ = ["DataLoader", "LinkNeighborLoader", "NeighborLoader"]
