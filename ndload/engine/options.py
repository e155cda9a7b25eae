"""The options that all source iterators take."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Literal, NamedTuple

from ndload._base.arguments import one_of, whole_number

LastBatch = Literal["keep", "pad", "discard", "roll_over"]
# What to pass in place of the keywords of PyTorch's DataLoader.
INSTEAD = {
    "drop_last": "last_batch_handle='discard'",
    "num_workers": "num_threads",
    "rank": "part_index",
    "world_size": "num_parts",
    "num_replicas": "num_parts",
    "generator": "seed",
    "collate_fn": "the iterator's map()",
    "pin_memory": "ndload.torch.Loader(it, device='cuda')",
}


class Options(NamedTuple):
    """The options that all source iterators take, checked."""

    shuffle: bool
    seed: int
    last_batch_handle: LastBatch
    num_parts: int
    part_index: int
    num_threads: int | None


def check_options(
    owner: object,
    shuffle: bool,
    seed: int,
    last_batch_handle: LastBatch,
    num_parts: int | None,
    part_index: int | None,
    num_threads: int | None,
    unknown: Mapping[str, object],
) -> Options:
    """Return the options that were given to the iterator `owner`, or raise for `unknown` ones."""
    if unknown:
        advice = "".join(f". For {key}, use {INSTEAD[key]}" for key in unknown if key in INSTEAD)
        names = ", ".join(map(repr, unknown))
        raise TypeError(f"{type(owner).__name__} has no argument {names}{advice}")
    if shuffle not in (False, True):
        raise TypeError(f"shuffle must be True or False, not {shuffle!r}")
    one_of("last_batch_handle", last_batch_handle, LastBatch)
    if num_parts is None and (world_size := int(os.environ.get("WORLD_SIZE") or 1)) > 1:
        raise ValueError(
            f"WORLD_SIZE is {world_size}, so every rank would get the same data. Pass num_parts "
            "and part_index (the world size and the rank), or num_parts=1 if that is intended"
        )
    num_parts = whole_number("num_parts", 1 if num_parts is None else num_parts, 1)
    if part_index is None and num_parts > 1:
        raise ValueError(f"num_parts={num_parts} needs part_index, the rank of this process")
    part_index = whole_number(f"with num_parts={num_parts}, part_index", part_index or 0)
    if part_index >= num_parts:
        raise ValueError(f"part_index must be below num_parts={num_parts}, not {part_index}")
    if num_threads is not None:
        num_threads = whole_number("num_threads", num_threads, most=1024)
    seed = whole_number("seed", seed, most=2**64 - 1)
    return Options(bool(shuffle), seed, last_batch_handle, num_parts, part_index, num_threads)


def from_round_batch(round_batch: bool | None, last_batch_handle: LastBatch | None) -> LastBatch:
    """Return the `last_batch_handle` that it, or MXNet's `round_batch`, asks for."""
    if round_batch is None:
        return last_batch_handle or "keep"
    meant: LastBatch = "pad" if round_batch else "keep"
    if last_batch_handle not in (None, meant):
        raise ValueError(
            f"round_batch={round_batch} means last_batch_handle={meant!r}, "
            f"but {last_batch_handle!r} was given too; pass only one of them"
        )
    return meant
