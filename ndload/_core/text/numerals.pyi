# Other kernels use this module through numerals.pxd. It has no Python names.
