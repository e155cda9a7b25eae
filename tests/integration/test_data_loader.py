import json
import multiprocessing
import random

import numpy as np
import pytest
import torch

from ndload.torch import DataLoader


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
