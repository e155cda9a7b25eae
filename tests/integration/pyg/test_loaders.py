import copy
import gzip
import json
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE
from torch_geometric.transforms import ToUndirected

import ndload.pyg
from ndload.pyg import LinkNeighborLoader, NeighborLoader
from ndload.torch import Loader
from tests.graph.sampling_oracle import assert_follows
from tests.integration.pyg import cases
from tests.integration.pyg.cases import BY, WROTE, plain, typed

EXPECTED = json.loads(gzip.decompress(cases.EXPECTED.read_bytes()))


def ids(loader):
    return [(batch.n_id.tolist(), batch.e_id.tolist()) for batch in loader]


def shuffled(**options):
    return NeighborLoader(plain(), [2, 2], batch_size=4, shuffle=True, **options)


def pairs_of(edge_index):
    return set(map(tuple, edge_index.t().tolist()))


@pytest.mark.parametrize("name", cases.NAMES)
def test_batches_equal_those_that_pyg_gave(name):
    assert cases.batches(name, ndload.pyg, hide_targets=False) == EXPECTED[name]


@pytest.mark.parametrize("threads", [0, 2])
def test_sampled_batches_are_parts_of_the_graph(threads):
    data, seeds = plain(), []
    degrees = torch.bincount(data.edge_index[1], minlength=30)
    for batch in NeighborLoader(data, [2, 3], None, 4, True, num_threads=threads):
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert torch.equal(batch.x, data.x[batch.n_id])
        assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
        own = batch.n_id[: batch.batch_size]
        assert batch.num_sampled_edges[0] == degrees[own].clamp(max=2).sum()
        seeds += own.tolist()
    assert sorted(seeds) == list(range(30)) != seeds


