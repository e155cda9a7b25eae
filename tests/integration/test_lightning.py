import pickle
import subprocess
import sys

import lightning
import numpy as np
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from torch_geometric.data import Data

import ndload
import ndload_lightning
from ndload.pyg import NeighborLoader
from ndload.torch import DataLoader, Loader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
QUIET = {"devices": 1, "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
X = np.arange(23, dtype=np.float32)[:, None]


def arrays(batch_size=5, device=None, **options):
    it = ndload.NDArrayIter(X, batch_size=batch_size, shuffle=True, **options)
    return Loader(it, device=device)


def graph():
    data = Data(torch.tensor(X), torch.stack([torch.arange(23), torch.arange(23).roll(1)]))
    return NeighborLoader(data, [0], batch_size=5, shuffle=True)


def features(batch):
    if isinstance(batch, list):  # from several loaders
        return torch.cat([features(each) for each in batch if each is not None])
    if isinstance(batch, torch.Tensor):
        return batch
    return batch.x if isinstance(batch, Data) else batch.data[0]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.seen, self.validated = [], 0

    def training_step(self, batch):
        x = features(batch)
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
        enable_checkpointing=folder is not None,
        callbacks=saving if folder else [],
        **QUIET | ({} if "max_steps" in options else {"max_epochs": 3}) | options,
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

    whole = fit(*loaders(), folder=tmp_path, every=every, **limit).seen
    for step in (2, 5, 6, 9, 10) if every else (5, 10):
        resumed = fit(*loaders(), resume=tmp_path / f"step={step}.ckpt", model=model, **limit)
        assert resumed.seen == whole[step:], step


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


class Counting:
    """It has a state but no length."""

    def __init__(self):
        self.row = 0

    def set_epoch(self, epoch):
        self.row = 0

    def __iter__(self):
        while self.row < 3:
            self.row += 1
            yield ndload.DataBatch(X[self.row - 1 : self.row])

    def state_dict(self):
        return {"row": self.row}

    def load_state_dict(self, state):
        self.row = state["row"]


@pytest.mark.parametrize("limit", [{}, {"limit_train_batches": 3}])
@pytest.mark.parametrize("every", [1, None])
def test_an_iterable_without_a_length_resumes_at_the_next_batch(tmp_path, every, limit):
    whole = fit(Loader(Counting()), folder=tmp_path, every=every, **limit).seen
    assert [samples for _, samples in whole] == [[0], [1], [2]] * 3
    for step in (1, 2, 3, 4, 5) if every else (3,):  # Each run saves the next one's checkpoint.
        resume, tmp_path = tmp_path / f"step={step}.ckpt", tmp_path / "again"
        resumed = fit(Loader(Counting()), folder=tmp_path, every=every, resume=resume, **limit)
        assert resumed.seen == whole[step:], step


def test_what_would_lose_its_place_without_a_length_or_a_state_is_refused(tmp_path):
    fit([Loader(Counting()), arrays()], folder=tmp_path, every=1, max_steps=1)
    with pytest.raises(RuntimeError, match="Give it __len__"):
        fit([Loader(Counting()), arrays()], resume=tmp_path / "step=1.ckpt")
    with pytest.raises(TypeError, match="enable_checkpointing=False"):
        fit(Loader(Lengthless()), folder=tmp_path)


SECOND_FITS = {
    "arrays": arrays,
    "shard": lambda: arrays(2, num_parts=2, part_index=0),
    "no length": lambda: Loader(Counting()),
}


@pytest.mark.parametrize("is_same_loader", [False, True])
@pytest.mark.parametrize("kind", SECOND_FITS)
@models
def test_another_fit_of_one_trainer_carries_on(tmp_path, model, kind, is_same_loader):
    make, model = SECOND_FITS[kind], model()
    trainer, loader = plain_trainer(tmp_path, max_steps=1, enable_checkpointing=False), make()
    for stop in 2, 5, 6, 7, 14:
        trainer.fit_loop.epoch_loop.max_steps = stop
        trainer.fit(model, loader if is_same_loader else make(), arrays())
    assert model.seen == fit(make(), max_steps=14).seen


def test_another_fit_after_an_error_repeats_only_the_failed_step(tmp_path):
    class Failing(Model):
        def training_step(self, batch):
            if len(self.seen) in failures:
                failures.remove(len(self.seen))
                raise OSError
            return super().training_step(batch)

    failures, model, loader = {2, 4, 5}, Failing(), arrays()
    trainer = plain_trainer(tmp_path, max_epochs=3, enable_checkpointing=False)
    while failures:
        with pytest.raises(OSError):
            trainer.fit(model, loader)
    trainer.fit(model, loader)
    assert model.seen == fit(arrays()).seen


OTHER_DATA = {
    "ours": lambda: DataLoader(X[:8], 4),
    "no state": lambda: Loader(torch.utils.data.DataLoader(X[:8], 4)),
}


@pytest.mark.parametrize("kind", OTHER_DATA)
def test_another_fit_on_other_data_begins_an_epoch(tmp_path, kind):
    model, trainer = Model(), plain_trainer(tmp_path, max_steps=2, enable_checkpointing=False)
    trainer.fit(model, arrays())
    trainer.fit_loop.epoch_loop.max_steps = 6
    trainer.fit(model, OTHER_DATA[kind]())
    assert model.seen[2:] == [(e, list(range(at, at + 4))) for e in (1, 2) for at in (0, 4)]


def test_overfitting_repeats_the_same_batches():
    seen = batches(fit(arrays(), overfit_batches=2))
    assert seen == seen[:2] * 3 and seen[0] != seen[1]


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


@pytest.mark.parametrize("stop", [2, 5, 7, 13])
@pytest.mark.parametrize("saved_by", ["step", "epoch", "hand"])
@pytest.mark.parametrize(("model", "validate"), [(Model, 0), (Model, 1), (Scheduling, 0)])
def test_the_epoch_that_max_steps_cut_short_is_finished(tmp_path, model, validate, saved_by, stop):
    def run(**options):
        return fit(arrays(), *[arrays()] * validate, model=model, **options)

    first = run(max_steps=stop, folder=tmp_path, every=1 if saved_by == "step" else None)
    checkpoint = tmp_path / f"step={stop}.ckpt"
    if saved_by == "hand" or not checkpoint.exists():
        first.trainer.save_checkpoint(checkpoint)
    assert first.seen + run(resume=checkpoint).seen == run().seen


def test_the_epoch_that_max_time_cut_short_is_finished(tmp_path):
    first = fit(arrays(), folder=tmp_path, max_time={"microseconds": 1})
    assert len(first.seen) == 1
    assert first.seen + fit(arrays(), resume=tmp_path / "step=1.ckpt").seen == fit(arrays()).seen


@pytest.mark.parametrize("accumulated", [1, 2])
def test_batches_that_the_weights_have_not_learned_come_again(tmp_path, accumulated):
    class Failing(Model):
        def training_step(self, batch):
            if len(self.seen) == fails_at:
                self.trainer.save_checkpoint(tmp_path / "failed.ckpt")
                raise OSError
            return super().training_step(batch)

    def run(**options):
        torch.manual_seed(0)
        return fit(arrays(), arrays(), accumulate_grad_batches=accumulated, **options)

    whole = run()
    for fails_at in 0, 1, 3, 4, 5, 6, 7:
        with pytest.raises(OSError):
            run(model=Failing)
        resumed = run(resume=tmp_path / "failed.ckpt")
        assert resumed.seen == whole.seen[fails_at - fails_at % 5 % accumulated :], fails_at
        assert resumed.layer.weight == whole.layer.weight
        assert resumed.validated == 23 * (3 - fails_at // 5)
    first = run(max_time={"microseconds": 1})
    first.trainer.save_checkpoint(tmp_path / "stopped.ckpt")
    assert run(resume=tmp_path / "stopped.ckpt").layer.weight == whole.layer.weight


@pytest.mark.parametrize("limit", [{}, {"max_steps": 15}])
def test_a_resumed_run_can_be_resumed(tmp_path, limit):
    class Noting(Model):
        def on_train_epoch_start(self):
            started.append(self.current_epoch)

    started, options = [], {"folder": tmp_path, "every": 1, "model": Noting}
    whole = fit(arrays(), **options, **limit).seen
    for step in 5, 7, 10, 11:
        started.clear()
        resume, options["folder"] = options["folder"] / f"step={step}.ckpt", tmp_path / str(step)
        assert fit(arrays(), resume=resume, **options, **limit).seen == whole[step:], step
        assert started == [epoch for epoch in range(3) if 5 * epoch >= step]


@pytest.mark.parametrize("every", [1, None])
def test_loggers_go_on_from_the_same_step(tmp_path, every):
    class Steps(CSVLogger):
        def log_metrics(self, metrics, step):
            steps.extend([step] * ("loss_step" in metrics))

    fit(arrays(), arrays(), folder=tmp_path, every=every)
    for step in (3, 5) if every else (5,):
        steps, resume = [], tmp_path / f"step={step}.ckpt"
        fit(arrays(), arrays(), resume=resume, logger=Steps(tmp_path), log_every_n_steps=1)
        assert steps == list(range(step, 15))


@pytest.mark.parametrize("mode", ["max_size_cycle", "max_size", "min_size"])
@models
def test_loaders_of_unequal_length_resume_exactly(tmp_path, model, mode):
    def run(**options):
        return fit(CombinedLoader([arrays(12, seed=1), arrays()], mode), **options).seen

    whole = run(folder=tmp_path, every=1)
    for step in range(1, len(whole)):
        assert run(resume=tmp_path / f"step={step}.ckpt", model=model) == whole[step:], step


@pytest.mark.parametrize("workers", [0, 1])
def test_the_data_loader_resumes_with_the_same_augmentation(tmp_path, workers):
    def run(**options):
        def noisy(rows):
            return torch.tensor(np.stack(rows)) + 100 * torch.randint(99, (len(rows), 1))

        loader = DataLoader(X, 5, shuffle=True, collate_fn=noisy, num_workers=workers)
        return fit(loader, **options).seen

    whole = run(folder=tmp_path, every=1)
    assert sorted(x % 100 for _, samples in whole for x in samples) == sorted([*range(23)] * 3)
    for step in 3, 5, 7:
        assert run(resume=tmp_path / f"step={step}.ckpt") == whole[step:], step


class Wrapping:
    def __init__(self, loader):
        self.loader, self.sampler = loader, loader.sampler
        self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict

    def __len__(self):
        return len(self.loader)

    def __iter__(self):
        return iter(self.loader)


@models
def test_a_wrapper_that_passes_the_sampler_on_resumes(tmp_path, model):
    whole = fit(Wrapping(arrays()), folder=tmp_path, every=1).seen
    for step in 2, 5, 7:
        resumed = fit(Wrapping(arrays()), resume=tmp_path / f"step={step}.ckpt", model=model)
        assert resumed.seen == whole[step:], step


@pytest.mark.parametrize("limit", [{}, {"max_steps": 18}])
@pytest.mark.parametrize("every", [1, None])
def test_a_bucket_sampler_resumes_between_epochs_and_raises_inside_one(tmp_path, every, limit):
    def run(**options):
        sampler = ndload.BucketSampler(np.arange(23) % 2 + 1, 4, buckets=2)
        return fit(torch.utils.data.DataLoader(X, batch_sampler=sampler), **limit | options).seen

    whole = run(folder=tmp_path, every=every)
    assert len(whole) == 18
    assert run(resume=tmp_path / "step=6.ckpt") == whole[6:]
    run(folder=tmp_path / "cut", every=every, max_steps=8)
    with pytest.raises(RuntimeError, match=r"middle of an epoch.*ndload.torch.DataLoader"):
        run(resume=tmp_path / "cut/step=8.ckpt")


def test_a_checkpoint_that_was_saved_without_the_callback_resumes(tmp_path):
    whole = fit(arrays(), folder=tmp_path, every=1).seen
    for step in 2, 5:
        checkpoint = torch.load(tmp_path / f"step={step}.ckpt")
        del checkpoint["ndload"]
        torch.save(checkpoint, tmp_path / "old.ckpt")
        assert fit(arrays(), resume=tmp_path / "old.ckpt", model=Scheduling).seen == whole[step:]


def test_a_data_loader_may_have_other_samples_only_between_epochs(tmp_path):
    fit(DataLoader(X[:10], 5), folder=tmp_path, every=1, max_epochs=1)
    resumed = fit(DataLoader(X, 5), resume=tmp_path / "step=2.ckpt")
    assert resumed.seen == fit(torch.utils.data.DataLoader(X, 5)).seen[5:]
    with pytest.raises(ValueError, match="load_from_checkpoint"):
        fit(DataLoader(X, 5), resume=tmp_path / "step=1.ckpt")


@pytest.mark.parametrize(("damage", "error"), [({"legs": 0}, "damaged"), ({"version": 9}, "9")])
def test_a_damaged_state_is_not_taken_for_other_samples(tmp_path, damage, error):
    fit(DataLoader(X, 5), folder=tmp_path, max_epochs=1)
    saved = torch.load(path := tmp_path / "step=5.ckpt")
    saved["loops"]["fit_loop"]["state_dict"]["combined_loader"][0].update(damage)
    torch.save(saved, path)
    with pytest.raises(ValueError, match=error):
        fit(DataLoader(X, 5), resume=path)


def test_a_checkpoint_of_other_loaders_is_refused(tmp_path):
    fit(arrays(), folder=tmp_path, every=2)
    with pytest.raises(ValueError, match="states of 1 training loaders, but 2"):
        fit([arrays(), arrays()], resume=tmp_path / "step=2.ckpt")


def plain_trainer(folder, **options):
    return lightning.Trainer(accelerator="cpu", default_root_dir=folder, **QUIET, **options)


def test_a_search_for_the_learning_rate_uses_up_no_samples(tmp_path):
    model, loader, trainer = Model(), arrays(), plain_trainer(tmp_path, max_epochs=3)
    Tuner(trainer).lr_find(model, loader, num_training=7, update_attr=False)
    model.seen.clear()
    trainer.fit(model, loader)
    assert model.seen == fit(arrays()).seen


def test_a_trainer_without_the_callback_raises_before_the_first_step(tmp_path):
    model, trainer = Model(), plain_trainer(tmp_path, max_epochs=3)
    trainer.callbacks = []
    with pytest.raises(RuntimeError, match=r"pass callbacks=ndload_lightning.callbacks\(\)"):
        trainer.fit(model, arrays())
    assert model.seen == []


def test_the_callback_may_be_passed_as_well(tmp_path):
    whole = fit(arrays(), folder=tmp_path, every=7).seen
    callbacks = pickle.loads(pickle.dumps(ndload_lightning.callbacks()))
    model, trainer = Model(), plain_trainer(tmp_path, max_epochs=3, callbacks=callbacks)
    trainer.fit(model, arrays(), ckpt_path=tmp_path / "step=7.ckpt")
    assert model.seen == whole[7:]


def test_lightning_under_its_older_name(tmp_path):
    class Older(pytorch_lightning.LightningModule):
        def training_step(self, batch):
            seen.append(batch.index.tolist())

        def configure_optimizers(self):
            return None

    seen, resume = [], None
    for limit in {"max_steps": 7}, {"max_epochs": 3}:
        options = QUIET | limit | {"accelerator": "cpu", "enable_checkpointing": False}
        trainer = pytorch_lightning.Trainer(**options)
        trainer.fit(Older(), arrays(), ckpt_path=resume)
        trainer.save_checkpoint(resume := tmp_path / "last.ckpt")
    assert seen == batches(fit(arrays()))


def test_a_version_that_is_too_old_or_too_different_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lightning.pytorch, "__version__", "2.4.0")
        with pytest.raises(RuntimeError, match=r"need Lightning 2\.5 or later, not 2\.4\.0"):
            fit(arrays())
        assert len(fit(torch.utils.data.DataLoader(X, 5)).seen) == 15
    monkeypatch.setattr("ndload.torch.lightning.PRIVATE_NAMES", ["_renamed"])
    with pytest.raises(RuntimeError, match="fit loop has no _renamed"):
        fit(arrays())


def test_the_checkpoints_of_other_loaders_are_left_alone(tmp_path):
    def run(keep):
        torch.manual_seed(0)
        seen, saved, resume = [], [], None
        for limit in {"max_steps": 7}, {"max_epochs": 3}:
            model, trainer = Model(), plain_trainer(tmp_path, enable_checkpointing=False, **limit)
            trainer.callbacks = trainer.callbacks if keep else []
            trainer.fit(model, torch.utils.data.DataLoader(X, 5), ckpt_path=resume)
            trainer.save_checkpoint(resume := tmp_path / "last.ckpt")
            seen += model.seen
            saved.append(str(torch.load(resume)))
        return seen, saved

    assert run(keep=True) == run(keep=False)


def test_a_program_that_does_not_use_ndload_imports_none_of_it():
    code = (
        "import sys, lightning\n"
        "trainer = lightning.Trainer(accelerator='cpu', barebones=True)\n"
        "print(trainer.callbacks, [name for name in sys.modules if name.startswith('ndload')])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "[] ['ndload_lightning']\n"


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
