"""The data of the graph examples: a generated graph, or Cora."""

import argparse
import os
import tempfile
from pathlib import Path

# Before NumPy loads. On matrices this small, its threads only take cores from the loader's.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

import ndload


def parse_arguments(description, epochs=5, nodes=50_000):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "cora",
        nargs="?",
        type=Path,
        help="a folder with cora.cites and cora.content(.gz); without it, a graph is generated",
    )
    parser.add_argument("--nodes", type=int, default=nodes, help="size of the generated graph")
    parser.add_argument("--epochs", type=int, default=epochs)
    arguments = parser.parse_args()
    if arguments.nodes < 100:
        parser.error("--nodes must be at least 100")
    if arguments.cora and not (arguments.cora / "cora.cites").is_file():
        parser.error(f"{arguments.cora} is not a folder that holds cora.cites")
    return arguments


def load_graph(arguments):
    """Return `(graph, features, labels)`, by way of NDArray files."""
    src, dst, features, labels = read(arguments)
    graph = ndload.Graph.from_edges(src, dst, num_nodes=len(labels), undirected=True)
    with tempfile.TemporaryDirectory() as folder:
        graph.save(Path(folder, "graph.nd"))
        ndload.save(Path(folder, "nodes.nd"), {"features": features, "labels": labels})
        graph = ndload.Graph.load(Path(folder, "graph.nd"))
        nodes = ndload.load(Path(folder, "nodes.nd"))
    print(f"saved and loaded {graph}")
    return graph, nodes["features"], nodes["labels"]


def read(arguments):
    """Return `(src, dst, features, labels)`, with each linked pair of nodes listed once."""
    src, dst, *nodes = cora(arguments.cora) if arguments.cora else planted(arguments.nodes)
    pairs = np.unique(np.sort([src, dst], axis=0)[:, src != dst], axis=1)
    return *pairs, *nodes


def planted(size, classes=8, degree=12, width=32):
    """Most edges stay within a class. A node's own features are too noisy to tell its class."""
    rng = np.random.default_rng(0)
    labels = np.arange(size) % classes
    src, anywhere = rng.integers(size, size=(2, size * degree // 2))
    same_class = labels[src] + classes * rng.integers(size // classes, size=len(src))
    dst = np.where(rng.random(len(src)) < 0.8, same_class, anywhere)
    features = 0.2 * rng.normal(size=(classes, width))[labels] + rng.normal(size=(size, width))
    return src, dst, features.astype(np.float32), labels


def cora(folder):
    """Papers, their words, their subjects and their citations, as prepared by the LINQS group."""
    src, dst, paper_ids = ndload.read_edge_list(folder / "cora.cites")
    table = np.loadtxt(folder / "cora.content", dtype=object)  # NumPy finds the .gz as well.
    row_of = {int(paper): row for row, paper in enumerate(table[:, 0])}
    table = table[[row_of[paper] for paper in paper_ids]]
    labels = np.unique(table[:, -1], return_inverse=True)[1]
    return src, dst, (table[:, 1:-1] == "1").astype(np.float32), labels


def split(count):
    """Return the numbers of a random 80% to train on, and of the 20% that are held out."""
    return np.split(np.random.default_rng(1).permutation(count), [count * 4 // 5])
