"""Graphs in CSR form: reading them, sampling them, and their iterators."""
