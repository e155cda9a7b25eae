"""The callback that keeps Lightning's fit loop and our loaders at the same batch.

Lightning counts epochs and batches itself, asks for a loader's length only once, and restores a
loader from only some of its checkpoints. This is the only file that knows its internals.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from operator import length_hint
from typing import TYPE_CHECKING, Any, NamedTuple

from ndload.sequences.bucket_sampler import BucketSampler
from ndload.torch.seeds import SeededIter
from ndload.torch.trainers import HOOKED, Sampler, TrainerIter

if TYPE_CHECKING:
    from lightning import LightningModule, Trainer

OLDEST = (2, 5)
# No public call has Lightning count the batches of the loaders that it already holds.
PRIVATE_NAMES = ("_combined_loader", "_data_source", "_last_train_dl_reload_epoch")


def make_callback(package: str) -> object:
    """Return the callback for "lightning.pytorch" or "pytorch_lightning". Each has its own base."""
    return type("NdloadCallback", (Hooks, import_module(package).Callback), {})(package)


class Resume(NamedTuple):
    """What a checkpoint says of the loaders."""

    in_mid_epoch: bool
    states: list[Any]  # of those that have one


class Learned(NamedTuple):
    """Where the loaders were when the weights last changed, or else when the epoch began."""

    global_step: int
    batches: int  # of all epochs
    loaders: list[Any]
    states: list[Any]


class Hooks:
    """The callback's methods. They change nothing in a run that has no loader of ours."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._resume: Resume | None = None
        self._learned: Learned | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return make_callback, (self._package,)

    def setup(self, trainer: Trainer, module: object, stage: str) -> None:
        # Only one of us acts, and first, so that a progress bar gets the right number of batches.
        others = [each for each in trainer.callbacks if not isinstance(each, Hooks)]
        trainer.callbacks = [self, *others]
        self._resume = None
        HOOKED.add(trainer)
        if self._learned and stage == "fit":  # A shard refuses a new loop over an unfinished epoch.
            for loader in _all_ours(self._learned.loaders):
                loader._go_to(loader.epoch)

    def teardown(self, trainer: Trainer, module: object, stage: str) -> None:
        HOOKED.discard(trainer)

    def on_exception(self, trainer: Trainer, module: object, exception: BaseException) -> None:
        HOOKED.discard(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, module: object, checkpoint: dict[str, Any]
    ) -> None:
        if any(_ours(each) or _has_bucket_sampler(each) for each in self._loaders(trainer)):
            checkpoint["ndload"] = True
        learned = self._learned
        if learned and learned.global_step == trainer.global_step and "loops" in checkpoint:
            _take_back_batches(checkpoint["loops"]["fit_loop"], learned)

    def on_load_checkpoint(
        self, trainer: Trainer, module: object, checkpoint: dict[str, Any]
    ) -> None:
        loop = checkpoint.get("loops", {}).get("fit_loop", {})
        states = loop.get("state_dict", {}).get("combined_loader", [])
        is_ours = "ndload" in checkpoint or any(map(_is_our_state, states))
        if is_ours and trainer.state.fn == "fit":
            self._check_version(trainer)
            loop["state_dict"].pop("combined_loader", None)  # We load them, on every path.
            self._resume = Resume(_settle_counts(loop), states)

    def on_fit_start(self, trainer: Trainer, module: object) -> None:
        """Finish the epoch that an earlier `fit` left, as a resume from its checkpoint would."""
        learned, self._learned = self._learned, None
        if not learned or learned.global_step != trainer.global_step or trainer.ckpt_path:
            return
        loop, as_left = trainer.fit_loop.state_dict(), trainer.fit_loop.state_dict()
        _take_back_batches(loop, learned)
        if not _settle_counts(loop):
            return
        self._resume = Resume(True, learned.states)
        loop["state_dict"] = as_left["state_dict"] = {}  # We load the loaders' states.
        trainer.fit_loop.load_state_dict(loop)
        trainer.fit_loop.setup_data()
        if _can_go_back(loaders := self._loaders(trainer)):
            with suppress(ValueError):
                _restore(loaders, self._resume)
                return
        self._resume = Resume(False, [])  # This fit is on other data, which begins a new epoch.
        trainer.fit_loop.load_state_dict(as_left)

    def on_train_start(self, trainer: Trainer, module: object) -> None:
        loaders, resume, self._resume = self._loaders(trainer), self._resume, None
        if resume is not None:
            _restore(loaders, resume)
        ours = _all_ours(loaders)
        if ours:
            self._check_version(trainer)
        if trainer.checkpoint_callbacks and not all(loader._resumable for loader in ours):
            raise TypeError(
                "Lightning would fail at its first checkpoint, since a Loader's iterable has no "
                "state_dict(). Use ndload.torch.DataLoader, or pass enable_checkpointing=False"
            )
        if resume is None:
            for loader in ours:  # Lightning has already taken a batch from one that has no length.
                loader._is_placed = not length_hint(loader) and trainer.current_epoch == 0
        elif resume.in_mid_epoch:
            _go_on_in_mid_epoch(trainer, loaders)
            self._learned = _learned_so_far(trainer, loaders)
        else:
            trainer.fit_loop.epoch_loop.restarting = False  # Or it may go on with the last epoch.
            for loader in ours:
                loader._go_to(trainer.current_epoch)
                loader._is_miscounted = True

    def on_train_epoch_start(self, trainer: Trainer, module: object) -> None:
        ours = _all_ours(self._loaders(trainer))
        if any(loader._is_miscounted for loader in ours):
            _count_batches_again(trainer.fit_loop)
        for loader in ours:
            loader._is_miscounted, loader._is_read_ahead = False, _reads_ahead(trainer)
            if trainer.overfit_batches and trainer.current_epoch:  # It wants the same batches.
                loader._go_to(0)
        self._learned = _learned_so_far(trainer, self._loaders(trainer))

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: object) -> None:
        # With manual optimization, nothing says that a batch without a step was accumulated.
        learned, is_manual = self._learned, not module.automatic_optimization
        if learned and (learned.global_step != trainer.global_step or is_manual):
            self._learned = _learned_so_far(trainer, learned.loaders)

    def _loaders(self, trainer: Trainer) -> list[Any]:
        """Return the training loaders, out of any lists and dicts."""
        utilities = import_module(f"{self._package}.utilities")
        return list(utilities.CombinedLoader(trainer.train_dataloader).flattened)

    def _check_version(self, trainer: Trainer) -> None:
        version = import_module(self._package).__version__
        if tuple(map(int, version.split(".")[:2])) < OLDEST:
            oldest = ".".join(map(str, OLDEST))
            raise RuntimeError(f"ndload's loaders need Lightning {oldest} or later, not {version}")
        if missing := [name for name in PRIVATE_NAMES if not hasattr(trainer.fit_loop, name)]:
            raise RuntimeError(
                f"ndload cannot keep count under Lightning {version}, whose fit loop has no "
                f"{missing[0]}. Upgrade ndload, or install Lightning 2.6"
            )


