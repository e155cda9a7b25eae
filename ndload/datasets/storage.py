"""Finds a data set's files and opens them. Formats reach their files through this module alone."""

from __future__ import annotations

import errno
import glob
import math
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import BinaryIO, NamedTuple

from ndload._base.mapped import Stamp, stamp_of
from ndload._base.remote import is_url, local_path, public_name
from ndload._base.threads import Item, Result
from ndload._core.base.errors import FormatError

MAX_PATHS = 1 << 20  # that one brace pattern may stand for
SEPARATOR = re.compile(f"[/{re.escape(os.sep)}]")
HIDDEN = (".", "__MACOSX")  # The second is debris of archives from macOS.
WORK_FILES = "_SUCCESS", "_metadata", "_common_metadata"  # The second would pass for all rows.
_BRACES = re.compile(r"\{(\d+\.\.\d+|[^{}]*,[^{}]*)\}")


class File(NamedTuple):
    """One version of a file. It pickles by path."""

    path: str
    stamp: Stamp

    @property
    def is_remote(self) -> bool:
        """Whether it is an object in a store, of which a column should have blocks fetched."""
        return is_url(self.path)

    @property
    def size(self) -> int:
        """Its size in bytes."""
        return self.stamp[0]

    def check(self) -> None:
        """Raise if the file is no longer this version."""
        if stamp_of(self.path) != self.stamp:
            raise FormatError(f"{self.path} has changed since it was opened; open it again")

    def local_path(self) -> str:
        """Return a path for a library to open, or raise if the file is no longer this version."""
        self.check()
        return self.path

    def open(self) -> BinaryIO:
        """Open it for reading, or raise if it is no longer this version."""
        return open(self.local_path(), "rb")

    def read(self, start: int, count: int) -> bytes:
        """Return `count` bytes from `start` on, or as many as it has."""
        with self.open() as file:
            file.seek(start)
            return file.read(count)


class Storage:
    """Where files are looked for: on this machine. `remote.store` has the other kind."""

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `work(item)` in order, for work that reads a little of some file."""
        return map(work, items)

    def at(self, path: str) -> File:
        """Return the file at `path`."""
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            raise FormatError(f"{path} is not a regular file")
        return File(os.path.abspath(path), stamp_of(status))

    def is_file(self, path: str) -> bool:
        """Whether there is a file at `path`."""
        return os.path.isfile(path)

    def is_folder(self, path: str) -> bool:
        """Whether `path`, which the user named, is a folder."""
        return os.path.isdir(path)

    def entries(self, folder: str) -> dict[str, bool]:
        """Return the names in a folder that are not hidden, in order, and whether each is one."""
        shown = (each for each in os.scandir(folder) if not each.name.startswith(HIDDEN))
        return dict(sorted((each.name, each.is_dir()) for each in shown))

    def subfolders(self, folder: str) -> list[str]:
        """Return the names of the folders in one."""
        return [name for name, is_folder in self.entries(folder).items() if is_folder]

    def files_below(self, folder: str, parents: frozenset[str] = frozenset()) -> Iterator[str]:
        """Yield the files at any depth, by name. `parents` are the real paths of those above."""
        if (real := os.path.realpath(folder)) in parents:
            raise ValueError(f"{folder} is a link to a folder that holds it")
        for name, is_folder in self.entries(folder).items():
            path = os.path.join(folder, name)
            yield from self.files_below(path, parents | {real}) if is_folder else [path]

    def files_in(self, folder: str) -> list[str]:
        """Return `files_below` in order, less the work files of Spark, such as _SUCCESS."""
        found = self.files_below(folder)
        return in_order(path for path in found if not has_part(path[len(folder) :], ("_",)))


LOCAL = Storage()


def expand(source: object) -> list[str]:
    """Return the files and folders that a path, a pattern or a list of them names, in order."""
    if isinstance(source, str | os.PathLike):
        source = [source]
    if isinstance(source, bytes | dict | set) or not isinstance(source, Iterable):
        raise TypeError(f"expected a path, a pattern, a list of them or a table: {source!r:.80}")
    paths = []
    for each in source:
        if not isinstance(each, str | os.PathLike):
            raise TypeError(f"a list must hold paths or patterns, not {each!r:.80}")
        paths += _matches(os.path.expanduser(os.fspath(each)))
    if not paths:
        raise ValueError("the list of files is empty")
    return paths


def has_part(path: str, prefixes: tuple[str, ...]) -> bool:
    """Whether a part of a path starts with one of `prefixes`."""
    return any(part.startswith(prefixes) for part in SEPARATOR.split(path))


def _matches(pattern: str) -> list[str]:
    if is_url(pattern := local_path(pattern)):
        raise ValueError(f"{public_name(pattern)} is a URL; download the data set first")
    if os.path.exists(pattern):  # A name may have brackets or braces of its own.
        return [pattern]
    found = []
    for each in without_braces(pattern):
        matches = [each]
        if not os.path.exists(each):
            matches = list(filter(is_data, glob.glob(each, recursive=True)))
        if not matches and os.path.isfile(each + ".bin") and os.path.isfile(each + ".idx"):
            matches = [each + ".bin"]  # Megatron's users name a pair of files by its prefix.
        if not matches:
            problem = os.strerror(errno.ENOENT) if glob.escape(each) == each else "Nothing matches"
            raise FileNotFoundError(errno.ENOENT, problem, each)
        # "**" matches a folder and also what is in it, which must not be read twice.
        named = set(map(os.path.normpath, matches))
        found += in_order(m for m in matches if os.path.dirname(os.path.normpath(m)) not in named)
    return found


def is_data(match: str) -> bool:
    """Whether a pattern's match is not one that Spark, Dask or `ndload index` left by the data."""
    return os.path.basename(match) not in WORK_FILES and not match.endswith(".ndindex")


def without_braces(pattern: str) -> list[str]:
    """Expand {a,b} and {000..127} as a shell does."""
    choices: list[list[str]] = []
    for number, part in enumerate(_BRACES.split(pattern)):
        if number % 2 == 0:
            choices.append([part])
        elif "," in part:
            choices.append(part.split(","))
        else:
            first, last = part.split("..")
            step = 1 if int(first) <= int(last) else -1
            numbers = range(int(first), int(last) + step, step)[: MAX_PATHS + 1]
            width = max(len(end) if end.startswith("0") else 0 for end in (first, last))
            choices.append([str(each).zfill(width) for each in numbers])
        if math.prod(map(len, choices)) > MAX_PATHS:
            raise ValueError(f"{public_name(pattern)} stands for more than {MAX_PATHS:,} paths")
    return ["".join(parts) for parts in product(*choices)]


def in_order(paths: Iterable[str]) -> list[str]:
    """Sort by name, with numbers by their value: part-2 comes before part-10."""
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda n: n[0].zfill(20), path), path))
