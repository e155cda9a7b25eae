"""Random uses of every iterator, in random stacks of wrappers, against the rules in model.py."""

import copy
import json
import pickle
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from ndload import PrefetchingIter, ResizeIter
from tests.engine.helpers import Numbers
from tests.engine.kinds import KINDS
from tests.engine.model import Base, Mixed, Resized, key

MENDED = set()


class Broken(OSError):
    pass


def flaky(batch):
    """A sixth of all batches fail, until the test has seen that and mended them."""
    if sum(key(batch)[0]) % 6 == 0 and key(batch)[0] not in MENDED:
        raise Broken(key(batch)[0])
    return batch


class FlakyNumbers(Numbers):
    def load(self, index, seed):
        flaky(index.tolist())
        return super().load(index, seed)


resizes = st.tuples(st.integers(1, 6), st.booleans())
stacks = st.lists(st.sampled_from(["map", "prefetch"]) | resizes, max_size=3)
ranks = st.sampled_from([(1, 0), (2, 0), (2, 1), (3, 2)])


class Uses(RuleBasedStateMachine):
    kind = None
    it = None

    @initialize(stack=stacks, place=ranks, threads=st.sampled_from([None, 0, 2]))
    def start(self, stack, place, threads):
        MENDED.clear()
        self.stack, self.threads = stack, threads
        self.it = self.build(*place)
        self.model = (Mixed if self.kind == "mixture" else Base)(KINDS[self.kind], *place)
        for layer in stack:
            if isinstance(layer, tuple):
                self.model = Resized(self.model, *layer)
        self.arrive(None)
        self.looks_left = 0

    def build(self, parts, rank):
        self.place = parts, rank
        options = {"num_parts": parts, "part_index": rank, "num_threads": self.threads}
        it = KINDS[self.kind](**options)
        if self.kind == "own":
            it = FlakyNumbers(it.num_samples, it.batch_size, shuffle=True, **options)
        for layer in self.stack:
            if layer == "map":
                it = it.map(flaky)
            else:
                it = PrefetchingIter(it) if layer == "prefetch" else ResizeIter(it, *layer)
        return it

    def arrive(self, restored):
        self.taken = self.ran_out = self.left_loop = False
        self.restored = restored

    def was_looked_at(self):
        """Whether one batch has been taken since a state was loaded, and more are to come."""
        if self.restored is None or not self.looks_left or not self.model.remaining:
            return False
        now = self.model.epoch, self.model.remaining + 1
        return now == (self.loaded.epoch, self.loaded.remaining)

    def begin_loop(self):
        if self.taken and self.was_looked_at():
            self.model, self.looks_left = self.loaded.fork(), self.looks_left - 1
            self.arrive(self.restored)
        elif self.taken:
            self.model.next_epoch()
            self.arrive(None)

    def note_load(self, restored):
        self.arrive(restored)
        self.loaded, self.looks_left = self.model.fork(), 3

    def run_out(self):
        self.taken = self.ran_out = True
        self.restored = None

    def teardown(self):
        if self.it is not None:
            self.it.close()

    def mending(self, call):
        for _ in range(9):
            try:
                return call()
            except Broken as error:
                MENDED.add(error.args[0])
        raise AssertionError("a mended batch goes on failing")

    def expect(self, batch):
        assert key(batch) == self.model.take()
        self.taken, self.left_loop = True, False

    @rule()
    def take(self):
        batch = self.mending(lambda: next(self.it, None))
        if self.model.remaining:
            self.expect(batch)
        else:
            assert batch is None
            self.run_out()

    @rule()
    def peek(self):
        if self.model.remaining:
            assert key(self.mending(self.it.peek)) == self.model.fork().take()
        else:
            with pytest.raises(StopIteration):
                self.it.peek()

    @rule(most=st.sampled_from([1, 2, "all", "run out"]), save=st.none() | ranks)
    def loop(self, most, save):
        """A `for` loop that may be left, and be saved in its last round. A failure restarts it."""
        if self.taken and self.model.remaining and self.place[0] > 1 and not self.was_looked_at():
            with pytest.raises(RuntimeError, match="set_epoch"):
                iter(self.it)
            return
        self.begin_loop()
        count = self.model.remaining
        if isinstance(most, int):
            count = min(most, count)
        runs_out, states = most == "run out" or not count, []

        def run():
            for batch in self.it:
                self.expect(batch)
                states.append(self.it.state_dict())
                if len(states) == count and not runs_out:
                    break

        self.mending(run)
        assert len(states) == count
        self.left_loop = True
        if runs_out:
            self.run_out()
        if save and states:
            self.resume(states[-1], save)
            self.note_load(self.model.fork())

    @rule()
    def reset(self):
        self.it.reset()
        self.begin_loop()

    @rule(change=st.integers(-2, 2))
    def set_epoch(self, change):
        epoch = max(self.model.epoch + change, 0)
        self.it.set_epoch(epoch)
        if self.restored is not None and self.restored.epoch == epoch:
            self.model = self.restored.fork()
        else:
            self.model.seek(epoch)
        self.arrive(self.restored)

    def resume(self, state, place):
        self.it.close()
        self.it = self.build(*place)
        self.it.load_state_dict(json.loads(json.dumps(state)))
        self.model.resume_on(*place)

    @precondition(lambda self: self.taken)
    @rule(place=ranks)
    def save_and_load(self, place):
        """Outside a loop. An epoch that has ended stays ended, and any other goes on."""
        if self.ran_out:
            self.model.next_epoch()
        self.resume(self.it.state_dict(), place)
        at_end, restored = not self.model.remaining, self.model.fork()
        if at_end and self.left_loop:
            self.model.next_epoch()
            self.note_load(restored)
        else:
            self.note_load(restored)
            self.taken = at_end

    @rule(
        how=st.sampled_from([copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
    )
    def carry_on_with_a_copy(self, how):
        with self.it as original:
            self.it = how(original)
            with suppress(Broken):
                next(original, None)
            original.set_epoch(9)

    @invariant()
    def the_position_is_the_models(self):
        assert (self.it.epoch, self.it.remaining) == (self.model.epoch, self.model.remaining)


@pytest.mark.usefixtures("small_files")
@pytest.mark.parametrize("kind", KINDS)
def test_any_sequence_of_uses_follows_the_rules(kind, repeats):
    examples = repeats(100, 3000) if kind == "own" else repeats(8, 200)
    run_state_machine_as_test(
        type("Uses", (Uses,), {"kind": kind}),
        settings=settings(
            max_examples=examples,
            stateful_step_count=25,
            derandomize=True,
            database=None,
            phases=[Phase.generate],  # Shrinking takes minutes. Allow it to study a failure.
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
