"""The iterator is built before the process group, so it has only mpirun's variables to go by."""

import os

import job
import torch.distributed as dist
import torch_job


def train(run):
    batches = run.batches()
    if not dist.is_initialized():
        rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
        dist.init_process_group("gloo", rank=rank, world_size=run.ranks)
    torch_job.train(run, batches)


job.main(train)
dist.destroy_process_group()
