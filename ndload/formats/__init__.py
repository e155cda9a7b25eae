"""Bytes to arrays and back: one module for each file format, and the plumbing they share."""
