"""MXNet's RecordIO files, with their indexes and lists."""
