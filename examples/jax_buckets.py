"""Train a jitted JAX model on sentences of uneven length, compiling once for each bucket.

It needs JAX: `pip install jax`.
"""

import argparse

import jax
import jax.numpy as jnp
from sequence_data import TOPICS, VOCABULARY, sentences

import ndload

compiled = []


def scores(weights, words, mask):
    total = (weights["embedding"][words] * mask[..., None]).sum(1)
    return total / jnp.maximum(mask.sum(1, keepdims=True), 1) @ weights["output"]


def loss(weights, words, mask, topics, valid):
    chances = jax.nn.log_softmax(scores(weights, words, mask))
    losses = -jnp.take_along_axis(chances, topics[:, None], 1)[:, 0]
    return (losses * valid).sum() / jnp.maximum(valid.sum(), 1)  # Filler rows count for nothing.


@jax.jit
def step(weights, words, *rest):
    compiled.append(words.shape)  # Python code in a jitted function runs only when it compiles.
    value, gradients = jax.value_and_grad(loss)(weights, words, *rest)
    return jax.tree.map(lambda weight, gradient: weight - gradient, weights, gradients), value


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    words, topics = sentences(4000)
    # "pad" fills each bucket's last batch, so that a bucket has only one shape.
    batches = ndload.BucketIter(
        {"words": words}, topics, max_tokens=1024, buckets=4, last_batch_handle="pad"
    )
    keys = jax.random.split(jax.random.key(0))
    weights = {
        "embedding": 0.1 * jax.random.normal(keys[0], (VOCABULARY, 16)),
        "output": 0.1 * jax.random.normal(keys[1], (16, TOPICS)),
    }
    for epoch in range(3):
        losses = []
        for batch in batches:
            x, y = batch
            weights, value = step(weights, x, batch.masks["words"], y, batch.valid)
            losses.append(value)
        print(f"epoch {epoch}: loss {sum(map(float, losses)) / len(losses):.3f}")
    print(f"{len(batches.buckets)} buckets, {len(compiled)} compilations: {sorted(compiled)}")


if __name__ == "__main__":
    main()
