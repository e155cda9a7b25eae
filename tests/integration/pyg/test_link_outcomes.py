"""What a model learns from link batches: nothing from noise, and as much as PyG's from signal."""

import importlib
import json

import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

import ndload
from ndload.pyg import LinkNeighborLoader
from tests.integration.pyg import scores

PYG = json.loads(scores.SCORES.read_text())
RATES = ("user", "rates", "item")


def link_iter(data, fanouts, edge_label_index, batch_size, shuffle=False, **options):
    """A `LinkIter` that takes PyG's arguments and gives PyG's batches."""
    relation, pairs = edge_label_index
    timed = "time_attr" in options
    graph = ndload.HeteroGraph.from_edges(
        data.edge_index_dict,
        num_nodes={kind: len(x) for kind, x in data.x_dict.items()},
        edge_times=data.time_dict if timed else None,
    )

    def convert(batch):
        out = HeteroData()
        for kind in data.node_types:
            out[kind].x = torch.from_numpy(batch[kind])
        for key, edge_index in batch.subgraph.edge_index.items():
            out[key].edge_index = torch.from_numpy(edge_index)
        out[relation].edge_label_index = torch.from_numpy(batch.pairs)
        out[relation].edge_label = torch.from_numpy(batch.label[0])
        return out

    return ndload.LinkIter(
        *(graph, *pairs, fanouts, batch_size),
        relation=relation,
        features=data.x_dict,
        labels=options.get("edge_label"),
        num_negatives=None if {"neg_sampling", "negatives"} & set(options) else 0,
        negatives=options.get("negatives"),
        known_edges=options.get("known_edges"),
        times=options["edge_label_time"] + 1 if timed else None,  # PyG's scripts subtract 1.
        strategy=options.get("temporal_strategy", "uniform"),
        disjoint=options.get("disjoint", False),
        shuffle=shuffle,
    ).map(convert)


LOADERS = pytest.mark.parametrize("loader", [LinkNeighborLoader, link_iter])


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(scores.EXAMPLES)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # The models are too small to gain from more.
    yield importlib.import_module
    torch.set_num_threads(threads)


def noise(num_users=100, num_items=60, count=4000):
    """Distinct pairs in random order, with features from which a model can learn them by heart."""
    torch.manual_seed(0)
    keys = torch.randperm(num_users * num_items)[:count]
    data = HeteroData()
    data["user"].x, data["item"].x = torch.eye(num_users), torch.eye(num_items)
    data[RATES].edge_index = torch.stack([keys // num_items, keys % num_items])
    data[RATES].time = torch.arange(count)
    return data


def timed(loader, data, part, **options):
    pairs, time = data[RATES].edge_index[:, part], data[RATES].time[part]
    options |= {"time_attr": "time", "edge_label_time": time - 1, "temporal_strategy": "last"}
    return loader(data, [3], edge_label_index=(RATES, pairs), **options)


@LOADERS
@pytest.mark.parametrize("name", ["temporal_links", "two_relation_links"])
def test_the_examples_reach_the_score_of_pygs_loader(example, name, loader):
    assert min(PYG[name]) > 0.75
    assert example(name).run(loader) == pytest.approx(np.mean(PYG[name]), abs=0.03)


@LOADERS
def test_nothing_is_learnt_from_random_timed_interactions(example, loader):
    links, data = example("link_model"), ToUndirected()(noise())
    options = {"neg_sampling": "binary", "batch_size": 400}
    model = links.LinkModel(data, RATES)
    links.train(model, timed(loader, data, slice(3200), shuffle=True, **options), epochs=12)
    held_out = timed(loader, data, slice(3200, None), **options)
    assert links.auc(model, held_out) == pytest.approx(0.5, abs=0.045)


@LOADERS
@pytest.mark.parametrize("disjoint", [False, True])
def test_nothing_is_learnt_from_random_interactions(example, loader, disjoint):
    links, data = example("link_model"), noise()
    training, held_out = data[RATES].edge_index.split(3200, 1)
    del data[RATES].time
    data[RATES].edge_index = training
    data = ToUndirected()(data)
    options = {"neg_sampling": "binary", "batch_size": 400, "disjoint": disjoint, "shuffle": True}
    model = links.LinkModel(data, RATES)
    links.train(model, loader(data, [3], (RATES, training), **options), epochs=12)
    # The held-out pairs themselves are never negatives, so other free pairs stand against them.
    held_out = loader(data, [3], (RATES, held_out), **options)
    assert links.auc(model, held_out) == pytest.approx(0.5, abs=0.045)


@LOADERS
def test_a_timed_evaluation_scores_the_same_at_any_batch_size_and_order(example, loader):
    links, data = example("link_model"), ToUndirected()(noise(20, 30, 400))
    model, negatives = links.LinkModel(data, RATES).double(), torch.randint(30, (100, 3))
    data.apply(torch.Tensor.double, "x")
    found = [
        links.auc(model, timed(loader, data, slice(300, None), negatives=negatives, **options))
        for options in [{"batch_size": size, "shuffle": size == 7} for size in (1, 7, 100)]
    ]
    assert found == pytest.approx([found[0]] * 3, abs=1e-4)
