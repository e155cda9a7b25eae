import pytest

from tests.test_docs import PAGES, name, needs_a_framework, run_page


@pytest.mark.parametrize("page", list(filter(needs_a_framework, PAGES)), ids=name)
def test_the_code_runs(page, tmp_path):
    run_page(page, tmp_path)
