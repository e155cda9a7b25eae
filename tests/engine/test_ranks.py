"""num_parts="auto", and the guard against leaving it out. tests/integration runs real launchers."""

import pickle

import numpy as np
import pytest

from ndload import PrefetchingIter, ResizeIter
from tests.base.test_machine import BATCH_SCRIPT, MPI, SRUN, TORCHRUN
from tests.engine.helpers import Numbers, numbers

LENGTHS = np.random.default_rng(0).integers(1, 30, 200)


def launch(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def seeds_and_numbers(it):
    return [(batch.seed, batch.index.tolist()) for batch in it]


@pytest.mark.parametrize(
    ("variables", "parts", "rank"),
    [(TORCHRUN, 8, 5), (SRUN, 16, 9), (MPI, 4, 3), (BATCH_SCRIPT, 1, 0)],
)
def test_auto_takes_the_launchers_ranks(monkeypatch, variables, parts, rank):
    expected = numbers(Numbers(99, 2, shuffle=True, num_parts=parts, part_index=rank))
    launch(monkeypatch, variables)
    assert numbers(Numbers(99, 2, shuffle=True, num_parts="auto")) == expected


@pytest.mark.parametrize("variables", [TORCHRUN, SRUN, MPI])
def test_leaving_num_parts_out_is_an_error_also_if_the_ranks_start_later(monkeypatch, variables):
    early = Numbers(8, 2).map(lambda batch: batch)
    launch(monkeypatch, variables)
    for use in (lambda: Numbers(8, 2), lambda: iter(early), early.next):
        with pytest.raises(ValueError, match="num_parts='auto'"):
            use()
    assert len(list(Numbers(8, 2, num_parts=1))) == 4


@pytest.mark.parametrize("lengths", [None, LENGTHS])
def test_a_state_loaded_before_the_ranks_start_resumes_exactly(monkeypatch, lengths):
    unbroken = Numbers(200, 2, lengths=lengths, shuffle=True, num_parts=4, part_index=3)
    next(unbroken)
    parent = Numbers(200, 2, lengths=lengths, shuffle=True, num_parts="auto")
    parent.load_state_dict(unbroken.state_dict())
    assert parent.remaining > unbroken.remaining
    launch(monkeypatch, MPI)
    for it in (pickle.loads(pickle.dumps(parent)), parent):
        it.set_epoch(0)
        assert it.state_dict() == unbroken.state_dict()
        assert seeds_and_numbers(it)[0] == seeds_and_numbers([unbroken.peek()])[0]


def test_an_unknown_rank_is_never_guessed(monkeypatch):
    launch(monkeypatch, {"WORLD_SIZE": "2"})
    it = Numbers(8, 2, num_parts="auto")
    assert len(it) == 2
    with pytest.raises(RuntimeError, match="which rank"):
        next(it)
    launch(monkeypatch, {"RANK": "1"})
    assert numbers(it) == [[2, 3], [6, 7]]


def test_settings_for_one_rank_are_refused_when_more_appear(monkeypatch):
    it = Numbers(8, 3, num_parts="auto", last_batch_handle="roll_over")
    launch(monkeypatch, MPI)
    with pytest.raises(ValueError, match="is for one rank"):
        list(it)


@pytest.mark.parametrize("take", [list, lambda it: [next(it) for _ in range(len(it))]])
@pytest.mark.parametrize("wrap", [PrefetchingIter, lambda it: ResizeIter(PrefetchingIter(it), 10)])
def test_batches_prefetched_before_the_ranks_start_are_not_served(monkeypatch, wrap, take):
    it = wrap(Numbers(40, 2, shuffle=True, num_parts="auto"))
    it.peek()
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    share = Numbers(40, 2, shuffle=True, num_parts=2, part_index=1)
    assert [batch.index.tolist() for batch in take(it)] == [batch.index.tolist() for batch in share]
