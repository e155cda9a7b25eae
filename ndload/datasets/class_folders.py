"""Folders of class folders: their files, and class numbers on which all splits agree."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from ndload._core.base.errors import FormatError

Classes = dict[str, int]  # The number of each class, by its name.

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm",
)  # fmt: skip
CLASSES_FILE = "images.classes.json"  # In a folder, it numbers the classes.
MAX_NAMED = 1 << 24  # A record's float32 label holds no higher class number exactly.

# The word by which the names of two splits differ: "train" and "val", or "x_train" and "x_test".
SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|val(id|idation)?|dev|test(ing)?|eval(uation)?|holdout)(set)?(?![a-z])",
    re.IGNORECASE,
)


def entries(folder: str) -> list[os.DirEntry[str]]:
    """Return what a folder holds, by name, less hidden files and the debris of macOS archives."""
    shown = (each for each in os.scandir(folder) if not each.name.startswith((".", "__MACOSX")))
    return sorted(shown, key=lambda each: each.name)


def files_below(folder: str, parents: frozenset[str]) -> Iterator[str]:
    """Yield the files in a folder at any depth. `parents` are the real paths of those above it."""
    real = os.path.realpath(folder)
    if real in parents:
        raise ValueError(f"{folder} is a link to a folder that holds it")
    for entry in entries(folder):
        if entry.is_dir():
            yield from files_below(entry.path, parents | {real})
        else:
            yield entry.path


def other_splits(path: str) -> list[str]:
    """Return the paths beside `path` whose names differ from its name in the split's word alone."""
    parent, name = os.path.split(os.path.abspath(path))
    if not SPLIT_WORD.search(name):
        return []
    pattern = SPLIT_WORD.sub("*", name)
    others = (each for each in entries(parent) if each.name != name)
    return [each.path for each in others if SPLIT_WORD.sub("*", each.name) == pattern]


def find_classes(folder: str) -> tuple[Classes, list[str]]:
    """Number by name the classes of a folder and of the splits beside it. Return those too.

    A split counts only if shared classes link it to the folder: test/images/ is not a class.
    A folder that has a CLASSES_FILE is numbered by that alone.
    """
    if os.path.isfile(listed := os.path.join(folder, CLASSES_FILE)):
        return read_classes(listed), []
    splits = {path: _class_names(path) for path in other_splits(folder) if os.path.isdir(path)}
    return link_splits(_class_names(folder), splits)


def link_splits(names: set[str], splits: dict[str, set[str]]) -> tuple[Classes, list[str]]:
    """Number `names` with those of the splits that shared names link to them. Return those too."""
    linked = []
    while path := next((each for each in splits if splits[each] & names), None):
        names |= splits.pop(path)
        linked.append(path)
    return {name: number for number, name in enumerate(sorted(names))}, linked


def read_classes(path: str) -> Classes:
    """Read a JSON list of names or object of names and numbers, or number a folder's classes."""
    if os.path.isdir(path):
        return find_classes(path)[0]
    with open(path, "rb") as file:
        try:
            given = json.load(file)
        except (ValueError, RecursionError) as error:
            raise FormatError(f'{path} is not JSON such as ["cat", "dog"]: {error}') from None
    return _checked(given, path)


def given_classes(given: Sequence[str] | Mapping[str, int] | str | os.PathLike[str]) -> Classes:
    """Return the numbers that a list or dict gives, or a path for `read_classes`."""
    if isinstance(given, str | os.PathLike):
        return read_classes(os.fspath(given))
    return _checked(dict(given) if isinstance(given, Mapping) else list(given), "classes")


def class_names(classes: Classes) -> list[str]:
    """Return the name of each number, up to the highest. One that no class has gets ""."""
    if (count := max(classes.values(), default=-1) + 1) > MAX_NAMED:
        raise ValueError(f"a class has the number {count - 1}, above the limit of {MAX_NAMED - 1}")
    names = {number: name for name, number in reversed(classes.items())}
    return [names.get(number, "") for number in range(count)]


def classes_path(records: str) -> str:
    """Return the name of the file that lists the classes of a .rec file."""
    return os.path.splitext(records)[0] + ".classes.json"


def list_images(folder: str, classes: Classes) -> tuple[list[tuple[str, int]], list[str]]:
    """Return each image's path and class, by the class's name and then by path; and other files."""
    images, others = [], []
    for entry in entries(folder):
        if not entry.is_dir():
            if entry.name.lower().endswith(IMAGE_SUFFIXES):
                raise ValueError(
                    f"{entry.path} has no class. Put each image in a folder named for its class, "
                    "or pack a .lst file."
                )
            continue
        for path in files_below(entry.path, frozenset([os.path.realpath(folder)])):
            if not path.lower().endswith(IMAGE_SUFFIXES):
                others.append(path)
            elif entry.name in classes:
                images.append((path, classes[entry.name]))
            else:
                raise ValueError(f"{entry.path} is not among the given classes; add it to them")
    if not images:
        raise ValueError(f"{folder} has no class folders with images ({', '.join(IMAGE_SUFFIXES)})")
    return images, others


def _checked(given: object, name: str) -> Classes:
    if isinstance(given, list) and all(isinstance(each, str) for each in given):
        if len(set(given)) == len(given):
            return {str(each): number for number, each in enumerate(given)}
    elif isinstance(given, dict) and all(type(n) is int and n >= 0 for n in given.values()):
        return given
    raise FormatError(
        f'{name} must name each class once, as in ["cat", "dog"] or {{"cat": 0, "dog": 1}}'
    )


def classes_json(classes: Classes) -> bytes:
    """Return the text that `read_classes` reads: a list, unless the numbers have gaps or ties."""
    in_order = list(classes.values()) == list(range(len(classes)))
    return json.dumps(list(classes) if in_order else classes, indent=0).encode() + b"\n"


def _class_names(folder: str) -> set[str]:
    return {entry.name for entry in entries(folder) if entry.is_dir()}
