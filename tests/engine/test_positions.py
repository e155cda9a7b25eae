"""Positions that are easy to get wrong: ends of epochs, failures, copies and other samples."""

import copy
import json
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import numpy as np
import pytest

import ndload
from ndload import BucketIter, DataBatch, NDArrayIter, PackedIter, PrefetchingIter, ResizeIter
from tests.engine.helpers import Numbers, numbers, real
from tests.engine.test_epochs import WRAPPERS, epoch


@pytest.fixture(params=WRAPPERS)
def wrap(request):
    return WRAPPERS[request.param]


@pytest.fixture
def make(wrap):
    return lambda **options: wrap(Numbers(22, 4, shuffle=True, **options))


def resumed(make, it):
    state = json.loads(json.dumps(it.state_dict()))
    twin = make()
    twin.load_state_dict(state)
    assert twin.state_dict() == state
    return twin


def test_a_load_pads_for_its_own_buckets_whoever_chose_the_samples():
    short = BucketIter([[1]] * 4, batch_size=2)
    long = BucketIter([[1, 2, 3]] * 4, batch_size=2)
    assert long.load(next(short).index, 0)["data"].tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize("threads", [0, 3])
def test_filler_stays_filler_when_a_subclass_passes_on_a_copy(threads):
    class Copying(PackedIter):
        def load(self, index, seed):
            return super().load(index.copy(), seed + 1)

    arguments = [[1, 2, 3]] * 5, 3, 4
    options = {"last_batch_handle": "pad", "num_threads": threads}
    *_, last = Copying(*arguments, **options)
    assert last.label[0].tolist() == [[2, 3, -100]] + [[-100] * 3] * 3


def test_a_mask_is_no_index():
    with pytest.raises(TypeError, match="vector of sample numbers"):
        NDArrayIter(np.arange(4)).load(np.array([True, False, True, True]), 0)


def test_a_wrapper_hides_no_error_and_forwards_no_move():
    class Jumping(Numbers):
        def jump(self):
            self.set_epoch(5)

    with pytest.raises(AttributeError, match="typo"):
        _ = Numbers(8, 2).map(lambda batch: batch.typo).provide_data
    with PrefetchingIter(Jumping(22, 4, shuffle=True)) as it:
        with pytest.raises(AttributeError, match="no method 'jump'"):
            it.jump()
        list(it), next(iter(it))
        it.hard_reset()
        assert numbers(it) == epoch(0)


def test_zipped_iterators_pair_up_after_a_checkpoint(make):
    a, b = make(), make()
    inside = [(resumed(make, a), resumed(make, b)) for _ in zip(a, b, strict=False)][-1]
    assert list(zip(*inside, strict=False)) == []
    for pair in (inside, (resumed(make, a), resumed(make, b)), (a, b)):
        for number in (1, 2):
            first, second = zip(*zip(*pair, strict=False), strict=True)
            assert numbers(first) == numbers(second) == epoch(number)


def test_a_checkpoint_after_the_last_next_changes_nothing(make):
    it = make()
    for _ in range(len(it)):
        next(it)
    assert numbers(resumed(make, it)) == epoch(1)
    twin = resumed(make, it)
    assert (twin.epoch, next(twin, None), numbers(twin)) == (0, None, epoch(1))


def test_a_loop_left_at_its_last_batch_is_not_repeated(make):
    it = make()
    list(islice(it, len(it)))
    assert (resumed(make, it).epoch, numbers(resumed(make, it))) == (1, epoch(1))
    twin = resumed(make, it)
    twin.set_epoch(0)  # The script keeps a count of its own.
    assert (numbers(twin), numbers(twin)) == ([], epoch(1))


@pytest.mark.parametrize("taken", [0, 2])
@pytest.mark.parametrize("before_the_loop", [iter, lambda it: it.reset()])
def test_a_look_after_a_resume_loses_nothing(make, taken, before_the_loop):
    it = make()
    it.set_epoch(3)
    list(islice(it, taken))
    twin = resumed(make, it)
    assert numbers([next(iter(twin)), next(iter(twin))]) == [epoch(3)[taken]] * 2
    before_the_loop(twin)
    assert (numbers(twin), numbers(twin)) == (epoch(3)[taken:], epoch(4))


