import copy
import pickle

import numpy as np
import pytest

from ndload import DataBatch, DataDesc, Layout


def test_a_descriptor_unpacks_as_name_and_shape():
    desc = DataDesc("x", [2, np.int64(3)], "int32", Layout.TN)
    name, shape = desc
    assert (name, shape, desc[0], desc.dtype, desc.batch_axis) == ("x", (2, 3), "x", np.int32, 1)
    assert dict([desc]) == {"x": (2, 3)}
    assert repr(desc) == "DataDesc('x', (2, 3), int32, 'TN')"


@pytest.mark.parametrize(
    "change", [{"name": "y"}, {"shape": (2, None)}, {"dtype": np.int8}, {"layout": "NT"}]
)
def test_descriptors_compare_on_all_four_fields(change):
    desc = DataDesc("x", (2, 3), np.int32, "TN")
    changed = desc._replace(**change)
    assert changed != desc
    assert changed._replace(**{field: getattr(desc, field) for field in change}) == desc
    assert len({desc, changed, pickle.loads(pickle.dumps(desc)), copy.deepcopy(changed)}) == 2


def test_a_descriptor_is_immutable():
    with pytest.raises(AttributeError, match="cannot assign"):
        DataDesc("x", (2,)).dtype = np.int8


def test_layouts_are_checked():
    with pytest.raises(ValueError, match="one letter for each dimension"):
        DataDesc("x", (2, 3), layout="NCHW")
    with pytest.raises(ValueError, match="exactly one N"):
        DataDesc.get_batch_axis("CHW")
    assert [DataDesc.get_batch_axis(each) for each in (None, "NCHW", "TNC")] == [0, 0, 1]


def test_get_list_matches_types_by_name():
    shapes = [("a", (2,)), ("b", (3,))]
    assert DataDesc.get_list(shapes, None) == [DataDesc("a", (2,)), DataDesc("b", (3,))]
    typed = DataDesc.get_list(shapes, [("b", np.int8), ("a", "bfloat16")])
    assert [desc.dtype.name for desc in typed] == ["bfloat16", "int8"]


def test_a_batch_is_read_by_name_and_by_position():
    x, mask, y = np.zeros((3, 2)), np.ones(3, bool), np.arange(3)
    batch = DataBatch({"x": x, "mask": mask}, y, pad=1, weight=0.5)
    assert [id(array) for array in batch] == [id(x), id(mask), id(y)]
    assert batch["mask"] is mask and batch["softmax_label"] is y
    assert "x" in batch and "data" not in batch
    assert batch.valid.tolist() == [True, True, False]
    assert batch.weight == 0.5
    assert "DataDesc('mask', (3,), bool)" in repr(batch)
    with pytest.raises(KeyError, match="only"):
        batch["nothing"]


def test_a_batch_defaults_to_no_labels_and_no_filler():
    batch = DataBatch([np.zeros(2), np.zeros(2)])
    assert (batch.label, batch.pad, batch.index, batch.bucket_key) == ([], 0, None, None)
    assert [desc.name for desc in batch.provide_data] == ["_0_data", "_1_data"]


def test_a_batchs_descriptors_follow_its_arrays():
    batch = DataBatch([np.zeros((5, 2))], pad=1, provide_data=[DataDesc("x", (9, 9), layout="TN")])
    assert batch.provide_data == [DataDesc("x", (5, 2), np.float64, "TN")]
    assert batch.valid.tolist() == [True, False]
    batch.data = [np.zeros(10, np.int8), ["a", "b"]]
    assert batch.provide_data == [DataDesc("x", (10,), np.int8), DataDesc("_1_data", (2,), object)]
