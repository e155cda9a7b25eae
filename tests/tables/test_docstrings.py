import doctest

import pytest

from ndload.graph import edge_list
from ndload.tables import csv_iter, libsvm_iter, mnist_iter


@pytest.mark.parametrize("module", [csv_iter, libsvm_iter, mnist_iter, edge_list])
def test_the_text_readers_examples(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
