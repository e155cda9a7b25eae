"""Folders of class folders, whose files are images."""

from __future__ import annotations

import os

import numpy as np

from ndload._core.base.errors import FormatError
from ndload.datasets import class_folders
from ndload.datasets.class_folders import IMAGE_SUFFIXES, SPLIT_WORD
from ndload.datasets.dataset import Dataset
from ndload.datasets.remote.columns import layout_of_spans
from ndload.datasets.request import Request
from ndload.datasets.spans import Labels, Spans
from ndload.datasets.storage import Storage

SUFFIXES, MAGICS, ARGUMENT = IMAGE_SUFFIXES, (), "classes"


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
        classes, *others = (class_folders.find_classes(each, storage)[0] for each in request.paths)
        if any(each != classes for each in others):
            names = sorted(set(classes).union(*others))
            classes = {name: number for number, name in enumerate(names)}
    files, labels = [], []
    for folder in request.paths:
        for path, label in class_folders.list_images(folder, classes, storage)[0]:
            files.append(storage.at(path))
            labels.append(label)
    sizes = np.array([file.size for file in files], np.int64)
    images = Spans(files, np.arange(len(files) + 1), np.zeros_like(sizes), sizes)
    images.fetch_by(layout_of_spans(files, images.bounds, images.offsets, sizes))
    sources = {"image": images, "label": Labels(np.array(labels, np.int64))}
    types = {"image": "bytes", "label": "int64"}
    return Dataset("folder", sources, types, files, class_folders.class_names(classes))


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
