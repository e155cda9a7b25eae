""".idx and .lst files. The compiled parser of an index must agree with the general one."""

from contextlib import suppress
from pathlib import Path

from ndload import FormatError
from ndload.datasets.recordio.lists import read_image_list, read_index

GOLDEN = Path(__file__).parent.parent / "golden" / "recordio"
WORDS = [b"\t", b"\n", b"\r", b'"', b",", b"-", b"0", b"9" * 18, "²".encode()]


def seeds():
    return [path.read_bytes() for path in sorted(GOLDEN.iterdir()) if path.suffix in ".idx.lst"]


def run(data, path):
    with suppress(FormatError):
        listed = read_image_list(path)
        assert len(listed.ids) == len(listed.labels) == len(listed.paths)
    keys, offsets = read_index(path)
    words, same_offsets = read_index(path, text_keys=True)
    assert offsets.tolist() == same_offsets.tolist()
    if keys.dtype != object:
        words = [int(word.removesuffix(".0")) for word in words]
    assert keys.tolist() == list(words)
