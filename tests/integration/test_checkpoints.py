import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import torch

import ndload
from examples import load_checkpoint

GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


def check_against_numpy(buffer):
    weights = ndload.load_frombuffer(buffer)
    names = sorted(weights)
    x = expected = np.random.default_rng(0).random((5, 784), np.float32)
    for i, (bias, weight) in enumerate(zip(names[::2], names[1::2], strict=True)):
        expected = (np.maximum(expected, 0) if i else x) @ weights[weight].T + weights[bias]
    found = load_checkpoint.build_model(buffer)(torch.from_numpy(x)).detach()
    assert found.shape == (5, 10)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_generated_checkpoint():
    check_against_numpy(load_checkpoint.make_checkpoint())
    assert b"blank image" in subprocess.check_output([sys.executable, load_checkpoint.__file__])


def test_a_real_checkpoint(real_data):
    check_against_numpy((real_data / "params" / "mnist_mlp_v1.params").read_bytes())


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_tensors_save_as_arrays_do(dtype):
    expected = ndload.save_tobuffer(GRID.astype(dtype).T)
    tensor = torch.tensor(GRID, dtype=getattr(torch, dtype), requires_grad=True)
    assert ndload.save_tobuffer(tensor.T) == expected
    assert ndload.save_tobuffer(jnp.asarray(GRID, dtype).T) == expected


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors_save_as_csr():
    expected = ndload.save_tobuffer(scipy.sparse.csr_array(GRID))
    assert ndload.save_tobuffer(torch.tensor(GRID).to_sparse()) == expected
    assert ndload.save_tobuffer(torch.tensor(GRID).to_sparse_csr()) == expected


def test_a_state_dict_round_trips():
    layer = torch.nn.BatchNorm1d(3)
    layer(torch.tensor(GRID))
    loaded = ndload.load_frombuffer(ndload.save_tobuffer(layer.state_dict()))
    torch.testing.assert_close(
        {k: torch.from_numpy(v) for k, v in loaded.items()}, layer.state_dict()
    )


@pytest.mark.parametrize("zipped", [False, True])
def test_a_pytorch_checkpoint_is_called_what_it_is(tmp_path, zipped):
    torch.save({"a": torch.ones(2)}, tmp_path / "a.params", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ndload.FormatError, match="PyTorch checkpoint"):
        ndload.load(tmp_path / "a.params")
