"""Predict what a user watches next from what they watched last, with PyG's model and arguments.

It needs the `pyg` extra. Only the loader's import differs from a plain PyG script.
"""

import torch
from link_model import LinkModel, auc, train
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

from ndload.pyg import LinkNeighborLoader  # in place of torch_geometric.loader

WATCHES = ("user", "watches", "item")


def generate(num_users=200, num_items=2000, num_events=8000, num_genres=8):
    """Users mostly keep to one genre, but change it three times, so only recent history helps."""
    time = torch.arange(num_events)
    users = torch.randint(num_users, (num_events,))
    genres = torch.randint(num_genres, (num_users, 4))[users, time * 4 // num_events]
    items = torch.randint(num_items // num_genres, (num_events,)) * num_genres + genres
    items = torch.where(torch.rand(num_events) < 0.9, items, torch.randint_like(items, num_items))
    data = HeteroData()
    data["user"].x = torch.ones(num_users, 1)
    data["item"].x = torch.eye(num_genres)[torch.arange(num_items) % num_genres]
    data[WATCHES].edge_index, data[WATCHES].time = torch.stack([users, items]), time
    return ToUndirected()(data)


def run(loader_class=LinkNeighborLoader, seed=0):
    torch.manual_seed(seed)
    data = generate()
    pairs, time = data[WATCHES].edge_index, data[WATCHES].time
    split = int(0.8 * len(time))

    def loader(part, shuffle):
        # Both loaders have the whole graph, since each pair sees only what came before it.
        return loader_class(
            data,
            [4],
            edge_label_index=(WATCHES, pairs[:, part]),
            edge_label_time=time[part] - 1,
            time_attr="time",
            temporal_strategy="last",
            neg_sampling="binary",
            batch_size=256,
            shuffle=shuffle,
        )

    model = LinkModel(data, WATCHES)
    train(model, loader(slice(split), shuffle=True), epochs=3)
    return auc(model, loader(slice(split, None), shuffle=False))


if __name__ == "__main__":
    print(f"held-out AUC: {run():.1%}")
