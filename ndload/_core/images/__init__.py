"""The kernels of `ndload.images`."""
