"""Seeds that follow PyTorch's, for loaders that stand in for one of its own."""

from __future__ import annotations

from typing import Any

import torch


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

    def _initial_seed(self) -> int:
        return int((self._generator or torch.default_generator).initial_seed())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.accept(self.accepted[0])  # A copy in another process gives the same batches.
