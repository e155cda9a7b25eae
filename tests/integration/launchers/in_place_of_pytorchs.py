"""Loaders that take the place of ones that Lightning would shard. A run's name picks one."""

import job
import lightning
import torch
import torch_job
from torch_geometric.data import Data

from ndload.pyg import NeighborLoader
from ndload.torch import DataLoader, Loader

NUMBERS = range(job.SAMPLES)
GRAPH = Data(edge_index=torch.tensor([[0], [1]]), num_nodes=job.SAMPLES)
OPTIONS = {"batch_size": job.BATCH_SIZE, "shuffle": True}
LOADERS = {
    "unsharded-pyg": lambda: NeighborLoader(GRAPH, [1], **OPTIONS),
    "unsharded-wrapped": lambda: Loader(torch.utils.data.DataLoader(NUMBERS, **OPTIONS)),
    "unsharded-dataset": lambda: DataLoader(NUMBERS, **OPTIONS),
    "pyg": lambda: NeighborLoader(GRAPH, [1], num_parts="auto", **OPTIONS),
    "dataset": lambda: DataLoader(NUMBERS, num_parts="auto", **OPTIONS),
}


class Model(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run, self.linear = run, torch_job.linear()

    def train_dataloader(self):
        torch.manual_seed(self.global_rank)  # The ranks must agree on an order all the same.
        return LOADERS[self.run.folder.name]()

    def training_step(self, batch):
        samples = batch.input_id if isinstance(batch, Data) else batch
        self.run.record(self.global_rank, self.current_epoch, self.global_step + 1, samples)
        return self.linear(torch.ones(job.FEATURES))

    def configure_optimizers(self):
        return torch_job.sgd(self)


def train(run):
    ranks = {"accelerator": "cpu", "strategy": "ddp", "devices": run.ranks}
    lightning.Trainer(max_epochs=job.EPOCHS, barebones=True, **ranks).fit(Model(run))


job.main(train)
torch.distributed.destroy_process_group()
