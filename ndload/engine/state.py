"""Where an iterator is, and the saved form of that. docs/formats.md describes the JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ndload._base.arguments import whole_number
from ndload.engine.plans.base import Leg, Plan, Settings

VERSION = 2
# The keys that a state of version 1 lacks, and cannot be checked by.
ADDED_IN_VERSION_2 = ("samples",)

State = dict[str, Any]


class Position(NamedTuple):
    """`step` batches of `plan.schedule(epoch, legs)` have been delivered."""

    epoch: int
    legs: tuple[Leg, ...]
    step: int

    def at_start_of(self, epoch: int, plan: Plan) -> Position:
        """Return the position before the first batch of `epoch`."""
        if not plan.carries_over:
            return Position(epoch, (), 0)
        # A leg of no steps records the settings under which its epoch was reached.
        legs = tuple(leg for leg in self.legs if (leg.epoch, leg.steps) <= (epoch, 0))
        return Position(epoch, legs, 0)


def to_state(plan: Plan, identity: State, position: Position) -> State:
    """Return a position as JSON-able values, the same on every rank."""
    legs = (*position.legs, Leg(position.epoch, position.step, plan.settings))
    return {
        "version": VERSION,
        **plan.identity(),
        **identity,
        **plan.progress(position.epoch, position.step),
        "epoch": position.epoch,
        "legs": list(map(_write_leg, legs)),
    }


def from_state(plan: Plan, identity: State, state: Mapping[str, Any]) -> Position:
    """Return the position under `plan` that continues a saved state."""
    check_state(state, identity | plan.identity())
    try:
        epoch = whole_number("epoch", state["epoch"])
        *earlier, last = map(_read_leg, state["legs"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"the state is damaged: {error!r}") from None
    if last.settings == plan.settings:
        return Position(epoch, tuple(earlier), last.steps)
    if last.steps or plan.carries_over:
        earlier.append(last)
    return Position(epoch, tuple(earlier), 0)


def check_state(state: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    """Raise unless `state` has a version that we read and agrees with `identity`."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError(f"this is not the state_dict() of an ndload iterator: {state!r:.200}")
    version = state["version"]
    if version not in (1, VERSION):
        raise ValueError(
            f"the state has version {version!r}, and this ndload reads versions 1 to {VERSION}"
        )
    for name, ours in identity.items():
        if version == 1 and name in ADDED_IN_VERSION_2:
            continue
        if state.get(name) != ours:
            raise ValueError(
                f"cannot resume: the state was saved with {name}={state.get(name)!r}, "
                f"but this iterator has {name}={ours!r}"
            )


def _write_leg(leg: Leg) -> State:
    written = {"epoch": leg.epoch, "steps": leg.steps, **leg.settings._asdict()}
    if budgets := written.pop("budgets"):
        written["budgets"] = list(budgets)
    return written


def _read_leg(leg: Mapping[str, Any]) -> Leg:
    whole_number("num_parts", leg["num_parts"], 1)
    given = {**leg, "budgets": tuple(leg.get("budgets", ()))}
    settings = Settings(*(given[name] for name in Settings._fields))
    return Leg(whole_number("epoch", leg["epoch"]), whole_number("steps", leg["steps"]), settings)
