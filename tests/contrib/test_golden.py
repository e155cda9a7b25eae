"""The operators against what MXNet 1.9.1 returned."""

import json

import numpy as np
import pytest
from scipy.sparse import csr_array, csr_matrix

from ndload import Graph, contrib


def as_graph(parts, shape):
    data, indices, indptr = parts
    return Graph(indptr, indices, edge_ids=data, weights=np.arange(len(data)) % 2)


@pytest.fixture(params=[csr_array, csr_matrix, as_graph])
def traces(request, golden):
    """Each trace, with its graph in one of the forms that the operators take."""
    cases = json.loads((golden / "traces" / "graph_ops.json").read_text())
    assert len(cases) == 2
    for case in cases:
        parts = tuple(np.array(case["graph"][name]) for name in ("data", "indices", "indptr"))
        case["graph"] = request.param(parts, tuple(case["graph"]["shape"]))
    return cases


def described(matrix):
    assert type(matrix) is csr_array
    parts = {name: getattr(matrix, name).tolist() for name in ("indptr", "indices", "data")}
    return {"shape": list(matrix.shape), "dtype": matrix.dtype.name} | parts


def test_adjacency(traces):
    for trace in traces:
        assert described(contrib.dgl_adjacency(trace["graph"])) == trace["adjacency"]


def test_edge_id(traces):
    for trace in traces:
        case = trace["edge_id"]
        found = contrib.edge_id(trace["graph"], case["u"], case["v"])
        assert (found.tolist(), found.dtype) == (case["out"], np.int64)


def test_subgraph(traces):
    for trace in traces:
        graph, cases = trace["graph"], trace["subgraph"]
        arrays = [case["vertices"] for case in cases]
        outputs = contrib.dgl_subgraph(graph, *arrays, return_mapping=True)
        expected = [case[kind] for kind in ("new_ids", "parent_ids") for case in cases]
        assert list(map(described, outputs)) == expected
        single = contrib.dgl_subgraph(graph, arrays[1], return_mapping=False)
        assert described(single) == cases[1]["new_ids"]


def test_samplers_and_compact(traces):
    for graph, case in [(trace["graph"], case) for trace in traces for case in trace["sample"]]:
        count, limit = case["count"], case["args"]["max_num_vertices"]
        if case["op"] == "uniform":
            vertices, edges, layers = contrib.dgl_csr_neighbor_uniform_sample(
                graph, case["seeds"], num_args=2, **case["args"]
            )
        else:
            vertices, edges, weights, layers = contrib.dgl_csr_neighbor_non_uniform_sample(
                graph, case["probability"], case["seeds"], num_args=3, **case["args"]
            )
            assert weights.dtype == np.float32
            assert weights.tolist() == case["vertex_probability"] + [0] * (limit - count)
        assert vertices.dtype == layers.dtype == np.int64
        assert vertices.tolist() == case["vertices"] + [-1] * (limit - count) + [count]
        assert layers.tolist() == case["layers"] + [-1] * (limit - count)
        assert described(edges) == case["csr"]
        compact = contrib.dgl_graph_compact(
            edges, vertices, graph_sizes=vertices[-1], return_mapping=False
        )
        assert described(compact) == case["compact"]
