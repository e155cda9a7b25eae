"""The kernels of `ndload.arrays`."""
