"""Loaders whose batches have one right answer, and a form in which to compare them.

Run as a script where pyg-lib is installed, this writes what PyG's own loaders give to
`expected.json.gz`. With `--check` it compares ndload's loaders with PyG's directly.
"""

import copy
import gzip
import json
import sys
from pathlib import Path

import torch
from torch_geometric.data import Data, HeteroData

EXPECTED = Path(__file__).with_name("expected.json.gz")
ALL = [-1, -1]
WROTE, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")
BY = ("paper", "rev_writes", "author")
BY_NODE = ["x", "y", "n_id", "batch", "train_mask", "pair_index", "born", "time"]
BY_EDGE = ["edge_index", "e_id", "edge_attr", "edge_time", "time", "w"]


def scattered(count, limit, start):
    """Irregular integers that no library's random stream decides."""
    steps = torch.arange(start, start + count)
    return (steps**3 * 7919 + steps * 104729) % 1000003 % limit


def edges(count, sources, targets, start):
    return torch.stack([scattered(count, sources, start), scattered(count, targets, start + 500)])


def plain(**extra):
    """30 nodes, with parallel edges, self-loops and nodes without edges."""
    data = Data(x=torch.arange(60.0).view(30, 2), y=scattered(30, 4, 7), name="toy")
    data.edge_index = torch.cat([edges(67, 28, 26, 0), torch.tensor([[3, 5, 5], [3, 9, 9]])], 1)
    data.edge_attr = torch.arange(140, dtype=torch.float16).view(70, 2)
    data.train_mask = scattered(30, 3, 50) == 0
    data.pair_index = edges(30, 9, 9, 3)  # Its nodes run along the last axis.
    data.born = scattered(30, 8, 90)
    data.edge_time = (torch.arange(70) * 23) % 70  # all different, so "last" has one answer
    data.scale = torch.tensor([1.5, 2.5])
    return data.update(extra)


def typed(time=None):
    data = HeteroData()
    data["paper"].x = torch.arange(40.0).view(20, 2)
    data["paper"].y = scattered(20, 3, 1)
    data["author"].num_nodes = 12
    data["venue"].x = torch.ones(3, 1)
    data[WROTE].edge_index = edges(25, 12, 20, 10)
    data[WROTE].edge_attr = torch.arange(25)
    data[BY].edge_index = data[WROTE].edge_index.flip(0)
    data[CITES].edge_index = edges(30, 20, 20, 40)
    data.note = "typed"
    if time == "nodes":
        data["paper"].time = scattered(20, 6, 3)
    if time == "edges":
        data[WROTE].time, data[CITES].time = scattered(25, 9, 4), scattered(30, 9, 5)
        data[BY].time = data[WROTE].time
    return data


