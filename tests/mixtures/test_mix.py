import copy
import json
import pickle
import random
from collections import defaultdict
from itertools import islice, pairwise

import numpy as np
import pytest
import scipy.sparse

import ndload
from ndload import DataBatch, IndexedIter, MixIter, NDArrayIter, PackedIter, TokenIter
from ndload.datasets import parquet
from ndload.engine.plans import windows
from ndload.testing import check_iterator
from tests.engine.helpers import Numbers, real

DOCUMENTS = [[*range(10 * n + 1, 10 * n + 2 + n % 5), 0] for n in range(40)]


def numbers(size, seed=0, **options):
    return NDArrayIter(np.arange(size), batch_size=3, shuffle=True, seed=seed, **options)


def mix_of(weights, batch_size=4, **options):
    sources = {name: numbers(SIZES[name], ord(name)) for name in weights}
    return MixIter(sources, weights, batch_size, **options)


SIZES = {"a": 23, "b": 7, "c": 1, "d": 64, "e": 300}


def rows_of(it, batches):
    """Each real row's source and sample."""
    return [
        (it.names[source], sample)
        for batch in batches
        for source, sample in zip(batch.source[batch.valid], real([batch]), strict=True)
    ]


def passes_of(name):
    """A source's samples in one pass after another, when it is mixed with nothing else."""
    it = mix_of({name: 1})
    while True:
        samples = real(it)
        assert sorted(samples) == list(range(SIZES[name]))
        yield from samples


def through_json(state):
    return json.loads(json.dumps(state))


@pytest.mark.parametrize("last", ["keep", "pad", "discard"])
def test_it_keeps_the_promises(last):
    def make(**options):
        return mix_of({"a": 3, "b": 2, "c": 1}, last_batch_handle=last, **options)

    check_iterator(make, exactly_once=False)


WEIGHTS = {
    "one": [1],
    "three": [0.7, 0.2, 0.1],
    "one heavy and many light": [999] + [1] * 999,
    "Fibonacci's": [round(1.618**n) for n in range(20)],
    "random": np.random.default_rng(0).random(50) ** 4,
}


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
def test_every_stretch_has_each_share(weights):
    sources = dict.fromkeys(range(len(weights)), numbers(1000))
    it = MixIter(sources, dict(enumerate(weights)), 5000, num_samples=20_000)
    drawn = np.concatenate([batch.source for batch in it])
    for source, share in enumerate(np.divide(weights, sum(weights))):
        lead = np.cumsum(drawn == source) - share * np.arange(1, len(drawn) + 1)
        assert np.ptp(np.append(lead, 0)) < 3.4


@pytest.mark.parametrize("seed", range(30))
def test_sources_carry_on_through_any_changes(seed):
    rng = random.Random(seed)
    expected = {name: passes_of(name) for name in SIZES}
    state = None
    for _ in range(12):
        names = rng.sample(list(SIZES), rng.randint(1, 5))
        weights = {name: rng.choice([0, 0.1, 1, 5]) for name in names} | {names[0]: 1}
        parts, size = rng.randint(1, 5), rng.randint(1, 6)
        options = {
            "num_samples": rng.choice([None, 31, 100]),
            "last_batch_handle": rng.choice(["keep", "pad", "discard"]),
            "num_parts": parts,
        }
        ranks = [mix_of(weights, size, part_index=rank, **options) for rank in range(parts)]
        rows = []
        for it in ranks:
            if state is not None:
                it.load_state_dict(state)
        for number in range(rng.randint(0, 30)):
            # Not so soon after the resume, or in the epoch, that it would count as a look.
            leaves = rng.random() < 0.1 and min(number, len(ranks[0]) - ranks[0].remaining) > 1
            step = [None if leaves else next(it, None) for it in ranks]
            if step[0] is None:
                assert step == [None] * parts
                move_on = rng.choice([MixIter.reset, lambda it: it.set_epoch(it.epoch + 1)])
                for it in ranks:
                    move_on(it)
            else:
                assert all(np.array_equal(batch["data"], batch.index) for batch in step)
                rows += rows_of(ranks[0], step)
        assert [sample for _, sample in rows] == [next(expected[name]) for name, _ in rows]
        for name, weight in weights.items():
            share = len(rows) * weight / sum(weights.values())
            assert abs(sum(source == name for source, _ in rows) - share) < 3.4
        state = through_json(ranks[0].state_dict())
        assert all(it.state_dict() == state for it in ranks)


