"""The two text files that go with a RecordIO file: the .idx index and the .lst image list."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndload._base.threads import map_in_threads
from ndload._core.base.errors import FormatError
from ndload._core.graph.edge_parser import parse_edges
from ndload.arrays.ragged import Ragged
from ndload.files.detect import RECORDIO
from ndload.text.chunks import Chunk, Path, read_chunks, show
from ndload.text.rows import split
from ndload.text.spill import collect

if TYPE_CHECKING:
    from numpy.typing import NDArray

SEPARATORS = "\t;,| "
MAX_NUMBER = 2**63 - 1


class ImageList(NamedTuple):
    """The columns of a .lst file. `labels` is float64, and its rows may differ in length."""

    ids: NDArray[np.int64]
    labels: Ragged
    paths: list[str]


def is_records(path: Path) -> bool:
    """Whether there is a file at `path` that starts, or is named, like a RecordIO file."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(4) == RECORDIO or os.fspath(path).lower().endswith(".rec")


def read_index(path: Path, *, text_keys: bool = False) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the keys and offsets of an index. Keys are int64 if all can be, and else `str`."""
    _expect_text(path, "an index")
    if not text_keys:
        with suppress(_NotPlain):
            if columns := collect(map_in_threads(_parse_plain, read_chunks(path)), math.inf):
                return columns[0], columns[1]
    keys, offsets = [], []
    for place, fields in _rows(path):
        if len(fields) != 2:
            raise FormatError(f"{place}: expected a key and an offset, but found {_quote(fields)}")
        keys.append(fields[0])
        offsets.append(_whole(fields[1], "offset", place))
    starts = np.array(offsets, np.int64)
    if not text_keys:
        numbers = [key.removesuffix(".0") for key in keys]  # As a spreadsheet may save them.
        if all(number.lstrip("+-").isdecimal() for number in numbers):
            with suppress(OverflowError, ValueError):
                return np.array(list(map(int, numbers)), np.int64), starts
    return np.array(keys, object), starts


def index_line(key: object, offset: int) -> bytes:
    """One line of an index. Refuses a key that would not read back as it is."""
    if type(key) is int:
        return b"%d\t%d\n" % (key, offset)
    text = str(key)
    if not text or text != text.strip() or not {"\t", "\n", "\r", "\0"}.isdisjoint(text):
        raise ValueError(
            f"the key {show(text)} cannot be stored: it is empty, starts or ends with a space, "
            "or holds a tab or a line end"
        )
    return f"{text}\t{offset}\n".encode()


def read_image_list(path: Path) -> ImageList:
    """Read the lines `id, label..., path` of a .lst file."""
    _expect_text(path, "a list of images")
    ids: dict[int, None] = {}
    labels: list[float] = []
    offsets, paths = [0], []
    for place, fields in _rows(path):
        if len(fields) < 3:
            raise FormatError(
                f"{place}: expected an id, labels and a path, but found {_quote(fields)}"
            )
        number = _whole(fields[0], "id", place)
        if number in ids:
            raise FormatError(f"{place}: the id {number} is repeated")
        try:
            labels.extend(map(float, fields[1:-1]))
        except ValueError:
            raise FormatError(
                f"{place}: the labels {_quote(fields[1:-1])} are not all numbers like 1 or 0.5. "
                "If a path holds the separator, separate the columns with tabs."
            ) from None
        offsets.append(len(labels))
        ids[number] = None
        paths.append(fields[-1])
    if not ids:
        raise FormatError(f"{path}: the list has no images")
    return ImageList(np.fromiter(ids, np.int64), Ragged(np.array(labels), np.array(offsets)), paths)


def _expect_text(path: Path, kind: str) -> None:
    if os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a folder, not {kind}")
    if is_records(path):
        raise FormatError(f"{path} is a file of records, not {kind}. Are two arguments swapped?")


class _NotPlain(Exception):
    """An index has a line that the fast parser does not take."""


def _parse_plain(chunk: Chunk) -> tuple[float, list[NDArray[np.int64]]]:
    """Lines of `key<TAB>offset` are an edge list, whose parser takes more forms than that."""
    pairs = np.empty((chunk.num_lines, 2), np.int64)
    count, bad = parse_edges(chunk.text, ord("\t"), False, 0, 1, False, pairs)
    if bad or chunk.text.translate(None, b"0123456789\r\n") != b"\t" * count:
        raise _NotPlain
    return chunk.progress, list(pairs[:count].T)


def _rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the place and fields of each line but for empty rows, titles and column names."""
    started = False
    for chunk in read_chunks(path):
        for number, raw in enumerate(chunk.text.splitlines(), chunk.first_line):
            place = f"{chunk.path}, line {number}"
            try:
                line = raw.decode().strip().rstrip(SEPARATORS)
            except UnicodeDecodeError:
                raise FormatError(f"{place}: this is not UTF-8 text") from None
            if not started:  # Every real line has a number in it, and a tab if it starts with #.
                started = any(map(str.isdigit, line)) and (line[0] != "#" or "\t" in line)
            if started and line:
                yield place, _split(chunk.path, number, line)


def _split(path: str, number: int, line: str) -> list[str]:
    if "\t" in line and not line.endswith('"'):  # MXNet's own form, in which a quote is just text.
        return [field.strip() for field in line.split("\t")]
    delimiter = next((each for each in line if each in SEPARATORS[:-1]), " ")
    return next((row.fields for row in split(path, [(number, line)], delimiter)), [""])


def _whole(field: str, name: str, place: str) -> int:
    digits, _, fraction = field.partition(".")
    # "12.0" is how a spreadsheet saves 12, but "12.000" may be twelve thousand.
    if digits.isdecimal() and len(digits) < 20 and fraction in ("", "0", "00"):
        number = int(digits)
        if number <= MAX_NUMBER:
            return number
    raise FormatError(f"{place}: the {name} {show(field)} is not a whole number from 0 to 2**63-1")


def _quote(fields: list[str]) -> str:
    return show(" ".join(fields))