def test_a_model_that_trims_by_hop_equals_the_full_graph():
    data, model = plain(), GraphSAGE(2, 8, 2, 3)
    whole = model(data.x, data.edge_index)
    for batch in NeighborLoader(data, [-1, -1], batch_size=7):
        out = model(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        torch.testing.assert_close(out[: batch.batch_size], whole[batch.input_id])


@pytest.mark.parametrize("cache", [False, True])
def test_pygs_layerwise_inference_equals_the_full_graph(cache):
    data, model = plain(), GraphSAGE(2, 8, 2, 3).eval()
    out = model.inference(NeighborLoader(data, [-1], batch_size=7), cache=cache)
    torch.testing.assert_close(out, model(data.x, data.edge_index))


def test_two_node_types_stand_for_their_relation():
    batch = LinkNeighborLoader(typed(), [1], ("author", "paper"), batch_size=3).peek()
    assert batch[WROTE].input_id.tolist() == [0, 1, 2]


def test_weights_and_replacement():
    data = Data(edge_index=torch.tensor([[3, 1, 2], [0, 0, 0]]), num_nodes=4)
    data.w = torch.tensor([0.0, 1.0, 3.0])
    batch = NeighborLoader(data, [4000], [0], weight_attr="w", replace=True, seed=0).peek()
    drawn = Counter(batch.n_id[batch.edge_index[0]].tolist())
    assert drawn.keys() == {1, 2} and 900 < drawn[1] < 1100 and drawn.total() == 4000


@pytest.mark.parametrize("option", [{"subgraph_type": "induced"}, {"directed": False}])
def test_induced_batches_have_every_edge_between_their_nodes(option):
    data = plain()
    for batch in NeighborLoader(data, [1, 1], batch_size=4, **option):
        inside = torch.isin(data.edge_index, batch.n_id).all(0)
        assert sorted(batch.e_id.tolist()) == inside.nonzero().ravel().tolist()
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert "num_sampled_edges" not in batch


@pytest.mark.parametrize("subgraph_type", ["directional", "bidirectional", "induced"])
def test_a_batch_hides_its_own_links(subgraph_type):
    data, edges = plain(), 0
    for batch in LinkNeighborLoader(data, [-1, -1], batch_size=5, subgraph_type=subgraph_type):
        links = batch.n_id[batch.edge_label_index]
        assert torch.equal(links, data.edge_index[:, batch.input_id])
        seen = pairs_of(batch.n_id[batch.edge_index])
        assert not seen & (pairs_of(links) | pairs_of(links.flip(0)))
        edges += len(seen)
    assert edges > 200


def test_typed_links_are_hidden_in_the_reverse_relation_too():
    data = typed()
    for batch in LinkNeighborLoader(data, [-1, -1], WROTE, batch_size=5):
        own = set(batch[WROTE].input_id.tolist())
        assert not own & {*batch[WROTE].e_id.tolist(), *batch[BY].e_id.tolist()}
        assert len(batch[BY].e_id)


@pytest.mark.parametrize("links", [False, True])
def test_typed_induced_batches_have_every_edge_but_their_own_links(links):
    data, options = typed(), {"batch_size": 4, "subgraph_type": "induced"}
    if links:
        loader = LinkNeighborLoader(data, [1, 1], WROTE, **options)
    else:
        loader = NeighborLoader(data, [1, 1], "paper", **options)
    for batch in loader:
        for key in data.edge_types:
            (src, dst), own = data[key].edge_index, batch[key]
            sources, targets = batch[key[0]].n_id, batch[key[2]].n_id
            inside = torch.isin(src, sources) & torch.isin(dst, targets)
            expected = pairs_of(data[key].edge_index[:, inside])
            if links and key in (WROTE, BY):
                asked = data[WROTE].edge_index[:, batch[WROTE].input_id]
                expected -= pairs_of(asked if key == WROTE else asked.flip(0))
            found = torch.stack([sources[own.edge_index[0]], targets[own.edge_index[1]]])
            assert pairs_of(found) == expected
            assert torch.equal(found, data[key].edge_index[:, own.e_id])


@pytest.mark.parametrize("loader", [NeighborLoader, LinkNeighborLoader])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_features_are_converted_and_labels_are_not(loader, needs_gradient):
    data = plain()
    data.x = torch.rand(data.num_nodes, 3).half().requires_grad_(needs_gradient)
    data.y = torch.arange(data.num_nodes)
    batch = loader(data, [2], batch_size=3, dtype=torch.float32).peek()
    assert batch.x.dtype == torch.float32 and torch.equal(batch.x, data.x[batch.n_id].float())
    assert batch.y.dtype == torch.int64
    batch = loader(data, [2], dtype={"y": "float64"}).peek()
    assert (batch.x.dtype, batch.y.dtype) == (torch.float16, torch.float64)
    with pytest.raises(ValueError, match="dtype names 'z'"):
        loader(data, [2], dtype={"z": "float64"})


def test_links_of_a_relation_that_the_graph_lacks():
    new, pairs = ("author", "reads", "paper"), torch.tensor([[1, 4], [7, 2]])
    fanouts = {relation: [2] for relation in typed().edge_types}
    batch = LinkNeighborLoader(typed(), fanouts, (new, pairs), batch_size=2).peek()
    assert batch["paper"].n_id[batch[new].edge_label_index[1]].tolist() == [7, 2]
    assert new not in batch.edge_index_dict


def test_binary_negatives_are_spread_and_never_edges():
    data, drawn = plain(), []
    for batch in LinkNeighborLoader(data, [1], batch_size=10, neg_sampling_ratio=20, seed=0):
        pairs = batch.n_id[batch.edge_label_index]
        assert torch.equal(pairs[:, batch.edge_label == 1], data.edge_index[:, batch.input_id])
        drawn.append(pairs[:, batch.edge_label == 0])
    drawn = torch.cat(drawn, 1)
    assert drawn.size(1) == 1400 and not pairs_of(drawn) & pairs_of(data.edge_index)
    assert torch.bincount(drawn[0], minlength=30).min() > 25  # Sources are uniform, as in PyG.


def test_triplets():
    data = plain()
    negatives = {"mode": "triplet", "amount": 3}
    for batch in LinkNeighborLoader(data, [1], batch_size=9, neg_sampling=negatives):
        src, dst = batch.n_id[batch.src_index], batch.n_id[batch.dst_pos_index]
        assert torch.equal(torch.stack([src, dst]), data.edge_index[:, batch.input_id])
        for column in batch.n_id[batch.dst_neg_index].t():
            assert not pairs_of(torch.stack([src, column])) & pairs_of(data.edge_index)


def test_negatives_exist_by_their_time():
    data = plain()
    times = {"time_attr": "born", "edge_label_time": torch.arange(70) % 4 + 3}
    for batch in LinkNeighborLoader(data, [1], batch_size=9, neg_sampling_ratio=2.5, **times):
        fits = batch.born[batch.edge_label_index] <= batch.edge_label_time
        assert fits[:, batch.edge_label == 0].all()


def one_author(papers, num_papers, **attributes):
    data = HeteroData()
    data["author"].num_nodes, data["paper"].num_nodes = 3, num_papers
    data[WROTE].edge_index = torch.tensor([[0] * len(papers), papers])
    data[WROTE].update(attributes)
    return ToUndirected()(data)


@pytest.mark.parametrize("papers", [list(range(8)), [5] * 8])
@pytest.mark.parametrize("batch_size", [1, 3, 8])
@pytest.mark.parametrize(("gap", "shift"), [(10, 0), (10, -1), (1, 0), (1, -1)])
def test_each_link_sees_its_whole_history_but_not_itself(papers, batch_size, gap, shift):
    time = torch.arange(8) * gap
    data = one_author(papers, 8, time=time)
    options = {"time_attr": "time", "batch_size": batch_size, "shuffle": True}
    for batch in LinkNeighborLoader(data, [-1], WROTE, None, time + shift, **options):
        owners = batch["author"].batch[batch[BY].edge_index[1]]
        for place, link in enumerate(batch[WROTE].input_id.tolist()):
            assert batch[BY].e_id[owners == place].tolist() == list(range(link))


def test_some_of_the_links_are_hidden_at_their_own_time():
    data = one_author([5] * 4, 8, time=torch.arange(4))
    pairs = WROTE, data[WROTE].edge_index[:, :1]
    batch = LinkNeighborLoader(data, [-1], pairs, None, torch.tensor([2]), time_attr="time").peek()
    assert batch[WROTE].e_id.tolist() == batch[BY].e_id.tolist() == [0, 1]


def test_a_triplets_negative_is_exact_or_raises():
    options = {"neg_sampling": {"mode": "triplet", "amount": 20}, "batch_size": 97}
    papers = LinkNeighborLoader(one_author(range(97), 100), [1], WROTE, **options).peek()["paper"]
    assert_follows(
        papers.n_id[papers.dst_neg_index].ravel().tolist(), dict.fromkeys([97, 98, 99], 1 / 3)
    )
    full = one_author(range(100), 100)
    with pytest.raises(ValueError, match="source 0 is linked to every target"):
        LinkNeighborLoader(full, [1], WROTE, **options)
    papers = LinkNeighborLoader(full, [1], WROTE, check_negatives=False, **options).peek()["paper"]
    assert papers.dst_neg_index.shape == (97, 20)


def test_negatives_follow_the_weights_of_both_ends():
    weights = {"src_weight": torch.tensor([1.0, 2, 0]), "dst_weight": torch.tensor([3.0, 0, 1])}
    negatives = {"mode": "binary", "amount": 4000, **weights}
    batch = LinkNeighborLoader(one_author([0], 3), [1], WROTE, neg_sampling=negatives).peek()
    authors, papers = batch[WROTE].edge_label_index[:, 1:]
    drawn = zip(
        batch["author"].n_id[authors].tolist(), batch["paper"].n_id[papers].tolist(), strict=True
    )
    assert_follows(drawn, {(0, 2): 1 / 9, (1, 0): 6 / 9, (1, 2): 2 / 9})


def test_given_negatives_make_triplets():
    given = torch.arange(6).view(2, 3)
    options = {"neg_sampling": "triplet", "negatives": given, "batch_size": 2}
    papers = LinkNeighborLoader(one_author([7, 8], 9), [1], WROTE, **options).peek()["paper"]
    assert torch.equal(papers.n_id[papers.dst_neg_index], given)


def test_weights_and_own_ids_with_as_many_edges_as_nodes():
    data = Data(edge_index=torch.tensor([[0, 1, 2, 3], [1, 0, 0, 0]]), num_nodes=4)
    data.w, data.e_id = torch.tensor([1.0, 0, 1, 2]), torch.arange(4) + 100
    batch = NeighborLoader(data, [2], [0], weight_attr="w").peek()
    assert sorted(batch.e_id.tolist()) == [102, 103]


def test_the_seed_follows_torch():
    def run(before, after=None):
        torch.manual_seed(before)
        loader = shuffled()
        if after is not None:
            torch.manual_seed(after)
        return ids(loader), ids(loader)

    assert run(1) == run(1) != run(2)
    assert run(1, after=5) == run(2, after=5) != run(1, after=6)
    first, second = run(1)
    assert first != second
    assert ids(shuffled()) != ids(shuffled())
    assert ids(shuffled(seed=3)) == ids(shuffled(seed=3))
    generators = [torch.Generator().manual_seed(9) for _ in range(2)]
    assert ids(shuffled(generator=generators[0])) == ids(shuffled(generator=generators[1]))


def test_a_state_brings_its_seed():
    first = shuffled()
    next(first)
    state, copied = json.dumps(first.state_dict()), pickle.dumps(first)
    rest, later = ids(iter(first.next, None)), ids(first)
    torch.manual_seed(77)
    second = shuffled()
    second.load_state_dict(json.loads(state))
    assert (ids(second), ids(second)) == (rest, later)
    assert ids(iter(pickle.loads(copied).next, None)) == rest
    with pytest.raises(ValueError, match="saved with seed"):
        shuffled(seed=1).load_state_dict(json.loads(state))


def test_ranks_are_split_only_when_asked(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(ValueError, match="num_parts='auto'"):
        shuffled()
    assert sum(batch.batch_size for batch in shuffled(num_parts=1)) == 30
    seen = []
    for rank in range(3):
        torch.manual_seed(rank)
        loader = shuffled(num_parts=3, part_index=rank)
        loader.sampler.set_epoch(4)
        assert (len(loader), loader.epoch) == (3, 4)
        seen += [i for batch in loader for i in batch.input_id[: batch.batch_size - batch.pad]]
    assert sorted(seen) == list(range(30))


def test_later_changes_to_the_data_are_followed():
    data = plain()
    loader = NeighborLoader(copy.copy(data), [-1], batch_size=4, num_threads=2)
    next(loader)
    del loader.data.x
    loader.data.num_nodes, loader.data.h = 30, torch.arange(30) * 2
    batch = next(loader)
    assert "x" not in batch and batch.num_nodes == len(batch.n_id)
    assert torch.equal(batch.h, batch.n_id * 2)
    loader.data.h.data = torch.arange(30) * 3
    batch = next(loader)
    assert torch.equal(batch.h, batch.n_id * 3)


def test_the_next_batch_sees_what_the_loop_writes():
    data = Data(torch.zeros(40), torch.arange(40).repeat(2, 1))
    for step, batch in enumerate(NeighborLoader(data, [1], batch_size=4, num_threads=2)):
        assert batch.x.tolist() == [step] * 4
        data.x += 1


def test_attributes_of_every_kind():
    table = torch.nn.Parameter(torch.rand(30, 2))
    data = plain(table=table, words=[f"n{i}" for i in range(30)], array=np.arange(30.0))
    data.x, data.edge_index = data.x.bfloat16(), EdgeIndex(data.edge_index.int())
    batch = NeighborLoader(data, [2], batch_size=4).peek()
    assert torch.equal(batch.x, data.x[batch.n_id]) and batch.x.dtype == torch.bfloat16
    assert batch.words == [f"n{i}" for i in batch.n_id]
    assert batch.array.tolist() == batch.n_id.tolist()
    batch.table.sum().backward()
    assert table.grad[:, 0].nonzero().ravel().tolist() == sorted(batch.n_id.tolist())


def test_what_scripts_ask_of_a_loader():
    def mark(batch):
        return batch.update({"marked": True})

    options = {"num_workers": 4, "persistent_workers": True, "pin_memory": True, "sampler": None}
    loader = NeighborLoader(plain(), [2], [5, 6, 7], batch_size=2, transform=mark, **options)
    assert (len(loader), len(loader.dataset), loader.batch_size) == (2, 3, 2)
    assert loader([2, 0]).n_id[:2].tolist() == [7, 5] and next(iter(loader)).marked
    moved = next(iter(Loader(loader, device="meta")))
    assert moved.x.is_meta and moved.edge_index.is_meta and moved.batch_size == 2
    with pytest.raises(AttributeError, match="NeighborLoader has no attribute 'collate_fn'"):
        _ = loader.collate_fn


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": range(3)}, "does not support sampler"),
        ({"transform_sampler_output": print}, "does not support transform_sampler_output"),
        ({"batchsize": 3}, "no argument 'batchsize'"),
        ({"time_attr": "scale"}, "not an attribute of the nodes or the edges"),
        ({"time_attr": "edge_time"}, "pass input_time"),
        ({"weight_attr": "y"}, "not an attribute of the edges"),
        ({"input_time": torch.ones(30)}, "needs time_attr"),
        ({"input_nodes": [30]}, r"input_nodes\[0\] is 30"),
        ({"input_id": [1]}, "input_id has 1 entries"),
        ({"directed": False, "disjoint": True}, "'induced' is not supported"),
        ({"data": typed()}, "input_nodes must be a node type"),
        ({"data": typed(), "input_nodes": "papers"}, "'papers' is not a node type"),
        ({"data": (None, None)}, "graph stores are not supported"),
        ({"data": Data(adj_t=torch.eye(2).to_sparse(), num_nodes=2)}, "must be in edge_index"),
    ],
)
def test_what_a_node_loader_cannot_do_raises(options, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        NeighborLoader(**{"data": plain(), "num_neighbors": [2]} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"neg_sampling": {"mode": "binary", "dst_weight": torch.ones(3)}}, "weights"),
        ({"neg_sampling": "triplet", "edge_label": torch.ones(70)}, "no edge_label"),
        ({"time_attr": "born"}, "both edge_label_time and time_attr"),
        ({"edge_label_index": torch.zeros(5, 2, dtype=torch.long)}, r"shape \(2, n\)"),
        ({"edge_label": torch.ones(3)}, "3 labels for 70 pairs"),
        ({"data": typed()}, "must be an edge type"),
        ({"edge_label_index": WROTE}, "not a HeteroData"),
    ],
)
def test_what_a_link_loader_cannot_do_raises(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LinkNeighborLoader(**{"data": plain(), "num_neighbors": [2]} | options)
