import importlib

import pytest

from tests.test_docstrings import modules_with_examples, run_examples, undescribed


@pytest.mark.parametrize("name", modules_with_examples(with_frameworks=True))
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(name)


@pytest.mark.parametrize("name", ["ndload.torch", "ndload.pyg", "ndload.hf"])
def test_every_parameter_is_described(name):
    assert undescribed(importlib.import_module(name)) == []
