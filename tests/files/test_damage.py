import gzip
import io
import os
import pickle
import struct
import subprocess
import sys
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest
import scipy.sparse

import ndload
from ndload import FormatError
from ndload.files.sparse import csr_structure
from tests.files.holes import FileWithHoles
from tests.files.samples import V2, container, dense_record, sparse_record

ONE = dense_record((1,), bytes(4))


def npy(header, payload=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + payload


def npy_of(shape, payload=b"", descr="<f4"):
    return npy(repr({"descr": descr, "fortran_order": False, "shape": shape}), payload)


def zipped(*members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive, warnings.catch_warnings(action="ignore"):
        for name, data in members:
            archive.writestr(name, data)
    return file.getvalue()


def claiming(data, size):
    """Change the size that a zip's directory gives for its one member."""
    at = data.index(b"PK\x01\x02") + 24
    return data[:at] + struct.pack("<I", size) + data[at + 4 :]


GOOD_NPY = npy_of((2,), b"12345678")
HUGE_NPY = npy_of((10**9,))
DAMAGED = {
    r"array 1 of 2, offset 92: float32 of shape \(1000000000,\) needs 4000000000 bytes, .* 8": (
        container(ONE, dense_record((10**9,)))
    ),
    r"2\*\*63 bytes, found \(4294967296, 4294967296\)": container(dense_record((2**32, 2**32))),
    r"2\*\*63 bytes, found \(0, 4611686018427387904\)": container(dense_record((0, 2**62))),
    r"natural numbers .* found \(2, -1\)": container(dense_record((2, -1))),
    "rank from 0 to 32, found 33": container(dense_record((1,) * 33, bytes(4))),
    "offset 52: expected a dtype flag from 0 to 12, found 13": container(
        dense_record((1,), flag=13)
    ),
    "storage type from 0 to 2, found 3": container(struct.pack("<Ii", V2, 3)),
    "the start of an array, found the word 0xf993facb": container(dense_record((), version=V2 + 2)),
    "expected 18446744073709551615 arrays": container()[:16] + b"\xff" * 16,
    "expected 0 or 2 names, found 1": container(ONE, ONE, names=[b"a"]),
    "name of array 1 of 2.*duplicate: array 0 is also 'a'": container(ONE, ONE, names=[b"a", b"a"]),
    r"expected UTF-8, found b'\\xff'": container(ONE, names=[b"\xff"]),
    "found a length of 9223372036854775808": container(ONE)[:-8] + struct.pack("<2Q", 1, 2**63),
    "expected the end, found 36 more bytes": ONE + ONE,
    r"indptr of shape \(3,\), found \(2,\)": sparse_record((2, 2), [1.0], [0, 1], [0]),
    r"indices of shape \(1,\), found \(2,\)": sparse_record((1, 2), [1.0], [0, 1], [0, 1]),
    "indices to be integers, found float64": sparse_record((1, 2), [1.0], [0, 1], [0.0]),
    r"csr array cannot have the shape \(1, 2, 3\)": sparse_record((1, 2, 3), [1.0], [0, 1], [0]),
    r"data of shape \(1, 3\), found \(1, 2\)": sparse_record((4, 3), [[1.0, 2]], [0]),
    "needs 4000000000 bytes, but only 0 remain": HUGE_NPY,
    "pickled Python objects": npy_of((1,), pickle.dumps([1]), "|O"),
    r"found \(-1,\)": npy_of((-1,)),
    r"expected an npy header, found b'\(\(\(": npy("(" * 5000),
    "npy header of at most 10000 bytes": npy(" " * 20_000),
    "member 'a.npy'.*duplicate": zipped(("a.npy", GOOD_NPY), ("a.npy", GOOD_NPY)),
    "member 'a.npy'.*needs 4000000000 bytes": zipped(("a.npy", HUGE_NPY)),
    "cannot expand to 40000": claiming(zipped(("a.npy", HUGE_NPY), method=8), 4 * 10**9 + 99),
    "Bad CRC": zipped(("a.npy", GOOD_NPY)).replace(b"1234", b"1235"),
    "in directory .* differ": b"a.npx".join(zipped(("a.npy", GOOD_NPY)).rsplit(b"a.npy", 1)),
    "stored or deflated data, found method 12": zipped(("a.npy", GOOD_NPY), method=12),
    # Files of other kinds.
    "PyTorch checkpoint; read": zipped(("model/data.pkl", b""), ("model/version", b"3")),
    "PyTorch checkpoint": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "Python pickle": pickle.dumps({"weight": 1}),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "symbol JSON": b'{\n  "nodes": [\n    {\n      "op": "null"',
    "JSON text": b'{"error": "Entry not found"}',
    "HTML page": b"\r\n<!DOCTYPE html>\n<title>404</title>",
    "XML": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "RecordIO": b"\x0a\x23\xd7\xce" + bytes(4),
    "gzip": gzip.compress(container()),
    r"zip of other files, \['net.params'\]": zipped(("net.params", container())),
    "nothing but zeros": bytes(1000),
    "empty": b"",
}


@pytest.mark.parametrize("message", DAMAGED)
def test_damage_is_named_and_allocates_little(message, tmp_path):
    (tmp_path / "bad.params").write_bytes(DAMAGED[message])
    with pytest.raises(FormatError, match=rf"bad\.params: (?=.*offset \d+).*{message}"):
        ndload.load(tmp_path / "bad.params")
    tracemalloc.start()
    with pytest.raises(FormatError, match=message):
        ndload.load_frombuffer(DAMAGED[message])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6


CAPPED = """
import pathlib, resource, sys, ndload, numpy, scipy.sparse
from ndload.cli.main import main
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27, used + 2**27))
folder = pathlib.Path(sys.argv[1])
for path in folder.glob("bad*"):
    for options in {}, {"mmap": True}:
        try:
            ndload.load(path, **options)
        except ndload.FormatError:
            print("refused")
    print(main(["convert", str(path), str(folder / "out.npz")]))
try:
    ndload.load(folder / "honest")
except MemoryError as error:
    print(error)
"""


@pytest.mark.skipif(
    sys.platform != "linux" or "NDLOAD_SANITIZED" in os.environ, reason="memory cap"
)
def test_oversized_headers_under_a_memory_cap(tmp_path):
    files = [
        container(dense_record((10**9,))),
        container(dense_record((2**40, 2**20))),
        container()[:16] + struct.pack("<Q", 10**9),
        container(ONE)[:-8] + struct.pack("<2Q", 1, 2**32),
        struct.pack("<Iii", V2, 0, 2**31 - 1),
        sparse_record((2**40, 2), [1.0], [0, 1], [0]),
        HUGE_NPY,
        b"\x93NUMPY\x02\x00" + b"\xff" * 4,
        claiming(zipped(("a.npy", HUGE_NPY), method=8), 4 * 10**9 + 99),
        struct.pack("<Q", 2**32 - 1) + b'{"a":',
    ]
    for i, data in enumerate(files):
        (tmp_path / f"bad{i}").write_bytes(data)
    with FileWithHoles(tmp_path / "honest") as file:
        ndload.save(file, np.broadcast_to(np.uint8(0), 2**28))
    result = subprocess.run(
        [sys.executable, "-c", CAPPED, tmp_path], capture_output=True, text=True
    )
    *refusals, too_large = result.stdout.splitlines()
    assert refusals == ["refused", "refused", "1"] * len(files), result.stderr
    assert "MemoryError" not in result.stderr
    assert too_large == f"cannot allocate {2**28} bytes; try mmap=True or names="


LONG = np.arange(2**18 + 2)
BAD_INDICES = {
    r"in \[0, 3\), found indices\[1\] = 1000000000": ((1, 3), [1, 2], [0, 2], [0, 10**9]),
    r"indices\[0\] = -1": ((1, 3), [1, 2], [0, 2], [-1, 1]),
    r"indptr\[0\] to be 0, found 1": ((1, 3), [1], [1, 1], [0]),
    r"indptr\[1\] to be 1, found 5": ((1, 3), [1], [0, 5], [0]),
    r"indptr\[2\] = 1 after 9": ((2, 3), [1], [0, 9, 1], [0]),
    r"in \[0, 4\), found indices\[0\] = 4": ((4,), [1], [4]),
    r"indices\[1\] = 2 after 2": ((4,), [1, 2], [2, 2]),
    r"indices\[262144\] = 0 after 262143": ((2**19,), LONG, LONG % 2**18),
}


@pytest.mark.parametrize("message", BAD_INDICES)
def test_bad_indices_are_refused_on_load_or_when_mapped_on_use(message, tmp_path):
    data = container(sparse_record(*BAD_INDICES[message]), names=[b"graph"])
    for copy in True, False:
        with pytest.raises(FormatError, match=rf"array 'graph', offset \d+: .*{message}"):
            ndload.load_frombuffer(data, copy=copy)
    (tmp_path / "file").write_bytes(data)
    mapped = ndload.load(tmp_path / "file", mmap=True)["graph"]
    assert mapped.shape == BAD_INDICES[message][0]
    uses = [lambda: mapped.toarray(), lambda: mapped.indices]
    if scipy.sparse.issparse(mapped):
        assert [part.tolist() for part in csr_structure(mapped)] == list(BAD_INDICES[message][2:])
        other = scipy.sparse.csr_array(np.ones(mapped.shape))
        uses += lambda: mapped[[0]], lambda: other + mapped, lambda: mapped.T, lambda: mapped.sum(1)
        assert f"{len(mapped.data)} stored" in repr(mapped)
    for use in uses:
        with pytest.raises(FormatError, match=rf"file: array 'graph': .*{message}"):
            use()


def test_the_offset_is_that_of_the_bad_index():
    data = sparse_record((1, 3), [1, 2], [0, 2], [0, 77])
    with pytest.raises(FormatError, match=f"offset {data.index(struct.pack('<q', 77))}:"):
        ndload.load_frombuffer(data)


def test_the_limit_on_what_a_zip_expands_to():
    data = zipped(("a.npy", npy_of((250_000,), bytes(10**6))), ("b.npy", GOOD_NPY), method=8)
    with pytest.raises(FormatError, match="expands to 1000008, beyond the limit of 1000007"):
        ndload.load_frombuffer(data, max_unzipped=1_000_007)
    assert list(ndload.load_frombuffer(data, names=["b"], max_unzipped=8)) == ["b"]
    assert list(ndload.load_frombuffer(data)) == ["a", "b"]


def test_the_default_limit_refuses_a_bomb_without_expanding_it():
    # Enough real data that the claim is one that deflate could meet.
    header = npy_of((2**29,))
    noise = np.random.default_rng(0).bytes(2**21 + 2**16)
    data = claiming(zipped(("a.npy", header + noise), method=8), len(header) + 2**31)
    with pytest.raises(FormatError, match=f"beyond the limit of {2**30 + 100 * len(data)}"):
        ndload.load_frombuffer(data)
    assert ndload.inspect(data)[0].nbytes == 2**31


def test_a_file_that_shrinks_while_it_is_read():
    class Shrinking(io.BytesIO):
        def read(self, size=-1):
            if size > 10**6:
                self.truncate(1000)
            return super().read(size)

    with pytest.raises(FormatError, match="cut short"):
        ndload.load(Shrinking(ndload.save_tobuffer(np.ones(10**6))))


def test_a_sparse_arrays_format_may_not_claim_another_compression(tmp_path):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.eye(2, format="csr"))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    # In the directory, a member's method stands 36 bytes before its name.
    content[content.rindex(b"format.npy") - 36] = zipfile.ZIP_BZIP2
    with pytest.raises(ndload.FormatError, match=r"'format\.npy'.*found method 12"):
        ndload.load_frombuffer(content)
