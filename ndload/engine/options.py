"""The options that all source iterators take."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from ndload._base.arguments import whole_number

LAST_BATCH_HANDLES = ("keep", "pad", "discard", "roll_over")
# What to pass in place of the keywords of PyTorch and pandas.
INSTEAD = {
    "drop_last": "last_batch_handle='discard'",
    "num_workers": "num_threads",
    "rank": "part_index",
    "world_size": "num_parts",
    "num_replicas": "num_parts",
    "generator": "seed",
    "sep": "delimiter",
    "collate_fn": "the iterator's map()",
    "pin_memory": "ndload.torch.Loader(it, device='cuda')",
}


class Options(NamedTuple):
    """The options that all source iterators take, checked."""

    shuffle: bool
    seed: int
    last_batch_handle: str
    num_parts: int
    part_index: int
    num_threads: int | None


def check_options(
    owner: str,
    /,
    shuffle: bool = False,
    seed: int = 0,
    last_batch_handle: str = "keep",
    num_parts: int | None = None,
    part_index: int | None = None,
    num_threads: int | None = None,
    **unknown: Any,
) -> Options:
    """Return the options that were given to the class named `owner`."""
    if unknown:
        advice = "".join(f"For {key}, use {INSTEAD[key]}. " for key in unknown if key in INSTEAD)
        raise TypeError(
            f"{owner} has no argument {', '.join(map(repr, unknown))}. {advice}"
            f"Besides its own, it takes {', '.join(Options._fields)}"
        )
    if shuffle not in (False, True):
        raise TypeError(f"shuffle must be True or False, not {shuffle!r}")
    if last_batch_handle not in LAST_BATCH_HANDLES:
        raise ValueError(
            f"last_batch_handle must be one of {LAST_BATCH_HANDLES}, not {last_batch_handle!r}"
        )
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


def last_batch_option(round_batch: bool | None, options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with MXNet's `round_batch`, if it was given, as `last_batch_handle`."""
    if round_batch is None:
        return options
    handle = "pad" if round_batch else "keep"
    if options.get("last_batch_handle", handle) != handle:
        raise ValueError(
            f"round_batch={round_batch} means last_batch_handle={handle!r}, "
            f"but {options['last_batch_handle']!r} was given too; pass only one of them"
        )
    return options | {"last_batch_handle": handle}
