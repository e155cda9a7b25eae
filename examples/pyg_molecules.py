"""Predict a property of molecules with PyG. Only the import of `DataLoader` is ndload's."""

import argparse

import torch
from molecule_data import BOND_TYPES, ELEMENTS, molecules
from torch_geometric.data import Data
from torch_geometric.nn import MLP, GINEConv, global_add_pool

from ndload.pyg import DataLoader  # was: from torch_geometric.loader import DataLoader

WIDTH, EPOCHS = 32, 6


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.atoms = torch.nn.Linear(ELEMENTS, WIDTH)
        self.bonds = GINEConv(MLP([WIDTH, WIDTH, 1]), edge_dim=BOND_TYPES)

    def forward(self, batch):
        shares = self.bonds(self.atoms(batch.x), batch.edge_index, batch.edge_attr)
        return global_add_pool(shares, batch.batch)[:, 0]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    graphs = [Data(**{k: torch.from_numpy(v) for k, v in each.items()}) for each in molecules(3000)]
    train = DataLoader(graphs[:2500], batch_size=32, shuffle=True)
    test = DataLoader(graphs[2500:], batch_size=250)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, EPOCHS * len(train))
    for epoch in range(EPOCHS):
        model.train()
        for batch in train:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(batch), batch.y).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            errors = torch.cat([model(batch) - batch.y for batch in test])
        variance = torch.cat([batch.y for batch in test]).var()
        print(f"epoch {epoch}: {100 * (1 - errors.square().mean() / variance):.1f}% explained")


if __name__ == "__main__":
    main()
