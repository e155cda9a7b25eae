"""Progress bars."""

import sys
from contextlib import nullcontext
from typing import Any


class NoBar:
    """Stands in for a bar that would not show, since importing tqdm takes a quarter of a start."""

    n = 0

    def update(self, done: int = 1) -> None:
        """Do nothing."""


def progress(verb: str, total: int, unit: str = "B") -> Any:
    """Return a bar to use in a `with` and to `update(n)`. It shows only on a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        return nullcontext(NoBar())
    from tqdm import tqdm

    divisor = 1024 if unit == "B" else 1000
    return tqdm(
        desc=verb,
        total=total,
        unit=unit,
        unit_scale=True,
        unit_divisor=divisor,
        leave=False,
    )
