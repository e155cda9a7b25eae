"""A model and a plain loop for PyTorch. Importing this makes all ranks meet through a file."""

import atexit
import gc
import os

import job
import torch
import torch.distributed as dist

# If this is first imported later, gloo's threads can abort the process as it exits.
import torch.distributed.nn

from ndload.torch import Loader

_init_process_group = dist.init_process_group


def _meet_through_a_file(backend="gloo", init_method=None, **options):
    """PyTorch's TCP store would listen on every interface, and not only on loopback."""
    if "rank" not in options:
        options |= {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    _init_process_group(backend, f"file://{os.environ['JOB_MEETING']}", **options)


dist.init_process_group = _meet_through_a_file


@atexit.register
def _end_gloos_threads():
    """Lightning leaves the process group, and its trainer is in a cycle that holds it too."""
    if dist.is_initialized():
        dist.destroy_process_group()
    gc.collect()


def linear():
    torch.manual_seed(0)
    return torch.nn.Linear(job.FEATURES, 1, bias=False)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)


def train(run, batches):
    model, loader, rank = linear(), Loader(batches), dist.get_rank()
    optimizer, step = sgd(model), 0
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoint = run.folder / "checkpoint.pt"
    if checkpoint.exists():
        step, states = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(states[name])
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for epoch in range(loader.epoch, job.EPOCHS):
        for batch in loader:
            step += 1
            run.record(rank, epoch, step, batch.index[batch.valid])
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(parallel(batch.data[0]), batch.label[0]).backward()
            optimizer.step()
            if rank == 0 and step % job.SAVE_EVERY == 0:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save((step, states), checkpoint)
    run.finish(rank, model.weight.detach())
    dist.barrier()
