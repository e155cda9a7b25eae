import itertools
import threading

import numpy as np
import pytest

from ndload import (
    DataBatch,
    DataDesc,
    DataIter,
    IndexedIter,
    NDArrayIter,
    PrefetchingIter,
    ResizeIter,
)
from ndload.testing import check_iterator
from tests.engine.helpers import Numbers, numbers, real, threads_left


class Tagged(IndexedIter):
    default_bucket_key = 9
    provide_data = (DataDesc("x", (None, 3), np.float64, "TN"),)

    def load(self, index, seed):
        length = int(index[0]) + 1
        return DataBatch(np.zeros((length, len(index))), bucket_key=length, tag=f"at {index[0]}")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda it: ResizeIter(it, 3),
        PrefetchingIter,
        lambda it: PrefetchingIter([it, Numbers(8, 3, last_batch_handle="pad")]),
        lambda it: it.map(lambda batch: DataBatch([batch.data[0] + 1])),
    ],
)
def test_every_attribute_passes_through(wrap):
    it = wrap(Tagged(8, 3, last_batch_handle="pad"))
    assert (it.batch_size, it.default_bucket_key) == (3, 9)
    assert it.provide_data[0] == Tagged.provide_data[0]
    *_, last = it
    assert (last.bucket_key, last.tag, last.pad, last.index.tolist()) == (7, "at 6", 1, [6, 7, 0])
    assert last.seed == list(Tagged(8, 3))[-1].seed
    assert last.provide_data[0] == DataDesc("x", (7, 3), np.float64, "TN")


def test_map_describes_what_it_returns():
    it = NDArrayIter(np.zeros((5, 2, 3)), batch_size=4)
    flat = it.map(lambda batch: DataBatch({"flat": batch["data"].reshape(-1, 6).astype("f2")}))
    assert flat.provide_data == [DataDesc("flat", (4, 6), np.float16)]
    assert list(flat.map(lambda batch: len(batch["flat"]))) == [4, 1]


def test_map_runs_on_threads_only_when_asked():
    def where(batch):
        return threading.get_ident()

    assert set(Numbers(9, 1).map(where)) == {threading.get_ident()}
    it = Numbers(9, 1, num_threads=2)
    assert next(it.map(where)) != threading.get_ident()
    assert numbers([next(it)]) == [[1]]
    it.close()


@pytest.mark.parametrize("handle", ["keep", "roll_over"])
@pytest.mark.parametrize("reset_internal", [False, True])
@pytest.mark.parametrize("size", [2, 4, 9])
def test_a_resized_epoch_is_the_same_however_it_is_reached(handle, reset_internal, size):
    def make(**options):
        inner = Numbers(11, 3, shuffle=True, last_batch_handle=handle, **options)
        return ResizeIter(inner, size, reset_internal)

    check_iterator(make, exactly_once=False)
    it, jumping = make(), make()
    epochs = [numbers(it) for _ in range(6)]
    for number in (5, 2, 3, 0, 0):
        jumping.set_epoch(number)
        assert numbers(jumping) == epochs[number]
    if reset_internal:
        leaving = make()
        assert [next(iter(leaving)).index.tolist() for _ in range(6)] == [e[0] for e in epochs]


def test_prefetching_does_not_advance_what_was_never_delivered():
    it = PrefetchingIter(ResizeIter(Numbers(20, 1), 8, reset_internal=False))
    assert real(itertools.islice(it, 3)) + real(it) == list(range(11))


def test_resizing_an_empty_iterator_ends():
    assert list(ResizeIter(Numbers(0, 1), 5)) == []


def test_prefetching_joins_and_renames():
    def make(**options):
        first = NDArrayIter(np.arange(7), np.arange(7) + 10, 2, True, **options)
        second = NDArrayIter(np.arange(7)[None] + 20, None, 2, True, layout="TN", **options)
        return PrefetchingIter([first, second], [{"data": "a"}, {"data": "b"}])

    check_iterator(make)
    it = make()
    assert [(desc.name, desc.layout) for desc in it.provide_data] == [("a", None), ("b", "TN")]
    for batch in it:
        assert np.array_equal(batch["a"] + 20, batch["b"][0])
        assert np.array_equal(batch["a"] + 10, batch["softmax_label"])


def test_iterators_of_unequal_length_cannot_be_joined():
    with pytest.raises(ValueError, match="iterator 1 ended after 2 batches"):
        list(PrefetchingIter([Numbers(6, 2), Numbers(4, 2)]))
    assert threads_left() == 0


def test_any_iterable_can_be_prefetched():
    batches = [(np.zeros(2), i) for i in range(5)]
    it = PrefetchingIter(batches)
    assert it.peek()[1] == 0
    assert [[i for _, i in it] for _ in range(2)] == [[0, 1, 2, 3, 4]] * 2
    assert (len(it), it.provide_data) == (5, [])
    with pytest.raises(TypeError, match="list has no state_dict"):
        it.state_dict()


def test_a_generator_loses_nothing_to_a_break_and_cannot_be_repeated():
    it = PrefetchingIter(i for i in range(6))
    for _ in it:
        break
    assert [next(it) for _ in range(5)] == [1, 2, 3, 4, 5]
    with pytest.raises(RuntimeError, match="only once"):
        iter(it)


class Cursor(DataIter):
    provide_data = (("x", (1,)),)
    at = 0

    def reset(self):
        self.at = 0

    def next(self):
        if self.at == 5:
            raise StopIteration
        self.at += 1
        return DataBatch({"x": np.float32([self.at])})

    def __len__(self):
        return 5

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


@pytest.mark.parametrize(
    "wrap", [PrefetchingIter, lambda it: ResizeIter(it, 7), lambda it: ResizeIter(it, 3, False)]
)
def test_a_users_iterator_resumes_if_it_has_a_state(wrap):
    check_iterator(lambda **options: wrap(Cursor()), exactly_once=False)
    check_iterator(Cursor)
