"""A short, seeded run of every target on the ordinary build."""

from itertools import islice

import pytest

from tests.fuzz.engine import TARGETS, trials


@pytest.mark.parametrize("name", TARGETS)
def test_mutations_are_parsed_or_refused(name, tmp_path):
    outcomes = set(islice(trials(name, 0, tmp_path / "input"), 1000))
    assert outcomes == {True, False}
