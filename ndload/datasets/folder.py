"""Folders of class folders, whose files are images."""

from __future__ import annotations

import os

import numpy as np

from ndload._core.base.errors import FormatError
from ndload.datasets import class_folders
from ndload.datasets.dataset import Dataset
from ndload.datasets.request import Request
from ndload.datasets.spans import Labels, Spans
from ndload.datasets.storage import File


def read(request: Request) -> Dataset:
    """Open one folder of class folders, or join several."""
    for folder in request.paths:
        if not os.path.isdir(folder):
            raise FormatError(f"{folder} is not a folder. Open the one that has the class folders")
        if request.classes is None:
            _refuse_splits(folder)
    if request.classes is not None:
        classes = class_folders.given_classes(request.classes)
    else:
        classes, *others = (class_folders.find_classes(each)[0] for each in request.paths)
        if any(each != classes for each in others):
            names = sorted(set(classes).union(*others))
            classes = {name: number for number, name in enumerate(names)}
    files, labels = [], []
    for folder in request.paths:
        images, _ = class_folders.list_images(folder, classes)
        files += [File.at(path) for path, _ in images]
        labels += [label for _, label in images]
    sizes = np.array([file.size for file in files], np.int64)
    sources = {
        "image": Spans(files, np.arange(len(files) + 1), np.zeros_like(sizes), sizes),
        "label": Labels(np.array(labels, np.int64)),
    }
    types = {"image": "bytes", "label": "int64"}
    return Dataset("folder", sources, types, files, class_folders.class_names(classes))


def _refuse_splits(folder: str) -> None:
    inner = [entry for entry in class_folders.entries(folder) if entry.is_dir()]
    splits = [entry for entry in inner if class_folders.SPLIT_WORD.search(entry.name)]
    # "train" may be a class, beside "car". Then it holds images, where a split often holds classes.
    nested = any(inside.is_dir() for each in splits for inside in class_folders.entries(each.path))
    if (nested and len(splits) > 1) or 0 < len(splits) == len(inner):
        raise ValueError(
            f"{folder} seems to hold splits, not classes. Open one, such as {splits[0].path}. If "
            "they are classes, pass their names as classes"
        )
