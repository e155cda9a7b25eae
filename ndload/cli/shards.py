"""`ndload index` on tar shards."""

import os

from ndload.cli import output
from ndload.datasets.storage import File, files_in
from ndload.datasets.tar import SUFFIXES
from ndload.datasets.tar_listing import INDEX_SUFFIX, read_index, write_index


def index(paths: list[str]) -> None:
    """Write an index beside each shard that is named or is in a folder, unless it has one."""
    shards = []
    for path in paths:
        if os.path.isdir(path):
            shards += [File.at(each) for each in files_in(path) if each.lower().endswith(SUFFIXES)]
        else:
            shards.append(File.at(path))
    samples = 0
    with output.progress("indexing", sum(shard.size for shard in shards)) as bar:
        for shard in shards:
            samples += len({member.key for member in read_index(shard) or write_index(shard)})
            bar.update(shard.size)
    counts = f"{output.count(samples, 'sample')} in {output.count(len(shards), 'shard')}"
    output.say(f"indexed {counts}; each shard's index is beside it, in a {INDEX_SUFFIX} file")