class WithItsOwnState(Numbers):
    def state_dict(self):
        return {"position": super().state_dict()}

    def load_state_dict(self, state):
        super().load_state_dict(state["position"])


@pytest.mark.parametrize("look", [lambda it: next(iter(it)), lambda it: it.set_epoch(0)])
@pytest.mark.parametrize("outer", [lambda it: it, lambda it: it.map(copy.copy), PrefetchingIter])
def test_a_subclass_that_wraps_the_state_goes_back_to_it(outer, look):
    make = partial(WithItsOwnState, 22, 4, shuffle=True)
    it = make()
    next(it)
    for twin in outer(resumed(make, it)), resumed(lambda: outer(make()), it):
        look(twin)
        assert numbers(twin) == epoch(0)[1:]


def test_a_look_on_one_rank_after_a_resume_keeps_the_ranks_together(make):
    makers = [partial(make, num_parts=2, part_index=rank) for rank in range(2)]
    before = [maker() for maker in makers]
    seen = real(map(next, before))
    ranks = list(map(resumed, makers, before))
    next(iter(ranks[0]))
    assert sorted(seen + real(ranks[0]) + real(ranks[1])) == list(range(22))


def test_loops_that_train_on_part_of_an_epoch_move_on_after_a_resume(make):
    it = make()
    next(it)
    twin = resumed(make, it)
    assert [numbers(islice(twin, 2)) for _ in range(2)] == [epoch(0)[1:3], epoch(1)[:2]]
    twin = resumed(make, it)
    assert numbers(next(iter(twin)) for _ in range(6))[4:] == [epoch(1)[0], epoch(2)[0]]


@pytest.mark.parametrize("count", [1, 2])
def test_prefetching_keeps_what_was_restored_before_it_was_made(count):
    it = Numbers(22, 4, shuffle=True)
    next(it)
    for look in (lambda it: next(iter(it)), lambda it: it.set_epoch(0)):
        inners = [resumed(lambda: Numbers(22, 4, shuffle=True), it) for _ in range(count)]
        wrapper = PrefetchingIter(inners)
        look(wrapper)
        assert numbers(wrapper) == epoch(0)[1:]


def test_the_advice_for_an_unfinished_epoch_keeps_the_ranks_together(make):
    ranks = [make(num_parts=2, part_index=rank) for rank in range(2)]
    next(ranks[0])
    with pytest.raises(RuntimeError, match="set_epoch") as caught:
        iter(ranks[0])
    assert "reset" not in str(caught.value)
    for it in ranks:
        it.set_epoch(0)
    assert sorted(real(ranks[0]) + real(ranks[1])) == list(range(22))


def test_a_loop_after_a_failed_load_begins_with_that_batch(wrap):
    class Flaky(Numbers):
        broken = True

        def load(self, index, seed):
            if Flaky.broken and index.tolist() == epoch(0)[2]:
                raise OSError
            return super().load(index, seed)

    it = wrap(Flaky(22, 4, shuffle=True))
    with pytest.raises(OSError):
        list(it)
    Flaky.broken = False
    assert (numbers(it), numbers(it)) == (epoch(0)[2:], epoch(1))


def test_a_state_is_refused_where_its_numbers_mean_other_samples():
    graph = ndload.Graph.from_edges(np.arange(8), np.arange(1, 9), num_nodes=20)
    ids = np.arange(8)

    def nodes(ids, fanouts=(2,)):
        return ndload.NeighborIter(graph, ids, fanouts, 2)

    def pairs(dst):
        return ndload.LinkIter(graph, ids, dst, [2], 2)

    kinds = [
        nodes(ids),
        nodes(ids[::-1]),
        pairs(ids + 1),
        pairs(ids + 2),
        NDArrayIter(ids, None, 2),
    ]
    for saved in kinds:
        for other in kinds:
            if other is not saved:
                with pytest.raises(ValueError, match="saved with samples="):
                    other.load_state_dict(saved.state_dict())
    next(kinds[0])
    deeper = nodes(ids, (3, 3))
    deeper.load_state_dict(kinds[0].state_dict())
    assert real(deeper) == list(range(2, 8))


