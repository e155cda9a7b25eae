"""The tar_shards example, and ImageIter beside torchvision.

Some need timm or torchvision, whose wheels do not import beside every build of PyTorch.
"""

import importlib
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ndload
from benchmarks.images import photograph
from ndload.testing import check_iterator


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "examples")
        yield importlib.import_module("tar_shards")


@pytest.fixture(scope="module")
def data(example, tmp_path_factory):
    return ndload.open_dataset(example.write_shards(tmp_path_factory.mktemp("shards")))


@pytest.fixture(params=[False, True], ids=["plain", "timm"])
def with_timm(request):
    if request.param:
        pytest.importorskip("timm")
    return request.param


def test_the_example_learns(example, with_timm):
    options = ["--timm"] if with_timm else []
    printed = subprocess.check_output([sys.executable, example.__file__, *options], text=True)
    assert float(printed.split()[-1]) > 0.9


def test_the_examples_iterator_keeps_the_promises(example, data, with_timm):
    some = data.select(slice(0, None, 4))

    def make(**options):
        if with_timm:  # Threads would share the global generators that timm draws from.
            options |= {"transform": example.rand_augment(), "num_threads": 0}
        return example.training_batches(some, **options)

    check_iterator(make)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(375, 500), (333, 251), (100, 127)])
def test_evaluation_matches_torchvision(size, interpolation):
    transforms = pytest.importorskip("torchvision.transforms")
    Image.fromarray(photograph(np.random.default_rng(0), *size)).save(file := io.BytesIO(), "JPEG")
    resize = transforms.Resize(256, transforms.InterpolationMode(interpolation))
    steps = [resize, transforms.CenterCrop(224), transforms.ToTensor()]
    theirs = transforms.Compose([*steps, transforms.Normalize(0.45, 0.25)])(Image.open(file))
    it = ndload.ImageIter(
        [file.getvalue()], resize=256, interpolation=interpolation, mean=0.45, std=0.25
    )
    shades = np.abs(next(it)["data"][0] - theirs.numpy()) * 0.25 * 255
    assert shades.mean() < 0.3 and shades.max() < 3.5