@pytest.mark.parametrize("last", ["keep", "discard"])
@pytest.mark.parametrize("resumes", [1, 2])
def test_rows_that_a_new_source_adds_to_a_finished_epoch_are_not_lost(last, resumes):
    it = mix_of({"a": 1, "b": 1}, last_batch_handle=last)
    rows = rows_of(it, [next(it) for _ in range(len(it))])
    for _ in range(resumes):
        state = it.state_dict()
        it = mix_of({"a": 1, "b": 1, "d": 1}, batch_size=1, last_batch_handle=last)
        it.load_state_dict(through_json(state))
    it.set_epoch(1)
    rows += rows_of(it, it)
    for name in "abd":
        samples = [sample for source, sample in rows if source == name]
        assert samples == list(islice(passes_of(name), len(samples)))


def changed(**options):
    """A mixture that was resumed with other weights in the middle of epoch 1."""
    before = mix_of({"a": 1, "b": 1}, num_samples=40)
    before.set_epoch(1)
    list(islice(before, 3))
    after = mix_of({"d": 2, "a": 1}, num_samples=40, **options)
    after.load_state_dict(before.state_dict())
    return after


@pytest.mark.parametrize("last", ["keep", "discard"])
def test_set_epoch_goes_where_the_loops_would(last):
    it, jumper = (changed(batch_size=6, last_batch_handle=last) for _ in range(2))
    epochs = {epoch: rows_of(it, it) for epoch in range(1, 5)}
    for epoch in (4, 1, 3):  # A move to epoch 2 would end epoch 1 early, as a break does.
        jumper.set_epoch(epoch)
        assert rows_of(jumper, jumper) == epochs[epoch]
        jumper.load_state_dict(changed(batch_size=6, last_batch_handle=last).state_dict())
    it.load_state_dict(it.state_dict())
    it.set_epoch(3)
    assert rows_of(it, it) == epochs[3]


def test_going_back_past_a_change_uses_the_weights_of_today():
    it, fresh = changed(), mix_of({"d": 2, "a": 1}, num_samples=40)
    list(it)
    it.set_epoch(1)
    samples = [sample for name, sample in rows_of(it, it) if name == "d"]
    assert samples == list(islice(passes_of("d"), 26))
    it.hard_reset()
    assert rows_of(it, it) == rows_of(fresh, fresh)


