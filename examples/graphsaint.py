"""Classify nodes from GraphSAINT's batches: subgraphs that random walks induce.

The loader is an `IndexedIter` that defines `load`, so it shuffles, shards and resumes like the
built-in ones. The method is from Zeng et al., "GraphSAINT" (ICLR 2020). This version weights the
loss as they do, and averages over the neighbours that are in the subgraph.
"""

import graph_data
import numpy as np
from sage import GraphSAGE, accuracy, cross_entropy, train

import ndload


class SaintIter(ndload.IndexedIter):
    """An epoch starts one walk at each of `roots`. Only their labels count in the loss."""

    def __init__(self, graph, roots, length, batch_size, features, labels, **options):
        super().__init__(len(roots), batch_size, **options)
        self.graph, self.roots, self.length = graph, roots, length
        self.features, self.labels = features, labels
        # Walks favour well-linked nodes. Count visits in trial epochs, and weight by the inverse.
        rng, visits = np.random.default_rng(0), np.zeros(graph.num_nodes)
        for _ in range(20):
            for starts in np.array_split(rng.permutation(roots), -(-len(roots) // batch_size)):
                visits[self.visited(starts, rng)] += 1
        self.weights = np.zeros(graph.num_nodes, np.float32)
        self.weights[roots] = visits[roots].mean() / visits[roots]

    def visited(self, starts, rng):
        walks = self.graph.random_walks(starts, self.length, rng=rng)
        return np.unique(walks[walks >= 0])

    def load(self, index, seed):
        nodes = self.visited(self.roots[index], seed)
        return ndload.DataBatch(
            {"features": self.features[nodes]},
            {"labels": self.labels[nodes], "weights": self.weights[nodes]},
            subgraph=self.graph.subgraph(nodes),
        )


def main():
    arguments = graph_data.parse_arguments(__doc__, epochs=10)
    graph, features, labels = graph_data.load_graph(arguments)
    training, held_out = graph_data.split(graph.num_nodes)

    loader = SaintIter(graph, training, 4, len(training) // 10, features, labels, shuffle=True)
    model = GraphSAGE(features.shape[1], 64, labels.max() + 1)
    train(model, loader, arguments.epochs, lambda out, batch: cross_entropy(out, *batch.label))
    print(f"held-out accuracy: {accuracy(model, graph, held_out, features, labels):.1%}")


if __name__ == "__main__":
    main()
