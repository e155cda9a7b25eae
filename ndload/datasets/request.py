"""What `open_dataset` hands to a format."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ndload._core.base.errors import FormatError
from ndload.datasets.cache import Cache
from ndload.datasets.class_folders import SPLIT_WORD
from ndload.datasets.storage import LOCAL, File, Storage

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

# What `Dataset.map` and its kin leave beside the files that they read: the same rows once more.
MAP_CACHE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")

Classes = Sequence[str] | Mapping[str, int] | str | os.PathLike[str]


class Request(NamedTuple):
    """The files and folders that the user named, all of which exist, and the other arguments."""

    paths: list[str]
    cache: Cache
    dtype: DTypeLike | None
    classes: Classes | None
    fill: Mapping[str, object] | None
    storage: Storage = LOCAL

    def files(self, suffixes: tuple[str, ...]) -> list[File]:
        """Return the files that were named, and those in the folders that end in `suffixes`."""
        paths = []
        for path in self.paths:
            is_folder = self.storage.is_folder(path)
            paths += _one_split(path, suffixes, self.storage) if is_folder else [path]
        return [self.storage.at(path) for path in paths]


def _one_split(folder: str, suffixes: tuple[str, ...], storage: Storage) -> list[str]:
    paths = [path for path in storage.files_in(folder) if path.lower().endswith(suffixes)]
    if not paths:
        raise FormatError(
            f"{folder} has no files that end in {' or '.join(suffixes)}. Name others by a "
            f"pattern, such as {os.path.join(folder, '*')!r}"
        )
    if "_delta_log" in storage.subfolders(folder):
        raise ValueError(
            f"{folder} is a Delta table, whose files include rows that were deleted or replaced. "
            "Pass the list that deltalake's DeltaTable.file_uris() gives"
        )
    paths = [path for path in paths if not MAP_CACHE.fullmatch(os.path.basename(path))] or paths
    # Training on the test set would show in nothing but a score that is too good.
    words = [tuple(word[0] for word in SPLIT_WORD.finditer(path[len(folder) :])) for path in paths]
    if len(splits := {key: path for key, path in zip(words, paths, strict=True) if key}) > 1:
        first, second, *_ = splits.values()
        raise ValueError(
            f"{folder} seems to hold several splits, such as {first} and {second}. Open one by its "
            "folder or by a pattern, as in 'train-*'. To join them, pass a list or a pattern"
        )
    return paths
