"""Data sets behind URLs, which are fetched in pieces into a cache of limited size."""
