"""GraphSAGE in NumPy, and the training loop that the graph examples share."""

import time
from itertools import pairwise

import numpy as np
from scipy.special import softmax
from tqdm import tqdm

import ndload


class GraphSAGE:
    """Each layer computes `h @ own + mean(neighbours' h) @ other + bias`, with ReLU between."""

    def __init__(self, *widths, rate=0.003):
        rng = np.random.default_rng(0)
        self.layers = [
            [*rng.standard_normal((2, n, m), np.float32) / (2 * n) ** 0.5, np.zeros(m, np.float32)]
            for n, m in pairwise(widths)
        ]
        self.parameters = [array for layer in self.layers for array in layer]
        self.moments = [np.zeros((2, *array.shape), np.float32) for array in self.parameters]
        self.rate, self.steps = rate, 0

    def forward(self, h, subgraph):
        """Return the outputs of the subgraph's seeds."""
        adjacency = subgraph.to_scipy()
        adjacency.data /= adjacency.sum(axis=1).repeat(np.diff(adjacency.indptr))
        self.saved = []
        for depth, (own, other, bias) in enumerate(self.layers):
            # Nodes are in order of hop, and each layer needs one hop fewer than the last.
            needed = sum(subgraph.nodes_per_hop[: len(self.layers) - depth])
            h = np.maximum(h, 0) if depth else h
            mean = adjacency[:needed, : len(h)]
            around = mean @ h
            self.saved.append((h, mean, around))
            h = h[:needed] @ own + around @ other + bias
        return h

    def backward(self, error):
        """Return each parameter's gradient, given that of the last outputs."""
        gradients = []
        for (own, other, _), (h, mean, around) in zip(
            self.layers[::-1], self.saved[::-1], strict=True
        ):
            gradients[:0] = h[: len(error)].T @ error, around.T @ error, error.sum(axis=0)
            if len(gradients) < len(self.parameters):
                below = mean.T @ (error @ other.T)
                below[: len(error)] += error @ own.T
                error = below * (h > 0)
        return gradients

    def update(self, gradients):
        """Take one step of Adam."""
        self.steps += 1
        rate = self.rate * (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        for array, (mean, square), gradient in zip(
            self.parameters, self.moments, gradients, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            array -= rate * mean / (np.sqrt(square) + 1e-8)


def cross_entropy(scores, labels, weights=1.0):
    """Return the mean loss and its gradient."""
    error, rows = softmax(scores, axis=1), np.arange(len(labels))
    loss = -np.mean(weights * np.log(error[rows, labels] + 1e-12))
    error[rows, labels] -= 1
    error *= np.reshape(weights, (-1, 1)) / len(labels)
    return loss, error


def train(model, loader, epochs, loss_of):
    """`loss_of(outputs, batch)` returns the loss and its gradient."""
    start = time.perf_counter()
    with tqdm(total=epochs * len(loader), desc="training", unit="batch") as progress:
        for _ in range(epochs):
            for batch in loader:
                loss, error = loss_of(model.forward(batch.data[0], batch.subgraph), batch)
                model.update(model.backward(error))
                progress.set_postfix(epoch=loader.epoch, loss=f"{loss:.3f}", refresh=False)
                progress.update()
    print(f"training: {model.steps / (time.perf_counter() - start):,.0f} batches per second")


def accuracy(model, graph, nodes, features, labels):
    """The share of `nodes` that are classified correctly, from all of their neighbours."""
    fanouts = [-1] * len(model.layers)
    right = 0
    for batch in ndload.NeighborIter(graph, nodes, fanouts, 512, features=features, labels=labels):
        x, y = batch
        right += (model.forward(x, batch.subgraph).argmax(axis=1) == y).sum()
    return right / len(nodes)
