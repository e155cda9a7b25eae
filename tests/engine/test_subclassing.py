import threading

import numpy as np
import pytest

from ndload import DataBatch, DataDesc, DataIter, IndexedIter, NDArrayIter, PrefetchingIter
from ndload.testing import check_iterator
from tests.engine.helpers import Numbers

X = np.arange(20.0).reshape(10, 2)


class WithNext(DataIter):
    def __init__(self):  # As is common, it never calls the base class.
        self.cursor = 0

    @property
    def provide_data(self):
        return [("x", (5, 2))]

    def reset(self):
        self.cursor = 0

    def next(self):
        if self.cursor == 10:
            raise StopIteration
        self.cursor += 5
        return DataBatch([X[self.cursor - 5 : self.cursor]], provide_data=self.provide_data)


class WithGetters(DataIter):
    provide_data = (("x", (5, 2)),)
    cursor = -5

    def reset(self):
        self.cursor = -5

    def iter_next(self):
        self.cursor += 5
        return self.cursor < 10

    def getdata(self):
        return [X[self.cursor : self.cursor + 5]]


@pytest.mark.parametrize("kind", [WithNext, WithGetters])
def test_an_mxnet_iterator_runs(kind):
    with pytest.raises(AssertionError, match="true descriptors"):  # A pair means float32.
        check_iterator(kind)
    it = kind()
    assert iter(it) is it
    assert np.array_equal(np.concatenate([batch["x"] for batch in it]), X)
    assert list(it) == []
    it.reset()
    assert next(it).pad == 0


@pytest.mark.parametrize("wrap", [lambda it: it, PrefetchingIter, lambda it: it.map(lambda b: b)])
def test_overriding_next_and_reset_takes_effect(wrap):
    class Scaled(NDArrayIter):
        scale = 1

        def reset(self):
            self.scale += 1
            super().reset()

        def next(self):
            batch = super().next()
            batch.data[0] *= self.scale
            return batch

    it = wrap(Scaled(X, batch_size=5))
    assert [sum(batch.data[0].sum() for batch in it) for _ in range(3)] == [190, 380, 570]


def test_a_built_in_iterator_can_be_overridden_through_the_getters():
    class Negated(NDArrayIter):
        def getdata(self):
            return [-super().getdata()[0]]

    class OldStyle(NDArrayIter):
        def next(self):
            if self.iter_next():
                return DataBatch([-self.getdata()[0]], index=self.getindex())
            raise StopIteration

    for kind in (Negated, OldStyle):
        batches = list(kind(X, batch_size=4))
        assert np.array_equal(np.concatenate([batch["data"] for batch in batches]), -X)
        assert batches[-1].index.tolist() == [8, 9]


class Noisy(IndexedIter):
    def load(self, index, seed):
        noise = np.random.default_rng(seed).random((len(index), 2), np.float32)
        return DataBatch({"x": noise}, {"y": index % 2})


def test_a_load_alone_gives_everything():
    check_iterator(lambda **options: Noisy(17, 3, shuffle=True, **options))
    it = Noisy(2, 3)
    assert it.provide_data == [DataDesc("x", (3, 2), np.float32)]
    assert it.provide_label == [DataDesc("y", (3,), np.int64)]


def test_arrays_without_a_row_for_each_sample_are_described_as_varying():
    class Expanding(IndexedIter):
        def load(self, index, seed):
            return DataBatch(np.zeros((index.sum() + 9, 2)), index)

    check_iterator(lambda **options: Expanding(10, 3, **options))
    assert Expanding(10, 3).provide_data == [DataDesc("data", (None, 2), np.float64)]


def test_a_size_that_equals_the_batch_size_by_chance_is_not_taken_for_it():
    lengths = np.array([1] * 8 + [5] * 8)

    class Flat(IndexedIter):
        def load(self, index, seed):
            return DataBatch(np.zeros(lengths[index].sum()))

    assert Flat(16, 8, lengths=lengths).provide_data[0].shape == (None,)


def test_declared_descriptors_name_the_arrays_and_give_their_layouts():
    class Varying(IndexedIter):
        provide_data = (DataDesc("steps", (None, 3), np.float64, "TN"),)

        def load(self, index, seed):
            return DataBatch(np.zeros((index.max() + 1, len(index))))

    check_iterator(lambda **options: Varying(10, 3, **options))
    assert list(Varying(10, 3))[-1].provide_data == [DataDesc("steps", (10, 1), np.float64, "TN")]


