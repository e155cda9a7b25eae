"""Data sets on a real server. Sample n holds `body(n)` and the label n."""

import errno
import itertools
import os
import pickle
import random
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ndload
from ndload import recordio
from ndload._base import remote
from ndload.cli.main import main
from ndload.datasets.remote import objects, pieces
from ndload.testing import check_iterator
from tests.datasets.remote.serving import body, write_shard

ROWS, LIMIT = 1600, 900_000  # The bodies alone have 3.2 MB.
PARTS = np.arange(ROWS).reshape(4, -1).tolist()


def table_of(numbers):
    return pa.table({"bin": list(map(body, numbers)), "cls": numbers})


def write_parquet(folder):
    for part, numbers in enumerate(PARTS):
        table = table_of(numbers).append_column("unused", [[body(n + ROWS) for n in numbers]])
        pq.write_table(table, folder / f"{part}.parquet", 10, write_statistics=False)


def write_arrow(folder):
    for part, numbers in enumerate(PARTS):
        table, new = table_of(numbers), pa.ipc.new_file if part % 2 else pa.ipc.new_stream
        with new(folder / f"{part}.arrow", table.schema) as writer:
            writer.write_table(table, 10)


def write_tar(folder):
    for part, numbers in enumerate(PARTS):
        write_shard(folder / f"{part}.tar", numbers)
    main(["index", str(folder)])


def write_gzip(folder):
    for part, numbers in enumerate(np.arange(ROWS).reshape(-1, 10).tolist()):
        write_shard(folder / f"{part}.tar.gz", numbers)


def write_records(folder):
    for part, numbers in enumerate(PARTS):
        with recordio.MXIndexedRecordIO(folder / f"{part}.idx", folder / f"{part}.rec", "w") as out:
            for n in numbers:
                out.write_idx(n, recordio.pack(recordio.IRHeader(0, n, n, 0), body(n)))


def batches(data, **options):
    bodies, labels = ("image", "label") if "image" in data else ("bin", "cls")
    return ndload.NDArrayIter(data[bodies], data[labels], 20, **{"shuffle": True} | options)


def read(it, steps=None):
    """Return the samples' numbers, after checking their bytes."""
    seen = []
    for _, batch in zip(range(steps or ROWS), it, strict=False):
        bodies, labels = batch
        assert bodies == list(map(body, labels))
        seen += labels[batch.valid].tolist()
    return seen


def stored(folder):
    return sum(path.stat().st_size for path in folder.iterdir() if path.suffix != ".ndindex")


def cached(tmp_path):
    return sum(path.stat().st_size for path in tmp_path.glob("cache/*/pieces/*"))


@pytest.fixture
def url(server, folder):
    write_tar(folder)
    return f"{server.url}/{{0..3}}.tar"


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "write", [write_parquet, write_arrow, write_tar, write_gzip, write_records]
)
def test_an_epoch_fetches_each_byte_once_within_the_limit(
    server, folder, tmp_path, monkeypatch, write, shuffle
):
    monkeypatch.setattr(objects, "WORTH_A_HOP", 1000)
    monkeypatch.setattr(objects, "LEAST_READ_AHEAD", 512)
    write(folder)
    data = ndload.open_dataset(f"{server.url}/", cache_limit=LIMIT)
    size = stored(folder) // 2 if write is write_parquet else stored(folder)
    if write is not write_gzip:
        assert server.sent.total() < 0.1 * size
    server.sent.clear()
    seen = read(batches(data, shuffle=shuffle))
    assert sorted(seen) == list(range(ROWS)) and (seen != sorted(seen)) == shuffle
    assert 0.7 * size < server.sent.total() < 1.1 * size
    assert 0 < cached(tmp_path) <= LIMIT


@pytest.mark.parametrize("write", [write_parquet, write_arrow, write_tar])
def test_what_is_cached_is_not_fetched_again(server, folder, write):
    write(folder)
    pattern = f"{server.url}/*." + write.__name__.removeprefix("write_")
    read(batches(ndload.open_dataset(pattern)))
    it = batches(pickle.loads(pickle.dumps(ndload.open_dataset(pattern))))
    server.sent.clear()
    assert sorted(read(it)) == list(range(ROWS))
    assert server.sent.total() == 0


def test_the_promises_hold(url):
    data = ndload.open_dataset(url).select(slice(0, None, 8))
    check_iterator(lambda **options: batches(data, **options))


