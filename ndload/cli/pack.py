"""`ndload pack`: a folder of class folders, or a .lst file, to a .rec file and its index."""

from __future__ import annotations

import argparse
import os
import signal
import stat
from contextlib import ExitStack
from typing import NamedTuple

from ndload._base.atomic import atomic_write
from ndload._base.threads import map_in_threads
from ndload._core.base.errors import FormatError
from ndload.cli import output
from ndload.datasets import class_folders
from ndload.datasets.class_folders import Classes
from ndload.datasets.opening import format_of
from ndload.datasets.recordio.index import default_index_path
from ndload.datasets.recordio.lists import read_image_list
from ndload.datasets.recordio.writer import RecordWriter, pack
from ndload.datasets.storage import LOCAL
from ndload.images import codec

IMAGES_PER_TASK = 16
INTERRUPTS = signal.SIGINT, signal.SIGTERM
MAX_FILE_BYTES = (1 << 29) - 1024  # A record's limit, less room for its header.


class Item(NamedTuple):
    """One image to pack."""

    key: int
    label: float | list[float]
    path: str


def _refuse_data_set(source: str) -> None:
    """Raise if `source` is stored in a way that needs no packing."""
    if os.path.isdir(source):  # A folder of images may have a table or an archive among them.
        names = LOCAL.files_below(source)
        if any(name.lower().endswith(class_folders.IMAGE_SUFFIXES) for name in names):
            return
    elif not os.path.isfile(source):
        return
    if (format := format_of(source)) not in (None, "folder"):
        raise ValueError(
            f"{source} is a data set in the format {format!r}, which needs no packing: "
            "ndload.open_dataset reads it where it is"
        )


def run(arguments: argparse.Namespace) -> None:
    """Pack the images."""
    source, target = arguments.source, arguments.target
    if not target.lower().endswith(".rec"):
        raise ValueError(f"{target}: the file to write must end in .rec")
    if not 1 <= arguments.quality <= 100 or (arguments.resize is not None and arguments.resize < 1):
        raise ValueError("--quality must be from 1 to 100, and --resize at least 1")
    _refuse_data_set(source)
    classes, classes_path = None, class_folders.classes_path(target)
    if os.path.isdir(source):
        classes = _number_classes(source, arguments.classes, classes_path)
        images, others = class_folders.list_images(source, classes)
        if others:
            files = output.count(len(others), "file")
            output.say(f"left out {files} of other types, like {others[0]}")
        items = [Item(key, label, path) for key, (path, label) in enumerate(images)]
    elif arguments.classes:
        raise ValueError(f"--classes is for a folder, and {source} is not one")
    else:
        items = _read_list(source, arguments.root or os.path.dirname(source))

    def prepare(task: list[Item]) -> list[tuple[Item, bytes | None]]:
        return [(item, _record(item, arguments)) for item in task]

    tasks = (items[i : i + IMAGES_PER_TASK] for i in range(0, len(items), IMAGES_PER_TASK))
    skipped = []
    with ExitStack() as stack:
        for number in INTERRUPTS:  # Restored last, when the files are in place.
            stack.callback(signal.signal, number, signal.getsignal(number))
        if classes is not None:
            names = stack.enter_context(atomic_write(classes_path))
            names.write(class_folders.classes_json(classes))
        writer = stack.enter_context(RecordWriter(target, default_index_path(target)))
        bar = stack.enter_context(output.progress("packing", len(items), " images"))
        for prepared in map_in_threads(prepare, tasks):
            for item, record in prepared:
                if record is None:
                    skipped.append(item.path)
                else:
                    writer.write(record, item.key)
            bar.update(len(prepared))
        if len(skipped) == len(items):
            raise FormatError(f"{source}: none of the images can be decoded")
        for number in INTERRUPTS:  # Stopping now could leave new records with an old index.
            signal.signal(number, signal.SIG_IGN)
    for path in skipped:
        output.say(f"skipped {path}: it cannot be decoded")
    summary = f"{output.count(len(items) - len(skipped), 'image')}, {output.size(writer.size)}"
    output.say(f"{target}: packed {summary}" + (f"; classes: {len(classes)}" if classes else ""))


def _record(item: Item, arguments: argparse.Namespace) -> bytes | None:
    """Every image is decoded here, so that a bad one is found now and not in training."""
    status = os.stat(item.path)
    if not stat.S_ISREG(status.st_mode):  # A pipe would block.
        raise ValueError(f"{item.path} is not a file")
    try:
        if status.st_size > MAX_FILE_BYTES:
            raise FormatError(f"the file is above the limit of {MAX_FILE_BYTES} bytes")
        with open(item.path, "rb", buffering=0) as file:
            data = file.read()
        image = codec.decode(data)
        if arguments.resize:
            data = _resized(image, arguments.resize, arguments.quality)
        return pack((0, item.label, item.key, 0), data)
    except FormatError as error:
        if arguments.skip_bad:
            return None
        raise FormatError(f"{item.path}: {error}; --skip-bad leaves such images out") from None
    except ValueError as error:
        raise ValueError(f"{item.path}: {error}") from None


def _resized(image: codec.Image, edge: int, quality: int) -> bytes:
    cv2 = codec.opencv()
    rows, columns, _ = image.shape
    method = cv2.INTER_AREA if edge < min(rows, columns) else cv2.INTER_CUBIC
    image = codec.resize(image, *codec.with_shorter_edge(rows, columns, edge), method)
    return codec.encode_bgr(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), quality, ".jpg")


def _read_list(path: str, root: str) -> list[Item]:
    listed = read_image_list(path)
    items = []
    for key, row, name in zip(listed.ids.tolist(), listed.labels, listed.paths, strict=True):
        # Lists hold class numbers as "3.000000". As integers, `pack` refuses to round them.
        labels = [int(value) if value.is_integer() else value for value in row.tolist()]
        if "\\" in name and not os.path.exists(os.path.join(root, name)):
            name = name.replace("\\", "/")  # The list was made on Windows.
        items.append(Item(key, labels if len(labels) > 1 else labels[0], os.path.join(root, name)))
    return items


def _number_classes(folder: str, given: str | None, classes_path: str) -> Classes:
    """Return class numbers that agree with those of the folder's other splits."""
    if given:
        return class_folders.read_classes(given)
    classes, splits = class_folders.find_classes(folder)
    if os.path.isfile(os.path.join(folder, class_folders.CLASSES_FILE)):
        return classes
    if splits:
        output.say(f"classes are numbered together with those of {', '.join(splits)}")
        return classes
    # The other splits' folders are elsewhere, but they may have been packed beside this one.
    for path in class_folders.other_splits(classes_path):
        for name, number in class_folders.read_classes(path).items():
            if classes.get(name, number) != number:
                raise ValueError(
                    f"{name!r} would be class {classes[name]}, but is class {number} in {path}. "
                    f"Pass --classes {path} to agree with it, or --classes {folder} to differ."
                )
    return classes
