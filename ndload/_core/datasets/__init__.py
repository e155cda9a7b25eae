"""The kernels of `ndload.datasets`."""
