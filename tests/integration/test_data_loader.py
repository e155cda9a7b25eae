import copy
import gc
import json
import multiprocessing
import os
import pickle
import random
import sys
import threading

import numpy as np
import pytest
import torch
from torch.utils import data

import ndload
from ndload.testing import check_iterator
from ndload.torch import DataLoader, Loader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
with_and_without_workers = pytest.mark.parametrize("num_workers", [0, 2])


class Noisy:
    """Each sample is its number, and a draw from each global generator."""

    def __init__(self, size=23, bad=()):
        self.size, self.bad = size, set(bad)

    def __len__(self):
        return self.size

    def __getitem__(self, number):
        if number in self.bad:
            raise Damaged(number, "cut short")
        return number, random.random(), np.random.randn(), torch.rand(()).item()


class Damaged(Exception):
    def __init__(self, number, why):  # It does not survive pickling.
        super().__init__(f"{number} is {why}")


def rows(batches):
    return [list(zip(*(column.tolist() for column in batch), strict=True)) for batch in batches]


def numbers(batches):
    return [number for batch in batches for number in batch[0].tolist()]


@pytest.mark.parametrize(
    "workers",
    [
        {"num_threads": 0},
        {"num_workers": 1},
        {"num_workers": 2, "persistent_workers": True, "in_order": False},
        {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
def test_batches_do_not_depend_on_the_workers(workers):
    plain = DataLoader(Noisy(), 4, True, seed=1)
    with DataLoader(Noisy(), 4, True, seed=1, **workers) as loader:
        epochs = [rows(loader), rows(loader)]
        assert epochs == [rows(plain), rows(plain)]
        assert loader.stats().batches == 12 and loader.stats().loading > 0
    assert not multiprocessing.active_children()
    draws = [draw for epoch in epochs for batch in epoch for row in batch for draw in row[1:]]
    assert len(set(draws)) == 2 * 23 * 3


@pytest.mark.parametrize("num_workers", [0, 1])
def test_the_loop_keeps_its_own_generators(num_workers):
    def draws(loop):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        return [Noisy()[0] for _ in loop]

    assert draws(DataLoader(Noisy(), 4, True, num_workers=num_workers, seed=0)) == draws(range(6))


def test_batches_do_not_depend_on_the_kind_of_numpys_generator():
    expected, usual = rows(DataLoader(Noisy(), 4, seed=0)), np.random.get_bit_generator()
    np.random.set_bit_generator(other := np.random.PCG64())
    try:
        for num_workers in (0, 1):
            assert rows(DataLoader(Noisy(), 4, seed=0, num_workers=num_workers)) == expected
        assert np.random.get_bit_generator() is other
    finally:
        np.random.set_bit_generator(usual)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_state_counts_delivered_batches_and_repeats_the_augmentation(persistent):
    loader = DataLoader(Noisy(), 4, True, num_workers=2, persistent_workers=persistent)
    batches = iter(loader)
    next(batches), next(batches)
    state = json.loads(json.dumps(loader.state_dict()))
    rest = rows(batches), rows(loader)
    for other in (DataLoader(Noisy(), 4, True), loader):
        other.load_state_dict(state)
        assert (rows(other), rows(other)) == rest
    loader.close()


def test_a_resume_on_more_ranks_serves_each_sample_once():
    def rank(parts, part):
        return DataLoader(Noisy(41), 3, True, num_parts=parts, part_index=part, num_workers=1)

    seen = []
    for part in range(2):
        with rank(2, part) as loader:
            seen += numbers([next(loader), next(loader)])
            state = loader.state_dict()
    for part in range(3):
        loader = rank(3, part)
        loader.load_state_dict(state)
        seen += [number for batch in loader for number in batch[0][loader.valid].tolist()]
    assert sorted(seen) == list(range(41))


def test_the_promises_of_an_iterator():
    def collate(samples):
        return ndload.DataBatch(np.array(samples), index=np.array(samples)[:, 0].astype(int))

    def make(num_threads=None, **options):
        workers = 1 if num_threads == 1 else 0
        options |= {"collate_fn": collate, "seed": 2, "num_workers": workers}
        return DataLoader(Noisy(11), 3, True, **options)

    check_iterator(make, exactly_once=False)


def plain(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return (type(value), *map(plain, value)) if isinstance(value, list | tuple) else value


class Batched(Noisy):
    def __getitems__(self, numbers):
        return [100 + number for number in numbers]


TENSORS = data.TensorDataset(torch.arange(60.0).reshape(10, 2, 3).bfloat16(), torch.arange(10))
RECORDS = [{"x": np.full(40_000, n, np.float32), "name": str(n), "y": n} for n in range(5)]
IN_THREES = data.BatchSampler(data.SequentialSampler(TENSORS), 3, drop_last=True)
SAME_AS_PYTORCH = {
    "tensors": ((TENSORS, 4), {}),
    "subsets": ((data.Subset(data.Subset(TENSORS, torch.arange(3, 9)), [4, -1, 0]), 2), {}),
    "dicts": ((RECORDS, 2), {}),
    "single samples": ((RECORDS, None), {}),
    "drop_last": ((TENSORS, 4), {"drop_last": True}),
    "__getitems__": ((Batched(), 5), {}),
    "collate_fn": ((range(7), 3), {"collate_fn": tuple}),
    "collate_fn gives None": ((range(3), 2), {"collate_fn": lambda samples: None}),
    "positional sampler": ((TENSORS, 4, False, data.SequentialSampler(TENSORS)), {}),
    "list of numbers": ((TENSORS, 2), {"sampler": [7, 7, 1]}),
    "batch_sampler": ((TENSORS,), {"batch_sampler": IN_THREES}),
    "whole batches": ((TENSORS, None), {"sampler": IN_THREES}),
    "empty": (([], 2), {}),
}


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("case", SAME_AS_PYTORCH)
def test_batches_equal_those_of_pytorch(case, num_workers):
    arguments, keywords = SAME_AS_PYTORCH[case]
    ours = DataLoader(*arguments, **keywords, num_workers=num_workers)
    theirs = data.DataLoader(*arguments, **keywords)
    assert plain(list(ours)) == plain(list(theirs)) and len(ours) == len(theirs)
    assert (ours.num_workers, ours.persistent_workers) == (num_workers, False)


def test_a_distributed_sampler_shards_and_sets_the_epoch():
    def rank(part):
        sampler = data.DistributedSampler(range(23), 2, part, seed=5)
        loader, epochs = DataLoader(Noisy(), 4, sampler=sampler), []
        next(iter(loader))
        for epoch in (0, 7, 7):
            sampler.set_epoch(epoch)
            epochs.append(numbers(loader))
            assert loader.epoch == epoch
        assert len(loader.sampler) == len(sampler)
        assert epochs[0] != epochs[1] == epochs[2]
        return epochs

    for first, second in zip(rank(0), rank(1), strict=True):
        assert sorted(first + second) == list(range(23))


@pytest.mark.parametrize("distributed", [False, True])
def test_the_samplers_set_epoch_leaves_a_running_loop_as_it_is(distributed):
    def make():
        sampler = data.DistributedSampler(range(23), 1, 0) if distributed else None
        return DataLoader(Noisy(), 4, not distributed, sampler, seed=0)

    loader, plain, seen = make(), make(), []
    for _, batch in zip(range(9), loader, strict=False):
        loader.sampler.set_epoch(7)
        seen.append(batch)
    assert rows(seen) == rows(plain)
    plain.set_epoch(7)
    assert rows(loader) == rows(plain)


def test_a_script_that_sets_its_samplers_epoch_resumes():
    def make():
        sampler = data.DistributedSampler(range(23), 2, 1)
        return DataLoader(Noisy(), 4, sampler=sampler), sampler

    (first, sampler), (second, its_sampler) = make(), make()
    sampler.set_epoch(3)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    its_sampler.set_epoch(3)
    assert rows(second) == rows(batches)


@pytest.mark.parametrize(
    ("sampler", "allowed"),
    [
        (data.RandomSampler(range(23)), range(23)),
        (data.RandomSampler(range(23), replacement=True, num_samples=40), range(23)),
        (data.SubsetRandomSampler(range(5, 17)), range(5, 17)),
        (data.SubsetRandomSampler(torch.arange(5, 17)), range(5, 17)),
        (data.WeightedRandomSampler([0, 1, 0, 3] + [0] * 19, 30), {1, 3}),
    ],
)
def test_random_samplers_are_shared_among_ranks_and_resume(sampler, allowed):
    def make(**options):
        return DataLoader(Noisy(), 2, sampler=sampler, seed=4, **options)

    loader = make()
    next(loader)
    resumed = make()
    resumed.load_state_dict(loader.state_dict())
    assert rows(resumed) == rows(iter(loader.next, None))
    whole, shares = numbers(make()), [numbers(make(num_parts=2, part_index=p)) for p in (0, 1)]
    assert len(whole) == len(sampler) and set(whole) <= set(allowed) and numbers(loader) != whole
    assert sorted(shares[0] + shares[1]) == sorted(whole)


def test_weights_set_how_often_a_sample_comes():
    sampler = data.WeightedRandomSampler([1, 3], 4000)
    (batch,) = DataLoader(range(2), 4000, sampler=sampler, seed=0)
    assert batch.float().mean() == pytest.approx(0.75, abs=0.03)


def test_lengths_make_batches_of_similar_length():
    lengths = np.arange(60) % 12 + 1
    loader = DataLoader(range(60), lengths=lengths, max_tokens=24, seed=0, num_workers=1)
    assert [batch.tolist() for batch in loader] == list(
        ndload.BucketSampler(lengths, max_tokens=24)
    )
    assert loader.default_bucket_key == 12


@with_and_without_workers
def test_damaged_samples_become_filler_and_are_logged_once(num_workers, caplog):
    dataset = Noisy(bad={1, 4, 5, 6, 7, 22})
    loader = DataLoader(dataset, 4, num_workers=num_workers, on_error="skip")
    for _ in range(2):
        seen = []
        for batch in loader:
            assert torch.equal(batch[0], loader.index)
            seen += batch[0][loader.valid].tolist()
        assert seen == sorted(set(range(23)) - dataset.bad) and loader.pad == 1
    assert set(loader.skipped) == dataset.bad and "22 is cut short" in str(loader.skipped[22])
    assert len(caplog.records) == 6
    with pytest.raises(RuntimeError, match="most samples fail"):
        list(DataLoader(Noisy(bad=range(20)), 4, num_workers=num_workers, on_error="skip"))


def test_filler_never_comes_from_outside_the_sampler():
    loader = DataLoader(Noisy(bad={20}), sampler=[20, 21, 22], on_error="skip")
    assert set(numbers(loader)) == {21, 22}


@with_and_without_workers
def test_a_failed_batch_is_named_and_stays_the_next(num_workers):
    dataset = Noisy(bad={9})
    loader, seen = DataLoader(dataset, 4, num_workers=num_workers), []
    with pytest.raises(Exception, match=r"(?s)9 is cut short.*in batch 2 of epoch 0 of DataLoader"):
        seen.extend(loader)
    assert not multiprocessing.active_children()
    dataset.bad = set()
    assert numbers([*seen, *loader]) == list(range(23))


@pytest.mark.parametrize(
    ("collate_fn", "message"),
    [
        (lambda samples: next(iter(())), "raised StopIteration"),
        (lambda samples: lambda: None, "pickle"),
        (lambda samples: os._exit(3), "exited unexpectedly"),
    ],
)
def test_a_worker_that_cannot_deliver_raises(collate_fn, message):
    with pytest.raises(Exception, match=message):
        list(DataLoader(range(4), 4, num_workers=1, collate_fn=collate_fn))


class Opened(Noisy):
    def __getitem__(self, number):
        return self.worker, os.getpid()


@pytest.mark.parametrize("persistent", [False, True])
def test_worker_init_fn_reaches_the_users_dataset(persistent):
    def start(number):
        data.get_worker_info().dataset.worker = number

    options = {"num_workers": 2, "worker_init_fn": start, "persistent_workers": persistent}
    with DataLoader(Opened(4), **options) as loader:
        seen = {row for _ in range(2) for batch in rows(loader) for row in batch}
    assert {worker for worker, _ in seen} == {0, 1} and len(seen) == (2 if persistent else 4)


def test_without_workers_the_next_batch_sees_what_the_loop_sets():
    class Scaled(Noisy):
        def __getitem__(self, number):
            return self.settings["scale"]

    dataset = Scaled(500)
    dataset.settings = {"scale": 0}
    for step, batch in enumerate(DataLoader(data.Subset(dataset, range(500)))):
        assert batch.item() == step // 100
        if step % 100 == 99:
            dataset.settings["scale"] += 1


@pytest.mark.parametrize("duplicate", [copy.copy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_has_workers_and_a_position_of_its_own(duplicate):
    with DataLoader(Noisy(), 4, True, num_workers=1) as loader:
        next(loader)
        twin = duplicate(loader)
        assert rows([loader.peek()]) == rows([twin.peek()])
        assert rows(iter(twin.next, None)) == rows(iter(loader.next, None))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's accounts of a process")
def test_loops_that_are_left_early_leak_no_worker_or_handle():
    def handles():
        gc.collect()
        for thread in threading.enumerate():  # Each closes its queue's pipe as it ends.
            if thread.name == "QueueFeederThread" and thread not in earlier:
                thread.join()
        return len(os.listdir("/proc/self/fd"))

    loader, earlier = DataLoader(Noisy(), 4, num_workers=2), threading.enumerate()
    next(iter(loader))
    before = handles()
    for _ in range(3):
        next(iter(loader))
        assert not multiprocessing.active_children()
    assert handles() <= before


class Stream(data.IterableDataset):
    def __init__(self, it):
        self.it = it

    def __iter__(self):
        return (batch.index for batch in self.it)


class OwnSampler(data.RandomSampler):
    pass


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dataset": Stream([])}, "is a stream"),
        ({"sampler": OwnSampler(range(9))}, "cannot shard and resume this OwnSampler"),
        ({"batch_sampler": ndload.BucketSampler([1] * 9, 3)}, "pass lengths="),
        ({"sampler": range(9), "shuffle": True}, "mutually exclusive"),
        ({"sampler": [[0, 1], [2, 3]]}, "must give 2 sample numbers"),
        ({"sampler": [0, 1], "lengths": [1] * 9}, "use a Subset"),
        ({"sampler": data.DistributedSampler(range(9), 2, 0), "num_parts": 1}, "pass only it"),
        ({"max_tokens": 8}, "pass lengths"),
        ({"drop_last": True, "last_batch_handle": "pad"}, "pass only one"),
        ({"persistent_workers": True}, "needs num_workers"),
        ({"num_threads": 2}, "use num_workers"),
    ],
)
def test_what_cannot_be_honoured_is_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        len(DataLoader(**{"dataset": range(9)} | arguments))


def test_a_dataset_may_not_change_its_length():
    loader = DataLoader(samples := [1, 2])
    samples.append(3)
    with pytest.raises(RuntimeError, match="had 2 samples and now has 3"):
        list(loader)


def test_permuted_images_are_laid_out_as_pytorch_stacks_them():
    images = data.TensorDataset(torch.rand(8, 4, 4, 3).permute(0, 3, 1, 2))
    (ours,), (theirs,) = next(DataLoader(images, 4)), next(iter(data.DataLoader(images, 4)))
    assert torch.equal(ours.view(4, -1), theirs.view(4, -1))


def test_a_state_after_each_step_does_not_draw_an_epoch_each_time(monkeypatch):
    kind, draws = data.WeightedRandomSampler, []
    loader = DataLoader(range(40), 2, sampler=kind(torch.ones(40), 40))
    draw = kind.__iter__
    monkeypatch.setattr(kind, "__iter__", lambda self: draws.append(1) or draw(self))
    states = [loader.state_dict() for _ in loader]
    assert len(states) == 20 and len(draws) <= 2


def test_a_script_may_set_the_epoch_through_the_batch_sampler(monkeypatch):
    for name in "lightning.pytorch", "pytorch_lightning":
        monkeypatch.delitem(sys.modules, name, raising=False)
    sampler = data.BatchSampler(data.DistributedSampler(range(8), 2, 0), 2, False)
    loader = DataLoader(range(8), batch_sampler=sampler)
    loader.batch_sampler.sampler.set_epoch(3)
    next(loader)
    assert loader.epoch == 3


def test_no_thread_may_take_its_batches():
    with pytest.raises(ValueError, match="give it num_workers"):
        ndload.PrefetchingIter(Loader(DataLoader(range(9))))


# PyTorch's own DataLoader, around or inside ndload's iterators.


@pytest.mark.parametrize(
    "wrap", [Loader, ndload.PrefetchingIter, lambda it: ndload.ResizeIter(it, 2)]
)
def test_a_wrapped_loader_must_shard_on_several_ranks(wrap, monkeypatch):
    early = wrap(data.DataLoader(range(8), 2, num_workers=1))
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    for begin in (iter, next):
        with pytest.raises(ValueError, match="would give every one all the samples"):
            begin(early)
    sampler = data.DistributedSampler(range(8), 2, 1, shuffle=False)
    buckets = ndload.BucketSampler([1] * 8, 2, num_parts="auto")
    for given in (
        {"batch_size": 2, "sampler": sampler},
        {"batch_size": None, "sampler": data.BatchSampler(sampler, 2, False)},
        {"batch_sampler": buckets},
    ):
        dataset = torch.arange(8)
        assert len(torch.cat(list(wrap(data.DataLoader(dataset, num_workers=1, **given))))) == 4
    with pytest.raises(ValueError, match="num_parts='auto'"):
        DataLoader(range(8))


def assert_refused_in_workers(stream):
    batches = iter(data.DataLoader(stream, None, num_workers=2))
    with pytest.raises(RuntimeError, match="running in a DataLoader's worker"):
        next(batches)
    batches._shutdown_workers()  # Left to the garbage collector, this waits ten seconds.


@pytest.mark.parametrize("wrap", [lambda it: it, ndload.PrefetchingIter, Loader])
def test_an_iterator_refuses_to_run_in_a_worker(wrap):
    stream = Stream(wrap(ndload.NDArrayIter(np.arange(8), batch_size=2, shuffle=True)))
    assert_refused_in_workers(stream)
    assert sorted(torch.cat(list(data.DataLoader(stream, None))).tolist()) == list(range(8))


def test_an_iterator_that_each_worker_builds_must_have_a_part_for_each():
    class Building(data.IterableDataset):
        def __iter__(self):
            part = data.get_worker_info().id % parts
            it = ndload.NDArrayIter(np.arange(8), batch_size=2, num_parts=parts, part_index=part)
            return (batch.index for batch in it)

    for parts in 1, 2:
        served = torch.cat(list(data.DataLoader(Building(), None, num_workers=parts)))
        assert sorted(served.tolist()) == list(range(8))
    parts = 1
    assert_refused_in_workers(Building())


@pytest.mark.parametrize("persistent", [False, True])
def test_a_bucket_sampler_gives_no_state_that_workers_have_run_past(persistent):
    sampler = ndload.BucketSampler(np.arange(40) % 5, 4)
    options = {"num_workers": 2, "persistent_workers": persistent}
    loader = data.DataLoader(range(40), batch_sampler=sampler, **options)
    for _ in loader:
        with pytest.raises(RuntimeError, match="delivered=n"):
            sampler.state_dict()
    sampler.set_epoch(1)
    assert sampler.state_dict()["epoch"] == 1
    for step, _ in enumerate(loader, 1):
        if step == len(loader) - 1:
            break
    with pytest.raises(RuntimeError, match="delivered=n"):
        sampler.state_dict()
    # Workers that live on are not this loop's.
    for step, _ in enumerate(data.DataLoader(range(40), batch_sampler=sampler), 1):
        assert step == 1 or sampler.state_dict() == sampler.state_dict(delivered=step)
