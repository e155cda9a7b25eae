"""Predict what users buy, in a graph that also has what they view, with PyG's model and arguments.

It needs the `pyg` extra. Only the loader's import differs from a plain PyG script.
"""

import torch
from link_model import LinkModel, auc, train
from torch_geometric.data import HeteroData
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from ndload.pyg import LinkNeighborLoader  # in place of torch_geometric.loader

BUYS, VIEWS = ("user", "buys", "item"), ("user", "views", "item")


def generate(num_users=1500, num_items=1500, num_views=9000):
    """Users view items at random and buy half of them, so a view is the one sign of a purchase."""
    keys = torch.randperm(num_users * num_items)[:num_views]
    data = HeteroData()
    data["user"].x, data["item"].x = torch.randn(num_users, 16), torch.randn(num_items, 16)
    data[VIEWS].edge_index = torch.stack([keys // num_items, keys % num_items])
    data[BUYS].edge_index = data[VIEWS].edge_index[:, : num_views // 2]
    return ToUndirected()(data)


def run(loader_class=LinkNeighborLoader, seed=0):
    torch.manual_seed(seed)
    training, _, held_out = RandomLinkSplit(
        num_val=0,
        num_test=0.2,
        disjoint_train_ratio=0.7,  # PyG's loader needs this, as it hides nothing.
        add_negative_train_samples=False,
        edge_types=BUYS,
        rev_edge_types=("item", "rev_buys", "user"),
    )(generate())

    def loader(data, **options):
        pairs = BUYS, data[BUYS].edge_label_index
        return loader_class(data, [10], edge_label_index=pairs, batch_size=256, **options)

    model = LinkModel(training, BUYS)
    train(model, loader(training, neg_sampling="binary", shuffle=True), epochs=5)
    return auc(model, loader(held_out, edge_label=held_out[BUYS].edge_label))


if __name__ == "__main__":
    print(f"held-out AUC: {run():.1%}")
