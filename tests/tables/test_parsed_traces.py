"""CSVIter, LibSVMIter and MNISTIter against what MXNet did, and against the promises."""

import gzip
import json
import pickle

import pytest
import scipy.sparse

import ndload
from ndload.testing import check_iterator

ITERATORS = {"csv": "CSVIter", "libsvm": "LibSVMIter", "mnist": "MNISTIter"}
PATHS = {"data_csv", "label_csv", "data_libsvm", "label_libsvm", "image", "label"}
CASES = [("csv", 0), ("csv", 1), ("csv", 2), ("csv", 3), ("libsvm", 0), ("libsvm", 1)]
CASES += [("mnist", 0), ("mnist", 1)]


@pytest.fixture(params=CASES, ids=str)
def case(request, golden):
    kind, number = request.param
    case = json.loads((golden / "traces" / f"{kind}_iter.json").read_text())[number]
    arguments = {k: golden / v if k in PATHS else v for k, v in case["args"].items()}
    case["make"] = lambda **more: getattr(ndload, ITERATORS[kind])(**arguments | more)
    # MXNet's defaults for the last batch.
    case["mxnet"] = {"last_batch_handle": "discard"} if kind == "mnist" else {"round_batch": True}
    if "round_batch" in arguments:
        case["mxnet"] = {}
    case["paths"] = {key: arguments[key] for key in PATHS & arguments.keys()}
    return case


def as_traced(array):
    if not scipy.sparse.issparse(array):
        return array.tolist()
    parts = {name: getattr(array, name).tolist() for name in ("indptr", "indices", "data")}
    return {"shape": list(array.shape), "dtype": array.dtype.name} | parts


def epoch(batches):
    return [[as_traced(array) for array in batch.data + batch.label] for batch in batches]


def test_every_epoch_is_mxnets_first(case):
    """MXNet starts later epochs after the rows that filled the last batch, and so loses them."""
    it = case["make"](**case["mxnet"])
    for side in ("provide_data", "provide_label"):
        found = [(desc.name, list(desc.shape), desc.dtype) for desc in getattr(it, side)]
        assert found == [(desc["name"], desc["shape"], desc["dtype"]) for desc in case[side]]
    expected = case["epochs"][0]
    for _ in range(3):
        it.reset()
        batches = list(it)
        assert epoch(batches) == [batch["data"] + batch["label"] for batch in expected]
        pads = [batch["pad"] if case["mxnet"] else 0 for batch in expected]
        assert [batch.pad for batch in batches] == pads


def test_promises(case):
    check_iterator(lambda **options: case["make"](**options))


def test_iter_next_ends(case):
    it = case["make"](batch_size=2)
    assert [it.iter_next() for _ in range(4)] == [True, True, True, False]


def test_gzip_spill_and_pickle(case, tmp_path):
    for key, path in case["paths"].items():
        (tmp_path / key).write_bytes(gzip.compress(path.read_bytes()))
    it = case["make"](**{key: tmp_path / key for key in case["paths"]}, memory_limit=0)
    assert epoch(pickle.loads(pickle.dumps(it))) == epoch(it) == epoch(case["make"]())


def test_unknown_keywords_raise(case):
    case["make"](prefetch_buffer=4)
    with pytest.raises(TypeError, match="shufle"):
        case["make"](shufle=True)
