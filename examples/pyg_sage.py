"""Classify nodes with PyG's GraphSAGE. Only the loader's import differs from a plain PyG script.

It needs the `pyg` extra.
"""

import graph_data
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import to_undirected

from ndload.pyg import NeighborLoader  # in place of torch_geometric.loader


def main():
    arguments = graph_data.parse_arguments(__doc__, epochs=3, nodes=20_000)
    torch.manual_seed(0)
    src, dst, x, y = map(torch.from_numpy, graph_data.read(arguments))
    data = Data(x, to_undirected(torch.stack([src, dst])), y=y)
    training, held_out = map(torch.from_numpy, graph_data.split(data.num_nodes))

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = GraphSAGE(data.num_features, 64, num_layers=2, out_channels=int(y.max()) + 1).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    loader = NeighborLoader(data, [10, 10], input_nodes=training, batch_size=256, shuffle=True)
    for epoch in range(arguments.epochs):
        for batch in loader:
            batch = batch.to(device)
            out = model(batch.x, batch.edge_index)[: batch.batch_size]
            loss = torch.nn.functional.cross_entropy(out, batch.y[: batch.batch_size])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")

    correct = 0
    with torch.no_grad():
        for batch in NeighborLoader(data, [-1, -1], input_nodes=held_out, batch_size=1024):
            batch = batch.to(device)
            guesses = model(batch.x, batch.edge_index).argmax(1)
            correct += int((guesses == batch.y)[: batch.batch_size].sum())
    print(f"held-out accuracy: {correct / len(held_out):.1%}")


if __name__ == "__main__":
    main()
