"""Train a classifier straight from Parquet files or from a Hugging Face `save_to_disk` folder.

    python examples/stored_data.py                 # writes a small data set in each format first
    python examples/stored_data.py reviews/train --inputs input_ids --label label

The inputs are a column of fixed-size lists of floats, for which the model is linear, or of token
lists, for which it averages a vector of scores for each token.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from tqdm import tqdm

import ndload


def write_samples(folder, rows=20_000):
    """Write two data sets whose rows are sorted by class, the worst case for a shuffle."""
    import datasets

    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(4, size=rows))
    features = rng.normal(size=(4, 16))[labels] + rng.normal(size=(rows, 16))
    tokens = [rng.integers(20 * label, 20 * label + 40, rng.integers(5, 60)) for label in labels]
    table = datasets.Dataset.from_dict({"x": features, "label": labels})
    table = table.cast_column("x", datasets.List(datasets.Value("float32"), length=16))
    table.to_parquet(folder / "table.parquet", batch_size=500)
    datasets.Dataset.from_dict({"x": tokens, "label": labels}).save_to_disk(folder / "tokens")
    return [folder / "table.parquet", folder / "tokens"]


def make_iterator(data, inputs="x", label="label", **options):
    kind = ndload.BucketIter if data.types[inputs].startswith("sequences") else ndload.NDArrayIter
    return kind(data[inputs], data[label], 64, shuffle=True, **options)


def features_of(batch, width):
    """Return the floats as they are, or each token's share of its row."""
    if not isinstance(batch, ndload.BucketBatch):
        return batch["data"]
    rows, places = np.nonzero(batch.masks["data"])
    shares = np.zeros((len(batch.index), width), np.float32)
    np.add.at(shares, (rows, batch["data"][rows, places]), 1 / batch.lengths["data"][rows])
    return shares


def train(path, inputs, label, epochs):
    data = ndload.open_dataset(path)
    print(data)
    training, held_out = (make_iterator(part, inputs, label) for part in data.split(0.1))

    num_classes = 1 + max(batch.label[0].max() for batch in make_iterator(data, inputs, label))
    width = training.provide_data[0].shape[1]
    if isinstance(training, ndload.BucketIter):
        width = 1 + max(batch["data"].max() for batch in make_iterator(data, inputs, label))
    weights = np.zeros((width, num_classes))
    for _ in tqdm(range(epochs), "training"):
        for batch in training:
            x = features_of(batch, width)
            scores = x @ weights
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            errors = odds / odds.sum(axis=1, keepdims=True)
            errors[np.arange(len(x)), batch.label[0]] -= 1
            weights -= 0.5 * x.T @ errors / len(x)

    hits = [(features_of(each, width) @ weights).argmax(1) == each.label[0] for each in held_out]
    print(f"held-out accuracy: {np.concatenate(hits).mean():.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="anything that ndload.open_dataset opens")
    parser.add_argument("--inputs", default="x", help="the column of inputs")
    parser.add_argument("--label", default="label", help="the column of class numbers")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for path in [arguments.path] if arguments.path else write_samples(Path(folder)):
            train(path, arguments.inputs, arguments.label, arguments.epochs)
