"""The rules for epochs, on a source iterator and through each wrapper."""

import copy
import pickle

import pytest

from ndload import DataBatch, DataDesc, PrefetchingIter, ResizeIter
from ndload.testing import check_iterator
from tests.engine.helpers import Numbers, numbers, threads_left


def unchanged(batch):
    return batch


WRAPPERS = {
    "plain": lambda it: it,
    "map": lambda it: it.map(unchanged),
    "prefetching": PrefetchingIter,
    "resize": lambda it: ResizeIter(it, len(it)),
    "nested": lambda it: PrefetchingIter(ResizeIter(it.map(unchanged), len(it))).map(unchanged),
}


@pytest.fixture(params=WRAPPERS)
def make(request):
    return lambda **options: WRAPPERS[request.param](Numbers(22, 4, shuffle=True, **options))


def epoch(number):
    it = Numbers(22, 4, shuffle=True)
    it.set_epoch(number)
    return numbers(it)


def test_the_promises_hold(make):
    check_iterator(make, exactly_once=not hasattr(make(), "size"))


def test_reset_and_plain_loops_see_the_same_batches(make):
    plain, before, after = make(), make(), make()
    for number in range(3):
        before.reset()
        assert numbers(plain) == numbers(before) == numbers(after) == epoch(number)
        assert plain.epoch == number
        after.reset()
        after.reset()


def test_next_continues_and_a_loop_after_a_break_is_a_new_epoch(make):
    it = make()
    for _ in it:
        break
    assert threads_left() == 0
    assert numbers([next(it), next(it)]) == epoch(0)[1:3]
    assert (len(it), it.remaining) == (6, 3)
    assert numbers(it) == epoch(1)
    with pytest.raises(StopIteration):
        next(it)


def test_one_loop_can_be_taken_in_pieces(make):
    loop = iter(make())
    assert numbers([next(loop)]) + numbers(loop) == epoch(0)


def test_peek_changes_nothing(make):
    it = make()
    state = it.state_dict()
    it.peek().data[0][:] = -1
    assert it.state_dict() == state
    for batch, expected in zip(it, epoch(0), strict=True):
        assert batch.data[0].tolist() == expected
        if it.remaining:
            assert it.peek().index.tolist() == epoch(0)[-it.remaining]


def test_a_sharded_shuffle_will_not_guess_after_a_break(make):
    it = make(num_parts=2, part_index=1)
    next(it)
    with pytest.raises(RuntimeError, match="set_epoch"):
        iter(it)
    it.reset()
    for _ in range(len(it)):
        next(it)
    assert len(list(it)) == 3
    assert it.epoch == 2


def test_set_epoch_goes_to_the_start_or_the_restored_position(make):
    it = make()
    it.set_epoch(3)
    next(it)
    it.set_epoch(3)
    assert numbers([next(it), next(it)]) == epoch(3)[:2]
    state = it.state_dict()
    kept = copy.deepcopy(state)

    resumed = make()
    resumed.load_state_dict(state)
    assert resumed.epoch == 3
    resumed.set_epoch(3)
    resumed.reset()
    assert numbers(resumed) == epoch(3)[2:]
    resumed.set_epoch(3)
    assert numbers(resumed) == epoch(3)
    resumed.set_epoch(1)
    assert numbers(resumed) == epoch(1)
    assert state == kept


def test_an_iterator_pickles_in_mid_epoch(make):
    it = make(num_threads=2)
    next(it)
    twin = pickle.loads(pickle.dumps(it))
    for each in (it, twin):
        assert numbers(next(each) for _ in range(5)) == epoch(0)[1:]
        assert numbers(each) == epoch(1)


def test_the_getters_give_the_same_batches(make):
    it, seen = make(last_batch_handle="pad"), []
    while it.iter_next():
        assert it.getlabel() == [] and it.getdata()[0].tolist() == it.getindex().tolist()
        seen.append(it.getindex()[: 4 - it.getpad()].tolist())
    assert seen == epoch(0)


def test_repr_says_where_it_is(make):
    assert "Numbers: 22 samples, batch_size=4, shuffle=True; epoch 0, at batch 0 of 6" in repr(
        make()
    )


@pytest.mark.parametrize("wrapper", ["map", "prefetching"])
def test_wrapping_anew_for_each_loop_still_moves_on(wrapper):
    it = Numbers(22, 4, shuffle=True)
    assert [numbers(WRAPPERS[wrapper](it)) for _ in range(3)] == [epoch(0), epoch(1), epoch(2)]


def test_looking_at_a_finished_epoch_does_not_skip_the_next(make):
    it = make().map(lambda batch: DataBatch(batch.data[0].astype("f4")[:, None]))
    list(it)
    with pytest.raises(StopIteration):
        it.peek()
    assert it.provide_data == [DataDesc("data", (4, 1), "f4")]
    assert numbers(it) == epoch(1)


def test_a_loop_inside_a_loop_is_an_error(make):
    it = make()
    with pytest.raises(RuntimeError, match="another loop"):
        for _ in it:
            next(iter(it))
    with pytest.raises(RuntimeError, match="another loop"):
        for _ in it:
            it.set_epoch(0)
            list(it)
    with pytest.raises(RuntimeError, match="another loop"):
        list(zip(it, it, strict=True))


@pytest.mark.parametrize("use", [list, next])
def test_a_loop_that_waited_while_another_ran_is_a_whole_epoch(make, use):
    it = make()
    waiting = iter(it)
    use(iter(it))
    assert numbers(waiting) == epoch(1)


def test_a_batch_whose_map_fails_stays_the_next(make):
    with make() as it:
        next(it)
        state = it.state_dict()
        with pytest.raises(TypeError, match="returned None"):
            next(it.map(lambda batch: None))
        assert it.state_dict() == state
        assert numbers([next(it)]) == epoch(0)[1:2]


def test_a_shallow_copy_has_a_position_of_its_own():
    it = Numbers(22, 4, shuffle=True)
    assert numbers(copy.copy(it)) == numbers(it) == epoch(0)
