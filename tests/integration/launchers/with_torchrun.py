"""The iterator is built before the process group, so it has only torchrun's variables to go by."""

import job
import torch.distributed as dist
import torch_job


def train(run):
    batches = run.batches()
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    torch_job.train(run, batches)


job.main(train)
dist.destroy_process_group()
