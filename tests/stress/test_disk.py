"""Files that are not in the page cache, and files that are cut short while they are read."""

import io
import mmap
import os
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import ndload
from ndload.recordio import MXIndexedRecordIO, RecordFile, pack

ROWS, WIDTH = 8192, 1024  # 32 MiB of int32
BATCH, WANTED = 64, 256


def values():
    return np.arange(ROWS * WIDTH, dtype=np.int32).reshape(ROWS, WIDTH)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split("\nread_bytes:")[1].split()[0])


def drop(path):
    """Take a file out of the page cache. Pages that this process has touched in a map stay."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def disk(folder):
    if not os.path.exists("/proc/self/io") or mmap.PAGESIZE != 4096:
        pytest.skip("needs Linux's count of bytes read, and pages of 4 KiB")
    Path("probe").write_bytes(bytes(1 << 16))
    drop("probe")
    before = bytes_read()
    Path("probe").read_bytes()
    if bytes_read() == before:
        pytest.skip("this file system does not show its reads")


def mapped(path):
    ndload.save(path, {"x": values()})
    drop(path)
    return ndload.load(path, mmap=True)["x"]


def memmap(path):
    values().tofile(path)
    drop(path)
    return np.memmap(path, np.int32, "r", shape=(ROWS, WIDTH))


def ragged(path):
    ndload.Ragged(values().ravel(), np.arange(ROWS + 1) * WIDTH).save(path)
    drop(path)
    return ndload.Ragged.load(path, mmap=True)


def arrow(path):
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(values().ravel(), WIDTH)})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    drop(path)
    column = ndload.open_dataset(path, format="arrow")["x"]
    column.take([0])  # The first read maps the file, and Linux reads around its header.
    return column


def tokens(path):
    values().tofile(path)
    drop(path)
    return ndload.open_dataset(path, format="tokens", dtype=np.int32)["tokens"]


def chosen_tokens(path):
    """Most documents of a Megatron pair. A row of tokens has pieces of two."""
    values().tofile(path + ".bin")
    drop(path + ".bin")
    lengths, numbers = np.full(ROWS, WIDTH, np.int32), np.arange(ROWS + 1)
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, 4, ROWS, ROWS + 1)
    parts = lengths, numbers[:-1] * WIDTH * 4, numbers
    Path(path + ".idx").write_bytes(header + b"".join(map(np.ndarray.tobytes, parts)))
    return ndload.open_dataset(path + ".bin").select(slice(1, None))["tokens"]


def write_tar(path, rows):
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for number, row in enumerate(rows):
            member = tarfile.TarInfo(f"{number}.bin")
            member.size = row.nbytes
            archive.addfile(member, io.BytesIO(row.tobytes()))


def write_records(path, rows):
    with MXIndexedRecordIO(path + ".idx", path, "w") as writer:
        for number, row in enumerate(rows):
            writer.write_idx(number, pack((0, 0, number, 0), row.tobytes()))


def members(path):
    write_tar(path, values())
    return ndload.open_dataset(path, format="tar", cache_dir="cache")["bin"]


def bodies(path):
    write_records(path, values())
    return ndload.open_dataset(path, format="recordio", cache_dir="cache")["image"]


def by_count(source, **options):
    return ndload.NDArrayIter(source, batch_size=BATCH, **options)


def by_length(source, **options):
    return ndload.BucketIter(source, batch_size=BATCH, **options)


def packed(source, **options):
    return ndload.PackedIter(source, WIDTH, BATCH, **options)


def token_rows(source, **options):
    return ndload.TokenIter(source, WIDTH, BATCH, **options)


def check_reads(read, pages):
    """`read` fetches from the disk, and at most 2.5 times the `pages` that it needs."""
    before = bytes_read()
    result = read()
    assert 0.25 * pages < (bytes_read() - before) / mmap.PAGESIZE <= 2.5 * pages
    return result


@pytest.mark.parametrize(
    ("source", "iterator"),
    [
        (mapped, by_count),
        (memmap, by_count),
        (arrow, by_count),
        (ragged, by_length),
        (ragged, packed),
        (ragged, token_rows),
        (tokens, token_rows),
        (chosen_tokens, token_rows),
    ],
)
def test_shuffled_batches_fetch_little_beyond_their_rows(disk, source, iterator):
    # An iterator loads ahead, so it is given a small part of the rows.
    batches = iterator(source("file"), shuffle=True, num_parts=ROWS // WANTED, part_index=1)
    for batch in check_reads(lambda: list(batches), WANTED):
        rows = batch.data[0]
        assert (rows == rows[:, :1] + np.arange(WIDTH)).all()


def test_opening_an_arrow_file_reads_little_more_than_a_look_at_each_batch(disk):
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"x": values().ravel()})
    with pa.ipc.new_stream("file", table.schema) as writer:
        writer.write_table(table, len(table) // 8)

    def fetched_by(read):
        read()  # Code that runs for the first time may come from the disk too.
        drop("file")
        before = bytes_read()
        read()
        return bytes_read() - before

    def look():  # How much this reads depends on the disk's settings.
        np.frombuffer(pa.memory_map("file").read_buffer(), np.uint8)[:: table.nbytes // 8].sum()

    opening = fetched_by(lambda: ndload.open_dataset("file", format="arrow"))
    assert opening < fetched_by(look) + table.nbytes // 2


@pytest.mark.parametrize("source", [ragged, members, bodies])
def test_taking_rows_fetches_little_beyond_them(disk, source):
    column, index = source("file"), np.random.default_rng(0).permutation(ROWS)[:WANTED]
    drop("file")
    rows = check_reads(lambda: column.take(index), WANTED)
    assert [bytes(row) for row in rows] == [row.tobytes() for row in values()[index]]


def test_single_records_fetch_little_beyond_themselves(disk):
    write_records("file", values().reshape(-1, 8 * WIDTH))
    records = RecordFile("file")
    drop("file")
    index = np.random.default_rng(0).permutation(len(records))[:32]
    check_reads(lambda: [records[i] for i in index], 32 * 8)


@pytest.mark.parametrize(
    "read",
    [
        lambda graph, seeds: graph.sample_neighbors(seeds, [2]),
        lambda graph, seeds: graph.random_walks(seeds, 1),
        lambda graph, seeds: graph.subgraph(seeds),
    ],
    ids=["neighbours", "walks", "subgraph"],
)
def test_a_mapped_graph_fetches_little_beyond_the_rows_it_visits(disk, read):
    nodes, degree = 1 << 20, 8
    rng = np.random.default_rng(0)
    indices = rng.integers(nodes, size=nodes * degree, dtype=np.int32)
    ndload.Graph(np.arange(nodes + 1) * degree, indices).save("file")
    drop("file")
    graph, seeds = ndload.Graph.load("file", mmap=True), rng.permutation(nodes)[:128]
    check_reads(lambda: read(graph, seeds), 2 * len(seeds))  # of `indptr`, and of `indices`


def test_a_sequential_pass_is_read_ahead(disk):
    rows = ndload.Ragged(memmap("file").ravel(), np.arange(ROWS + 1) * WIDTH)
    before = bytes_read()
    rows.take(np.arange(1000, 1008))
    assert bytes_read() - before > 2 * 8 * 4 * WIDTH


READ_WHILE_CUT = """
import os, sys, threading, time
import numpy as np
import ndload
from ndload.recordio import RecordFile

def cut():
    time.sleep(0.02)
    os.truncate("file", 0)

if sys.argv[1] == "records":
    source = RecordFile("file")
    read = lambda: list(source)
else:
    source = ndload.open_dataset("file", format="tar", cache_dir="cache")["bin"]
    read = lambda: source.take(np.arange(len(source)))
threading.Thread(target=cut).start()
try:
    while True:
        read()
except ndload.FormatError as error:
    print(error)
"""


@pytest.mark.skipif(os.name == "nt", reason="Windows refuses to shorten the file")
@pytest.mark.parametrize(("kind", "write"), [("records", write_records), ("tar", write_tar)])
def test_truncating_a_file_in_the_middle_of_a_read_raises(folder, kind, write):
    write("file", values().reshape(2, -1))  # The reader is nearly always copying one of these.
    command = [sys.executable, "-c", READ_WHILE_CUT, kind]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert "while it was open" in result.stdout or "has changed" in result.stdout
