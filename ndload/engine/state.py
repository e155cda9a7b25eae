"""Where an iterator is, and the saved form of that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ndload._base.arguments import whole_number
from ndload.engine.plans.base import Leg, Plan, Settings

VERSION = 1


class Position(NamedTuple):
    """`step` batches of `plan.schedule(epoch, legs)` have been delivered."""

    epoch: int
    legs: tuple[Leg, ...]
    step: int

    def moved(self, plan: Plan, epoch: int, step: int = 0) -> Position:
        """Return the position at a step of `epoch`, counted from that epoch's start."""
        if not plan.carries_over:
            return Position(epoch, (), step)
        # A leg of no steps records the settings under which its epoch was reached.
        legs = tuple(leg for leg in self.legs if (leg.epoch, leg.steps) <= (epoch, 0))
        return Position(epoch, legs, step)


class Run:
    """One rank's view of the schedule that a position lies in."""

    def __init__(self, plan: Plan, position: Position, rank: int) -> None:
        epoch, legs, _ = position
        self.schedule = plan.schedule(epoch, legs)
        self.epoch, self.rank, self.end = epoch, rank, self.schedule.num_steps
        self.earlier_steps = sum(leg.steps for leg in legs if leg.epoch == epoch) if legs else 0
        self._seed_at, self._parts = plan.batch_seeds(epoch, legs).at, plan.settings.num_parts

    def seed(self, number: int) -> int:
        """Return the seed of this rank's batch in one step."""
        return self._seed_at(number * self._parts + self.rank)

    def seeds(self, numbers: range) -> tuple[int, ...]:
        """Return `seed` of consecutive steps."""
        first, end = numbers.start * self._parts + self.rank, numbers.stop * self._parts
        return tuple(map(self._seed_at, range(first, end, self._parts)))


def to_state(plan: Plan, position: Position) -> dict[str, Any]:
    """Return a position as JSON-able values, the same on every rank."""
    legs = (*position.legs, Leg(position.epoch, position.step, plan.settings))
    return {
        "version": VERSION,
        **plan.identity(),
        "epoch": position.epoch,
        "legs": [
            {"epoch": leg.epoch, "steps": leg.steps, **leg.settings._asdict()} for leg in legs
        ],
    }


def from_state(plan: Plan, state: Mapping[str, Any]) -> Position:
    """Return the position under `plan` that continues a saved state."""
    check_state(state, plan.identity())
    try:
        epoch = whole_number("epoch", state["epoch"])
        *earlier, last = map(_read_leg, state["legs"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"the state is damaged: {error!r}") from None
    if last.settings == plan.settings:
        return Position(epoch, tuple(earlier), last.steps)
    matters = last.steps or plan.carries_over
    return Position(epoch, (*earlier, last) if matters else tuple(earlier), 0)


def check_state(state: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    """Raise unless `state` has a version that we read and agrees with `identity`."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError(f"this is not the state_dict() of an ndload iterator: {state!r:.200}")
    if state["version"] != VERSION:
        raise ValueError(
            f"the state has version {state['version']!r}, and this ndload reads version {VERSION}"
        )
    for name, ours in identity.items():
        if state.get(name) != ours:
            raise ValueError(
                f"cannot resume: the state was saved with {name}={state.get(name)!r}, "
                f"but this iterator has {name}={ours!r}"
            )


def _read_leg(leg: Mapping[str, Any]) -> Leg:
    whole_number("num_parts", leg["num_parts"], 1)
    settings = Settings(*(leg[name] for name in Settings._fields))
    return Leg(whole_number("epoch", leg["epoch"]), whole_number("steps", leg["steps"]), settings)