def _ours(loader: Any) -> TrainerIter | None:
    """Return a loader of ours, also from inside a user's wrapper that passes its `sampler` on."""
    sampler = getattr(loader, "sampler", None)
    return sampler.loader if isinstance(sampler, Sampler) else None


def _all_ours(loaders: list[Any]) -> list[TrainerIter]:
    return list(filter(None, map(_ours, loaders)))


def _reads_ahead(trainer: Trainer) -> bool:
    """Without a length, Lightning takes each batch early to see whether it is an epoch's last."""
    parameters = inspect.signature(trainer.lightning_module.training_step).parameters
    return trainer.num_training_batches == math.inf and "dataloader_iter" not in parameters


def _has_bucket_sampler(loader: Any) -> bool:
    return isinstance(getattr(loader, "batch_sampler", None), BucketSampler)


def _is_our_state(state: Any) -> bool:
    """Checkpoints that were saved without the callback have only this to show whose they are."""
    keys = set(state) if isinstance(state, Mapping) else set()
    return keys >= {"version", "epoch", "legs"} or keys >= {"version", "epoch", "wrapper"}


def _can_go_back(loaders: list[Any]) -> bool:
    """Whether all loaders are ours, and can be put back where they once were."""
    return all(
        (ours := _ours(each)) and ours._resumable and hasattr(each, "state_dict")
        for each in loaders
    )


def _learned_so_far(trainer: Trainer, loaders: list[Any]) -> Learned | None:
    """Return where the loaders are, if they can go back there."""
    if not _can_go_back(loaders):
        return None
    states = [getattr(each, "_before_last", None) or each.state_dict() for each in loaders]
    batches = trainer.fit_loop.epoch_loop.batch_progress.total.ready
    return Learned(trainer.global_step, batches, loaders, states)


