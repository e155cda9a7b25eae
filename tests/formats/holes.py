"""Huge files that take almost no disk."""

import os

import numpy as np

import ndload


class _SkipsZeros:
    def __init__(self, file):
        self.file = file

    def write(self, data):
        if len(data) >= 4096 and not np.frombuffer(data, np.uint8).max():
            self.file.seek(len(data), os.SEEK_CUR)
        else:
            self.file.write(data)


def save_with_holes(path, arrays):
    """Save as usual, but leave holes in the file where it has long runs of zeros."""
    with open(path, "wb") as file:
        ndload.save(_SkipsZeros(file), arrays)
        file.truncate()
