"""Train with DistributedDataParallel from bucketed or graph batches, and resume on any ranks.

    torchrun --standalone --nproc-per-node 2 examples/distributed.py graph run/

Stop it at any time and start it again, with another --nproc-per-node if you like. It uses
GPUs if the machine has one for each rank, and needs the `torch` extra.
"""

import argparse
import json
import os
from pathlib import Path

import graph_data
import torch
import torch.distributed as dist

# If this is first imported later, by the optimizer, it keeps the process group alive past
# destroy_process_group(), and gloo's threads can then abort the process as it exits.
import torch.distributed.nn
from sequence_data import TOPICS, VOCABULARY, sentences

import ndload
from ndload.torch import Loader


class Topics(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCABULARY, TOPICS)

    def forward(self, batch):
        mask = batch.masks["data"][..., None]
        return (self.embedding(batch["data"]) * mask).sum(1) / mask.sum(1).clamp(min=1)


class Communities(torch.nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.linear = torch.nn.Linear(width, classes)

    def forward(self, batch):
        (x,), (neighbors, nodes) = batch.data, batch.subgraph.edge_index
        totals = x.index_add(0, nodes, x[neighbors])
        return self.linear(totals[: batch.subgraph.num_seeds] / 10)


def task(name, count):
    """Every rank describes all the data, and is given its own share of each step."""
    if name == "sequences":
        batches = ndload.BucketIter(*sentences(count), max_tokens=512, buckets=4, num_parts="auto")
        return Topics(), batches
    src, dst, features, labels = graph_data.planted(count)
    graph = ndload.Graph.from_edges(src, dst, num_nodes=count, undirected=True)
    batches = ndload.NeighborIter(
        graph, None, [10], 32, features=features, labels=labels, shuffle=True, num_parts="auto"
    )
    return Communities(features.shape[1], labels.max() + 1), batches


def save(path, parts):
    """The loader's state is the same on all ranks, so one writes it, whole or not at all."""
    if dist.get_rank() == 0:
        draft = path.with_suffix(".draft")
        torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
        draft.replace(path)


def train(arguments, device):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model, batches = task(arguments.task, arguments.samples)
    model, loader = model.to(device), Loader(batches, device=device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoint = arguments.folder / f"{arguments.task}.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, "cpu", weights_only=True).items():
            parts[name].load_state_dict(state)
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    for epoch in range(loader.epoch, arguments.epochs):
        loader.set_epoch(epoch)
        for batch in loader:
            losses = torch.nn.functional.cross_entropy(
                parallel(batch), batch.label[0], reduction="none"
            )
            # Ranks may have different numbers of rows, so weigh by the total over all of them.
            totals = torch.stack([losses.detach()[batch.valid].sum(), batch.valid.sum()])
            dist.all_reduce(totals)
            step, loss = len(loader) - loader.remaining, float(totals[0] / totals[1])
            if arguments.trace:
                record = {"epoch": epoch, "step": step, "pid": os.getpid(), "loss": loss}
                record["samples"] = batch.index[batch.valid].tolist()
                os.write(1, f"{json.dumps(record)}\n".encode())  # one write, so lines never mix

            optimizer.zero_grad()
            (losses[batch.valid].sum() * ranks / totals[1]).backward()
            optimizer.step()

            if step % arguments.save_every == 0:
                save(checkpoint, parts)
            if rank == 0 and not loader.remaining and not arguments.trace:
                print(f"epoch {epoch}: {step} steps, now on {ranks} ranks, loss {loss:.3f}")
        save(checkpoint, parts)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=["sequences", "graph"])
    parser.add_argument("folder", type=Path, help="where the checkpoint is kept")
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-every", type=int, default=20, metavar="STEPS")
    parser.add_argument("--trace", action="store_true", help="print each batch's sample numbers")
    parser.add_argument("--init-method", default="env://", help="as for init_process_group")
    arguments = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this with torchrun, as --help shows")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    backend, device = "gloo", "cpu"
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        backend, device = "nccl", f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    dist.init_process_group(backend, arguments.init_method, rank=rank, world_size=ranks)
    try:
        train(arguments, device)
        dist.barrier()  # No rank leaves before the last checkpoint is written.
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
