"""Predict edges that were held out of the graph, from the dot product of GraphSAGE outputs."""

import graph_data
import numpy as np
from sage import GraphSAGE, train
from scipy.special import expit
from scipy.stats import mannwhitneyu

import ndload


def scores(outputs, batch):
    first, second = outputs[batch.pairs]
    return (first * second).sum(axis=1)


def logistic_loss(outputs, batch):
    score, real = scores(outputs, batch), batch.label[0]
    slope = (expit(score) - real)[:, None] / len(real)
    error = np.zeros_like(outputs)
    np.add.at(error, batch.pairs, slope * outputs[batch.pairs[::-1]])
    return np.mean(np.logaddexp(0, score) - real * score), error


def auc(model, loader):
    """How often a real pair scores higher than a negative one."""
    real, negative = [], []
    for batch in loader:
        score = scores(model.forward(batch.data[0], batch.subgraph), batch)
        real.extend(score[batch.label[0] == 1])
        negative.extend(score[batch.label[0] == 0])
    return mannwhitneyu(real, negative).statistic / (len(real) * len(negative))


def main():
    arguments = graph_data.parse_arguments(__doc__, nodes=10_000)
    src, dst, features, _ = graph_data.read(arguments)
    # Each pair is listed once, so a held-out edge is absent from the graph in both directions.
    training, held_out = [(src[part], dst[part]) for part in graph_data.split(len(src))]
    graph = ndload.Graph.from_edges(*training, num_nodes=len(features), undirected=True)
    print(f"{graph}, with {len(held_out[0])} pairs held out")

    loader = ndload.LinkIter(graph, *training, [10, 10], 256, features=features, shuffle=True)
    model = GraphSAGE(features.shape[1], 64, 32)
    train(model, loader, arguments.epochs, logistic_loss)

    loader = ndload.LinkIter(
        graph, *held_out, [-1, -1], 512, features=features, known_edges=held_out[::-1]
    )
    print(f"held-out AUC: {auc(model, loader):.1%}")


if __name__ == "__main__":
    main()
