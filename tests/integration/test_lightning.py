import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch_geometric.data import Data

import ndload
from ndload.pyg import NeighborLoader
from ndload.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
X = np.arange(23, dtype=np.float32)[:, None]


def arrays(batch_size=5, **options):
    return Loader(ndload.NDArrayIter(X, batch_size=batch_size, shuffle=True, **options))


def graph():
    data = Data(torch.tensor(X), torch.stack([torch.arange(23), torch.arange(23).roll(1)]))
    return NeighborLoader(data, [0], batch_size=5, shuffle=True)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.seen, self.validated = [], 0

    def training_step(self, batch):
        x = batch.x if isinstance(batch, Data) else batch.data[0]
        self.seen.append((self.current_epoch, x.ravel().int().tolist()))
        loss = self.layer(x).mean()
        self.log("loss", loss, on_epoch=True, batch_size=len(x))
        return loss

    def validation_step(self, batch):
        self.validated += not self.trainer.sanity_checking and len(batch.index)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(*loaders, folder=None, every=None, resume=None, datamodule=None, **options):
    saving = [ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=every)]
    trainer = lightning.Trainer(
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=folder is not None,
        callbacks=saving if folder else [],
        **options if "max_steps" in options else {"max_epochs": 3} | options,
    )
    model = Model()
    trainer.fit(model, *loaders, datamodule=datamodule, ckpt_path=resume)
    return model


def batches(model):
    return [samples for _, samples in model.seen]


def test_the_trainer_sees_the_epochs_of_a_plain_loop():
    model, plain = fit(arrays(), arrays()), arrays()
    assert model.seen == [(epoch, b.index.tolist()) for epoch in range(3) for b in plain]
    assert model.validated == 3 * 23


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("limit", [{}, {"max_steps": 15}])
@pytest.mark.parametrize("every", [1, None])
def test_resuming_from_any_checkpoint_is_exact(tmp_path, every, limit, validate):
    def loaders():
        return [arrays() for _ in range(1 + validate)]

    whole = batches(fit(*loaders(), folder=tmp_path, every=every, **limit))
    for step in (2, 5, 6, 9, 10) if every else (5, 10):
        resumed = fit(*loaders(), resume=tmp_path / f"step={step}.ckpt", **limit)
        assert batches(resumed) == whole[step:], step


def test_a_run_that_stopped_at_max_steps_carries_on(tmp_path):
    whole = batches(fit(arrays(), max_steps=15))
    fit(arrays(), folder=tmp_path, max_steps=7)
    again = fit(arrays(), folder=tmp_path, resume=tmp_path / "step=7.ckpt", max_steps=13)
    last = fit(arrays(), resume=tmp_path / "step=13.ckpt", max_steps=15)
    assert batches(again) + batches(last) == whole[7:]


def test_a_shard_may_be_cut_short(tmp_path):
    def shard():
        return arrays(2, num_parts=2, part_index=1)

    whole = fit(shard(), shard(), folder=tmp_path, every=1, limit_train_batches=3).seen
    assert len(whole) == 9 and whole[0][1] != whole[3][1]
    assert fit(shard(), resume=tmp_path / "step=4.ckpt", limit_train_batches=3).seen == whole[4:]


def test_a_pyg_loader_resumes_whatever_its_own_seed(tmp_path):
    whole = fit(graph(), folder=tmp_path, every=7).seen
    assert fit(graph(), resume=tmp_path / "step=7.ckpt").seen == whole[7:]


class Restoring(lightning.LightningDataModule):
    def __init__(self, loader):
        super().__init__()
        self.loader = loader

    def state_dict(self):
        return self.loader.state_dict()

    def load_state_dict(self, state):
        self.loader.load_state_dict(state)

    def train_dataloader(self):
        if not self.loader.remaining:
            self.trainer.fit_loop.epoch_loop.batch_progress.reset_on_run()
        self.loader.set_epoch(self.trainer.current_epoch)
        return self.loader


@pytest.mark.parametrize("batch_size", [2, 12])
def test_another_batch_size_loses_nothing(tmp_path, batch_size):
    first = fit(datamodule=Restoring(arrays()), folder=tmp_path, every=1).seen
    for step in 3, 5, 9:
        resumed = fit(
            datamodule=Restoring(arrays(batch_size)),
            resume=tmp_path / f"step={step}.ckpt",
            reload_dataloaders_every_n_epochs=1,
        )
        for epoch in range(3):
            own = [samples for e, samples in first[:step] + resumed.seen if e == epoch]
            assert sorted(np.concatenate(own)) == list(range(23)), (step, epoch)


@pytest.mark.parametrize("batch_size", [2, 12])
def test_another_batch_size_is_refused_where_lightning_would_miscount(tmp_path, batch_size):
    fit(arrays(), folder=tmp_path / "steps", every=3, max_epochs=1)
    with pytest.raises(RuntimeError, match="another batch size"):
        fit(arrays(batch_size), resume=tmp_path / "steps" / "step=3.ckpt")

    fit(arrays(), folder=tmp_path / "epochs", max_epochs=1)
    resumed = fit(arrays(batch_size), resume=tmp_path / "epochs" / "step=5.ckpt")
    assert sorted(np.concatenate(batches(resumed))) == sorted(2 * list(range(23)))
