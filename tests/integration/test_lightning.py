import inspect
from pathlib import Path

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


def fit(*loaders, folder=None, every=None, resume=None, datamodule=None, model=Model, **options):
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
    model = model()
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
        loop, epoch = self.trainer.fit_loop, self.loader.epoch
        loop.on_load_checkpoint({})  # Lightning must not restore the loader a second time.
        if not self.loader.remaining:
            loop.epoch_loop.batch_progress.reset_on_run()
            counts = loop.epoch_progress.total
            if counts.processed >= counts.started:  # Otherwise Lightning has yet to end the epoch.
                epoch += 1
        self.loader.set_epoch(epoch)
        return self.loader


@pytest.mark.parametrize("batch_size", [2, 12])
def test_another_batch_size_loses_nothing(tmp_path, batch_size):
    first = fit(datamodule=Restoring(arrays()), folder=tmp_path, every=1).seen
    for step in 3, 5, 9:
        resumed = restoring(arrays(batch_size), resume=tmp_path / f"step={step}.ckpt")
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


def test_the_data_module_is_that_of_the_docs():
    page = Path(__file__).parents[2] / "docs" / "frameworks.md"
    assert inspect.getsource(Restoring) in page.read_text()


class Validating(Restoring):
    def val_dataloader(self):
        return arrays(23)


def restoring(loader, module=Restoring, **options):
    return fit(datamodule=module(loader), reload_dataloaders_every_n_epochs=1, **options)


@pytest.mark.parametrize("module", [Restoring, Validating])
@pytest.mark.parametrize("limit", [{}, {"max_steps": 16}])
@pytest.mark.parametrize("every", [1, None])
@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2), (2, 2)])
def test_another_number_of_ranks_loses_nothing(tmp_path, before, after, every, limit, module):
    """Ranks never communicate, so one rank's trainer is compared with that rank's plain loop."""

    def shard(ranks):
        return arrays(2, num_parts=ranks, part_index=1)

    restoring(shard(before), module, folder=tmp_path, every=every, **limit)
    length = len(shard(before))
    for step in (2, length) if every else (length,):
        first, plain = shard(before), shard(after)
        for _ in range(step):
            next(first)
        plain.load_state_dict(first.state_dict())
        expected = [batch.index.tolist() for _ in range(5 if limit else 3) for batch in plain]
        resume = tmp_path / f"step={step}.ckpt"
        resumed = restoring(shard(after), module, resume=resume, **limit)
        assert batches(resumed) == (expected[: 16 - step] if limit else expected), step
        if every and before != after:
            with pytest.raises(RuntimeError, match="number of ranks"):
                fit(shard(after), resume=resume, **limit)


def test_the_data_module_with_epochs_that_are_cut_short(tmp_path):
    def run(**options):
        return restoring(arrays(2, num_parts=2, part_index=1), limit_train_batches=3, **options)

    whole = run(folder=tmp_path, every=1).seen
    assert len({str(samples) for _, samples in whole}) == 9
    assert run(resume=tmp_path / "step=2.ckpt").seen == whole[2:]


def test_roll_over_is_refused_at_once_or_loses_nothing(tmp_path):
    def rolling():
        return arrays(last_batch_handle="roll_over")

    with pytest.raises(RuntimeError, match="roll_over"):
        fit(rolling(), max_epochs=1)
    plain, expected = rolling(), []
    for epoch in range(3):
        plain.sampler.set_epoch(epoch)
        expected += [batch.index.tolist() for batch in plain]
    assert batches(restoring(rolling(), folder=tmp_path, every=1)) == expected
    for step in 2, 4, 8, 9:
        resumed = restoring(rolling(), resume=tmp_path / f"step={step}.ckpt")
        assert batches(resumed) == expected[step:], step


class Scheduling(Model):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == 15
        return super().configure_optimizers()


def test_a_model_that_asks_for_the_number_of_steps_resumes(tmp_path):
    whole = batches(restoring(arrays(), folder=tmp_path, every=1, model=Scheduling))
    assert whole == batches(fit(arrays()))
    for step in 2, 5, 7:
        resumed = restoring(arrays(), resume=tmp_path / f"step={step}.ckpt", model=Scheduling)
        assert batches(resumed) == whole[step:], step


class Lengthless:
    def __iter__(self):
        return (ndload.DataBatch(X[row : row + 1]) for row in range(3))


def test_an_iterable_without_a_length_repeats_no_batch():
    assert batches(fit(Loader(Lengthless()))) == [[0], [1], [2]] * 3


@pytest.mark.parametrize("stops", [(5, 7, 10), (3, 5, 6), (7, 10, 15), (5, 6, 10)])
@pytest.mark.parametrize("every", [1, None])
@pytest.mark.parametrize(
    "run",
    [
        fit,
        lambda loader, **options: fit(loader, arrays(), **options),
        restoring,
        lambda loader, **options: restoring(loader, Validating, **options),
    ],
    ids=["loader", "loader, validating", "data module", "data module, validating"],
)
def test_a_run_that_stops_at_max_steps_carries_on(tmp_path, run, every, stops):
    seen, resume = [], None
    for stop in (*stops, 22):
        seen += batches(run(arrays(), folder=tmp_path, every=every, resume=resume, max_steps=stop))
        resume = tmp_path / f"step={stop}.ckpt"
    plain = arrays()
    assert seen == [batch.index.tolist() for _ in range(5) for batch in plain][:22]
