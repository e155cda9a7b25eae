"""The examples in the docstrings of the graph classes and operators run as shown."""

import doctest

import pytest

from ndload import contrib
from ndload.graph import base, graph, hetero, subgraph


@pytest.mark.parametrize("module", [base, graph, hetero, subgraph, contrib])
def test_the_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
