"""`ndload.pyg.DataLoader` against PyG's own, on many kinds of data."""

import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils.data import Subset
from torch_geometric import EdgeIndex, loader
from torch_geometric.data import Batch, Data, Dataset, HeteroData, InMemoryDataset

import ndload
from ndload.pyg import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:Unable to accurately infer", "ignore:.*[Ss]parse")


class Pair(Data):
    """Two graphs in one, a bipartite relation between them, and a stacked vector."""

    def __inc__(self, key, value, *args, **kwargs):
        sizes = {"s": len(self.x_s), "t": len(self.x_t)}
        if key == "between":
            return torch.tensor([[sizes["s"]], [sizes["t"]]])
        return sizes[key[-1]] if key.startswith("edge_index") else 0

    def __cat_dim__(self, key, value, *args, **kwargs):
        dims = {"stacked": None, "between": 1, "wide": 1}
        return dims[key] if key in dims else super().__cat_dim__(key, value, *args, **kwargs)


class Counted(Data):
    """Its number of nodes differs from what PyG infers, but only in a few graphs."""

    @property
    def num_nodes(self):
        return len(self.x) + (len(self.x) == 3)


class Rows(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return torch.tensor([len(self.x), 7]) if key == "rows" else 0


def ends(sources, targets=None):
    count = int(torch.randint(6, ()))
    return torch.stack(
        [torch.randint(sources, (count,)), torch.randint(targets or sources, (count,))]
    )


def molecule(n):
    edges = ends(n)
    y = torch.tensor([[n, torch.nan]])
    return Data(torch.rand(n, 3), edges, torch.rand(edges.shape[1], 2), y)


def pair(n):
    parts = {"x_s": torch.rand(n, 2), "x_t": torch.rand(3, 2), "between": ends(n, 3)}
    parts |= {"stacked": torch.rand(4), "wide": torch.rand(2, n, 3)}
    return Pair(edge_index_s=ends(n), edge_index_t=ends(3), **parts)


def typed(n):
    data = HeteroData(y=torch.rand(1), name=f"graph {n}")
    data["atom"].x, data["ring"].num_nodes = torch.rand(n, 2), n // 2 + 1
    data["ring"].aromatic = torch.rand(n // 2 + 1) > 0.5
    data["atom", "bond", "atom"].edge_index = ends(n)
    data["atom", "in", "ring"].edge_index = edges = ends(n, n // 2 + 1)
    data["atom", "in", "ring"].weight = torch.rand(edges.shape[1])
    return data


def with_(**makers):
    return lambda n: molecule(n).update({name: make(n) for name, make in makers.items()})


FAST = {
    "molecule": molecule,
    "typed": typed,
    "subclass": pair,
    "python values": with_(
        count=int, weight=float, flag=bool, smiles=str, numbers=lambda n: [n] * n
    ),
    "numpy": with_(fingerprint=np.ones),
    "scalars": with_(t=torch.tensor, root_index=lambda n: torch.tensor(n - 1), top_index=int),
    "dtypes": with_(b=lambda n: torch.rand(n) > 0.5, h=lambda n: torch.rand(n, 2).bfloat16()),
    "mesh": lambda n: Data(pos=torch.rand(n, 3), face=torch.randint(n, (3, 2 * n))),
    "num_nodes": lambda n: Data(edge_index=ends(n), num_nodes=n + 2),
    "own num_nodes": lambda n: Counted(torch.rand(n), ends(n)),
    "edges only": lambda n: Data(edge_index=ends(n)),
    "no nodes": lambda n: Data(y=torch.rand(n, 0), u=torch.rand(n)),
    "clusters": with_(cluster_batch=lambda n: torch.randint(3, (n,))),
    "transposed": lambda n: Data(x=torch.rand(3, n).T, edge_index=ends(n).T.contiguous().T),
}
SLOW = {
    "nested": with_(d=lambda n: {"a_index": ends(n)}, several=lambda n: [torch.rand(n)] * 2),
    "int32 edges": lambda n: Data(torch.rand(n), ends(n).int()),
    "EdgeIndex": lambda n: Data(torch.rand(n), EdgeIndex(ends(n), sparse_size=(n, n))),
    "row increments": lambda n: Rows(torch.rand(n), rows=ends(n).T),
}
ONE_BY_ONE = {*SLOW, "subclass", "own num_nodes", "edges only", "clusters"}


def graphs_of(make, count=23):
    torch.manual_seed(0)
    return [make(int(n)) for n in torch.randint(1, 9, (count,))]


def in_memory(graphs):
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = InMemoryDataset.collate(graphs)
    return dataset


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, Data | HeteroData):
        assert_same([s.to_dict() for s in ours.stores], [s.to_dict() for s in theirs.stores])
    elif isinstance(theirs, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    elif isinstance(theirs, torch.Tensor | np.ndarray):
        dense = [each.to_dense() if torch.is_tensor(each) else each for each in (ours, theirs)]
        torch.testing.assert_close(*dense, rtol=0, atol=0, equal_nan=True)
    else:
        assert ours == theirs


def assert_like_pyg(ours, apart=True, **options):
    collate = loader.DataLoader(ours.dataset, **options).collate_fn
    served = []
    for batch in ours:
        served += ours.index.tolist()
        theirs = collate([ours.dataset[number] for number in ours.index.tolist()])
        assert_same(batch, theirs)
        assert (len(batch), batch.num_graphs) == (len(theirs), theirs.num_graphs)
        if apart:
            assert_same(batch.to_data_list(), theirs.to_data_list())
    assert sorted(served) == list(range(len(ours.dataset)))


def calls(ours, owner, name):
    """Return how often an epoch calls one of PyG's methods."""
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as method:
        list(ours)
    return method.call_count


HOLDERS = {
    "list": list,
    "in memory": in_memory,
    "sliced": lambda graphs: in_memory(graphs).shuffle()[2:][::2],
    "subset": lambda graphs: Subset(Subset(in_memory(graphs)[1:], range(3, 20)), [9, -1, 0, 4, 4]),
    "subset of a list": lambda graphs: Subset(graphs, torch.arange(20, 3, -2)),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("kind", FAST | SLOW)
def test_batches_equal_pygs(kind, holder):
    ours = DataLoader(HOLDERS[holder](graphs_of((FAST | SLOW)[kind])), 11, shuffle=True)
    assert_like_pyg(ours)
    assert (calls(ours, Batch, "from_data_list") == 0) == (kind in FAST)
    if holder in ("in memory", "sliced"):
        assert (calls(ours, InMemoryDataset, "get") == 0) == (kind not in ONE_BY_ONE)


@pytest.mark.parametrize("holder", [list, in_memory])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("molecule", {"follow_batch": ["x", "edge_attr", "y"], "exclude_keys": ["edge_index"]}),
        ("molecule", {"exclude_keys": ["x"]}),
        ("num_nodes", {"exclude_keys": ["num_nodes"]}),
        ("python values", {"follow_batch": ["smiles"]}),
        ("subclass", {"follow_batch": ["x_s", "x_t"]}),
        ("typed", {"follow_batch": ["x", "weight"], "exclude_keys": ["name"]}),
    ],
)
def test_follow_batch_and_exclude_keys(kind, options, holder):
    ours = DataLoader(holder(graphs_of(FAST[kind])), 5, **options)
    assert_like_pyg(ours, **options)
    assert calls(ours, Batch, "from_data_list") == 0


def test_a_node_type_may_have_nothing_but_a_count():
    graphs = graphs_of(typed)
    for graph in graphs:
        del graph["ring"].aromatic
    ours = DataLoader(graphs, 5)
    assert_like_pyg(ours, apart=False)  # PyG cannot take such a batch apart.
    assert calls(ours, Batch, "from_data_list") == 0


class Lazy(Dataset):
    def len(self):
        return 9

    def get(self, number):
        return Data(x=torch.full((number + 1, 1), number))


class Doubling(InMemoryDataset):
    def get(self, number):
        return doubled(super().get(number))


def doubled(data):
    return data.update({"x": data.x * 2})


def test_what_is_not_plainly_stored_gives_pygs_batches():
    graphs = graphs_of(molecule)
    transformed, doubling = in_memory(graphs), Doubling()
    transformed.transform = doubled
    doubling.data, doubling.slices = InMemoryDataset.collate(graphs)
    mixed = [*graphs[:5], graphs[5].clone().update({"y": graphs[5].y.double()}), *graphs[6:]]
    sparse = graphs_of(with_(adj=lambda n: torch.eye(n).to_sparse_csr()))
    for dataset in (transformed, doubling, Lazy(), mixed, sparse, in_memory(graphs[:1])):
        ours = DataLoader(dataset, 4)
        assert_like_pyg(ours, apart=dataset is not sparse)
    assert_like_pyg(DataLoader(transformed, 4, num_workers=1))
    assert [batch.tolist() for batch in DataLoader([1, 2, 3], 2)] == [[1, 2], [3]]
    assert list(DataLoader([], 2)) == []


def test_changes_between_epochs_are_followed():
    graphs = graphs_of(molecule)
    dataset = in_memory(graphs)
    changes = [
        lambda: graphs[3].x.add_(1),
        lambda: graphs[4].update({"y": torch.zeros(1, 2)}),
        graphs.reverse,
        lambda: dataset._data.x.mul_(2),
        lambda: dataset._data.update({"y": dataset._data.y * 2}),
        lambda: dataset._data.x.share_memory_(),
        lambda: setattr(dataset, "transform", doubled),
        lambda: setattr(dataset, "transform", None),
    ]
    loaders = DataLoader(graphs, 5), DataLoader(dataset, 5, num_workers=2)
    for change in changes:
        change()
        dataset._data_list = None  # PyG's own cache would go stale.
        for ours in loaders:
            assert_like_pyg(ours)
    assert calls(loaders[1], InMemoryDataset, "get") == 0


def test_a_batch_is_the_users_to_change():
    ours = DataLoader(in_memory(graphs_of(molecule)), 5)
    for batch in ours:
        batch.extra = 1
        batch.apply_(torch.Tensor.zero_)
    assert_like_pyg(ours)


def test_ranks_share_an_epoch_that_resumes_in_a_copy():
    dataset = in_memory([Data(x=torch.ones(2), y=number) for number in range(23)])
    ranks = [DataLoader(dataset, 3, True, num_parts=2, part_index=rank) for rank in range(2)]
    served = [next(ours).y for ours in ranks]
    rest = DataLoader(dataset, 4, True)
    rest.load_state_dict(ranks[0].state_dict())
    served += [batch.y for batch in pickle.loads(pickle.dumps(rest))]
    assert sorted(torch.cat(served).tolist()) == list(range(23))


def test_a_graph_set_of_pygs_graphs_gives_pygs_arrays():
    dataset = in_memory(graphs_of(molecule))
    ours = next(ndload.GraphIter(ndload.GraphSet.from_graphs(dataset), 23))
    for name, expected in next(iter(loader.DataLoader(dataset, 23))).items():
        np.testing.assert_array_equal(ours[name] if name in ours else getattr(ours, name), expected)


@pytest.mark.parametrize("holder", [list, in_memory])
@pytest.mark.parametrize("kind", ["molecule", "edges only", "clusters", "transposed"])
def test_the_next_batch_sees_a_write_that_pytorch_does_not_count(kind, holder):
    with torch.inference_mode():
        dataset = holder(graphs_of(FAST[kind]))
    ours = DataLoader(dataset, 2)
    for step, batch in enumerate(ours):
        assert_same(batch, Batch.from_data_list([dataset[n] for n in ours.index.tolist()]))
        for _, tensor in dataset[min(2 * step + 2, 22)]:
            tensor.numpy()[...] //= 2


def test_a_graph_may_differ_from_those_of_the_first_batch():
    graphs = graphs_of(molecule)
    graphs[7].num_nodes = 20
    graphs[12].edge_index = graphs[12].edge_index.int()
    graphs[15] = Counted(**graphs[15].to_dict())
    assert_like_pyg(DataLoader(graphs, 5), apart=False)
    del graphs[21].y
    with pytest.raises(KeyError, match="y"):
        list(DataLoader(graphs, 5))
