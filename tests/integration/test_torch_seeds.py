"""Loaders that are given no seed: on one rank it follows PyTorch's, and several ranks agree."""

import json
import pickle
import sys

import pytest
import torch
from torch_geometric.data import Data

from ndload.pyg import NeighborLoader
from ndload.torch import DataLoader

SIZE = 30
kinds = pytest.mark.parametrize("kind", ["dataset", "graph"])


def make(kind, **options):
    if kind == "dataset":
        return DataLoader(range(SIZE), 4, True, num_parts="auto", **options)
    graph = Data(edge_index=torch.arange(SIZE).repeat(2, 1), num_nodes=SIZE)
    return NeighborLoader(graph, [1], batch_size=4, shuffle=True, num_parts="auto", **options)


def order(batches):
    return [n for batch in batches for n in getattr(batch, "input_id", batch).tolist()]


@kinds
def test_one_rank_follows_manual_seed(kind):
    def run(before, after=None):
        torch.manual_seed(before)
        loader = make(kind)
        if after is not None:
            torch.manual_seed(after)
        return order(loader)

    assert run(1) == run(1) != run(2)
    assert run(1, after=5) == run(2, after=5) != run(1, after=6)


@kinds
@pytest.mark.parametrize("restores_generator", ["before", "after", "never"])
@pytest.mark.parametrize("steps", [0, 3])
def test_a_state_keeps_its_order_whenever_the_generator_is_put_back(
    kind, restores_generator, steps
):
    torch.manual_seed(1)
    loader = make(kind)
    for _ in range(steps):
        next(loader)
    state, generator = json.loads(json.dumps(loader.state_dict())), torch.get_rng_state()
    expected = order(iter(loader.next, None)), order(loader)
    for run, when in enumerate([restores_generator, "after"]):  # The second resumes the first.
        torch.manual_seed(100 + run)
        resumed = make(kind)
        if when == "before":
            torch.set_rng_state(generator)
        resumed.load_state_dict(state)
        if when == "after":
            torch.set_rng_state(generator)
        state, generator = resumed.state_dict(), torch.get_rng_state()
        assert (order(resumed), order(resumed)) == expected


@kinds
def test_ranks_that_appear_late_carry_on_from_a_state_of_one_rank(kind, monkeypatch):
    first = make(kind)
    seen, loaders = order([next(first)]), [make(kind), make(kind)]
    for loader in loaders:
        loader.load_state_dict(first.state_dict())
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, loader in enumerate(loaders):
        monkeypatch.setenv("RANK", str(rank))
        seen += order(loader)
    assert sorted(seen) == list(range(SIZE))


def rank_main(rank, folder, inherited):
    torch.manual_seed(10 + rank)
    loaders = dict(inherited)
    for kind in ("dataset", "graph"):
        loaders[f"{kind}, early"] = make(kind)
        loaders[f"{kind}, generator"] = make(kind, generator=torch.Generator().manual_seed(rank))
        loaders[f"{kind}, looked at"] = make(kind)
        next(loaders[f"{kind}, looked at"])
    loaders["workers"] = make("dataset", num_workers=1, multiprocessing_context="fork")
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", world_size=2, rank=rank)
    loaders |= {f"{kind}, late": make(kind) for kind in ("dataset", "graph")}
    torch.manual_seed(20 + rank)
    found = {}
    for name, loader in loaders.items():
        loader.set_epoch(0)
        found[name] = order(loader), loader.state_dict()
    with open(f"{folder}/{rank}", "wb") as file:
        pickle.dump(found, file)
    torch.distributed.destroy_process_group()


def test_spawned_ranks_agree_however_they_are_seeded(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    inherited = {f"{kind}, in the parent": make(kind) for kind in ("dataset", "graph")}
    torch.multiprocessing.spawn(rank_main, (tmp_path, inherited), nprocs=2)
    first, second = (pickle.loads((tmp_path / rank).read_bytes()) for rank in "01")
    assert len(first) == 11
    for name, (samples, state) in first.items():
        assert sorted(samples + second[name][0]) == list(range(SIZE)), name
        assert state == second[name][1] and samples != sorted(samples), name
