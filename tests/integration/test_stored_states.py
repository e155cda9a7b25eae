"""States that the loaders of version 0.1.0 saved still mean the same."""

import pytest

from tests.stored import cases


@pytest.mark.parametrize("name", cases.FRAMEWORK_ITERATORS)
def test_a_state_resumes_with_the_same_batches(name):
    cases.check_states(name)
