"""RecordIO files: `RecordFile` and `ImageRecords`, and the names of `mxnet.recordio`."""

from ndload._core.records import IRHeader, unpack
from ndload.formats.image_records import ImageRecords
from ndload.formats.images import pack_img, unpack_img
from ndload.formats.record_file import RecordFile
from ndload.formats.record_mxnet import MXIndexedRecordIO, MXRecordIO
from ndload.formats.record_writer import pack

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
