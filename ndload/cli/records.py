"""The commands on RecordIO files."""

import os
import shutil
from contextlib import suppress

import numpy as np

from ndload._base.atomic import atomic_write
from ndload._base.threads import map_in_threads
from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import NO_HEADER, Reader
from ndload.cli import output
from ndload.datasets.recordio.file import RecordFile
from ndload.datasets.recordio.index import (
    RecordIndex,
    default_index_path,
    find_index,
    open_reader,
    rebuild_index,
)
from ndload.datasets.recordio.lists import index_line, is_records, read_index
from ndload.datasets.recordio.writer import unfinished_mark
from ndload.images.headers import read_header
from ndload.images.records import ImageRecords

SAMPLES = 16  # How many records are looked at to tell what a file holds.
IMAGES_PER_TASK = 64


def inspect(path: str, as_json: bool) -> None:
    """Print what a file holds, from its index and a few of its records."""
    records = RecordFile(path)
    facts: dict[str, object] = {"format": "RecordIO", "bytes": os.path.getsize(path)}
    facts |= {"index": find_index(path), "records": len(records)}
    if len(records):
        facts["keys"] = "text"
        if records.keys.dtype != object:
            facts["keys"] = f"{records.keys.min()} to {records.keys.max()}"
    if kinds := _image_kinds(records):
        images = ImageRecords(path)
        facts |= {"images": len(images), "sampled images": kinds}
        if images.is_faces:
            facts |= {"layout": "InsightFace", "classes": images.num_classes}
        else:
            facts["label width"] = records.unpack(0)[0].flag or 1
    if as_json:
        output.print_json({name.replace(" ", "_"): fact for name, fact in facts.items()})
        return
    for name, fact in facts.items():
        output.say(f"{name:<16}{', '.join(fact) if isinstance(fact, list) else fact}")


def check(path: str) -> None:
    """Check every record and index line, decode every image, and raise at the first damage."""
    reader = open_reader(path)
    found = _scan(reader)
    summary = [output.count(len(found.offsets), "record"), "no index"]
    if index_path := find_index(path):
        _compare(reader, found, index_path)
        summary[1] = "its index matches"
    if _image_kinds(RecordFile(path)):
        images = ImageRecords(path)

        def decode(samples: range) -> int:
            for sample in samples:
                images[sample]  # It raises if the image is damaged.
            return len(samples)

        every, starts = range(len(images)), range(0, len(images), IMAGES_PER_TASK)
        tasks = (every[start : start + IMAGES_PER_TASK] for start in starts)
        with output.progress("decoding", len(images), " images") as bar:
            for done in map_in_threads(decode, tasks):
                bar.update(done)
        summary.append(f"{output.count(len(images), 'image')} decoded")
    output.say(f"{path}: OK, {', '.join(summary)}")


def index(path: str, chosen: str | None, by_ids: bool) -> None:
    """Write a file's index, to the `chosen` path or beside the file."""
    target = chosen or find_index(path) or default_index_path(path)
    if is_records(target):
        raise ValueError(f"{target} is a file of records, so it cannot be the index")
    reader = open_reader(path)
    found = _scan(reader)
    keys, mark = found.keys, unfinished_mark(path)
    if by_ids:
        headers = reader.headers(found.offsets)
        keys = headers["id"]
        if (headers["flag"] == NO_HEADER).any() or len(np.unique(keys)) < len(keys):
            raise ValueError(f"{path}: not every record has an id of its own; leave out --ids")
    elif os.path.isfile(target) and not os.path.exists(mark):
        with suppress(FormatError):
            _compare(reader, found, target)
            output.say(f"{target} already matches {path}, so it is left as it is")
            return
    note = ""
    with atomic_write(target) as file:
        file.writelines(map(index_line, np.ascontiguousarray(keys).data, found.offset_at))
        if os.path.isfile(target):  # Its keys may be nowhere else.
            backup = f"{target}.old"
            while os.path.lexists(backup):
                backup += ".old"
            shutil.copyfile(target, backup)
            note = f"; the previous one is {backup}"
    if not chosen and os.path.exists(mark):
        os.unlink(mark)
    output.say(f"{target}: indexed {output.count(len(keys), 'record')}{note}")


def _scan(reader: Reader) -> RecordIndex:
    with output.progress("scanning", reader.size) as bar:
        return rebuild_index(reader, lambda offset: bar.update(offset - bar.n))


def _compare(reader: Reader, found: RecordIndex, path: str) -> None:
    """Raise unless the index at `path` lists every record once, each under a key of its own."""
    listed = RecordIndex(*read_index(path), path)
    advice = "`ndload index` rebuilds the index"
    if not np.array_equal(np.sort(listed.offsets), found.offsets):
        if len(wrong := np.flatnonzero(~np.isin(listed.offsets, found.offsets))):
            place = reader.place(listed.offset_at[wrong[0]], listed.key_at[wrong[0]])
            raise FormatError(f"{place}: {path} lists a record, but none starts here; {advice}")
        if len(unlisted := np.setdiff1d(found.offsets, listed.offsets)):
            place = reader.place(unlisted[0], None)
            raise FormatError(f"{place}: the record is not in {path}; {advice}")
        raise FormatError(f"{path} lists a record more than once; {advice}")
    keys = np.sort(listed.keys)
    if repeated := keys[1:][keys[1:] == keys[:-1]].tolist():
        raise FormatError(f"{path}: the key {repeated[0]!r} is there more than once; {advice}")


def _image_kinds(records: RecordFile) -> list[str]:
    """The formats and sizes of the images among a few of the records."""
    kinds = set()
    for position in range(0, len(records), len(records) // SAMPLES + 1):
        with suppress(FormatError, ImportError):  # Plain records must not need the extra.
            kind, height, width, *_ = read_header(records.unpack(position)[1])
            kinds.add(f"{kind} {width}x{height}")
    return sorted(kinds)