def test_an_overridden_built_in_load_is_described_truly_and_stays_in_the_caller():
    class Summed(NDArrayIter):
        def load(self, index, seed):
            threading.Event().wait(0.001)
            total = super().load(index, seed)["data"].sum(axis=1)
            return DataBatch(total, thread=threading.get_ident())

    it = Summed(X, batch_size=1)
    assert it.provide_data == [DataDesc("data", (1,), np.float64)]
    assert {batch.thread for batch in it} == {threading.get_ident()}


def test_usual_mistakes_say_what_to_do():
    class NoInit(Numbers):
        def __init__(self):
            pass

    class NoBatch(IndexedIter):
        def load(self, index, seed):
            return index, index

    with pytest.raises(TypeError, match=r"must call super\(\).__init__"):
        list(NoInit())
    with pytest.raises(TypeError, match="must return a DataBatch, not tuple"):
        next(NoBatch(4, 2))
    with pytest.raises(TypeError, match="load"):
        IndexedIter(4, 2)


class IgnoresTheSeed(IndexedIter):
    def load(self, index, seed):
        return DataBatch(np.random.default_rng().random(len(index)))


class ReusesABuffer(IndexedIter):
    buffer = np.zeros(3)

    def load(self, index, seed):
        self.buffer[: len(index)] = index
        return DataBatch(self.buffer[: len(index)])


class ReturnsViews(IndexedIter):
    def load(self, index, seed):
        return DataBatch(X[index[0] : index[-1] + 1])


class HidesAVaryingSize(IndexedIter):
    def load(self, index, seed):
        return DataBatch(np.zeros((len(index), index[0] + 1)))


class SkipsABatch(Numbers):
    def next(self):
        batch = super().next()
        return super().next() if batch.index[0] == 3 else batch


class IgnoresItsRank(Numbers):
    def __init__(self, *arguments, num_threads=None, **ignored):
        super().__init__(*arguments, num_threads=num_threads)


class ForgetsItsPlace(Numbers):
    def load_state_dict(self, state):
        self.set_epoch(state["epoch"])


@pytest.mark.parametrize(
    ("kind", "promise"),
    [
        (IgnoresTheSeed, "reproducible"),
        (ReusesABuffer, "yours to keep"),
        (ReturnsViews, "yours to keep"),
        (HidesAVaryingSize, "true descriptors"),
        (SkipsABatch, "in step"),
        (IgnoresItsRank, "exactly once"),
        (ForgetsItsPlace, "resumable"),
    ],
)
def test_check_iterator_names_the_broken_promise(kind, promise):
    with pytest.raises(AssertionError, match=promise):
        check_iterator(lambda **options: kind(10, 3, **options))
    assert X.sum() == 190


def test_an_override_that_counts_survives_peek_set_epoch_and_a_failing_map():
    class FirstTwo(NDArrayIter):
        count = 0

        def reset(self):
            self.count = 0
            super().reset()

        def next(self):
            self.count += 1
            if self.count > 2:
                raise StopIteration
            return super().next()

    it = FirstTwo(X, batch_size=2)
    for epoch in range(3):
        it.set_epoch(epoch)
        it.peek()
        assert (len(list(it)), it.epoch) == (2, epoch)
    it.reset()
    with pytest.raises(ZeroDivisionError):
        next(it.map(lambda batch: 1 / 0))
    assert next(it).index.tolist() == [0, 1]


def test_sorting_the_index_in_place_cannot_lose_a_sample():
    class Sorting(Numbers):
        def load(self, index, seed):
            index.sort()
            return super().load(index, seed)

    check_iterator(lambda **options: Sorting(12, 2, shuffle=True, **options))
    with pytest.raises(ValueError, match="changed `index` in place"):
        list(Sorting(5, 3, last_batch_handle="pad"))


ORDINARY_NAMES = """batch batches cache count current cursor data dataset epoch examples files
    identity index job labels length load lookahead num_batches offset options order paths place
    position probe read resume rng samples seed share size skip source start state step stop
    transform"""


@pytest.mark.parametrize("built_in", [False, True])
def test_a_subclass_may_use_ordinary_private_names(built_in):
    own = {f"_{name}": object() for name in ORDINARY_NAMES.split()}

    class Mine(NDArrayIter if built_in else IndexedIter):
        def __init__(self, **options):
            vars(self).update(own)
            super().__init__(*((X, None) if built_in else (len(X),)), 3, **options)

        def load(self, index, seed):
            assert all(getattr(self, name) is value for name, value in own.items())
            return super().load(index, seed) if built_in else DataBatch(X[index])

    check_iterator(Mine)
    it = Mine()
    assert len(list(PrefetchingIter(it))) == it.stats().batches == 4
    assert not own.keys() & {*dir(IndexedIter), *vars(NDArrayIter(X))}
