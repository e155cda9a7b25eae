"""The commands on what `open_dataset` opens."""

import os

from ndload._base.remote import is_url
from ndload.cli import output
from ndload.datasets.opening import format_of, open_dataset
from ndload.datasets.storage import LOCAL
from ndload.datasets.tar import SUFFIXES
from ndload.datasets.tar_listing import INDEX_SUFFIX, read_index, write_index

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


def index(paths: list[str]) -> None:
    """Write an index beside each shard that is named or is in a folder, unless it has one."""
    shards = []
    for path in paths:
        if os.path.isdir(path):
            shards += [
                LOCAL.at(each) for each in LOCAL.files_in(path) if each.lower().endswith(SUFFIXES)
            ]
        else:
            shards.append(LOCAL.at(path))
    samples = 0
    with output.progress("indexing", sum(shard.size for shard in shards)) as bar:
        for shard in shards:
            listing = read_index(shard) or write_index(shard)
            samples += len({member.key for member in listing.members})
            bar.update(shard.size)
    counts = f"{output.count(samples, 'sample')} in {output.count(len(shards), 'shard')}"
    output.say(f"indexed {counts}; each shard's index is beside it, in a {INDEX_SUFFIX} file")