def test_a_state_waits_for_ranks_that_start_later(monkeypatch):
    it, expected = changed(num_parts="auto"), changed(num_parts=2, part_index=1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert rows_of(it, it) == rows_of(expected, expected)


def test_the_state_stays_small_through_many_changes_and_steps():
    state, size = None, 10**6
    for change in range(100):
        sources = {name: Numbers(size, 1, shuffle=True) for name in "abc"}
        weights = {"a": 1 + change, "b": 50, "c": change % 7}
        it = MixIter(sources, weights, 8, num_samples=64 * 10**7, num_parts=8, part_index=7)
        if state is not None:
            it.load_state_dict(state)
        it.set_epoch(it.epoch + 2)
        next(it)
        state = through_json(it.state_dict())
    assert len(json.dumps(state)) < 600
    assert sum(each["drawn"] for each in state["sources"].values()) == 64 * (2 * 10**9 + 1)


def test_a_step_past_four_billion_batches_has_its_rows():
    it = mix_of({"a": 1, "e": 3}, num_samples=10**12, num_parts=8, part_index=0)
    state = it.state_dict()
    state["legs"][0]["steps"], state["drawn"] = 10**9, 32 * 10**9
    state["sources"]["a"]["drawn"], state["sources"]["e"]["drawn"] = 8 * 10**9, 24 * 10**9
    it.load_state_dict(state)
    own = mix_of({"a": 1})
    own.set_epoch(8 * 10**9 // 23)
    assert ("a", real(own)[8 * 10**9 % 23]) in rows_of(it, [next(it)])


WAYS_ON = {
    "a new loop": lambda it, epoch: it,
    "reset": lambda it, epoch: it.reset() or it,
    "set_epoch": lambda it, epoch: it.set_epoch(epoch) or it,
}


@pytest.mark.parametrize("move_on", WAYS_ON.values(), ids=WAYS_ON)
@pytest.mark.parametrize("wrap", [lambda it: it, ndload.PrefetchingIter])
def test_no_source_passes_over_samples_after_a_break(move_on, wrap):
    it, whole = wrap(mix_of({"a": 1, "d": 2})), mix_of({"a": 1, "d": 2}, num_samples=120)
    batches = [batch for epoch in range(10) for batch in islice(move_on(it, epoch), 3)]
    assert rows_of(it, batches) == rows_of(whole, whole)
    assert it.epoch == 9


@pytest.mark.parametrize("first_epoch", [0, 1])
@pytest.mark.parametrize("wrap", [lambda it: it, ndload.PrefetchingIter])
def test_set_epoch_brings_back_a_rank_that_looked_at_a_batch(wrap, first_epoch):
    ranks = [wrap(mix_of({"d": 1}, num_parts=2, part_index=rank)) for rank in range(2)]
    next(iter(ranks[0]))
    for it in ranks:
        it.set_epoch(first_epoch)
    assert ranks[0].state_dict() == ranks[1].state_dict()
    assert sorted(real(ranks[0]) + real(ranks[1])) == list(range(SIZES["d"]))


def test_resized_epochs_of_a_mixture_run_on_through_a_resume():
    whole, batches, state = mix_of({"a": 1, "d": 2}, num_samples=120), [], None
    for _ in range(10):
        it = ndload.ResizeIter(mix_of({"a": 1, "d": 2}), 3)
        if state is not None:
            it.load_state_dict(state)
        batches += it
        state = through_json(it.state_dict())
    assert rows_of(it, batches) == rows_of(whole, whole)


def test_sources_of_one_size_and_seed_have_orders_of_their_own():
    it = MixIter({"x": numbers(50), "y": numbers(50)}, {"x": 1, "y": 1}, 100)
    batch = next(it)
    assert np.mean(batch.index[batch.source == 0] == batch.index[batch.source == 1]) < 0.2


def test_the_order_of_the_dicts_does_not_matter():
    one, other = mix_of(dict.fromkeys("abd", 1)), mix_of(dict.fromkeys("dab", 1))
    assert rows_of(one, one) == rows_of(other, other)


def test_seed_and_shuffle_reach_the_sources():
    assert real(mix_of({"e": 1}, shuffle=False)) == list(range(300))
    assert real(mix_of({"e": 1}, seed=1)) != real(mix_of({"e": 1}))
    assert real(MixIter({"e": Numbers(30, 1)}, {"e": 1}, 4, shuffle=True)) != list(range(30))


def test_the_sources_positions_play_no_part():
    source = numbers(23, ord("a"), num_parts=2, part_index=1, last_batch_handle="discard")
    next(source)
    state = source.state_dict()
    it = MixIter({"a": source}, {"a": 1}, 4, num_parts=1)
    assert real(it) == real(mix_of({"a": 1}))
    assert source.state_dict() == state


def packed_rows(batch):
    """Each real row's sample, and all that the batch says of it."""
    width, bounds = batch["data"].shape[1], batch.cu_seqlens
    assert bounds.dtype == np.int32 and (bounds[0], bounds[-1]) == (0, batch["data"].size)
    assert batch.max_seqlen == np.diff(bounds).max() and np.diff(bounds).min() > 0
    segments = defaultdict(list)
    for (start, stop), sequence in zip(pairwise(bounds), batch.sequence_index, strict=True):
        segments[start // width].append((start % width, stop - start, sequence))
    arrays = *batch, batch.position_ids, batch.segment_ids
    assert (batch.label[0][~batch.valid] == -100).all()
    assert (batch.segment_ids[~batch.valid] == 0).all()
    return [
        (batch.index[row], segments[row], [array[row].tolist() for array in arrays])
        for row in np.flatnonzero(batch.valid)
    ]


@pytest.mark.parametrize(
    "other",
    [
        lambda: PackedIter(DOCUMENTS, 12, 3),
        lambda: TokenIter(np.arange(99, dtype="u2") % 11, 12, 3, eos=0),
        lambda: TokenIter(np.arange(99) % 11, 12, 3, eos=5),
    ],
)
def test_packed_rows_are_those_of_the_sources(other):
    def sources():
        return {0: other(), 1: TokenIter(DOCUMENTS, 12, 2, eos=0)}

    options = {"num_samples": 101, "shuffle": False, "last_batch_handle": "pad"}
    it = MixIter(sources(), {0: 3, 1: 2}, 7, **options)
    found = defaultdict(list)
    for batch in it:
        assert type(batch) is ndload.PackedBatch and batch.ignore_label == -100
        for source, row in zip(batch.source, packed_rows(batch), strict=False):
            found[source].append(row)
    for name, source in sources().items():
        epochs = [[row for batch in source for row in packed_rows(batch)] for _ in range(9)]
        own = [row for rows in epochs for row in sorted(rows)]
        assert len(found[name]) > 2 * source.num_samples
        assert found[name] == own[: len(found[name])]


class Sorting(IndexedIter):
    def load(self, index, seed):
        index.sort()
        epochs = np.full(len(index), self.epoch)
        words = [str(sample) for sample in index]
        return DataBatch(index.copy(), more={"epoch": epochs, "word": words})


def test_a_subclass_may_sort_its_samples_read_its_epoch_and_add_attributes():
    it = MixIter({0: Sorting(9, 2, shuffle=True), 1: Sorting(5, 2)}, {0: 1, 1: 1}, 8)
    seen = defaultdict(list)
    for batch in [*it, *pickle.loads(pickle.dumps(it)), *copy.deepcopy(it)][:4]:
        assert batch["data"].tolist() == batch.index.tolist() == list(map(int, batch.more["word"]))
        for source, epoch, sample in zip(
            batch.source, batch.more["epoch"], batch.index, strict=True
        ):
            seen[source, epoch].append(sample)
    assert sorted(seen[0, 0]) == list(range(9))
    assert sorted(seen[1, 0]) == sorted(seen[1, 1]) == list(range(5))


def test_every_kind_of_field_is_joined():
    def source(first):
        values = np.arange(first, first + 10)
        data = {
            "by time": np.stack([values] * 3),
            "sparse": scipy.sparse.csr_array(values[:, None]),
            "ragged": ndload.Ragged.from_list([[value] * (1 + value % 3) for value in values]),
        }
        return NDArrayIter(data, values, 2, shuffle=True, layout={"by time": "TN"})

    for batch in MixIter({0: source(0), 1: source(10)}, {0: 1, 1: 2}, 5):
        values = (batch.index + 10 * batch.source).tolist()
        assert batch.label[0].tolist() == batch["sparse"].toarray()[:, 0].tolist() == values
        assert batch["by time"].tolist() == [values] * 3
        assert [row.tolist() for row in batch["ragged"]] == [[n] * (1 + n % 3) for n in values]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda rows, name: rows,
        lambda rows, name: rows[::-1, ::2],
        lambda rows, name: rows.transpose(0, 2, 1),
        lambda rows, name: np.asfortranarray(rows),
        lambda rows, name: rows[:, ::2] if name else rows[:, :3],
    ],
)
@pytest.mark.parametrize("dtype", [None, np.float64])
def test_rows_come_from_their_own_arrays_however_those_are_laid_out(arrange, dtype):
    rng = np.random.default_rng(0)
    arrays = [arrange(rng.random((size, 6, 5), "f4"), n) for n, size in enumerate([1, 700, 33])]
    sources = dict(enumerate(NDArrayIter(rows, shuffle=True, dtype=dtype) for rows in arrays))
    it = MixIter(sources, {0: 1, 1: 5, 2: 2}, 600, num_samples=5000, last_batch_handle="pad")
    for batch in [*it, *pickle.loads(pickle.dumps(it))]:
        expected = [arrays[name][row] for name, row in zip(batch.source, batch.index, strict=True)]
        assert np.array_equal(batch["data"], expected)


class Damaged(Numbers):
    def load(self, index, seed):
        if 2 in index:
            raise OSError("unreadable")
        return super().load(index, seed)


def test_a_bad_sample_is_skipped_and_named_with_its_source():
    def make(bad, **options):
        return MixIter({"ok": Numbers(9, 1), "bad": bad(9, 1)}, {"ok": 1, "bad": 3}, 4, **options)

    it, whole = make(Damaged, on_error="skip"), make(Numbers)
    batches = list(it)
    assert rows_of(it, batches) == [row for row in rows_of(whole, whole) if row != ("bad", 2)]
    assert [len(batch.index) for batch in batches] == [4, 4, 4, 4, 2]
    assert list(it.skipped) == [("bad", 2)]
    with pytest.raises(OSError, match="source 'bad'"):
        make(Damaged)


class Odd(IndexedIter):
    def __init__(self, make):
        super().__init__(20, 2)
        self.make = make

    def load(self, index, seed):
        return self.make(index)


class Counting(Numbers):
    def next(self):
        return super().next()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (numbers(5).map(list), "not an IndexedIter"),
        (mix_of({"a": 1}), "multiply the weights"),
        (ndload.BucketIter(DOCUMENTS, batch_size=2), "planned by length"),
        (Counting(5, 1), "its own next"),
        (numbers(0), "no samples"),
        (numbers(5, num_parts=2, part_index=0), "Pass num_parts and part_index to MixIter"),
        (NDArrayIter(np.zeros(5, "f4")), "'a' has .*int64.* where 'odd' has .*float32"),
        (NDArrayIter(np.zeros((5, 2), int)), r"shape \(N\).*shape \(N, 2\)"),
        (NDArrayIter({"x": np.arange(5)}), "'data'.*'x'"),
        (Odd(lambda index: DataBatch(index, total=3)), "'total' is a int"),
        (Odd(lambda index: DataBatch(index, source=index)), "'source' of their own"),
        (Odd(lambda index: DataBatch(np.tile(index, 2))), "for 7 samples"),
        (ndload.NeighborIter(ndload.Graph.from_edges([0], [1]), None, [1], 1), "row by row"),
    ],
)
def test_an_unsuitable_source_is_named(source, message):
    with pytest.raises((TypeError, ValueError), match=message) as raised:
        MixIter({"a": numbers(5), "odd": source}, {"a": 1, "odd": 1}, 2)
    assert "'odd'" in str(raised.value)


