"""Whole batches in `jax.jit` and `torch.compile`: how often they compile, and what they give."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import ndload
from tests.graph.test_fixed_shapes import KINDS, RATES
from tests.graph.test_small_graphs import SET


def graph_scores(batch):
    x, (source, target) = jnp.asarray(batch["x"]), batch.edge_index
    for _ in range(2):  # The 1 makes padding count, if it is attached to anything real.
        x = jax.ops.segment_sum(x[source] + batch["bond"][:, 0, :1] + 1, target, len(x)) + 1
    return jnp.where(batch.valid, jax.ops.segment_sum(x.sum(1), batch.batch, batch.num_graphs), 0)


def seed_scores(batch):
    sample = batch.subgraph
    if isinstance(sample, ndload.HeteroSubgraph):
        x, targets, (source, target) = batch["user"], batch["film"], sample.edge_index[RATES]
    else:
        x, targets, (source, target) = batch.data[0], batch.data[0], sample.edge_index
    scores = jax.ops.segment_sum(jnp.asarray(x)[source].sum(1) + 1, target, len(targets))
    return scores[batch.pairs[1]] if hasattr(batch, "pairs") else scores[: len(batch.valid)]


def counted(function, traces):
    def traced(batch):
        traces.append(None)
        return function(batch)

    return jax.jit(traced)


@pytest.mark.parametrize("limits", [{"batch_size": 7}, {"max_nodes": 30}], ids=str)
def test_small_graphs_compile_three_times_and_padding_changes_nothing(limits):
    traces = []
    scores = counted(graph_scores, traces)
    padded = ndload.GraphIter(SET, **limits, shuffle=True, num_shapes=3)
    whole = graph_scores(next(ndload.GraphIter(SET, len(SET))))
    for batch in [batch for _ in range(10) for batch in padded]:
        found = np.asarray(scores(batch))[batch.valid]
        np.testing.assert_allclose(found, np.asarray(whole)[batch.index[batch.valid]], rtol=1e-5)
    assert 1 < len(traces) <= 3


@pytest.mark.parametrize("kind", ["nodes", "links", "typed", "typed links"])
def test_samples_compile_three_times_and_padding_changes_nothing(kind):
    traces, plain_traces = [], []
    scores, plain_scores = counted(seed_scores, traces), counted(seed_scores, plain_traces)
    padded = KINDS[kind](shuffle=True, num_shapes=3)
    for batch, bare in zip(padded, KINDS[kind](shuffle=True, last_batch_handle="pad"), strict=True):
        np.testing.assert_allclose(scores(batch), plain_scores(bare), rtol=1e-5)
    for batch in [batch for _ in range(5) for batch in padded]:
        scores(batch)
    assert len(traces) <= 3 < len(plain_traces)


def test_a_batch_on_a_device_keeps_its_parts():
    batch = next(KINDS["nodes"](num_shapes=2))
    moved = jax.device_put(batch)
    assert isinstance(moved, ndload.NeighborBatch) and isinstance(moved["data"], jax.Array)
    assert int(moved.seed) == batch.seed and moved.valid.tolist() == batch.valid.tolist()
    assert moved.subgraph.edge_ids.tolist() == batch.subgraph.edge_ids.tolist()


@pytest.mark.parametrize("first", ["import jax", "pass"])
def test_either_may_be_imported_first(first):
    code = f"""
import sys
{first}
import ndload
it = ndload.GraphIter(ndload.GraphSet([2] * 9, [0] * 9, [[], []]), 1, num_shapes=1, num_threads=0)
next(it)
assert ("jax" in sys.modules) == {first != "pass"}
import jax
assert jax.jit(lambda batch: batch.node_mask.sum())(next(it)) == 2
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_torch_compiles_each_shape_once():
    def scores(batch):
        x, (source, target) = batch["x"], batch.edge_index
        x = torch.zeros_like(x).index_add(0, target, x[source] + 1)
        totals = torch.zeros(batch.num_graphs).index_add(0, batch.batch, x.sum(1) + 1)
        return totals * batch.graph_mask

    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    compiled = torch.compile(scores, backend=backend, dynamic=False, fullgraph=True)
    whole = scores(next(ndload.torch.Loader(ndload.GraphIter(SET, len(SET), num_shapes=1))))
    loader = ndload.torch.Loader(ndload.GraphIter(SET, max_nodes=30, num_shapes=3, shuffle=True))
    for batch in [batch for _ in range(10) for batch in loader]:
        torch.testing.assert_close(compiled(batch)[batch.valid], whole[batch.index[batch.valid]])
    assert 1 < len(graphs) <= 3
