"""The iterator is built in the parent, where there are no ranks yet, and passed to each."""

import job
import torch.distributed as dist
import torch.multiprocessing as mp
import torch_job


def work(rank, run, batches):
    dist.init_process_group("gloo", rank=rank, world_size=run.ranks)
    torch_job.train(run, batches)
    dist.destroy_process_group()


def train(run):
    mp.spawn(work, (run, run.batches()), nprocs=run.ranks)


if __name__ == "__main__":
    job.main(train)