def test_rows_that_change_their_shape_later_are_not_broadcast():
    wide = Odd(lambda index: DataBatch(np.zeros((len(index), 3))))
    narrowing = Odd(lambda index: DataBatch(np.zeros((len(index), 3 if 0 in index else 1))))
    with pytest.raises(ValueError, match=r"one shape(.|\n)*\('b', 2\)"):
        list(MixIter({"a": wide, "b": narrowing}, {"a": 1, "b": 1}, 4))


@pytest.mark.parametrize(
    "weights", [[1], {}, {"a": 1, "b": 1}, {"a": 0}, {"a": -1}, {"a": np.nan}, {"a": "1"}]
)
def test_bad_weights_are_refused(weights):
    with pytest.raises((TypeError, ValueError), match="weight"):
        MixIter({"a": numbers(5)}, weights, 2)


@pytest.mark.parametrize("other", [numbers(24, ord("a")), numbers(23, 1)])
def test_a_source_that_changed_while_away_is_refused(other):
    away = mix_of({"e": 1})
    away.load_state_dict(changed().state_dict())
    it = MixIter({"a": other}, {"a": 1}, 2)
    before = it.state_dict()
    with pytest.raises(ValueError, match="source 'a' has other samples"):
        it.load_state_dict(away.state_dict())
    assert it.state_dict() == before


