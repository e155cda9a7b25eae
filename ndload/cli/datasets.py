"""`ndload inspect` on what `open_dataset` opens."""

import os

from ndload._base.remote import is_url
from ndload.cli import output
from ndload.datasets.opening import format_of, open_dataset

MOST_CLASSES = 10  # that are named without --json


def is_data_set(location: str) -> bool:
    """Whether `location` is a folder, a pattern, or a file in a format of `open_dataset`."""
    if os.path.isfile(location):
        return format_of(location) is not None
    return os.path.isdir(location) or (
        not is_url(location) and not set("*?[{").isdisjoint(location)
    )


def inspect(location: str, as_json: bool) -> None:
    """Print a data set's columns, and its numbers of rows and files."""
    data = open_dataset(location)
    if as_json:
        facts = {"format": data.format, "rows": len(data), "columns": data.types}
        output.print_json(facts | {"classes": data.classes, "files": data.files})
        return
    output.print_table(("column", "type"), data.types.items(), figures=False)
    if data.classes is not None:
        more = ", ..." if len(data.classes) > MOST_CLASSES else ""
        names = ", ".join(map(str, data.classes[:MOST_CLASSES]))
        output.say(f"classes ({len(data.classes):,}): {names}{more}")
    rows, files = output.count(len(data), "row"), output.count(len(data.files), "file")
    output.say(f"{data.format}, {rows} in {files}")
