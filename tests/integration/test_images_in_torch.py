import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ndload.recordio import ImageRecords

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
