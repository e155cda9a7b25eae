"""Graphs in CSR form, and the ways to sample them."""
