"""The options that all source iterators take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from ndload._base import machine
from ndload._base.arguments import one_of, whole_number

LastBatch = Literal["keep", "pad", "discard", "roll_over"]
OnError = Literal["raise", "skip"]
NumParts = int | Literal["auto"] | None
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
    on_error: OnError
    #: Where `num_parts` comes from. Unless it is given, `placed` looks at the ranks again.
    ranks: Literal["given", "auto", "left out"]


def refuse_unknown(owner: object, unknown: Mapping[str, object]) -> None:
    """Raise if the iterator `owner` was given keywords that it lacks, with any advice."""
    if unknown:
        advice = "".join(f". For {key}, use {INSTEAD[key]}" for key in unknown if key in INSTEAD)
        names = ", ".join(map(repr, unknown))
        raise TypeError(f"{type(owner).__name__} has no argument {names}{advice}")


def check_options(
    shuffle: bool,
    seed: int,
    last_batch_handle: LastBatch,
    num_parts: NumParts,
    part_index: int | None,
    num_threads: int | None,
    on_error: OnError,
) -> Options:
    """Return the options that a user gave."""
    if shuffle not in (False, True):
        raise TypeError(f"shuffle must be True or False, not {shuffle!r}")
    one_of("last_batch_handle", last_batch_handle, LastBatch)
    one_of("on_error", on_error, OnError)
    if num_threads is not None:
        num_threads = whole_number("num_threads", num_threads, most=1024)
    seed = whole_number("seed", seed, most=2**64 - 1)
    options = Options(bool(shuffle), seed, last_batch_handle, 1, 0, num_threads, on_error, "given")
    if isinstance(num_parts, str):
        if num_parts != "auto" or part_index is not None:
            raise ValueError(
                f"num_parts is a number with a part_index, or 'auto' alone, not {num_parts!r} "
                f"with part_index={part_index}"
            )
        return placed(options._replace(ranks="auto"))
    if num_parts is None:
        options, num_parts = placed(options._replace(ranks="left out")), 1
    num_parts = whole_number("num_parts", num_parts, 1)
    if part_index is None and num_parts > 1:
        raise ValueError(f"num_parts={num_parts} needs part_index, the rank of this process")
    part_index = whole_number(f"with num_parts={num_parts}, part_index", part_index or 0)
    if part_index >= num_parts:
        raise ValueError(f"part_index must be below num_parts={num_parts}, not {part_index}")
    return options._replace(num_parts=num_parts, part_index=part_index)


def placed(options: Options) -> Options:
    """Return `options` for the ranks that there are now, or raise if they ignore those."""
    if options.ranks == "given":
        return options
    world = machine.world()
    if options.ranks == "left out" and world.size > 1:
        raise ValueError(
            f"{world.told_by} says that there are {world.size} ranks, and every one would get the "
            "same data. To share it out, pass num_parts='auto', or num_parts and part_index. "
            "If the same data is intended, pass num_parts=1"
        )
    return options._replace(num_parts=world.size, part_index=world.rank or 0)


def check_process(options: Options, inherited: bool) -> None:
    """Raise if this process cannot tell which samples are its own.

    `inherited` says that the iterator was made in another process.
    """
    world = machine.world()
    if options.ranks == "auto" and world.rank is None:
        raise RuntimeError(
            f"{world.told_by} is {world.size}, but nothing says which rank this is. Start the "
            "process group before the loop, or pass num_parts and part_index"
        )
    if workers := machine.loader_workers():
        # With one worker, `num_parts=1` still means the same data on every rank.
        one_part_each = workers == 1 or options.num_parts >= world.size * workers
        if inherited or options.ranks != "given" or not one_part_each:
            raise RuntimeError(
                "this iterator is running in a DataLoader's worker process. Each worker would "
                "serve the same samples, and start from the same epoch every time. Use "
                "ndload.torch.Loader(it) in place of the DataLoader, with num_threads for speed"
            )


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


def from_drop_last(drop_last: bool, last_batch_handle: LastBatch | None) -> LastBatch:
    """Return the `last_batch_handle` that it, or PyTorch's `drop_last`, asks for."""
    if not drop_last:
        return last_batch_handle or "keep"
    if last_batch_handle not in (None, "discard"):
        raise ValueError("drop_last=True means last_batch_handle='discard'; pass only one")
    return "discard"
