"""Folders of class folders, whose files are images."""

from __future__ import annotations

import os

import numpy as np

from ndload._core.base.errors import FormatError
from ndload.datasets import class_folders
from ndload.datasets.class_folders import SPLIT_WORD, Classes
from ndload.datasets.dataset import Dataset
from ndload.datasets.request import Request
from ndload.datasets.spans import Labels, Spans
from ndload.datasets.storage import LOCAL, Storage


def read(request: Request) -> Dataset:
    """Open one folder of class folders, or join several."""
    storage = request.storage
    for folder in request.paths:
        if not storage.is_folder(folder):
            raise FormatError(f"{folder} is not a folder. Open the one that has the class folders")
        if request.classes is None:
            _refuse_splits(folder, storage)
    if request.classes is not None:
        classes = class_folders.given_classes(request.classes)
    else:
        classes, *others = (_find_classes(each, storage) for each in request.paths)
        if any(each != classes for each in others):
            names = sorted(set(classes).union(*others))
            classes = {name: number for number, name in enumerate(names)}
    files, labels = [], []
    for folder in request.paths:
        images = _list_images(folder, classes, storage)
        files += [storage.at(path) for path, _ in images]
        labels += [label for _, label in images]
    sizes = np.array([file.size for file in files], np.int64)
    sources = {
        "image": Spans(files, np.arange(len(files) + 1), np.zeros_like(sizes), sizes),
        "label": Labels(np.array(labels, np.int64)),
    }
    types = {"image": "bytes", "label": "int64"}
    return Dataset("folder", sources, types, files, class_folders.class_names(classes))


def _find_classes(folder: str, storage: Storage) -> Classes:
    if storage is LOCAL:
        return class_folders.find_classes(folder)[0]
    if storage.is_file(listed := f"{folder}/{class_folders.CLASSES_FILE}"):
        return class_folders.read_classes(storage.at(listed).local_path())
    parent, name = folder.rsplit("/", 1)
    splits = {}
    if SPLIT_WORD.search(name) and not parent.endswith(":/"):  # A bucket has nothing beside it.
        for other in storage.subfolders(parent):
            if SPLIT_WORD.sub("*", other) == SPLIT_WORD.sub("*", name):
                splits[other] = set(storage.subfolders(f"{parent}/{other}"))
    return class_folders.link_splits(set(storage.subfolders(folder)), splits)[0]


def _list_images(folder: str, classes: Classes, storage: Storage) -> list[tuple[str, int]]:
    if storage is LOCAL:
        return class_folders.list_images(folder, classes)[0]
    images = []
    for path in sorted(storage.files_in(folder), key=lambda path: path.split("/")):
        if path.lower().endswith(class_folders.IMAGE_SUFFIXES):
            if (name := path[len(folder) + 1 :].split("/")[0]) not in classes:
                raise ValueError(f"{path} is not in the folder of one of the classes")
            images.append((path, classes[name]))
    return images


def _refuse_splits(folder: str, storage: Storage) -> None:
    inner = storage.subfolders(folder)
    splits = [os.path.join(folder, name) for name in inner if SPLIT_WORD.search(name)]
    # "train" may be a class, beside "car". Then it holds images, where a split often holds classes.
    nested = any(map(storage.subfolders, splits))
    if (nested and len(splits) > 1) or 0 < len(splits) == len(inner):
        raise ValueError(
            f"{folder} seems to hold splits, not classes. Open one, such as {splits[0]}. If "
            "they are classes, pass their names as classes"
        )