@pytest.mark.parametrize(
    "damage", [{"sources": []}, {"sources": {"a": 1}}, {"drawn": 9}, {"leg_start": -1}]
)
def test_a_damaged_state_is_refused(damage):
    it = mix_of({"a": 1})
    next(it)
    with pytest.raises(ValueError, match="damaged"):
        it.load_state_dict(it.state_dict() | damage)


def test_a_thousand_classes_are_balanced():
    sources = {label: Numbers(1 + label, 1, shuffle=True) for label in range(1000)}
    it = MixIter(sources, dict.fromkeys(sources, 1), 250, num_samples=3000)
    counts = np.bincount(np.concatenate([batch.source for batch in it]))
    assert counts.tolist() == [3] * 1000
    assert it.summary().splitlines()[2].split() == ["1", "2", "0.10%", "3", "1.50", "1.50"]


def test_the_blocks_of_a_source_are_opened_about_once_a_pass(tmp_path, monkeypatch):
    pa, write = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet").write_table
    write(pa.table({"x": range(6400)}), tmp_path / "x.parquet", row_group_size=50)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 20_000)
    monkeypatch.setattr(parquet, "LOOSE_BYTES", 5000)
    column = ndload.open_dataset(tmp_path / "x.parquet")["x"]
    sources = {0: NDArrayIter(column, shuffle=True), 1: numbers(6400)}
    it = MixIter(sources, {0: 1, 1: 1}, 64)
    reads, chunk = [], parquet.ParquetTable.chunk
    monkeypatch.setattr(parquet.ParquetTable, "chunk", lambda *a: reads.append(a) or chunk(*a))
    batches = list(it)
    assert all(np.array_equal(batch["data"], batch.index) for batch in batches)
    assert len(set(rows_of(it, batches))) == 2 * 6400
    assert 120 <= len(reads) <= 140