def test_resizing_repeats_nothing_after_a_resume_on_other_ranks():
    def ranks(parts):
        inners = [Numbers(400, 2, num_parts=parts, part_index=r) for r in range(parts)]
        return [ResizeIter(inner, 5, reset_internal=False) for inner in inners]

    before, after = ranks(4), ranks(1)[0]
    seen = [sample for it in before for _ in range(2) for sample in real(it)]
    after.load_state_dict(before[0].state_dict())
    seen += real(islice(after, 2))
    after.set_epoch(3)
    next(after)
    after.set_epoch(3)
    assert sorted(seen) == list(range(84))
    assert real(after) == list(range(90, 100))


@pytest.mark.parametrize("outer", [False, True])
@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("between", [lambda it: it, PrefetchingIter])
def test_nested_resizing_is_the_same_however_an_epoch_is_reached(outer, inner, between):
    def make():
        return ResizeIter(between(ResizeIter(Numbers(11, 2, shuffle=True), 4, inner)), 7, outer)

    it, jumping = make(), make()
    epochs = [numbers(it) for _ in range(5)]
    for number in (4, 2, 3, 0):
        jumping.set_epoch(number)
        assert numbers(jumping) == epochs[number]


def test_a_copy_of_a_wrapper_has_a_position_of_its_own(make):
    it = make()
    next(it)
    twin = copy.copy(it)
    for each in (twin, it):
        assert numbers(next(each) for _ in range(5)) == epoch(0)[1:]
        each.close()


def test_iterators_in_different_orders_cannot_be_joined():
    with pytest.raises(ValueError, match="different samples in batch 0"):
        list(PrefetchingIter([Numbers(8, 4, shuffle=True), Numbers(8, 4, shuffle=True, seed=1)]))


def test_threads_that_share_an_iterator_get_each_sample_once(wrap):
    it = wrap(NDArrayIter(np.zeros((4000, 4096), np.uint8), batch_size=20))
    with ThreadPoolExecutor(4) as pool:
        shares = pool.map(lambda _: real(iter(lambda: next(it, None), None)), range(4))
    assert sorted(sample for share in shares for sample in share) == list(range(4000))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_another_thread_is_at_work_does_not_hang():
    inside, release = threading.Event(), threading.Event()
    parent = os.getpid()

    def wait(result):
        if os.getpid() == parent:
            inside.set()
            release.wait()
        return result

    class Waiting(Numbers):
        def load(self, index, seed):
            return wait(DataBatch(index))

    shared = Waiting(4, 2)
    for work in (lambda: Numbers(2, 1, lengths=lambda: wait([1, 2])), shared.next):
        inside.clear(), release.clear()
        thread = threading.Thread(target=work)
        thread.start()
        inside.wait()
        if (child := os.fork()) == 0:
            signal.alarm(20)
            work()
            os._exit(0)
        release.set()
        thread.join()
        assert os.waitpid(child, 0)[1] == 0


def test_a_kept_batch_holds_no_other():
    it = NDArrayIter(np.zeros((200_000, 32), np.float32), batch_size=10, shuffle=True)
    tracemalloc.start()
    try:
        kept = list(islice(it, 0, None, 100))
        it.close()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 8 * sum(batch["data"].nbytes for batch in kept)


def test_the_getters_show_a_loops_batch(make):
    it = make()
    for batch in it:
        assert it.getdata() is batch.data and it.getindex() is batch.index


def test_discarding_whole_buckets_in_every_epoch_is_an_error():
    lengths = np.random.default_rng(0).lognormal(3, 0.7, 20_000).astype(int)
    options = {"last_batch_handle": "discard", "num_parts": 64, "part_index": 0}
    with pytest.raises(ValueError, match="would never be served"):
        Numbers(20_000, 32, lengths=lengths, buckets=10, **options)
    assert len(Numbers(20_000, 32, lengths=lengths, **options)) > 0


def test_only_an_iterator_with_lengths_reports_buckets():
    assert not hasattr(NDArrayIter([1]), "plot") and "summary" not in dir(NDArrayIter)
    assert Numbers(2, 1, lengths=[3, 5], buckets=2).buckets == [3, 5]
