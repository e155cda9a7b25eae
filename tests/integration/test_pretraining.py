import json
import os
import subprocess
from pathlib import Path

import numpy as np

from tests.integration.launchers.commands import ENVIRONMENT, torchrun

EXAMPLE = Path(__file__).parents[2] / "examples" / "pretrain.py"


def run(folder, ranks, weights):
    """Return each batch's step, rank, loss and rows, in the mixture's order."""
    example = [EXAMPLE, folder, *(f"{name}={weight}" for name, weight in weights.items())]
    options = [f"--init-method=file://{folder}/ranks{ranks}", "--trace"]
    (command,) = torchrun([*example, *options], ranks, folder)
    printed = subprocess.check_output(command, env=os.environ | ENVIRONMENT)
    return sorted(map(json.loads, printed.splitlines()))


def test_every_row_is_accounted_for_when_weights_sources_and_ranks_change(tmp_path):
    runs = {2: {"web": 6, "code": 3, "books": 1}, 3: {"web": 2, "code": 2, "books": 1, "maths": 5}}
    rows, losses = [], []
    for ranks, weights in runs.items():
        batches = run(tmp_path, ranks, weights)
        losses.append(batches[0][2])
        own = [row for batch in batches for row in batch[3]]
        assert len(own) == 20 * ranks * 4
        for name, weight in weights.items():
            assert abs(sum(row[0] == name for row in own) - len(own) * weight / 10) < 4
        rows += own
    assert losses[1] < losses[0] / 3
    for name in runs[3]:
        tokens = np.fromfile(tmp_path / f"{name}.bin", np.uint16).tolist()
        size, own = (len(tokens) - 1) // 32, [row[1:] for row in rows if row[0] == name]
        assert all(row == tokens[32 * sample : 32 * sample + 32] for sample, row in own)
        for start in range(0, len(own), size):
            one_pass = [sample for sample, _ in own[start : start + size]]
            assert len(set(one_pass)) == len(one_pass)
