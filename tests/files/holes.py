"""Huge files that take almost no disk."""

import io
import os

import numpy as np


class FileWithHoles(io.BufferedWriter):
    """A new file that steps over long runs of zeros in place of writing them."""

    def __init__(self, path):
        super().__init__(io.FileIO(path, "w"))

    def write(self, data):
        if len(data) >= 4096 and not np.frombuffer(data, np.uint8).max():
            self.seek(len(data), os.SEEK_CUR)
            return len(data)
        return super().write(data)
