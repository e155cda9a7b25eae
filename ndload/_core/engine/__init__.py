"""The kernels of `ndload.engine`."""
