"""The kernels of `ndload.tables`."""
