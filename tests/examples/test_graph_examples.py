import importlib
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ndload
from ndload.testing import check_iterator

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch):
    """Imports an example, which finds its neighbours as it does when it is run."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # So that the examples' setting is undone.
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / f"{name}.py", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def score(name, *arguments):
    """The percentage that an example ends with."""
    result = run(name, *arguments)
    assert result.returncode == 0, result.stderr
    assert "training: 100%" in result.stderr
    assert "batches per second" in result.stdout
    return float(re.search(r"held-out \w+: ([\d.]+)%\n$", result.stdout)[1])


@pytest.fixture
def small(example):
    src, dst, features, labels = example("graph_data").planted(120, width=5)
    return ndload.Graph.from_edges(src, dst, num_nodes=120, undirected=True), features, labels


# Guessing gives 12.5% of the generated classes, and an AUC of 50%.
@pytest.mark.parametrize(
    ("name", "least"), [("graphsage", 85), ("graphsaint", 85), ("link_prediction", 75)]
)
def test_on_a_generated_graph(name, least):
    assert score(name, "--nodes", 2000) >= least


@pytest.mark.parametrize(
    ("name", "epochs"), [("graphsage", 5), ("graphsaint", 4), ("link_prediction", 2)]
)
def test_on_cora(real_data, name, epochs):
    assert score(name, real_data / "graphs", "--epochs", epochs) >= 80


def test_cora_is_learnt_as_well_under_labor(example, real_data):
    sage, data = example("sage"), example("graph_data")
    src, dst, features, labels = data.read(SimpleNamespace(cora=real_data / "graphs"))
    graph = ndload.Graph.from_edges(src, dst, undirected=True)
    training, held_out = data.split(graph.num_nodes)

    def accuracy(strategy):
        options = {"features": features, "labels": labels, "shuffle": True, "strategy": strategy}
        loader = ndload.NeighborIter(graph, training, [3, 3], 128, **options)
        model = sage.GraphSAGE(features.shape[1], 64, labels.max() + 1)
        sage.train(model, loader, 4, lambda out, batch: sage.cross_entropy(out, batch.label[0]))
        return sage.accuracy(model, graph, held_out, features, labels)

    labor, uniform = accuracy("labor"), accuracy("uniform")
    assert labor > 0.84 and labor > uniform - 0.02, (labor, uniform)


def test_a_wrong_folder_is_named(tmp_path):
    assert f"{tmp_path} is not a folder that holds cora.cites" in run("graphsage", tmp_path).stderr


def test_the_graphsaint_loader_keeps_the_promises(example, small):
    graph, features, labels = small
    loader, roots = example("graphsaint").SaintIter, np.arange(0, 120, 2)
    check_iterator(lambda **o: loader(graph, roots, 3, 8, features, labels, shuffle=True, **o))
    for batch in loader(graph, roots, 3, 8, features, labels):
        assert np.array_equal(batch["weights"] > 0, batch.subgraph.nodes % 2 == 0)


@pytest.mark.parametrize("task", ["nodes", "links"])
def test_gradients_match_finite_differences(example, small, task):
    graph, features, labels = small
    sage = example("sage")
    subgraph = graph.sample_neighbors(range(6), [3, 3], rng=0)
    pairs = SimpleNamespace(pairs=np.array([[0, 1, 1], [2, 3, 0]]), label=[np.array([1, 0, 1])])
    model = sage.GraphSAGE(5, 4, 8)

    def loss():
        outputs = model.forward(features[subgraph.nodes].astype(float), subgraph)
        if task == "nodes":
            return sage.cross_entropy(outputs, labels[:6], np.arange(6))
        return example("link_prediction").logistic_loss(outputs, pairs)

    before, error = loss()
    for array, gradient in zip(model.parameters, model.backward(error), strict=True):
        array.flat[1] += 1e-4
        assert (loss()[0] - before) / 1e-4 == pytest.approx(gradient.flat[1], rel=0.02, abs=1e-3)
        array.flat[1] -= 1e-4
