"""A PyG model that scores (user, item) pairs, and its training, for the link examples."""

import torch
from torch_geometric.nn import HeteroConv, SAGEConv


class LinkModel(torch.nn.Module):
    """One GraphSAGE layer for each relation. A pair's score is the dot product of its ends."""

    def __init__(self, data, relation, width=32):
        super().__init__()
        self.relation = relation
        self.inputs = torch.nn.ModuleDict(
            {kind: torch.nn.Linear(x.size(1), width) for kind, x in data.x_dict.items()}
        )
        self.layer = HeteroConv({key: SAGEConv(width, width) for key in data.edge_types})

    def forward(self, batch):
        inputs = {kind: self.inputs[kind](x) for kind, x in batch.x_dict.items()}
        outputs = self.layer(inputs, batch.edge_index_dict)
        users, items = batch[self.relation].edge_label_index
        return (outputs["user"][users] * outputs["item"][items]).sum(1)


def train(model, loader, epochs):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        for batch in loader:
            labels = batch[model.relation].edge_label
            loss = torch.nn.functional.binary_cross_entropy_with_logits(model(batch), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


@torch.no_grad()
def auc(model, loader):
    """How often a real pair scores higher than a negative one."""
    results = [(model(batch), batch[model.relation].edge_label) for batch in loader]
    scores, labels = map(torch.cat, zip(*results, strict=True))
    real, negative = scores[labels == 1], scores[labels == 0].sort().values
    below = torch.searchsorted(negative, real) + torch.searchsorted(negative, real, right=True)
    return float(below.sum()) / (2 * len(real) * len(negative))  # A tie counts as a half.
