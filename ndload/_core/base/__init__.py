"""Memory, random numbers and compiler-specific code, for all the kernels."""
