"""Iterators around other iterators."""