def node_cases():
    mask, some = plain().train_mask, torch.tensor([9, 2, 29, 3, 17, 11])
    when = scattered(6, 70, 2)
    ordered = plain().sort(sort_by_row=False).contiguous()
    return {
        "all": (plain(), ALL, {}),
        "mask": (plain(), [-1, 0, -1], {"input_nodes": mask}),
        "list": (plain(), [-1], {"input_nodes": some.tolist(), "drop_last": True}),
        "input_id": (plain(), [-1], {"input_nodes": some, "input_id": some * 10}),
        "column of nodes": (plain(), [-1], {"input_nodes": mask.nonzero()}),
        "weights of 0": (plain(w=scattered(70, 3, 0).float()), [-1, 50], {"weight_attr": "w"}),
        "large fanout": (plain(), [50, 50], {"input_nodes": some}),
        "sorted": (ordered, ALL, {"input_nodes": some, "is_sorted": True}),
        "no features": (Data(edge_index=plain().edge_index, num_nodes=30), ALL, {}),
        "own ids": (plain(n_id=torch.arange(30) + 100, e_id=torch.arange(70) + 100), ALL, {}),
        "disjoint": (plain(), ALL, {"input_nodes": some, "disjoint": True}),
        "bidirectional": (simple(), ALL, {"input_nodes": some, "subgraph_type": "bidirectional"}),
        "node times": (plain(), ALL, {"input_nodes": some, "time_attr": "born"}),
        "seed times": (
            plain(),
            ALL,
            {"input_nodes": some, "time_attr": "born", "input_time": when % 8},
        ),
        "last edges": (
            plain(),
            [2, 1],
            {"input_nodes": some, "time_attr": "edge_time", "input_time": when}
            | {"temporal_strategy": "last"},
        ),
        "typed": (typed(), ALL, {"input_nodes": "paper"}),
        "typed mask": (typed(), ALL, {"input_nodes": ("author", torch.arange(12) % 2 == 0)}),
        "typed fanouts": (
            typed(),
            {WROTE: [-1, 0], BY: [0, -1], CITES: [-1, -1]},
            {"input_nodes": ("paper", None)},
        ),
        "typed disjoint": (typed(), ALL, {"input_nodes": "paper", "disjoint": True}),
        "typed bidirectional": (
            typed(),
            ALL,
            {"input_nodes": "paper", "subgraph_type": "bidirectional"},
        ),
        "typed node times": (typed("nodes"), ALL, {"input_nodes": "paper", "time_attr": "time"}),
        "typed edge times": (
            typed("edges"),
            ALL,
            {"input_nodes": "paper", "time_attr": "time", "input_time": scattered(20, 9, 6)},
        ),
    }


def simple():
    """Without parallel or opposite edges, among which PyG keeps any one's attributes."""
    pairs = plain().edge_index.sort(0).values.unique(dim=1).contiguous()
    return Data(plain().x, pairs, torch.arange(pairs.size(1)))


def link_cases():
    pairs, papers = edges(10, 30, 30, 77), edges(10, 12, 20, 33)
    labels = {"edge_label_index": pairs, "edge_label": scattered(10, 3, 0)}
    timed = {"edge_label_time": scattered(10, 70, 1), "time_attr": "edge_time"}
    wrote = {"edge_label_index": (WROTE, papers)}
    return {
        "links": (plain(), [-1], {"batch_size": 32}),
        "labelled links": (plain(**labels), ALL, labels),
        "disjoint links": (plain(), ALL, labels | {"disjoint": True}),
        "timed links": (plain(), ALL, labels | timed),
        "typed links": (typed(), ALL, {"edge_label_index": WROTE, "batch_size": 9}),
        "one-type links": (typed(), ALL, {"edge_label_index": (CITES, None), "batch_size": 16}),
        "typed disjoint links": (typed(), ALL, wrote | {"disjoint": True}),
        "typed timed links": (
            typed("nodes"),
            ALL,
            wrote | {"time_attr": "time", "edge_label_time": scattered(10, 6, 8)},
        ),
    }


def negative_cases():
    """Negatives are random, so only the layout of these batches is compared."""
    pairs, papers = edges(10, 30, 30, 77), edges(10, 12, 20, 33)
    graphs = {
        "plain": (plain(), {"edge_label_index": pairs}),
        "typed": (typed(), {"edge_label_index": (WROTE, papers)}),
        "timed": (
            plain(),
            {"edge_label_index": pairs, "time_attr": "born", "edge_label_time": pairs[0] % 3 + 5},
        ),
        "typed disjoint": (typed(), {"edge_label_index": (WROTE, papers), "disjoint": True}),
    }
    kinds = {
        "ratio": {"neg_sampling_ratio": 0.5, "edge_label": scattered(10, 3, 0)},
        "binary": {"neg_sampling": {"mode": "binary", "amount": 2}},
        "triplet": {"neg_sampling": "triplet"},
        "triplets": {"neg_sampling": {"mode": "triplet", "amount": 3}},
    }
    return {
        f"{graph} {kind}": (data, ALL, options | more | {"batch_size": 3})
        for graph, (data, options) in graphs.items()
        for kind, more in kinds.items()
    }


