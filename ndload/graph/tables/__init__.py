"""Graphs and their features from tables. This is imported on use, since it needs PyArrow."""

from ndload._base.extras import require

require("pyarrow", "arrow")
