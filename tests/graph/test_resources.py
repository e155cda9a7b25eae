"""Graphs that outgrow memory, and graphs that many processes or threads use at once."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import ndload
from ndload import Graph, LinkIter

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's accounts of memory")
NODES, DEGREE = 100_000, 80
ALLOWED = 24 << 20  # Less than any one array by edge, and than the features.

WITH_LITTLE_MEMORY = f"""
import re, resource, sys
import numpy as np
import ndload

used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + {ALLOWED}, used + {ALLOWED}))
try:
    ndload.Graph.load(sys.argv[1])
    sys.exit("the limit has no effect")
except MemoryError:
    pass

graph = ndload.Graph.load(sys.argv[1], mmap=True)
x = ndload.load(sys.argv[2], mmap=True)["x"]
nodes = np.arange(0, {NODES}, 50)
options = dict(features=x, num_threads=0, times=None if graph.edge_times is None else 60)
for it in (
    ndload.NeighborIter(graph, nodes, [5, 5], 64, **options),
    ndload.LinkIter(graph, nodes, nodes[::-1], [5, 5], 16, **options),
):
    for batch in it:
        sub = batch.subgraph
        assert sub.num_edges > 0 and (batch.data[0][:, 0] == sub.nodes).all()
        assert (graph.indices[sub.edge_ids] == sub.nodes[sub.edge_index[0]]).all()
if graph.edge_times is None:
    assert graph.random_walks(nodes, 10).min() >= 0 and graph.subgraph(nodes).num_edges > 0
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    indptr = np.arange(NODES + 1) * DEGREE
    indices = np.random.default_rng(0).integers(NODES, size=NODES * DEGREE, dtype=np.int32)
    times = np.tile(np.arange(DEGREE, dtype=np.int32), NODES)
    Graph(indptr, indices).save(folder / "plain")
    weights = times.astype(np.float32)
    Graph(indptr, indices, weights=weights, edge_times=times).save(folder / "timed")
    ndload.save(folder / "x", {"x": np.arange(NODES, dtype=np.float32)[:, None].repeat(80, 1)})
    yield folder
    for path in folder.iterdir():
        path.unlink()


@linux
@pytest.mark.skipif("NDLOAD_SANITIZED" in os.environ, reason="AddressSanitizer needs more memory")
@pytest.mark.parametrize("name", ["plain", "timed"])
def test_mapped_files_may_be_larger_than_the_memory_allowed(files, name):
    command = [sys.executable, "-c", WITH_LITTLE_MEMORY, files / name, files / "x"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr


def read_everything(graph):
    """Return a sample, and the bytes of the graph's file that are in memory and shared."""
    sample = graph.sample_neighbors(range(100), [5, 5], rng=0).nodes
    assert graph.indices.min() == 0
    shared, inside = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        name, value, *_ = *line.split(), ""
        if not name.endswith(":"):
            inside = line.endswith("/plain")
        elif inside and name.startswith("Shared_"):
            shared += int(value) << 10
    return sample, shared


@linux
def test_processes_share_one_copy(files):
    graph = Graph.load(files / "plain", mmap=True)
    expected, _ = read_everything(graph)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for sample, shared in pool.map(read_everything, [graph] * 2):
            assert np.array_equal(sample, expected) and shared >= graph.indices.nbytes


def test_a_mapped_csr_array_is_not_read_to_make_a_graph(tmp_path):
    path = tmp_path / "graph.nd"
    ndload.save(path, [scipy.sparse.csr_array(np.eye(3, dtype=np.float32))])
    path.write_bytes(
        path.read_bytes().replace(
            np.int64([1, 2, 3, 0, 1, 2]).tobytes(), np.int64([1, 2, 3, 0, 1, 7]).tobytes()
        )
    )
    for graph in Graph.load(path, mmap=True), Graph.from_scipy(ndload.load(path, mmap=True)[0]):
        assert graph.sample_neighbors([1], [1]).edge_ids.tolist() == [1]
        with pytest.raises(ValueError, match=r"indices\[2\] is 7"):
            graph.sample_neighbors([2], [1])


def test_eight_threads_do_everything_with_one_graph():
    rng = np.random.default_rng(0)
    src, dst = rng.integers(5000, size=(2, 100_000))
    graph = Graph.from_edges(src, dst, weights=rng.random(len(src)))
    links, together = LinkIter(graph, src, dst, [5, 5], 64), threading.Barrier(8)

    def work(seed):
        nodes = np.arange(seed, 200 + 20 * seed)
        parts = [
            graph.sample_neighbors(nodes, [8, 8], rng=seed, disjoint=seed % 2, replace=seed % 3),
            graph.subgraph(nodes),
            links.load(nodes, seed).subgraph,
        ]
        arrays = [array for part in parts for array in (part.nodes, part.edge_index, part.edge_ids)]
        return [*arrays, graph.random_walks(nodes, 10, q=2, rng=seed)]

    def in_step(seed):
        together.wait(60)
        return work(seed)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(in_step, range(40)))
    for seed, arrays in enumerate(results):
        assert all(map(np.array_equal, arrays, work(seed)))
