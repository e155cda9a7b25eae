"""Public docstrings name every parameter, and their examples run."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import ndload

SOURCE = Path(ndload.__file__).parent
WITH_FRAMEWORKS = ("hf", "pyg", "torch")
SHARED_OPTIONS = {"shuffle", "seed", "last_batch_handle", "num_parts", "part_index", "on_error"}
VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


def modules_with_examples(with_frameworks):
    paths = [path for path in sorted(SOURCE.rglob("*.py")) if ">>>" in path.read_text("utf-8")]
    names = [path.relative_to(SOURCE).with_suffix("").parts for path in paths]
    return [
        ".".join(["ndload", *parts]).removesuffix(".__init__")
        for parts in names
        if (parts[0] in WITH_FRAMEWORKS) == with_frameworks
    ]


def run_examples(name):
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted and not result.failed


def undescribed(module):
    """Return the parameters of a module's public functions and classes that no docstring names."""
    missing = []
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isfunction(value) or inspect.isfunction(vars(value).get("__init__")):
            parameters = inspect.signature(value).parameters.values()
            named = [each.name for each in parameters if each.kind not in VARIADIC]
            text = inspect.getdoc(value)
            missing += [f"{name}({each})" for each in named if not re.search(rf"\b{each}: ", text)]
    return missing


@pytest.mark.parametrize("name", modules_with_examples(with_frameworks=False))
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(name)


@pytest.mark.parametrize("module", [ndload, ndload.contrib, ndload.recordio, ndload.testing])
def test_every_parameter_is_described(module):
    assert undescribed(module) == []


def test_the_shared_options_are_keywords_of_every_iterator():
    values = [getattr(ndload, name) for name in ndload.__all__]
    kinds = [each for each in values if inspect.isclass(each)]
    iterators = [kind for kind in kinds if issubclass(kind, ndload.IndexedIter)]
    assert len(iterators) > 10
    for kind in iterators:
        assert SHARED_OPTIONS | {"num_threads"} <= set(inspect.signature(kind).parameters), kind
