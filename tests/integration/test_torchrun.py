"""The distributed example under torchrun, killed in mid-epoch and resumed on other ranks.

PyTorch's TCP store listens on every interface, so the ranks meet through files instead. The only
sockets are gloo's or NCCL's, on the loopback interface.
"""

import contextlib
import json
import os
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import torch

from tests.integration.launchers import commands

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed.py"
# An epoch's trace is more than a pipe holds, so the ranks cannot finish it before they are killed.
SAMPLES = 12_000


@contextlib.contextmanager
def torchrun(task, ranks, folder):
    example = [EXAMPLE, task, folder, f"--init-method=file://{folder}/ranks{ranks}", "--trace"]
    sizes = [f"--samples={SAMPLES}", "--epochs=2", "--save-every=7"]
    (command,) = commands.torchrun([*example, *sizes], ranks, folder)
    environment = os.environ | commands.ENVIRONMENT
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            yield process
        finally:
            process.terminate()  # It takes its ranks with it.


@pytest.mark.parametrize(
    ("task", "before", "after"),
    [("sequences", 2, 3), ("graph", 3, 2)]
    + [("sequences", 2, 1), ("graph", 1, 2)] * torch.cuda.is_available(),  # One rank fits any GPU.
)
def test_a_killed_run_resumes_on_other_ranks(tmp_path, task, before, after):
    with torchrun(task, before, tmp_path) as process:
        first = []
        while not first or first[-1]["step"] < 20:
            first.append(json.loads(process.stdout.readline()))
        os.kill(first[-1]["pid"], signal.SIGKILL)
        first += map(json.loads, process.stdout)
        assert process.wait() != 0
    # What the model learned after its last checkpoint is gone, so those batches do not count.
    kept = int(torch.load(tmp_path / f"{task}.pt")["optimizer"]["state"][0]["step"])
    assert kept >= 14 and {record["epoch"] for record in first} == {0}
    with torchrun(task, after, tmp_path) as process:
        second = list(map(json.loads, process.stdout))
        assert process.wait() == 0

    records = [record for record in first if record["step"] <= kept] + second
    for epoch in 0, 1:
        own = [record for record in records if record["epoch"] == epoch]
        assert sorted(i for record in own for i in record["samples"]) == list(range(SAMPLES))
        ranks_at = Counter(record["step"] for record in own)
        early = kept if epoch == 0 else 0
        expected = [before] * early + [after] * (len(ranks_at) - early)
        assert [ranks_at[step + 1] for step in range(len(ranks_at))] == expected
    assert sum(record["loss"] for record in second[-30:]) / 30 < first[0]["loss"] / 2
