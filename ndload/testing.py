"""Checks an iterator against ndload's promises."""

from __future__ import annotations

import copy
import json
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import islice
from operator import length_hint
from typing import Any

import numpy as np

from ndload._base.arrays import as_array, is_sparse
from ndload.engine.batch import DataBatch
from ndload.engine.wrappers.foreign import ForeignIter

__all__ = ["check_iterator"]

Factory = Callable[..., Any]


def check_iterator(
    factory: Factory, *, num_samples: int | None = None, exactly_once: bool = True
) -> None:
    """Run an iterator through the promises, and name the promise and the batch if it breaks one.

    The time taken grows with the square of an epoch's length, so give it a few dozen batches.

    Args:
        factory: Returns a new iterator over the same data at each call. It must pass its keyword
            arguments (`num_parts`, `part_index`, `num_threads`) on: `lambda **o: MyIter(x, **o)`.
            An iterator without `set_epoch`, such as a plain `DataIter`, is given none, and is
            checked for its descriptors, length, reproducibility, ownership and any state.
        num_samples: How many samples an epoch must hold. By default the iterator is asked.
        exactly_once: False for an iterator that is meant to repeat samples or to carry them over,
            such as `ResizeIter` or one with "roll_over". It is then checked on one rank only.

    Raises:
        AssertionError: If a promise is broken.

    Examples:
        >>> import ndload
        >>> check_iterator(lambda **options: ndload.NDArrayIter(range(9), None, 2, **options))
    """
    if not hasattr(factory(), "set_epoch"):
        plain, exactly_once = factory, False

        def factory(**options: Any) -> Any:
            return ForeignIter(plain())

    epochs = _check_one_rank(factory)
    for threads in (None, 1, 3):
        with factory(num_threads=threads) as it:
            for number, epoch in enumerate(epochs):
                _same_batches(f"reproducible: epoch {number}, num_threads={threads}", it, epoch)
    if getattr(factory(), "_resumable", True):
        _check_resume(factory, epochs)
    if exactly_once:
        if num_samples is None:
            with factory() as it:
                num_samples = getattr(it, "num_samples", None)
        _check_ranks(factory, len(_samples(epochs[0])) if num_samples is None else num_samples)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check_one_rank(factory: Factory) -> list[list[Any]]:
    """Return two epochs, after checking their lengths, descriptors and ownership."""
    epochs: list[list[Any]] = []
    kept = []
    with factory(num_threads=0) as it:
        for number in range(2):
            epochs.append([])
            for batch in it:
                _check_descriptors(it, batch, f"batch {len(epochs[-1])} of epoch {number}")
                kept.append(batch)
                epochs[-1].append(copy.deepcopy(batch))
            steps = len(epochs[-1])
            promised = length_hint(it, steps)
            _require(promised == steps, f"in step: len() is {promised}, but epoch {number} {steps}")
        _same_batches("yours to keep: batches after later loads", kept, epochs[0] + epochs[1])
        # If a batch shares memory with the source, writing to it shows in the next pass.
        undo = [(array, array.copy()) for array in _writable_arrays(kept)]
        try:
            for array, before in undo:
                array[...] = before == 0
            it.set_epoch(0)
            again = factory() if isinstance(it, ForeignIter) else it
            _same_batches("reproducible and yours to keep: epoch 0 again", again, epochs[0])
        finally:
            for array, before in undo:
                array[...] = before
    return epochs


def _writable_arrays(batches: list[Any]) -> list[Any]:
    arrays = [array for batch in batches if isinstance(batch, DataBatch) for array in batch]
    arrays = [array.data if is_sparse(array) else array for array in arrays]
    return [
        array
        for array in arrays
        if isinstance(array, np.ndarray) and array.flags.writeable and array.dtype.kind in "biuf"
    ]


def _check_descriptors(it: Any, batch: Any, where: str) -> None:
    if not isinstance(batch, DataBatch):
        return
    for side in ("provide_data", "provide_label"):
        declared, actual = getattr(it, side) or [], getattr(batch, side)
        message = f"true descriptors: {side} is {declared}, but {where} has {actual}"
        _require(len(declared) == len(actual), message)
        for promised, exact in zip(declared, actual, strict=True):
            name, shape = promised
            _require(name == exact.name and len(shape) == len(exact.shape), message)
            _require(getattr(promised, "dtype", exact.dtype) == exact.dtype, message)
            for axis, (size, found) in enumerate(zip(shape, exact.shape, strict=True)):
                may_be_short = axis == exact.batch_axis
                _require(size in (None, found) or (may_be_short and found < size), message)


