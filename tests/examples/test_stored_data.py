import re
import runpy
from pathlib import Path

import pytest

import ndload
from ndload.testing import check_iterator

pytest.importorskip("datasets")
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "stored_data.py"))


def test_both_formats_train_and_keep_the_promises(tmp_path, capsys):
    for path in EXAMPLE["write_samples"](tmp_path, 2000):
        EXAMPLE["train"](path, "x", "label", epochs=3)
        assert float(re.search(r"accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) > 85
        data = ndload.open_dataset(path).select(slice(None, None, 7))
        check_iterator(lambda data=data, **options: EXAMPLE["make_iterator"](data, **options))
