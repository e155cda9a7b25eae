"""What the commands print. Text from a file never reaches the terminal as control codes."""

import json
from collections.abc import Iterable, Sequence

from ndload._base.bars import progress as progress

# One very long cell must not widen every row.
_MAX_WIDTH = 80


def harmless(text: object) -> str:
    """Return `text` with everything unprintable, line breaks included, as escapes."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(text: str) -> None:
    """Print one line."""
    print(harmless(text))


def print_json(value: object) -> None:
    """Print JSON, in ASCII."""
    print(json.dumps(value, indent=2))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], figures: bool = True
) -> None:
    """Print aligned columns. If the last is for `figures`, it is aligned on the right."""
    cells = [[harmless(cell) for cell in row] for row in (header, *rows)]
    widths = [min(max(map(len, column)), _MAX_WIDTH) for column in zip(*cells, strict=True)]
    line = "".join(f"{{:{width}}}  " for width in widths[:-1])
    line += f"{{:>{widths[-1]}}}" if figures else "{}"
    print("\n".join(line.format(*row) for row in cells))


def count(number: int, noun: str) -> str:
    """Return "1 array" or "1,200 arrays"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(nbytes: int) -> str:
    """Return "24 B" or "1.5 GiB"."""
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 6)
    return f"{nbytes / 1024**power:.1f} {' KMGTPE'[power]}iB" if power else f"{nbytes} B"
