"""Predict a property of molecules with JAX, compiling the training step at most three times.

It needs JAX: `pip install jax`.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from molecule_data import BOND_TYPES, ELEMENTS, molecules

import ndload

WIDTH, RATE, EPOCHS = 32, 0.003, 15
compiled = []


def predict(weights, batch):
    """Padding is all in the last graph, so the real graphs' results need no mask."""
    x, (source, target) = batch["x"], batch.edge_index
    bonds = jnp.hstack([x[source], x[target], batch["edge_attr"]])
    messages = jax.nn.relu(bonds @ weights["bonds"])
    atoms = jax.ops.segment_sum(messages, target, len(x))
    return jax.ops.segment_sum(atoms @ weights["output"], batch.batch, batch.num_graphs)


def loss(weights, batch):
    errors = jnp.where(batch.valid, predict(weights, batch) - batch["y"], 0)
    return jnp.square(errors).sum() / jnp.maximum(batch.valid.sum(), 1)


@jax.jit
def step(weights, speeds, rate, batch):
    compiled.append(len(batch["x"]))  # Python code in a jitted function runs only when it compiles.
    gradients = jax.grad(loss)(weights, batch)
    speeds = jax.tree.map(lambda old, new: 0.9 * old + jnp.clip(new, -1, 1), speeds, gradients)
    return jax.tree.map(lambda weight, speed: weight - rate * speed, weights, speeds), speeds


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    graphs = ndload.GraphSet.from_graphs(molecules(3000))
    train = ndload.GraphIter(
        graphs[:2500], max_nodes=800, num_shapes=3, shuffle=True, num_parts="auto"
    )
    test = ndload.GraphIter(graphs[2500:], 500, num_shapes=1, num_parts=1).peek()
    weights = {
        "bonds": 0.3 * jax.random.normal(jax.random.key(0), (2 * ELEMENTS + BOND_TYPES, WIDTH)),
        "output": jnp.zeros(WIDTH),
    }
    speeds = jax.tree.map(jnp.zeros_like, weights)
    evaluate = jax.jit(loss)
    for epoch in range(EPOCHS):
        for batch in train:
            weights, speeds = step(weights, speeds, RATE * (1 - epoch / EPOCHS) ** 2, batch)
        unexplained = evaluate(weights, test) / np.var(test["y"][test.valid])
        print(f"epoch {epoch}: {100 * (1 - unexplained):.1f}% explained")
    print(f"{len(compiled)} compilations, of the shapes {train.shapes}")


if __name__ == "__main__":
    main()