def test_parquet_is_shuffled_as_its_local_copy_is(server, folder):
    write_parquet(folder)
    remote_order = read(batches(ndload.open_dataset(f"{server.url}/")))
    assert remote_order == read(batches(ndload.open_dataset(folder)))


def test_class_folders_are_numbered_with_the_splits_beside_them(server, folder):
    for number, name in enumerate(["train/a/1", "train/b c/2", "train/d/3", "val/d/x/_é 4"]):
        (folder / name).parent.mkdir(parents=True)
        (folder / f"{name}.jpg").write_bytes(body(number))
    data = ndload.open_dataset(f"{server.url}/val/")
    assert data.classes == ["a", "b c", "d"]
    images, labels = next(batches(data))
    assert images == [body(3)] and labels.tolist() == [2]
    with pytest.raises(ValueError, match="seems to hold splits"):
        ndload.open_dataset(f"{server.url}/")


def test_a_rank_fetches_its_share_and_a_resume_what_is_left(server, folder, tmp_path, url):
    def start(cache):
        it = batches(
            ndload.open_dataset(url, cache_dir=tmp_path / cache), num_parts=2, part_index=1
        )
        server.sent.clear()
        return it

    whole = read(first := start("first"))
    assert server.sent.total() < 0.55 * stored(folder)
    first.set_epoch(0)
    read(first, 30)
    (second := start("second")).load_state_dict(first.state_dict())
    assert read(second) == whole[600:]
    assert server.sent.total() < 0.2 * stored(folder)


def test_reading_from_all_over_needs_room_for_all(server, folder, url):
    def scattered(data):
        for index in np.random.default_rng(0).permutation(ROWS).reshape(-1, 20):
            assert data["bin"].take(index) == list(map(body, index))

    small = ndload.open_dataset(url, cache_limit=LIMIT)
    assert small["bin"].take([5, 900]) == [body(5), body(900)]
    with pytest.raises(OSError, match=f"from all over.*cache_limit={LIMIT}"):
        scattered(small)
    assert server.sent.total() < 0.2 * stored(folder)
    scattered(ndload.open_dataset(url))


@pytest.mark.parametrize("limit", [10_000, 100_000])
def test_a_limit_too_small_for_a_block_or_a_window_raises(server, folder, url, limit):
    with pytest.raises(OSError, match=f"cache_limit={limit} is too small"):
        read(batches(ndload.open_dataset(url, cache_limit=limit), on_error="skip"))
    assert server.sent.total() < 0.3 * stored(folder)


def test_a_block_that_was_held_for_hours_outlasts_those_let_go(server, url, tmp_path):
    column = ndload.open_dataset(url, cache_limit=100_000)["bin"]
    (held := column.hold(0))()
    (piece,) = tmp_path.glob("cache/*/pieces/*")
    os.utime(piece, (time.time() - 5 * 3600,) * 2)
    column.take(np.arange(10, 30))
    column.take(np.arange(30, 50))
    assert piece.exists() and server.sent.total() > 100_000
    del held
    for first in range(50, 150, 20):
        column.take(np.arange(first, first + 20))
    assert not piece.exists()


def test_blocks_that_are_taken_up_while_room_is_made_stay(server, url, monkeypatch):
    """A restarted job first wants the oldest blocks, which are the first in line for removal."""
    column, held = ndload.open_dataset(url, cache_limit=100_000)["bin"], []
    column.take(np.arange(20))

    def sort_and_hold(found):
        held[:] = column.hold(0), column.hold(1)
        return sorted(found)

    monkeypatch.setattr(pieces, "sorted", sort_and_hold, raising=False)
    column.take(np.arange(20, 40))
    server.sent.clear()
    assert column.take(np.arange(10)) == list(map(body, range(10)))
    assert held and server.sent.total() == 0


def test_a_full_disk_raises_and_leaves_nothing(url, tmp_path, monkeypatch):
    def no_space(file):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    it = batches(ndload.open_dataset(url), num_threads=0)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*cache_dir"):
        patch.setattr(os, "fsync", no_space)
        next(it)
    assert cached(tmp_path) == 0
    assert sorted(read(it)) == list(range(ROWS))


def test_a_changed_object_is_noticed(folder, url):
    data = ndload.open_dataset(url)
    assert data["bin"].take([0]) == [body(0)]
    size = (folder / "0.tar").stat().st_size
    write_shard(folder / "0.tar", PARTS[0][::-1])
    assert (folder / "0.tar").stat().st_size == size
    with pytest.raises(OSError, match=r"0\.tar has changed since it was opened"):
        read(batches(data, on_error="skip"))
    # Neither the cached piece nor the index beside the shard is used for the new version.
    assert read(batches(ndload.open_dataset(url), shuffle=False), 1) == PARTS[0][::-1][:20]


