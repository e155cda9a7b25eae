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


def arrays(batch_size=5, device=None, **options):
    it = ndload.NDArrayIter(X, batch_size=batch_size, shuffle=True, **options)
    return Loader(it, device=device)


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


class Scheduling(Model):
    """Asking for the number of steps makes Lightning set up its loaders before it restores."""

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches > 0
        return super().configure_optimizers()


models = pytest.mark.parametrize("model", [Model, Scheduling])


def fit(*loaders, folder=None, every=None, resume=None, model=Model, accelerator="cpu", **options):
    saving = [ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=every)]
    trainer = lightning.Trainer(
        accelerator=accelerator,
        devices=1,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=folder is not None,
        callbacks=saving if folder else [],
        **options if "max_steps" in options else {"max_epochs": 3} | options,
    )
    model = model()
    trainer.fit(model, *loaders, ckpt_path=resume)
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
@models
def test_resuming_from_any_checkpoint_is_exact(tmp_path, model, every, limit, validate):
    def loaders():
        return [arrays() for _ in range(1 + validate)]

    whole = batches(fit(*loaders(), folder=tmp_path, every=every, **limit))
    for step in (2, 5, 6, 9, 10) if every else (5, 10):
        resumed = fit(*loaders(), resume=tmp_path / f"step={step}.ckpt", model=model, **limit)
        assert batches(resumed) == whole[step:], step


@models
@pytest.mark.parametrize("limit", [{}, {"max_steps": 9}])
@pytest.mark.parametrize("every", [1, None])
def test_a_shard_may_be_cut_short(tmp_path, model, every, limit):
    def run(**options):
        shard = arrays(2, num_parts=2, part_index=1)
        return batches(fit(shard, model=model, limit_train_batches=3, **limit, **options))

    whole = run(folder=tmp_path, every=every)
    assert len(set(map(str, whole))) == 9
    for step in (3, 4) if every else (3,):
        assert run(resume=tmp_path / f"step={step}.ckpt") == whole[step:], step


@models
def test_a_pyg_loader_resumes_whatever_its_own_seed(tmp_path, model):
    whole = fit(graph(), folder=tmp_path, every=7).seen
    assert fit(graph(), resume=tmp_path / "step=7.ckpt", model=model).seen == whole[7:]


@models
@pytest.mark.parametrize("batch_size", [2, 12])
def test_another_batch_size_loses_nothing(tmp_path, batch_size, model):
    first = fit(arrays(), folder=tmp_path, every=1).seen
    for step in 3, 5, 9:
        resume = tmp_path / f"step={step}.ckpt"
        resumed = fit(arrays(batch_size), arrays(), resume=resume, model=model)
        for epoch in range(3):
            own = [samples for e, samples in first[:step] + resumed.seen if e == epoch]
            assert sorted(np.concatenate(own)) == list(range(23)), (step, epoch)
        assert resumed.validated == 23 * (3 - step // 5)


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("limit", [{}, {"max_steps": 16}])
@pytest.mark.parametrize("every", [1, None])
@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2)])
def test_another_number_of_ranks_loses_nothing(tmp_path, before, after, every, limit, validate):
    """Ranks never communicate, so one rank's trainer is compared with that rank's plain loop."""

    def shard(ranks):
        return arrays(2, num_parts=ranks, part_index=1)

    def run(ranks, **options):
        return batches(fit(shard(ranks), *[arrays(23)] * validate, **limit, **options))

    run(before, folder=tmp_path, every=every)
    length = len(shard(before))
    for step in (2, length) if every else (length,):
        first, plain = shard(before), shard(after)
        plain.load_state_dict([first.state_dict() for _ in first][step - 1])
        expected = [batch.index.tolist() for _ in range(5 if limit else 3) for batch in plain]
        found = run(after, resume=tmp_path / f"step={step}.ckpt")
        assert found == (expected[: 16 - step] if limit else expected), step


def test_roll_over_loses_nothing(tmp_path):
    def rolling():
        return arrays(last_batch_handle="roll_over")

    plain = rolling()
    expected = [batch.index.tolist() for _ in range(3) for batch in plain]
    assert batches(fit(rolling(), folder=tmp_path, every=1)) == expected
    for step in 2, 4, 8, 9:
        assert batches(fit(rolling(), resume=tmp_path / f"step={step}.ckpt")) == expected[step:]


@pytest.mark.parametrize("reload", [0, 1])
def test_loaders_that_the_model_builds(tmp_path, reload):
    class Building(Scheduling):
        def train_dataloader(self):
            return {"first": arrays(), "second": arrays(seed=1)}

        def training_step(self, batch):
            super().training_step(batch["first"])
            return super().training_step(batch["second"])

    options = {"model": Building, "reload_dataloaders_every_n_epochs": reload}
    whole, plain = batches(fit(folder=tmp_path, every=1, **options)), arrays(seed=1)
    assert whole[1::2] == [batch.index.tolist() for _ in range(3) for batch in plain]
    for step in 2, 5, 7:
        assert batches(fit(resume=tmp_path / f"step={step}.ckpt", **options)) == whole[2 * step :]


class Lengthless:
    def __iter__(self):
        return (ndload.DataBatch(X[row : row + 1]) for row in range(3))


@pytest.mark.parametrize("limit", [3, 2, 1])
def test_an_iterable_without_a_length_repeats_no_batch(limit):
    seen = batches(fit(Loader(Lengthless()), limit_train_batches=limit))
    assert seen == [[0], [1], [2]][:limit] * 3


@pytest.mark.parametrize("stops", [(5, 7, 10), (3, 5, 6), (7, 10, 15), (5, 6, 10)])
@pytest.mark.parametrize("every", [1, None])
@pytest.mark.parametrize(("model", "validate"), [(Model, 0), (Model, 1), (Scheduling, 0)])
def test_a_run_that_stops_at_max_steps_carries_on(tmp_path, model, validate, every, stops):
    seen, options = [], {"folder": tmp_path, "every": every, "model": model}
    for stop in (*stops, 22):
        seen += batches(fit(arrays(), *[arrays()] * validate, max_steps=stop, **options))
        options["resume"] = tmp_path / f"step={stop}.ckpt"
    plain = arrays()
    assert seen == [batch.index.tolist() for _ in range(5) for batch in plain][:22]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("device", [None, "cuda"])
@models
def test_on_a_gpu(tmp_path, model, device):
    def run(**options):
        loaders = arrays(device=device), arrays(device=device)
        return fit(*loaders, model=model, accelerator="gpu", **options).seen

    whole = fit(arrays()).seen
    assert run(folder=tmp_path, every=1) == whole
    for step in 2, 5, 7:
        assert run(resume=tmp_path / f"step={step}.ckpt") == whole[step:], step
