"""Megatron's .idx files. The sequences of one that is accepted must be the whole of its .bin."""

from pathlib import Path

import numpy as np

from ndload import open_dataset

GOLDEN = Path(__file__).parent.parent / "golden" / "tokens"


def seeds():
    return [(GOLDEN / "int32.idx").read_bytes()]


def run(data, path):
    stored = (GOLDEN / "int32.bin").read_bytes()
    if not path.with_suffix(".bin").exists():
        path.with_suffix(".bin").write_bytes(stored)
    path.with_suffix(".idx").unlink(missing_ok=True)
    path.with_suffix(".idx").write_bytes(data)
    tokens = open_dataset(path.with_suffix(".bin"))["tokens"]
    assert tokens.take(np.arange(len(tokens))).values.tobytes() == stored
