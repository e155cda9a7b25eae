"""The kernels of `ndload.graph`."""
