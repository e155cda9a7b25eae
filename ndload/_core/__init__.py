"""Cython kernels on flat buffers. Nothing here imports the rest of ndload."""
