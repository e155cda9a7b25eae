"""One rank of a training job on a remote data set: `job.py URL LIMIT FOLDER CACHE [LAST_STEP]`."""

import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

# If this is first imported later, gloo's threads can abort the process as it exits.
import torch.distributed.nn

import ndload
from ndload.datasets.remote import columns
from ndload.engine.plans import windows
from tests.datasets.remote.serving import body

# Blocks and windows shrink with the data, so that it has as many windows as 40 GB would.
columns.PIECE_BYTES, windows.WINDOW_BYTES = 128 << 10, 272 << 10

url, limit, folder, cache, *last_step = sys.argv[1:]
dist.init_process_group("gloo")
rank, checkpoint = dist.get_rank(), Path(folder, "checkpoint.json")
data = ndload.open_dataset(url, cache_dir=cache, cache_limit=int(limit))
it = ndload.NDArrayIter(data["bin"], data["cls"], 32, shuffle=True, num_parts="auto")
step = 0
if checkpoint.exists():
    step, state = json.loads(checkpoint.read_text())
    it.load_state_dict(state)
with open(f"{folder}/{dist.get_world_size()}-{rank}.log", "w") as log:
    for batch in it:
        bodies, labels = batch
        assert bodies == [body(label, len(bodies[0])) for label in labels]
        step += 1
        print(json.dumps([step, labels[batch.valid].tolist()]), file=log, flush=True)
        dist.all_reduce(torch.ones(1))  # As for gradients: a rank that is out of step hangs.
        if rank == 0 and step % 10 == 0:
            Path(folder, "draft").write_text(json.dumps([step, it.state_dict()]))
            os.replace(Path(folder, "draft"), checkpoint)
        if rank == 3 and [str(step)] == last_step:
            Path(folder, "ready").touch()
            time.sleep(600)  # until its host is killed
dist.barrier()
dist.destroy_process_group()
