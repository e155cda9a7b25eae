import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ndload import recordio
from ndload.recordio import ImageRecords
from ndload.torch import DataLoader

EXAMPLE = Path(__file__).parents[2] / "examples" / "image_classifier.py"


def test_the_example_learns():
    printed = subprocess.check_output([sys.executable, EXAMPLE], text=True)
    assert "packed 600 images" in printed
    assert float(printed.split()[-1]) > 0.9


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_faces_in_a_data_loader(golden, start):
    faces = ImageRecords(golden / "recordio" / "faces.rec")
    loader = torch.utils.data.DataLoader(faces, 5, num_workers=1, multiprocessing_context=start)
    ((images, labels),) = loader
    assert (labels.tolist(), labels.dtype) == ([0, 0, 1, 1, 1], torch.int64)
    assert np.array_equal(images, [image for image, _ in faces])


def test_workers_skip_a_damaged_image_and_the_mended_file_resumes(tmp_path):
    def loader(name, damaged):
        with recordio.MXIndexedRecordIO(tmp_path / f"{name}.idx", tmp_path / name, "w") as file:
            for number in range(8):
                image = np.full((8, 8, 3), number, np.uint8)
                record = recordio.pack_img((0, number, number, 0), image, img_fmt=".png")
                file.write_idx(number, record[:-30] if number in damaged else record)
        return DataLoader(ImageRecords(tmp_path / name), 4, num_workers=2, on_error="skip")

    with loader("first.rec", damaged=(1, 6)) as first:
        _, labels = next(first)
        assert labels[first.valid].tolist() == [0, 2, 3] and list(first.skipped) == [1]
    mended = loader("mended.rec", damaged=())
    mended.load_state_dict(first.state_dict())
    assert [labels.tolist() for _, labels in mended] == [[4, 5, 6, 7]]
