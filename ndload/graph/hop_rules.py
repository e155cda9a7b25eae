"""How to sample: the checked arguments that stay the same from batch to batch."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Mapping, Set
from typing import Any, Literal, NamedTuple

Strategy = Literal["uniform", "last", "recent", "labor"]

MAX_FANOUT = (1 << 31) - 1


class HopRules(NamedTuple):
    """What each hop takes, in the form that `NeighborSampler` reads."""

    hops: int
    fanouts: list[int]  # Those of all relations, for one hop after another.
    replace: bool
    disjoint: bool
    strategy: Strategy  # Never "recent", which is another name for "last".
    takes_weightless: bool = False  # As in PyG, a row that is taken whole keeps its weights of 0.


def as_fanouts(fanouts: Any) -> list[int]:
    """Return one relation's fanouts, checked."""
    try:
        if isinstance(fanouts, Mapping | Set):  # Their keys are integers, but not hops in order.
            raise TypeError
        counts = [*map(operator.index, fanouts)]
    except TypeError:
        raise TypeError(
            "fanouts must be a list with an integer for each hop, such as [10, 5], "
            f"not {reprlib.repr(fanouts)}"
        ) from None
    # No network is that deep, and a deep search would repeat a few fanouts.
    if len(counts) > 32 and len(set(counts)) > len(counts) // 2:
        raise ValueError(
            f"fanouts has {len(counts)} entries that look like node ids, {reprlib.repr(counts)}; "
            "the nodes come first, and then a fanout for each hop"
        )
    for count in counts:
        if not -1 <= count <= MAX_FANOUT:
            raise ValueError(f"a fanout must be in [0, {MAX_FANOUT}], or -1 for all, not {count}")
    return counts


def check_labor(weighted: bool, replace: bool, disjoint: bool) -> None:
    """Raise unless LABOR suits the graph and the options."""
    if disjoint:
        raise ValueError(
            "strategy='labor' makes seeds share neighbours, so it does not go with disjoint=True "
            "or with a graph that has times"
        )
    if weighted or replace:
        raise ValueError("strategy='labor' needs a graph without weights, and replace=False")


def check_latest(strategy: str, timed: bool, replace: bool) -> None:
    """Check a strategy other than "uniform" and "labor"."""
    if strategy not in ("last", "recent"):
        raise ValueError(f"strategy must be 'uniform', 'labor' or 'last', not {strategy!r}")
    if not timed:
        raise ValueError(f"strategy={strategy!r} needs a graph with times, and seed times")
    if replace:
        raise ValueError(f"strategy={strategy!r} draws nothing, so replace must be False")
