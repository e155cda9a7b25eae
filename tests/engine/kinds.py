"""A small, shuffled iterator of every kind, as a function of the shared options."""

import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import ndload
from ndload import recordio
from tests.engine.helpers import Numbers

ROWS = 24
OPTIONS = {"batch_size": 4, "shuffle": True}


@pytest.fixture(scope="module")
def small_files(tmp_path_factory):
    rng = np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("stress"))
        # Rows this wide come from recycled memory.
        ndload.save("x.nd", {"x": np.ones((ROWS, 4096), "f4"), "s": scipy.sparse.eye(ROWS).tocsr()})
        np.savez_compressed("x.npz", x=np.ones(ROWS))
        ndload.Ragged.from_list([range(1 + i % 7) for i in range(ROWS)]).save("tokens.nd")
        np.arange(3 * ROWS + 2, dtype="u2").tofile("tokens.bin")
        edges = rng.integers(ROWS, size=(2, 200))
        ndload.Graph.from_edges(*edges, weights=rng.random(200)).save("graph.nd")
        nodes = np.arange(ROWS) % 5 + 1
        loops, rows = np.zeros((2, 2 * ROWS), int), {"x": np.ones((nodes.sum(), 4096), "f4")}
        ndload.GraphSet(nodes, [2] * ROWS, loops, node_fields=rows).save("graphs.nd")
        np.savetxt("edges.txt", edges.T, "%d")
        Path("x.csv").write_text("1.5,2\n" * ROWS)
        Path("x.svm").write_text("1 0:2 3:1.5\n" * ROWS)
        Path("images").write_bytes(struct.pack(">4I", 0x803, ROWS, 2, 2) + bytes(4 * ROWS))
        Path("labels").write_bytes(struct.pack(">2I", 0x801, ROWS) + bytes(ROWS))
        Path("damaged").write_bytes(Path("x.nd").read_bytes()[:-9])
        yield


def mapped(name="x"):
    return ndload.load("x.nd", mmap=True)[name]


def tokens():
    return ndload.Ragged.load("tokens.nd", mmap=True)


def graph():
    return ndload.Graph.load("graph.nd", mmap=True)


def graphs():
    return ndload.GraphSet.load("graphs.nd", mmap=True)


def padded_labor(**options):
    unweighted = ndload.Graph.from_edges(*np.loadtxt("edges.txt", int).T)
    options = OPTIONS | {"strategy": "labor", "num_shapes": 2} | options
    return ndload.NeighborIter(unweighted, range(ROWS), [3, 3], features=mapped(), **options)


def images(**options):
    pytest.importorskip("simplejpeg")
    if not Path("x.rec").exists():
        with recordio.MXIndexedRecordIO("x.idx", "x.rec", "w") as writer:
            for key in range(ROWS):
                header = recordio.IRHeader(0, 1, key, 0)
                writer.write_idx(key, recordio.pack_img(header, np.zeros((8, 8, 3), np.uint8)))
    return ndload.ImageRecordIter(
        "x.rec", data_shape=(3, 6, 6), rand_crop=True, **OPTIONS | options
    )


def shards(**options):
    pillow = pytest.importorskip("PIL.Image")
    if not Path("x.tgz").exists():
        pillow.new("RGB", (8, 8)).save("x.png")
        with tarfile.open("x.tgz", "w:gz") as archive:
            for key in range(ROWS):
                archive.add("x.png", f"{key}.png")
    column = ndload.open_dataset("x.tgz")["png"]
    return ndload.ImageIter(column, None, (3, 6, 6), random_resized_crop=True, **OPTIONS | options)


def table(path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    if not Path(path).exists():
        rows = pa.table({"x": range(ROWS), "ids": list(tokens())})
        pq.write_table(rows, "x.parquet", 5)
        with pa.ipc.new_stream("x.arrow", rows.schema) as writer:
            writer.write_table(rows, 5)
    return ndload.open_dataset(path)


def windows(**options):
    """Each row is a row group, said to be so large that they fill three windows."""
    pq = pytest.importorskip("pyarrow.parquet")
    if not Path("rows.parquet").exists():
        pq.write_table(pytest.importorskip("pyarrow").table({"x": range(ROWS)}), "rows.parquet", 1)
    column = ndload.open_dataset("rows.parquet").matrix("x")
    column.blocks = column.blocks._replace(nbytes=np.full(ROWS, 100 << 20))
    return ndload.NDArrayIter(column, **OPTIONS | options)


def token_rows(**options):
    column = ndload.open_dataset("tokens.bin", dtype="uint16")["tokens"]
    return ndload.TokenIter(column, 3, eos=7, **OPTIONS | options)


def mixture(**options):
    sources = {"cut": token_rows(), "packed": ndload.PackedIter(tokens(), 3, 1)}
    return ndload.MixIter(sources, {"cut": 2, "packed": 1}, num_samples=ROWS, **OPTIONS | options)


def lengths():
    return tokens().lengths


KINDS = {
    "own": lambda **o: Numbers(ROWS, **OPTIONS | o),
    "own by length": lambda **o: Numbers(ROWS, lengths=lengths(), **OPTIONS | o),
    "arrays": lambda **o: ndload.NDArrayIter(mapped(), **OPTIONS | o),
    "sparse": lambda **o: ndload.NDArrayIter(mapped("s"), last_batch_handle="pad", **OPTIONS | o),
    "csv": lambda **o: ndload.CSVIter("x.csv", **OPTIONS | o),
    "libsvm": lambda **o: ndload.LibSVMIter("x.svm", **OPTIONS | o),
    "mnist": lambda **o: ndload.MNISTIter("images", "labels", **OPTIONS | o),
    "buckets": lambda **o: ndload.BucketIter(tokens(), buckets=2, **OPTIONS | o),
    "sentences": lambda **o: ndload.BucketSentenceIter(tokens(), buckets=[4, 7], **OPTIONS | o),
    "sampler": lambda **o: ndload.BucketSampler(lengths(), buckets=1, **OPTIONS | o),
    "packing": lambda **o: ndload.PackedIter(tokens(), 7, **OPTIONS | o),
    "token rows": token_rows,
    "mixture": mixture,
    "neighbours": lambda **o: ndload.NeighborIter(
        graph(), range(ROWS), [3, 3], features=mapped(), **OPTIONS | o
    ),
    "padded labor": padded_labor,
    "links": lambda **o: ndload.LinkIter(graph(), range(ROWS), range(ROWS), [3], **OPTIONS | o),
    "small graphs": lambda **o: ndload.GraphIter(graphs(), **OPTIONS | o),
    "budgets": lambda **o: ndload.GraphIter(graphs(), max_nodes=11, num_shapes=2, **OPTIONS | o),
    "images": images,
    "shards": shards,
    "parquet": lambda **o: ndload.NDArrayIter(table("x.parquet")["x"], **OPTIONS | o),
    "windows": windows,
    "arrow": lambda **o: ndload.BucketIter(table("x.arrow")["ids"], buckets=2, **OPTIONS | o),
}
