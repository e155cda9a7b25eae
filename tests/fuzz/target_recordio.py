"""RecordIO files. The readers must agree, and what they return must survive being written."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from ndload import FormatError, recordio
from ndload._core.datasets.records import Reader, frame
from ndload.images.headers import read_header

GOLDEN = Path(__file__).parent.parent / "golden" / "recordio"
WORDS = [b"\x0a\x23\xd7\xce", *(bytes([0, 0, 0, flag << 5]) for flag in range(8))]


def seeds():
    return [path.read_bytes() for path in sorted(GOLDEN.glob("*.rec"))]


def exact(data):
    """A copy with no spare byte after it, as bytes have, to hide an overrun."""
    return np.frombuffer(data, np.uint8).copy()


def run(data, path):
    reader, offsets = Reader(exact(data), "input"), np.arange(-8, len(data) + 8, dtype=np.int64)
    reader.headers(offsets)
    for offset in offsets[::4][:60].tolist():
        with suppress(FormatError):
            recordio.unpack(exact(reader.read(offset)[0]).data)
    records = list(recordio.RecordFile(path))
    assert list(recordio.MXRecordIO(path, "r")) == records
    for record in records:
        assert Reader(exact(frame(exact(record))), "copy").read(0)[0] == record
        with suppress(FormatError):
            read_header(recordio.unpack(exact(record).data)[1])
    images = recordio.ImageRecords(path)
    assert len(images) <= len(records)
    assert images.num_classes is None or images.num_classes >= 0