NAMES = [*node_cases(), *link_cases(), *negative_cases()]


def batches(name, module, **link_options):
    """The comparable batches that the loaders in `module` give for a case."""
    if name in node_cases():
        (data, fanouts, options), loader = node_cases()[name], module.NeighborLoader
    else:
        data, fanouts, options = (link_cases() | negative_cases())[name]
        loader, options = module.LinkNeighborLoader, options | link_options
    form = layout if name in negative_cases() else comparable
    return [form(batch) for batch in loader(data, fanouts, **{"batch_size": 4} | options)]


def layout(batch):
    """What does not depend on which negatives were drawn."""
    found = {}
    for store in batch.stores:
        for name, value in store.items():
            found[f"{store._key}.{name}"] = known = [str(getattr(value, "dtype", type(value)))]
            if name in ("input_id", "edge_label", "edge_label_time", "seed_time"):
                known.append(value.tolist())
            elif name in ("edge_label_index", "src_index", "dst_pos_index", "dst_neg_index"):
                known.append(value.tolist() if "batch" in batch else list(value.shape))
            elif name == "batch":
                known.append(value[: store.num_sampled_nodes[0]].tolist())
    return found


def comparable(batch):
    """Every attribute of a batch, with each hop's nodes and edges in one fixed order."""
    batch = copy.copy(batch)
    # A seed keeps its place. Among the others, a node and its seed tell it apart.
    ranks = {}
    for store in batch.node_stores:
        ids = store.n_id.tolist()
        owners = store.batch.tolist() if "batch" in store else ids
        hops = hop_numbers(store.get("num_sampled_nodes") or [store.get("batch_size", 0)], len(ids))
        keys = [(hop, ids[i], owners[i]) if hop else (0, i) for i, hop in enumerate(hops)]
        order = torch.tensor(sorted(range(len(ids)), key=keys.__getitem__))
        names = {key: number for number, key in enumerate(sorted(set(keys)))}
        ranks[store._key] = torch.tensor([names[key] for key in keys], dtype=torch.long)
        reorder(store, order.long(), BY_NODE)
    for store in batch.edge_stores:
        source, _, target = store._key or (None, None, None)
        assert store.edge_index.dtype == torch.int64
        row, col = ranks[source][store.edge_index[0]], ranks[target][store.edge_index[1]]
        store.edge_index = torch.stack([row, col])
        ids = store.e_id.tolist() if "e_id" in store else [0] * len(row)
        hops = hop_numbers(store.get("num_sampled_edges") or [], len(row))
        keys = list(zip(hops, col.tolist(), row.tolist(), ids, strict=True))
        order = torch.tensor(sorted(range(len(row)), key=keys.__getitem__), dtype=torch.long)
        reorder(store, order, BY_EDGE)
    return {"class": type(batch).__name__} | {
        f"{store._key}.{name}": [str(value.dtype), list(value.shape), value.tolist()]
        if torch.is_tensor(value)
        else value
        for store in batch.stores
        for name, value in store.items()
    }


def hop_numbers(counts, total):
    hops = [hop for hop, count in enumerate(counts) for _ in range(count)]
    return hops + [len(counts)] * (total - len(hops))


def reorder(store, order, names):
    for name in names:
        if name in store:
            store[name] = store[name].index_select(-1 if "index" in name else 0, order)


def main():
    from torch_geometric import loader

    expected = {name: batches(name, loader) for name in NAMES}
    if "--check" not in sys.argv:
        EXPECTED.write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))
        return
    import ndload.pyg

    wrong = [n for n in NAMES if batches(n, ndload.pyg, hide_targets=False) != expected[n]]
    sys.exit(f"these differ: {wrong}" if wrong else print(f"{len(NAMES)} cases are equal"))


if __name__ == "__main__":
    main()
