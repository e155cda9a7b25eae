"""The kernels of `ndload.text`."""