def _check_resume(factory: Factory, epochs: list[list[Any]]) -> None:
    with factory() as it:
        states = [it.state_dict(), *(it.state_dict() for _ in it)]
        after_the_loop = it.state_dict()
    for taken, state in enumerate(states):
        with _resumed(factory, state) as it:
            _same_batches(f"resumable: after {taken} batches", it, epochs[0][taken:])
            if taken in (0, len(states) // 2, len(states) - 1):
                _same_batches(f"resumable: the epoch after resuming at {taken}", it, epochs[1])
    with _resumed(factory, after_the_loop) as it:
        _same_batches("resumable: a state saved after the loop", it, epochs[1])


def _resumed(factory: Factory, state: Any, **options: Any) -> Any:
    it = factory(**options)
    it.load_state_dict(json.loads(json.dumps(state)))
    return it


def _check_ranks(factory: Factory, num_samples: int) -> None:
    for parts in (1, 2, 3):
        ranks = [factory(num_parts=parts, part_index=rank) for rank in range(parts)]
        for epoch in range(2):
            _check_shares(f"epoch {epoch} on {parts} ranks", ranks, [], num_samples)
    # Stop halfway on three ranks, and finish on two.
    ranks = [factory(num_parts=3, part_index=rank) for rank in range(3)]
    done = [batch for it in ranks for batch in islice(it, len(it) // 2)]
    state = ranks[0].state_dict()
    _require(all(it.state_dict() == state for it in ranks), "resumable: the ranks' states differ")
    ranks = [_resumed(factory, state, num_parts=2, part_index=rank) for rank in range(2)]
    _check_shares("an epoch begun on 3 ranks and ended on 2", ranks, done, num_samples)


def _check_shares(where: str, ranks: list[Any], done: list[Any], num_samples: int) -> None:
    shares = [list(it) for it in ranks]
    steps = [len(share) for share in shares]
    _require(len(set(steps)) == 1, f"in step: {where} has {steps} steps")
    counts = Counter(_samples(done + [batch for share in shares for batch in share]))
    repeated = [sample for sample, count in counts.items() if count > 1]
    _require(not repeated, f"exactly once: {where} repeats samples {repeated[:8]}")
    dropped = getattr(ranks[0], "num_dropped", 0)
    _require(
        len(counts) + dropped == num_samples,
        f"exactly once: {where} has {len(counts)} samples and drops {dropped}, of {num_samples}",
    )


def _samples(batches: list[Any]) -> list[int]:
    """Return the real sample numbers in batches, which may also be plain lists of them."""
    samples: list[int] = []
    for batch in batches:
        if isinstance(batch, list):
            samples += batch
        else:
            _require(getattr(batch, "index", None) is not None, "exactly once: no batch.index")
            samples += np.asarray(batch.index)[np.asarray(batch.valid)].tolist()
    return samples


def _same_batches(promise: str, found: Any, expected: list[Any]) -> None:
    found = list(found)
    _require(len(found) == len(expected), f"{promise}: {len(found)} batches, not {len(expected)}")
    for number, (one, other) in enumerate(zip(found, expected, strict=True)):
        _require(_equal(one, other), f"{promise}: batch {number} differs")


def _equal(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if is_sparse(one):
        one, other = one.tocsr(), other.tocsr()
        parts = ("shape", "data", "indices", "indptr")
        return all(_equal(getattr(one, part), getattr(other, part)) for part in parts)
    if hasattr(one, "to_dense"):  # A PyTorch tensor, which may be sparse.
        one, other = one.to_dense(), other.to_dense()
    if hasattr(one, "dtype") and hasattr(one, "shape"):
        one, other = as_array(one), as_array(other)
        if (one.dtype, one.shape) != (other.dtype, other.shape):
            return False
        if one.dtype.hasobject:
            return _equal(one.tolist(), other.tolist())
        return bool(one.tobytes() == other.tobytes())
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_equal, one, other))
    if one.__eq__.__qualname__ == "object.__eq__":  # Batches, subgraphs and the like.
        return _equal(_public(one), _public(other))
    return bool(one == other or (one != one and other != other))


def _public(value: object) -> dict[str, Any]:
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return {name: getattr(value, name) for name in names if not name.startswith("_")}
