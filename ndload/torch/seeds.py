"""Seeds that follow PyTorch's, for loaders that stand in for one of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from ndload.engine.batch import Batch, Functions
from ndload.engine.indexed import IndexedIter
from ndload.engine.load import Load
from ndload.engine.options import Options
from ndload.engine.plans.base import Plan
from ndload.engine.state import Position, State, to_state

# Several ranks must agree, and scripts often seed each differently. It is DistributedSampler's too.
SEED_OF_RANKS = 0


def draw_seed(generator: torch.Generator | None = None) -> int:
    """Return a seed from a PyTorch generator, or from the global one."""
    return int(torch.randint(1 << 53, (), generator=generator, device="cpu"))


class SeededIter(IndexedIter[Batch]):
    """An iterator whose seed, unless the user chose one, follows PyTorch's on a single rank.

    A loaded state then brings its own.
    """

    def __init__(
        self, plan: Plan, load: Load[Batch], has_seed: bool, generator: torch.Generator | None
    ) -> None:
        if not has_seed:
            # Every rank draws, so that generators that were alike stay so.
            drawn = draw_seed(generator)
            plan = _with_seed(plan, drawn if plan.options.num_parts == 1 else SEED_OF_RANKS)
        super().__init__(plan=plan, load=load)
        self._has_seed, self._generator = has_seed, generator
        self._seed_is_ours = not has_seed  # Other ranks would have another.
        # The generator's seeds that are no news. After a resume, one of them is the saved one.
        self._known_seeds = [self._torch_seed()]

    def _torch_seed(self) -> int:
        return int((self._generator or torch.default_generator).initial_seed())

    def _advance(self, functions: Functions) -> Any:
        self._refresh()
        return super()._advance(functions)

    def peek(self) -> Batch:
        self._refresh()
        return super().peek()

    def _refresh(self) -> None:
        """Follow a new `torch.manual_seed` between epochs."""
        if self._has_seed or self._step_in_leg or self._steps_done:
            return
        if self._plan.options.num_parts == 1 and self._torch_seed() not in self._known_seeds:
            self._start_under(
                _with_seed(self._plan, draw_seed(self._generator)), self._plan_position
            )
            self._known_seeds, self._seed_is_ours = [self._torch_seed()], True

    def _start_under(self, plan: Plan, position: Position) -> None:
        self._resume_under(plan, to_state(plan, self._state_identity(), position))

    def _change_ranks(self, options: Options, state: Mapping[str, Any]) -> None:
        if self._seed_is_ours and options.num_parts > 1 and options.seed != SEED_OF_RANKS:
            # What was taken came from an order that the ranks do not share, so it does not count.
            plan = self._plan.with_options(options._replace(seed=SEED_OF_RANKS))
            self._start_under(plan, Position(self._plan_epoch, (), 0))
        else:
            super()._change_ranks(options, state)

    def _save(self) -> State:
        state = super()._save()
        if not self._has_seed and self._plan.options.num_parts == 1:
            now = self._torch_seed()  # A script may save the generator too, and put it back.
            state["torch_seed"] = now if now in self._known_seeds else self._known_seeds[0]
        return state

    def _restore(self, state: Mapping[str, Any]) -> None:
        saved = state.get("seed")
        if self._has_seed or type(saved) is not int or not 0 <= saved < 1 << 64:
            super()._restore(state)
            return
        self._follow_ranks()
        self._resume_under(_with_seed(self._plan, saved), state)
        now = self._torch_seed()
        self._known_seeds, self._seed_is_ours = [state.get("torch_seed", now), now], False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # A copy in another process gives the same batches.
        self._known_seeds = [self._known_seeds[0], self._torch_seed()]


def _with_seed(plan: Plan, seed: int) -> Plan:
    return plan.with_options(plan.options._replace(seed=seed))