def test_an_index_of_a_shard_that_differs_in_the_middle_is_noticed(folder, url):
    whole = (folder / "0.tar").read_bytes()
    (folder / "0.tar").write_bytes(whole.replace(b"\x00200\x00\x00\x00", b"\x00201\x00\x00\x00"))
    with pytest.raises(OSError, match=r"0\.tar is not what its index describes.*ndload index"):
        read(batches(ndload.open_dataset(url), on_error="skip"))
    main(["index", str(folder)])
    data = ndload.open_dataset(url)
    assert data["bin"].take([200]) == [body(200)] and data["cls"].take([200]) == [201]


@pytest.mark.parametrize("fault", ["HTTP 503", "timed out", "connection failed"])
def test_faults_are_retried_and_then_named_without_secrets(server, url, monkeypatch, fault):
    def fail(handler):
        assert handler.path.endswith("?token=hunter2")
        if handler.command != "GET" or not next(faults, False):
            return False
        handler.close_connection = True
        if fault == "HTTP 503":
            return handler.answer(503)
        if fault == "timed out":
            return over.wait()
        return handler.answer(206, b"part", length=1000)

    column, over = ndload.open_dataset(f"{url}?token=hunter{1 + 1}")["bin"], threading.Event()
    server.meddle, faults = fail, itertools.repeat(True)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=rf"0\.tar: .*{fault}") as got:
        if fault == "timed out":  # No request has to succeed in this time.
            patch.setattr(remote, "SILENCE", 0.1)
        column.take([0])
    assert "hunter2" not in "".join(traceback.format_exception(got.value))
    faults = iter([True] * len(remote.BACK_OFF))
    over.set()
    assert column.take([0]) == [body(0)]


def test_what_cannot_be_read_is_refused(server, folder, url):
    with pytest.raises(FileNotFoundError, match=r"4\.tar"):
        ndload.open_dataset(f"{server.url}/{{0..4}}.tar")
    with pytest.raises(ValueError, match="not a plain URL"):
        ndload.open_dataset([url, folder / "0.tar"])
    with pytest.raises(ValueError, match="cannot be listed with a query"):
        ndload.open_dataset(f"{server.url}/*.tar?token=hunter2")
    whole = (folder / "0.tar").read_bytes()
    server.meddle = lambda handler: "Range" in handler.headers and handler.answer(200, whole)
    with pytest.raises(OSError, match="does not give parts"):
        ndload.open_dataset(f"{server.url}/0.tar")


READER = """
import sys
import ndload
from ndload.datasets.remote import columns
from ndload.engine.plans import windows
from tests.datasets.remote.serving import body
columns.PIECE_BYTES, windows.WINDOW_BYTES = 20_000, 60_000
data = ndload.open_dataset(sys.argv[1], cache_limit=int(sys.argv[2]))
for bodies, labels in ndload.NDArrayIter(data["bin"], data["cls"], 20, shuffle=True):
    assert bodies == list(map(body, labels))
"""


def start_reader(url, limit):
    command = [sys.executable, "-c", READER, url, str(limit)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def test_processes_that_share_a_cache_fetch_each_piece_once(server, folder, url):
    for reader in [start_reader(url, 10**9) for _ in range(3)]:
        _, errors = reader.communicate()
        assert reader.returncode == 0, errors
    assert server.sent.total() < 1.1 * stored(folder)


def test_a_kill_at_any_moment_needs_no_cleaning(server, url, tmp_path, repeats):
    def kill(handler):  # The reader has not finished, since it still asks for something.
        if reader is not None and server.sent.total() >= moment:
            reader.kill()

    ndload.open_dataset(url)
    rng, server.meddle = random.Random(0), kill
    for _ in range(repeats(3, 50)):
        reader, moment = None, server.sent.total() + rng.randrange(2 * LIMIT)
        reader = start_reader(url, LIMIT)
        _, errors = reader.communicate()
        assert reader.returncode == -9, errors
        assert cached(tmp_path) <= LIMIT
    assert sorted(read(batches(ndload.open_dataset(url, cache_limit=LIMIT)))) == list(range(ROWS))
    assert not list(tmp_path.glob("cache/*/pieces/*.part")) and cached(tmp_path) <= LIMIT
