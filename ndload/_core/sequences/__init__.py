"""The kernels of `ndload.sequences`."""
