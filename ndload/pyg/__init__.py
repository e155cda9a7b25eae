"""Replacements for PyG's neighbour loaders. This needs the `pyg` extra."""

from ndload._base.extras import require

require("torch_geometric", "pyg")

from ndload.pyg.loaders import LinkNeighborLoader, NeighborLoader  # noqa: E402

__all__ = ["LinkNeighborLoader", "NeighborLoader"]