def _take_back_batches(loop: dict[str, Any], learned: Learned) -> None:
    """Have a saved fit loop repeat the batches that it has taken since the weights last changed.

    A checkpoint has no gradients, and Ctrl-C or a signal may have it saved during a step.
    """
    batches, epochs = loop["epoch_loop.batch_progress"], loop["epoch_progress"]
    if batches["is_last_batch"] and batches["current"]["processed"] == batches["current"]["ready"]:
        return
    loop["state_dict"]["combined_loader"] = learned.states
    if extra := batches["total"]["ready"] - learned.batches:
        batches["is_last_batch"] = False
        for counts in batches["total"], batches["current"]:
            counts.update(dict.fromkeys(counts, counts["ready"] - extra))
        for counts in epochs["total"], epochs["current"]:  # `max_time` may have ended this one.
            counts["processed"] = counts["completed"] = counts["started"] - 1


def _settle_counts(loop: dict[str, Any]) -> bool:
    """Make a saved fit loop be inside an epoch or between two, and return whether it is inside.

    Lightning counts an epoch as done if `max_steps` or `max_time` cut it short, and as not done if
    the checkpoint was saved soon after its last batch.
    """
    batches, epochs = loop["epoch_loop.batch_progress"], loop["epoch_progress"]
    in_mid_epoch = batches["current"]["ready"] > 0 and not batches["is_last_batch"]
    if not in_mid_epoch:
        batches["total"]["completed"] = batches["total"]["processed"]
    if batches["is_last_batch"] and epochs["total"]["processed"] < epochs["total"]["started"]:
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] += 1  # the step that loggers show
    for counts in epochs["total"], epochs["current"]:
        begun = counts["started"] if batches["current"]["ready"] else counts["processed"]
        done = begun - 1 if in_mid_epoch else begun
        counts.update(ready=begun, started=begun, processed=done, completed=done)
    return bool(in_mid_epoch)


def _restore(loaders: list[Any], resume: Resume) -> None:
    stateful = [each for each in loaders if hasattr(each, "load_state_dict")]
    stateless = [each for each in loaders if each not in stateful]
    if resume.in_mid_epoch and (not resume.states or any(map(_has_bucket_sampler, stateless))):
        raise RuntimeError(
            "this checkpoint is from the middle of an epoch, but a loader had no state_dict() to "
            "save its place. Resume from the end of an epoch. In place of PyTorch's DataLoader "
            "with a BucketSampler, train with ndload.torch.DataLoader(dataset, lengths=...)"
        )
    if resume.states and len(resume.states) != len(stateful):
        raise ValueError(
            f"the checkpoint has the states of {len(resume.states)} training loaders, "
            f"but {len(stateful)} of this run's have one"
        )
    for loader, state in zip(stateful, resume.states, strict=False):
        # Another library's loader, restored at its end, would give the new epoch no batches.
        if not (resume.in_mid_epoch or _ours(loader)):
            continue
        try:
            loader.load_state_dict(state)
        except ValueError as error:
            if not str(error).startswith("cannot resume"):  # It is damaged, not of other data.
                raise
            # Between epochs PyTorch's loader may have other data, and so may its stand-ins.
            if resume.in_mid_epoch or not isinstance(_ours(loader), SeededIter):
                error.add_note(
                    "To train on other data, resume from the end of an epoch with "
                    "ndload.torch.DataLoader, or take only the weights with load_from_checkpoint"
                )
                raise


def _go_on_in_mid_epoch(trainer: Trainer, given: list[Any]) -> None:
    loaders, reads_ahead = _all_ours(given), _reads_ahead(trainer)
    if reads_ahead and (len(given) > 1 or given != loaders):
        raise RuntimeError(
            "Lightning reads ahead of a loader that has no len(), and a resume inside an epoch "
            "would skip that batch. Give it __len__, set limit_train_batches, or train on one "
            "ndload.torch.Loader alone"
        )
    for loader in loaders:
        loader._is_read_ahead = reads_ahead
    # Setting up starts two loops over a loader, which takes one that is at its end an epoch on.
    places = [(loader, loader.state_dict()) for loader in loaders if length_hint(loader)]
    _count_batches_again(trainer.fit_loop)
    for loader, state in places:
        loader.load_state_dict(state)
        if not loader._steps_done:  # It had run out beside a longer one, and was not cycled.
            loader._go_to(trainer.current_epoch)
            loader._pass_over(len(loader))
    for loader in loaders:
        # One that is cycled may be in a later epoch than Lightning. It goes on from its place now,
        # but starts that epoch afresh when Lightning reaches it.
        loader._is_placed, loader._progress.restored = True, None


def _count_batches_again(loop: Any) -> None:
    """Have Lightning set up the same loaders anew. It would keep one length for all epochs."""
    source, last_reload = loop._data_source.instance, loop._last_train_dl_reload_epoch
    loop._data_source.instance, loop._combined_loader = loop._combined_loader, None
    try:
        loop.setup_data()
    finally:
        loop._data_source.instance, loop._last_train_dl_reload_epoch = source, last_reload
