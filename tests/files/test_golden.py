"""Files that MXNet wrote, and third parties' checkpoints."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import ndload

GOLDEN = Path(__file__).parent.parent / "golden"
MANIFEST = {
    name: entry
    for name, entry in json.loads((GOLDEN / "manifest.json").read_text("utf-8")).items()
    if "arrays" in entry
}
READERS = {
    "path": ndload.load,
    "mapped": lambda path: ndload.load(path, mmap=True),
    "buffer": lambda path: ndload.load_frombuffer(path.read_bytes()),
    "views": lambda path: ndload.load_frombuffer(
        memoryview(b"x" + path.read_bytes())[1:], copy=False
    ),
}
TYPES = {"default": np.ndarray, "csr": scipy.sparse.csr_array, "row_sparse": ndload.RowSparse}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", MANIFEST)
def test_values(name, reader):
    entry = MANIFEST[name]
    loaded = READERS[reader](GOLDEN / name)
    assert type(loaded) is (dict if entry["named"] else list)
    if entry["named"]:
        assert list(loaded) == [array["name"] for array in entry["arrays"]]
        loaded = loaded.values()
    expected = np.load(GOLDEN / f"{name}.expected.npz")
    for i, (value, array) in enumerate(zip(loaded, entry["arrays"], strict=True)):
        if array["stype"] == "none":
            assert value is None
            continue
        assert isinstance(value, TYPES[array["stype"]])
        assert list(value.shape) == array["shape"]
        if array["stype"] != "default":
            for part in "data", "indices", "indptr":
                if f"a{i}_{part}" in expected:
                    np.testing.assert_array_equal(getattr(value, part), expected[f"a{i}_{part}"])
            value = value.toarray().astype(array["dtype"])
        assert value.dtype.name == array["dtype"]
        assert value.flags.aligned or reader == "mapped"
        assert hashlib.sha256(value.tobytes()).hexdigest() == array["sha256"]


@pytest.mark.parametrize("name", MANIFEST)
def test_inspect(name):
    found = [
        (i.name, i.stype, None if i.dtype is None else i.dtype.name, i.shape)
        for i in ndload.inspect(GOLDEN / name)
    ]
    assert found == [
        (a["name"], a["stype"], a["dtype"], None if a["shape"] is None else tuple(a["shape"]))
        for a in MANIFEST[name]["arrays"]
    ]


@pytest.mark.parametrize(
    "name",
    [name for name, entry in MANIFEST.items() if entry["format"] == "V2" and "pinned" not in name]
    + ["ndarray/v3.nd"],
)
def test_saves_the_bytes_that_mxnet_wrote(name):
    assert ndload.save_tobuffer(ndload.load(GOLDEN / name)) == (GOLDEN / name).read_bytes()


@pytest.mark.parametrize("name", MANIFEST)
def test_every_prefix_is_refused(name):
    data = (GOLDEN / name).read_bytes()
    for size in range(len(data)):
        with pytest.raises(ndload.FormatError, match=r"^<buffer>: .*offset \d+: "):
            ndload.load_frombuffer(data[:size])


def test_load_params():
    args, auxes = ndload.load_params(GOLDEN / "ndarray" / "module", 3)
    names = [array["name"] for array in MANIFEST["ndarray/module-0003.params"]["arrays"]]
    assert [f"arg:{name}" for name in args] + [f"aux:{name}" for name in auxes] == names
    assert args and auxes


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("mtcnn_det1-0001.params", "d1acab445930a36173db73ae576f3e00"),
        ("legacy_ndarray.v0", "7ccca06d1eb34a44f3b1595a907569d8"),
        ("mnist_mlp_v1.params", "0f673fd08aec633b5c0cbd37c4b08c83"),
        ("cifar_resnet20_v1-0000.params", "17bbcb63bdbd53372f84abf6326fd9d0"),
        ("sockeye_2.1.params", "3025532359e18d1afd8672f7dd3e26ec"),
        ("sockeye_2.4_npz.params", "691d2bd32cd83f9fc54f7053ac2f3aa8"),
    ],
)
def test_real_checkpoints(real_data, name, digest):
    loaded = ndload.load(real_data / "params" / name)
    items = sorted(loaded.items()) if isinstance(loaded, dict) else [("", a) for a in loaded]
    content = b"".join(key.encode() + array.tobytes() for key, array in items)
    assert hashlib.sha256(content).hexdigest().startswith(digest)
