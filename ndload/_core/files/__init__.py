"""The kernels of `ndload.files`."""
