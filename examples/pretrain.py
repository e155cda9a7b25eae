"""Pretrain on a mixture of token files, whose weights, sources and ranks may change between runs.

    torchrun --standalone --nproc-per-node 2 examples/pretrain.py run/ web=6 code=3 books=1
    torchrun --standalone --nproc-per-node 3 examples/pretrain.py run/ web=2 code=2 books=1 maths=5

Each run carries on from the last one's checkpoint. A source is NAME.bin in the folder, of uint16
tokens below 64; one that is missing is made up. It needs the `torch` extra.
"""

import argparse
import json
import os
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # examples/distributed.py says why

import ndload
from ndload.torch import Loader

VOCABULARY, EOS, LENGTH, ROWS = 64, 0, 32, 4


def make_up(path):
    """Write documents that count down to EOS."""
    sizes = np.random.default_rng(list(path.stem.encode())).integers(2, VOCABULARY, 60)
    np.concatenate([np.arange(size)[::-1] for size in sizes]).astype(np.uint16).tofile(path)


def mixture(folder, weights):
    sources = {}
    for name in weights:
        tokens = ndload.open_dataset(folder / f"{name}.bin", dtype="uint16")["tokens"]
        sources[name] = ndload.TokenIter(tokens, LENGTH, ROWS, eos=EOS, num_parts="auto")
    return ndload.MixIter(sources, weights, ROWS, num_samples=10**9, num_parts="auto")


def train(folder, weights, steps, trace):
    torch.manual_seed(0)
    model = torch.nn.Embedding(VOCABULARY, VOCABULARY)  # It predicts from the last token alone.
    optimizer, mix = torch.optim.Adam(model.parameters(), lr=0.2), mixture(folder, weights)
    parts = {"model": model, "optimizer": optimizer, "data": mix}
    if (checkpoint := folder / "checkpoint.pt").exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    for step, batch in enumerate(islice(Loader(mix), steps)):
        tokens, labels = batch
        loss = torch.nn.functional.cross_entropy(parallel(tokens).flatten(0, 1), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if trace:
            names = [mix.names[source] for source in batch.source.tolist()]
            rows = list(zip(names, batch.index.tolist(), tokens.tolist(), strict=True))
            record = [step, dist.get_rank(), loss.item(), rows]
            os.write(1, f"{json.dumps(record)}\n".encode())  # one write, so lines never mix

    if dist.get_rank() == 0:
        draft = checkpoint.with_suffix(".draft")
        torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
        draft.replace(checkpoint)
        if not trace:
            print(f"{mix.summary()}\nloss {loss.item():.3f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where the tokens and the checkpoint are kept")
    parser.add_argument("weights", nargs="+", metavar="NAME=WEIGHT")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--trace", action="store_true", help="print each batch's rows")
    parser.add_argument("--init-method", default="env://", help="as for init_process_group")
    arguments = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this with torchrun, as --help shows")
    weights = {each.split("=")[0]: float(each.split("=")[1]) for each in arguments.weights}
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", arguments.init_method, rank=rank, world_size=ranks)
    try:
        if rank == 0:
            arguments.folder.mkdir(parents=True, exist_ok=True)
            for name in weights:
                if not (path := arguments.folder / f"{name}.bin").exists():
                    make_up(path)
        dist.barrier()
        train(arguments.folder, weights, arguments.steps, arguments.trace)
        dist.barrier()  # No rank leaves before the checkpoint is written.
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
