"""Mixtures: the rows of several iterators, by weight."""
