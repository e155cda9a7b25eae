import pytest

from tests.integration.launchers import commands
from tests.test_docs import PAGES, code_of, name, needs_a_framework, run_page


@pytest.mark.parametrize("page", list(filter(needs_a_framework, PAGES)), ids=name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    if "torchrun " not in code_of(page):
        run_page(page, tmp_path)
        return
    # As a reader types it, torchrun listens on every interface.
    if not commands.has_own_network():
        pytest.skip("needs Linux's unshare and ip")
    for variable, value in commands.ENVIRONMENT.items():
        monkeypatch.setenv(variable, value)
    run_page(page, tmp_path, commands.OWN_NETWORK)
