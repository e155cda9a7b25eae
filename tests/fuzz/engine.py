"""Mutates a target's seeds and feeds them to it."""

import importlib
import random
from pathlib import Path

from ndload import FormatError

TARGETS = sorted(p.stem.removeprefix("target_") for p in Path(__file__).parent.glob("target_*.py"))
# Sizes and counts go wrong at these values.
EDGES = [0, 1, 2, 3, 12, 13, 32, 33, 255, -1, -2]
EDGES += [2**bits + step for bits in (16, 29, 31, 32, 61, 62, 63) for step in (-1, 0, 1)]


def mutate(rng, seeds, words):
    data = bytearray(rng.choice(seeds))
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        at, span = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 4, 8, 40])
        match rng.randrange(9):
            case 0 | 1 if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case 2 | 3:
                width = rng.choice([4, 8])
                at -= at % rng.choice([1, 4])
                data[at : at + width] = (rng.choice(EDGES) % 256**width).to_bytes(width, "little")
            case 4:
                data[at : at + span] = rng.randbytes(span)
            case 5:
                del data[at : at + rng.choice([span, len(data)])]
            case 6:
                other = rng.choice(seeds)
                start = rng.randrange(len(other) + 1)
                data[at:at] = other[start : start + span] * rng.choice([1, 1, 50])
            case _:
                word = rng.choice(words) if words else str(rng.choice(EDGES)).encode()
                data[at : at + rng.choice([0, len(word)])] = word
    return bytes(data)


def trials(name, seed, path):
    """Yield whether each input was accepted, for ever. After a failure, `path` holds the input."""
    target = importlib.import_module(f"tests.fuzz.target_{name}")
    seeds, words = list(target.seeds()), getattr(target, "WORDS", [])
    allowed = (FormatError, *getattr(target, "ALLOWED", ()))
    rng = random.Random(seed)
    while True:
        data = mutate(rng, seeds, words)
        path.unlink(missing_ok=True)  # Arrays of the last trial may still map the old file.
        path.write_bytes(data)
        try:
            target.run(data, path)
        except allowed:
            yield False
        else:
            yield True
