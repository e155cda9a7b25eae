"""Batches, the plans that order them, the engine that loads them, and each iterator."""
