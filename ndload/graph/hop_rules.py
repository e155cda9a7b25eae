"""How to sample: the checked arguments that stay the same from batch to batch."""

import operator
import reprlib
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any, Literal, NamedTuple

from ndload.graph.names import PLAIN, Relation, by_relation

Fanouts = Sequence[int] | Mapping[Any, Sequence[int]]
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


def _as_fanouts(fanouts: Any) -> list[int]:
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


def fanout_table(fanouts: object, relations: Collection[Relation]) -> tuple[int, list[int]]:
    """Return the number of hops, and the fanouts as `HopRules` holds them."""
    if PLAIN in relations or not isinstance(fanouts, Mapping):
        counts = _as_fanouts(fanouts)
        if len(relations) == 1:
            return len(counts), counts
        return len(counts), [count for count in counts for _ in relations]
    given = by_relation(fanouts, "fanouts", relations)
    if missing := [relation for relation in relations if relation not in given]:
        raise ValueError(f"fanouts has nothing for {missing}; zeros leave a relation out")
    columns = [_as_fanouts(given[relation]) for relation in relations]
    if len(set(map(len, columns))) > 1:
        raise ValueError(f"all relations need the same number of hops, but fanouts is {given}")
    hops = list(zip(*columns, strict=True))
    return len(hops), [count for hop in hops for count in hop]


def check_strategy(
    strategy: Strategy, timed: bool, weighted: bool, replace: bool, disjoint: bool
) -> Strategy:
    """Raise unless a strategy other than "uniform" suits the rest. Return it for `HopRules`."""
    if strategy == "labor":
        if disjoint or timed:
            raise ValueError(
                "strategy='labor' makes seeds share neighbours, so it does not go with "
                "disjoint=True or with a graph that has times"
            )
        if weighted or replace:
            raise ValueError("strategy='labor' needs a graph without weights, and replace=False")
        return strategy
    if strategy not in ("last", "recent"):
        raise ValueError(f"strategy must be 'uniform', 'labor' or 'last', not {strategy!r}")
    if not timed:
        raise ValueError(f"strategy={strategy!r} needs a graph with times, and seed times")
    if replace:
        raise ValueError(f"strategy={strategy!r} draws nothing, so replace must be False")
    return "last"
