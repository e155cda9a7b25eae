"""Batches of sequences, bucketed or packed."""
