"""Typed graphs whose relations each reach few of the nodes."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest

import ndload
from ndload import HeteroGraph, LinkIter
from ndload.graph import edges as edges_module

FORTH, BACK = ("a", "forth", "b"), ("b", "back", "a")
SIZES = {"a": 50_000, "b": 70_001}


def build(**extras):
    """Ids lie in a clump, far apart, and at both ends of their range."""
    rng = np.random.default_rng(0)
    src, dst = (
        rng.choice([*range(30), *rng.integers(size, size=30), size - 1], 900)
        for size in SIZES.values()
    )
    extras = {name: {"forth": rng.integers(1, 50, 900)} for name in extras}
    graph = HeteroGraph.from_edges({FORTH: (src, dst), BACK: (dst, src)}, num_nodes=SIZES, **extras)
    return graph, src, dst


def facts(subgraph):
    parts = subgraph.nodes, subgraph.edge_index, subgraph.edge_ids
    return [[array.tolist() for array in part.values()] for part in parts]


@pytest.mark.parametrize("extras", [{}, {"weights": True}, {"edge_times": True}])
def test_listed_rows_give_what_all_rows_do(extras, monkeypatch, tmp_path):
    graph, src, dst = build(**extras)
    graph.save(tmp_path / "listed")
    monkeypatch.setattr(edges_module, "FEW_ROWS", 10**9)
    full = build(**extras)[0]
    full.save(tmp_path / "full")
    for name, version in ("listed", 2), ("full", 1):
        header = ndload.load(tmp_path / name)["ndload_graph"]
        assert json.loads(header.tobytes())["version"] == version
    timed = {"times": 30} if "edge_times" in extras else {}

    def results(graph):
        sample = graph.sample_neighbors({"b": None}, [3, 2], rng=0, **timed)
        links = next(LinkIter(graph, src, dst, [3, 2], 200, relation=FORTH, **timed))
        return facts(sample), facts(links.subgraph)

    loaded = [HeteroGraph.load(tmp_path / "listed", mmap=mmap) for mmap in (False, True)]
    for each in graph, *loaded, pickle.loads(pickle.dumps(graph)):
        assert results(each) == results(full)


@pytest.mark.parametrize(("row", "problem"), [(-1, "outside"), (50, "must ascend")])
def test_damaged_rows_are_refused(tmp_path, row, problem):
    build()[0].save(tmp_path / "graph")
    arrays = ndload.load(tmp_path / "graph")
    arrays["0/rows"][0] = row
    ndload.save(tmp_path / "graph", arrays)
    with pytest.raises(ndload.FormatError, match=problem):
        HeteroGraph.load(tmp_path / "graph", mmap=True)


def test_an_induced_subgraph_has_every_edge_between_its_nodes():
    graph, src, dst = build()
    nodes = {"a": np.unique(src)[::-2], "b": np.unique(dst)[::2]}
    part = graph.subgraph(nodes)
    inside = np.flatnonzero(np.isin(src, nodes["a"]) & np.isin(dst, nodes["b"]))
    for key, ends in (FORTH, (src, dst)), (BACK, (dst, src)):
        assert sorted(part.edge_ids[key]) == inside.tolist()
        for kind, places, ids in zip(key[::2], part.edge_index[key], ends, strict=True):
            assert (nodes[kind][places] == ids[part.edge_ids[key]]).all()
    assert graph.subgraph({"a": [0]}).num_edges == {FORTH: 0, BACK: 0}


def test_memory_follows_the_edges():
    lists = np.random.default_rng(1).integers(500_000, size=(200, 2, 500))
    edges = {("n", str(i), "n"): pair for i, pair in enumerate(lists)}
    tracemalloc.start()
    try:
        graph = HeteroGraph.from_edges(edges, num_nodes={"n": 500_000})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * sum(graph.num_edges.values())
