"""RecordIO files: `RecordFile` and `ImageRecords`, and the names of `mxnet.recordio`."""

from ndload._core.datasets.records import IRHeader, unpack
from ndload.datasets.recordio.file import RecordFile
from ndload.datasets.recordio.mxnet import MXIndexedRecordIO, MXRecordIO
from ndload.datasets.recordio.writer import pack
from ndload.images.codec import pack_img, unpack_img
from ndload.images.records import ImageRecords

__all__ = [
    "IRHeader",
    "ImageRecords",
    "MXIndexedRecordIO",
    "MXRecordIO",
    "RecordFile",
    "pack",
    "pack_img",
    "unpack",
    "unpack_img",
]
