import itertools
import json
import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from ndload._core.engine.shuffle import Permutation
from tests.engine.helpers import Numbers, numbers, real


def ranks(n, size, parts, **options):
    return [Numbers(n, size, num_parts=parts, part_index=r, **options) for r in range(parts)]


@pytest.mark.parametrize("handle", ["keep", "pad", "discard"])
def test_every_small_case_is_exactly_once_and_in_step(handle):
    for n, size, parts in itertools.product(range(26), range(1, 6), range(1, 6)):
        its = ranks(n, size, parts, shuffle=True, last_batch_handle=handle)
        shares = [list(it) for it in its]
        batches = [batch for share in shares for batch in share]
        steps = n // (size * parts) if handle == "discard" else -(-n // (size * parts))
        assert {len(share) for share in shares} == {len(it) for it in its} == {steps}
        samples = real(batches)
        if handle == "discard":
            assert len(set(samples)) == steps * size * parts == n - its[0].num_dropped
        else:
            assert sorted(samples) == list(range(n))
        if handle == "keep":
            assert all(1 <= len(batch.index) <= size for batch in batches)
            assert sum(batch.pad for batch in batches) == max(steps * parts - n, 0)
        else:
            assert all(len(batch.index) == size for batch in batches)


@pytest.mark.parametrize(("n", "size"), [(5, 3), (2, 5), (3, 5), (1, 4), (6, 3), (0, 2)])
def test_roll_over_cuts_one_stream_into_full_batches(n, size):
    it = Numbers(n, size, last_batch_handle="roll_over")
    stream = []
    for epoch in range(1, 13):
        batches = list(it)
        it.reset()
        it.reset()
        assert all(batch.pad == 0 and len(batch.index) == size for batch in batches)
        stream += real(batches)
        assert stream == (list(range(n)) * epoch)[: n * epoch // size * size]


def test_roll_over_loses_nothing_when_the_batch_size_changes():
    rng = random.Random(0)
    for n in (1, 4, 7, 20):
        whole = Numbers(n, n, shuffle=True)
        expected = [sample for _ in range(40) for sample in real(whole)]
        stream, state = [], None
        for _ in range(25):
            it = Numbers(n, rng.randint(1, 9), shuffle=True, last_batch_handle="roll_over")
            if state:
                it.load_state_dict(state)
            stream += real(itertools.islice(it, rng.randint(0, 4)))
            state = it.state_dict()
        assert len(stream) > n
        assert stream == expected[: len(stream)]


def test_all_orders_of_four_samples_are_equally_likely():
    by_seed = Counter(tuple(real(Numbers(4, 4, shuffle=True, seed=s))) for s in range(4800))
    it = Numbers(4, 4, shuffle=True)
    by_epoch = Counter(tuple(real(it)) for _ in range(4800))
    for counts in (by_seed, by_epoch):
        assert len(counts) == 24
        assert stats.chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("n", [2**k + d for k in (3, 8, 16, 17, 20) for d in (-1, 0, 1)])
def test_orders_around_powers_of_two_are_uniform(n):
    order = Permutation(n, 1).take(0, n)
    assert np.array_equal(np.sort(order), np.arange(n))
    # Where the last two positions land, jointly: a weak mixer leaves neighbours together.
    pairs = np.array([Permutation(n, seed).take(n - 2, 2) for seed in range(1500)])
    cells = np.arange(n) * 4 // n
    sizes = np.bincount(cells)
    chances = (np.outer(sizes, sizes) - np.diag(sizes)).ravel() / (n * (n - 1))
    seen = np.bincount(cells[pairs[:, 0]] * 4 + cells[pairs[:, 1]], minlength=16)
    assert stats.chisquare(seen[chances > 0], 1500 * chances[chances > 0]).pvalue > 1e-4


@pytest.mark.parametrize("lag", [1, 2, 512, 513])
def test_a_long_order_has_no_pattern(lag):
    n = 512 * 512
    order = Permutation(n, 7).take(0, n)
    gaps = (order[lag:] - order[:-lag]) % n
    for digits in (gaps % 512, gaps // 512):
        assert stats.chisquare(np.bincount(digits)).pvalue > 1e-4


@pytest.mark.parametrize("n", [1000, 100_000])
def test_orders_are_unrelated_between_seeds_and_epochs(n):
    orders = []
    for seed in range(3):
        it = Numbers(n, n, shuffle=True, seed=seed)
        orders += [next(iter(it)).index for _ in range(3)]
    for one, other in itertools.combinations(orders, 2):
        assert abs(np.corrcoef(one, other)[0, 1]) < 4.5 / n**0.5
        assert (one == other).sum() < 9


def test_the_random_streams_are_pinned():
    """Saved states resume correctly only while these hold."""
    small, large = Numbers(10, 10, shuffle=True, seed=1), Numbers(10**10, 3, shuffle=True, seed=1)
    large.set_epoch(2)
    batches = [next(small), next(large), next(large)]
    assert numbers(batches) == [
        [8, 3, 9, 1, 2, 6, 5, 7, 0, 4],
        [5933348354, 5194005989, 3560628798],
        [9959994444, 4619580017, 3755547014],
    ]
    assert [batch.seed for batch in batches] == [267496332, 820971799, 1744490877]


def test_each_batch_has_a_seed_of_its_own():
    seeds = [b.seed for it in ranks(600, 2, 3) for _ in range(3) for b in it]
    assert len(set(seeds)) == 900
    assert min(seeds) >= 0 and max(seeds) < 2**32


def test_ten_billion_samples_need_no_memory():
    n = 10**10 + 3
    tracemalloc.start()
    try:
        it = Numbers(n, 1000, shuffle=True)
        first = next(it)
        state = it.state_dict()
        state["legs"][-1]["steps"] = len(it) - 1
        it.load_state_dict(state)
        rest = list(iter(it))  # list(it) would reserve len(it) slots.
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200_000
    assert 2**32 < first.index.max() < n
    assert [len(batch.index) for batch in rest] == [3]


@pytest.mark.parametrize("handle", ["keep", "pad"])
def test_resuming_on_other_ranks_again_and_again_serves_each_sample_once(handle):
    rng = random.Random(1)
    for _ in range(150):
        n, seen, state, taken = rng.randint(0, 80), [], None, 0
        for last in (False, False, False, True):
            its = ranks(
                n, rng.randint(1, 5), rng.randint(1, 4), shuffle=True, last_batch_handle=handle
            )
            for it in its if state else ():
                it.load_state_dict(state)
                assert len(it) == taken + it.remaining
            steps = its[0].remaining if last else rng.randint(0, its[0].remaining)
            taken += steps
            seen += real(next(it) for it in its for _ in range(steps))
            (text,) = {json.dumps(it.state_dict()) for it in its}
            state = json.loads(text)
        assert sorted(seen) == list(range(n))


def test_a_stored_state_keeps_opening():
    leg = {"epoch": 2, "max_tokens": None, "last_batch_handle": "keep"}
    state = {
        "version": 1,
        "plan": "by count",
        "num_samples": 20,
        "seed": 0,
        "shuffle": False,
        "epoch": 2,
        "legs": [
            leg | {"steps": 1, "num_parts": 4, "batch_size": 2},
            leg | {"steps": 2, "num_parts": 1, "batch_size": 3},
        ],
    }
    it = Numbers(20, 3)
    it.load_state_dict(state)
    assert (it.epoch, it.state_dict()) == (2, state | {"version": 2, "samples": "rows"})
    assert numbers(it) == [[14, 15, 16], [17, 18, 19]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_samples": 11}, "num_samples=11, but this iterator has num_samples=10"),
        ({"seed": 5}, "seed=5"),
        ({"shuffle": True}, "shuffle=True"),
        ({"version": 3}, "version 3"),
        ({"legs": []}, "damaged"),
        ({"epoch": "x"}, "damaged"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(change, message):
    it = Numbers(10, 2)
    next(it)
    with pytest.raises(ValueError, match=message):
        it.load_state_dict(it.state_dict() | change)
    assert next(it).index.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"batch_size": 2.0}, TypeError, "batch_size must be an integer"),
        ({"num_workers": 2}, TypeError, "no argument 'num_workers'"),
        ({"last_batch_handle": "drop"}, ValueError, "must be one of"),
        ({"num_parts": 2}, ValueError, "needs part_index"),
        ({"num_parts": 2, "part_index": 2}, ValueError, "below num_parts"),
        ({"part_index": 1}, ValueError, "below num_parts"),
        (
            {"num_parts": 2, "part_index": 0, "last_batch_handle": "roll_over"},
            ValueError,
            "one rank",
        ),
        ({"seed": -1}, ValueError, "seed"),
        ({"max_tokens": 9}, ValueError, "need lengths"),
    ],
)
def test_wrong_options_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        Numbers(10, **{"batch_size": 2} | arguments)


def test_a_distributed_job_must_say_how_to_shard(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(ValueError, match="num_parts and part_index"):
        Numbers(10, 2)
    assert len(Numbers(10, 2, num_parts=1)) == 5
