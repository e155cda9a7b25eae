"""The loader is built before the Trainer starts its ranks. The argument is the strategy."""

import sys

import job
import lightning
import torch
import torch_job
from lightning.pytorch.callbacks import ModelCheckpoint

from ndload.torch import Loader


class Model(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run, self.linear = run, torch_job.linear()

    def training_step(self, batch):
        samples = batch.index[batch.valid]
        self.run.record(self.global_rank, self.current_epoch, self.global_step + 1, samples)
        return torch.nn.functional.mse_loss(self.linear(batch.data[0]), batch.label[0])

    def train_dataloader(self):
        return Loader(self.run.batches())

    def configure_optimizers(self):
        return torch_job.sgd(self)


def train(run):
    model = Model(run)
    # Under "ddp", only the ranks that Lightning starts would raise here, and leave the first alone.
    in_hook = (run.folder.name, sys.argv[1]) == ("unsharded", "ddp")
    loader = None if in_hook else Loader(run.batches())
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy=sys.argv[1],
        devices=run.ranks,
        max_epochs=job.EPOCHS,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        default_root_dir=run.folder,
        callbacks=[ModelCheckpoint(run.folder, "{step}", every_n_train_steps=job.SAVE_EVERY)],
    )
    trainer.fit(model, loader, ckpt_path=next(run.folder.glob("*.ckpt"), None))
    run.finish(trainer.global_rank, model.linear.weight.detach())


if __name__ == "__main__":
    job.main(train)
