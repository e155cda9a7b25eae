"""InsightFace's layout of a RecordIO file, in which not every record is an image."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ndload.datasets.recordio.file import RecordFile

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_KEY = 2**62  # Leaves room in int64 for float32's rounding.


def first_identity_key(records: RecordFile) -> int | None:
    """Return the key after the last image's, or None if the layout is not InsightFace's.

    In that layout key 0 has no body, and the label [A, B]. Keys below A are images, and keys from
    A on, also with no body, each give the range of one identity's images.
    """
    keys = records.keys
    zeros = np.flatnonzero(keys == 0)
    if not len(zeros):
        return None
    header, body = records.unpack(int(zeros[0]))
    if len(body) or header.flag < 2 or not 1 <= header.label[0] <= header.label[1] < MAX_KEY:
        return None
    stored = int(header.label[0])
    # float32 rounds A above 2**24. The true A is the first key near it that has no body.
    error = int(np.spacing(header.label[0])) // 2
    near = np.flatnonzero((keys >= stored - error) & (keys < stored + error))
    empty = [keys[each] for each in near.tolist() if not len(records.unpack(each)[1])]
    return int(min(empty, default=stored + error))


def image_positions(records: RecordFile, first_identity: int) -> NDArray[np.int64]:
    """Return the positions of the images, given `first_identity_key`."""
    return np.flatnonzero((records.keys > 0) & (records.keys < first_identity))
