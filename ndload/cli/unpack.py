"""`ndload unpack`: the images of a .rec file to a folder, with a .lst that packs them again."""

import argparse
import os
import posixpath
import re
import shutil
from contextlib import suppress

import numpy as np

from ndload._core.base.errors import FormatError
from ndload.cli import output
from ndload.datasets.class_folders import CLASSES_FILE, Classes, classes_json
from ndload.images.headers import read_header
from ndload.images.records import ImageRecords

UNFINISHED, LIST = "UNFINISHED", "images.lst"


def run(arguments: argparse.Namespace) -> None:
    """Unpack the images."""
    images, target = ImageRecords(arguments.file, arguments.index), arguments.target
    existed = os.path.isdir(target)
    os.makedirs(target, exist_ok=True)
    # In an empty folder, no file can be overwritten and no link can lead elsewhere.
    if os.listdir(target):
        raise ValueError(f"{target} is not empty; unpack into a new folder")
    draft = os.path.join(target, UNFINISHED)
    os.mkdir(draft)
    try:
        _write_images(images, draft)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        if not existed:
            with suppress(OSError):
                os.rmdir(target)
        raise
    for name in sorted(os.listdir(draft), key=lambda name: name == LIST):  # The list goes last.
        os.rename(os.path.join(draft, name), os.path.join(target, name))
    os.rmdir(draft)
    output.say(f"{target}: wrote {output.count(len(images), 'image')} and {LIST}")


def _write_images(images: ImageRecords, folder: str) -> None:
    records, keys = images.records, images.records.keys
    # A list's ids are distinct natural numbers. Other keys are replaced by counting.
    numbered = keys.dtype != object and keys.min(initial=0) >= 0
    numbered = numbered and len(np.unique(keys)) == len(keys)
    num_classes = images.num_classes
    classes: Classes = {}
    with (
        open(os.path.join(folder, LIST), "x", encoding="ascii", newline="\n") as listing,
        output.progress("unpacking", len(images), " images") as bar,
    ):
        for sample in range(len(images)):
            position = images.positions(sample)
            header, body = records.unpack(position)
            try:
                extension = read_header(body).kind.lower().replace("jpeg", "jpg")
            except FormatError as error:
                raise FormatError(f"{records.place(position)}: {error}") from None
            labels = np.ravel(np.float32(images.label_of(header)))
            group = ""
            if num_classes:  # Padded, so that the folders sort in the order of their labels.
                group = str(int(labels[0])).zfill(len(str(num_classes - 1)))
                if group not in classes:
                    os.mkdir(os.path.join(folder, group))
                    classes[group] = int(group)
            if numbered:
                number = stem = keys[position]
            else:  # A key can be any text, so only its harmless letters are used.
                number = sample
                stem = f"{sample}-{re.sub('[^A-Za-z0-9-]', '_', str(keys[position])[-100:])}"
            name = posixpath.join(group, f"{stem}.{extension}")
            with open(os.path.join(folder, name), "xb") as file:
                file.write(body)
            print(number, *labels.tolist(), name, sep="\t", file=listing)
            bar.update()
    if num_classes and len(classes) < num_classes:  # Numbering the folders would close the gaps.
        with open(os.path.join(folder, CLASSES_FILE), "xb") as file:
            file.write(classes_json(dict(sorted(classes.items()))))
