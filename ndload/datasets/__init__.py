"""Data sets that are read where they are stored."""
