"""JAX has no launcher, so the test starts each process. The arguments are an address and a rank."""

import json
import sys
from functools import partial

import jax
import job
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jaxlib import _jax

# JAX has no setting for where gloo listens, and would take the address of this machine's name.
_jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")


@jax.jit
@jax.grad
def gradient(weights, x, y):
    return ((x @ weights - y) ** 2).mean()


def train(run):
    address, rank = sys.argv[1], int(sys.argv[2])
    if not jax.distributed.is_initialized():
        local = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(address, run.ranks, rank, **local)
    batches, weights, step = run.batches(), np.zeros((job.FEATURES, 1), np.float32), 0
    checkpoint = run.folder / "checkpoint.json"
    if checkpoint.exists():
        step, weights, state = json.loads(checkpoint.read_text())
        weights = np.array(weights, np.float32)
        batches.load_state_dict(state)
    for epoch in range(batches.epoch, job.EPOCHS):
        for batch in batches:
            step += 1
            run.record(rank, epoch, step, batch.index[batch.valid])
            weights = weights - 0.1 * process_allgather(gradient(weights, *batch)).mean(0)
            if rank == 0 and step % job.SAVE_EVERY == 0:
                checkpoint.write_text(json.dumps([step, weights.tolist(), batches.state_dict()]))
    run.finish(rank, weights)


job.main(train)
