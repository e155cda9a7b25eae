"""Folders of class folders: their files, and class numbers on which all splits agree."""

import json
import os
import re
from collections.abc import Mapping, Sequence

from ndload._base.remote import is_url
from ndload._core.base.errors import FormatError
from ndload.datasets.storage import LOCAL, SEPARATOR, Storage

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


def other_splits(path: str, storage: Storage = LOCAL) -> dict[str, bool]:
    """Return the paths beside it that differ in the split's word alone, and which are folders."""
    parent, name = os.path.split(path if is_url(path) else os.path.abspath(path))
    if not SPLIT_WORD.search(name) or parent.endswith(":"):  # A bucket has nothing beside it.
        return {}
    pattern, names = SPLIT_WORD.sub("*", name), storage.entries(parent)
    others = (each for each in names if each != name and SPLIT_WORD.sub("*", each) == pattern)
    return {os.path.join(parent, each): names[each] for each in others}


def find_classes(folder: str, storage: Storage = LOCAL) -> tuple[Classes, list[str]]:
    """Number by name the classes of a folder and of the splits beside it. Return those too.

    A split counts only if shared classes link it to the folder: test/images/ is not a class.
    A folder that has a CLASSES_FILE is numbered by that alone.
    """
    if storage.is_file(listed := os.path.join(folder, CLASSES_FILE)):
        return read_classes(storage.at(listed).local_path()), []
    others = other_splits(folder, storage).items()
    splits = {path: set(storage.subfolders(path)) for path, is_folder in others if is_folder}
    names, linked = set(storage.subfolders(folder)), []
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


def list_images(
    folder: str, classes: Classes, storage: Storage = LOCAL
) -> tuple[list[tuple[str, int]], list[str]]:
    """Return each image's path and class, by the class's name and then by path; and other files."""
    images, others, start = [], [], len(os.path.join(folder, ""))
    for path in storage.files_below(folder):
        name, *inner = SEPARATOR.split(path[start:], maxsplit=1)
        if not path.lower().endswith(IMAGE_SUFFIXES):
            if inner:
                others.append(path)
        elif not inner:
            raise ValueError(
                f"{path} has no class. Put each image in a folder named for its class, "
                "or pack a .lst file."
            )
        elif name in classes:
            images.append((path, classes[name]))
        else:
            raise ValueError(f"{path[:start]}{name} is not among the given classes; add it to them")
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
