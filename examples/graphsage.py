"""Classify nodes with GraphSAGE, trained on sampled neighbourhoods."""

import time

import graph_data
from sage import GraphSAGE, accuracy, cross_entropy, train

import ndload


def main():
    arguments = graph_data.parse_arguments(__doc__)
    graph, features, labels = graph_data.load_graph(arguments)
    training, held_out = graph_data.split(graph.num_nodes)

    loader = ndload.NeighborIter(
        graph, training, [10, 10], batch_size=128, features=features, labels=labels, shuffle=True
    )
    model = GraphSAGE(features.shape[1], 64, labels.max() + 1)
    train(model, loader, arguments.epochs, lambda out, batch: cross_entropy(out, batch.label[0]))

    start = time.perf_counter()
    batches = sum(1 for _ in loader)
    print(f"loading alone: {batches / (time.perf_counter() - start):,.0f} batches per second")
    print(f"held-out accuracy: {accuracy(model, graph, held_out, features, labels):.1%}")


if __name__ == "__main__":
    main()
