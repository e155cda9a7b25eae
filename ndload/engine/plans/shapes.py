"""Chooses the few shapes that batches are padded to. A shape has a size for each of some kinds."""

from __future__ import annotations

import numpy as np

from ndload._base.arguments import whole_number
from ndload.engine.plans.base import Ints
from ndload.engine.plans.boundaries import best_buckets

MAX_SHAPES = 64
# Sizes are sums of many parts, so hardly any batch is this many standard deviations too large.
HEADROOM = 4


def check_num_shapes(num_shapes: int | None) -> int | None:
    """Return the argument, checked."""
    return None if num_shapes is None else whole_number("num_shapes", num_shapes, 1, MAX_SHAPES)


def choose_shapes(trials: Ints, bound: Ints, count: int) -> Ints:
    """Return at most `count` shapes, each of which holds the one before.

    The last is `bound`, which no batch can exceed. That is often far above the usual, so the one
    before it has room for nearly all batches. The rest need the least padding for `trials`, the
    sizes of some typical batches.
    """
    if count == 1 or len(trials) == 0:
        return bound[None]
    likely = np.ceil(trials.mean(0) + HEADROOM * trials.std(0)).astype(np.int64)
    roomy = np.minimum(np.maximum(likely, trials.max(0)), bound)
    if (roomy < bound).any():
        count -= 1
    # The i-th candidate has the i-th smallest size of each kind, so they form a chain. Choosing
    # among them by their total size is then the same as choosing buckets for lengths.
    candidates = np.unique(np.vstack([np.sort(trials, 0), roomy]), axis=0)
    needed, counts = np.unique(fitting(candidates, np.vstack([trials, roomy])), return_counts=True)
    costs = candidates[needed].sum(1)
    chosen = needed[np.searchsorted(costs, best_buckets(costs, counts, count))]
    return np.unique(np.vstack([candidates[chosen], bound]), axis=0)


def fitting(shapes: Ints, sizes: Ints) -> Ints:
    """Return the number of the first of `shapes` that holds each row of `sizes`."""
    places = [np.searchsorted(*pair) for pair in zip(shapes.T, sizes.T, strict=True)]
    numbers: Ints = np.max(places, axis=0)
    return numbers
