"""safetensors files, whose header is JSON."""

import numpy as np
import safetensors.numpy

from tests.fuzz.target_ndarray import run

__all__ = ["WORDS", "run", "seeds"]
WORDS = [b"null", b"-1", b"1.0", b"true", b"1e999", b'"F4"', b'"BF16"', b"[", b"{", b"9" * 20]


def seeds():
    arrays = {"a": np.arange(6).reshape(2, 3), "b": np.ones(0, "f2"), "c": np.array(True)}
    return [safetensors.numpy.save(arrays), safetensors.numpy.save(arrays, {"format": "pt"})]
