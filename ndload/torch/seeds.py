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


class TorchSeed:
    """Draws a loader's seed from a PyTorch generator, and notices when that is seeded anew."""

    def __init__(self, generator: torch.Generator | None) -> None:
        self._generator = generator
        self.accept()

    def draw(self) -> int:
        """Return a new seed."""
        self.accept()
        return int(torch.randint(1 << 53, (), generator=self._generator, device="cpu"))

    def accept(self, saved: int | None = None) -> None:
        """Note how the generator is seeded now.

        After a resume, it may be put back as it was `saved`, and that is no change either.
        """
        now = self._initial_seed()
        self.accepted = (now,) if saved is None else (saved, now)

    def has_changed(self) -> bool:
        """Whether the generator has been seeded since."""
        return self._initial_seed() not in self.accepted

    def to_save(self) -> int:
        """Return how the generator will be seeded if it is saved now and then put back."""
        return self.accepted[0] if self.has_changed() else self._initial_seed()

    def _initial_seed(self) -> int:
        return int((self._generator or torch.default_generator).initial_seed())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.accept(self.accepted[0])  # A copy in another process gives the same batches.


class SeededIter(IndexedIter[Batch]):
    """An iterator whose seed, unless the user chose one, follows PyTorch's on a single rank.

    `torch_seed` is None if the plan's seed was chosen. Otherwise a loaded state brings its own.
    """

    def __init__(self, plan: Plan, load: Load[Batch], torch_seed: TorchSeed | None) -> None:
        if torch_seed is not None:
            drawn = torch_seed.draw()  # On every rank, so that generators stay alike if they were.
            plan = _with_seed(plan, drawn if plan.options.num_parts == 1 else SEED_OF_RANKS)
        super().__init__(plan=plan, load=load)
        self._torch_seed = torch_seed
        self._seed_is_ours = torch_seed is not None  # Other ranks would have another.

    def _advance(self, functions: Functions) -> Any:
        self._refresh()
        return super()._advance(functions)

    def peek(self) -> Batch:
        self._refresh()
        return super().peek()

    def _refresh(self) -> None:
        """Follow a new `torch.manual_seed` between epochs."""
        seed = self._torch_seed
        if (
            seed is None
            or self._step_in_leg
            or self._steps_done
            or self._plan.options.num_parts > 1
        ):
            return
        if seed.has_changed():
            plan = _with_seed(self._plan, seed.draw())
            self._resume_under(plan, to_state(plan, self._state_identity(), self._plan_position))
            self._seed_is_ours = True

    def _change_ranks(self, options: Options, state: Mapping[str, Any]) -> None:
        if self._seed_is_ours and options.num_parts > 1 and options.seed != SEED_OF_RANKS:
            # What was taken came from an order that the ranks do not share, so it does not count.
            plan = self._plan.with_options(options._replace(seed=SEED_OF_RANKS))
            self._resume_under(
                plan, to_state(plan, self._state_identity(), Position(self._plan_epoch, (), 0))
            )
        else:
            super()._change_ranks(options, state)

    def _save(self) -> State:
        state = super()._save()
        if self._torch_seed is not None and self._plan.options.num_parts == 1:
            state["torch_seed"] = self._torch_seed.to_save()
        return state

    def _restore(self, state: Mapping[str, Any]) -> None:
        saved = state.get("seed")
        if self._torch_seed is None or type(saved) is not int or not 0 <= saved < 1 << 64:
            super()._restore(state)
            return
        self._follow_ranks()
        self._resume_under(_with_seed(self._plan, saved), state)
        self._torch_seed.accept(state.get("torch_seed"))
        self._seed_is_ours = False


def _with_seed(plan: Plan, seed: int) -> Plan:
    return plan.with_options(plan.options._replace(seed=seed))
