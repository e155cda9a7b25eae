"""Real processes under each launcher and trainer, killed in mid-epoch and resumed.

To add one, write a script as `launchers/job.py` describes, and give it a line in `LAUNCHERS`.
"""

import fcntl
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter

import numpy as np
import pytest

from tests.integration.launchers import commands, job

LAUNCHERS = {
    "torchrun": (commands.torchrun, "with_torchrun.py"),
    "spawn": (commands.python, "with_spawn.py"),
    "mpirun": (commands.mpirun, "with_mpirun.py"),
    "lightning-ddp": (commands.python, "with_lightning.py", "ddp"),
    "lightning-ddp_spawn": (commands.python, "with_lightning.py", "ddp_spawn"),
    "accelerate": (commands.torchrun, "with_accelerate.py"),
    "trainer": (commands.torchrun, "with_trainer.py"),
    "jax": (commands.one_each, "with_jax.py"),
}


def launch(launcher, ranks, folder, runs, command=commands.python):
    """Do some runs under a launcher, or in a script. Return success, and the output."""
    command, script, *arguments = LAUNCHERS.get(launcher, (command, launcher))
    own = tempfile.mkdtemp(dir=folder)
    settings = {"JOB_FOLDER": str(folder), "JOB_RANKS": str(ranks), "JOB_RUNS": runs}
    # With a port named, Lightning does not look for a free one. Nothing listens on it.
    settings |= {"JOB_LOCK": f"{own}/lock", "MASTER_PORT": "1", "JAX_PLATFORMS": "cpu"}
    environment = os.environ | commands.ENVIRONMENT | settings
    processes = []
    with open(f"{own}/lock", "w") as lock, open(f"{own}/output", "w+") as output:
        fcntl.flock(lock, fcntl.LOCK_EX)
        fcntl.flock(output, fcntl.LOCK_EX)
        try:
            for line in command([commands.SCRIPTS / script, *arguments], ranks, own):
                streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
                processes.append(subprocess.Popen(line, cwd=own, env=environment, **streams))
            codes = [None]
            while None in codes and not any(codes):
                time.sleep(0.05)
                codes = [process.poll() for process in processes]
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)
            for process in processes:
                process.communicate()
    with open(f"{own}/output") as output:
        fcntl.flock(output, fcntl.LOCK_EX)  # It is free once no process has the file open.
        return not any(codes), output.read()


def records(folder):
    """Return the epoch, the step and the samples of each batch of each rank."""
    files = sorted(folder.glob("rank*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def check_it_raised_before_the_first_step(folder, output):
    errors = [file.read_text() for file in folder.glob("*.error")]
    assert errors and all("num_parts='auto'" in error for error in errors), (errors, output)
    assert not records(folder)


def check_every_sample_was_used_once(steps, ranks_after):
    for epoch in range(job.EPOCHS):
        used = [sample for own, _, samples in steps if own == epoch for sample in samples]
        assert sorted(used) == list(range(job.SAMPLES)), epoch
    ranks_at = Counter(step for _, step, _ in steps)
    expected = [2] * job.LAST_SAVED + [ranks_after] * (len(ranks_at) - job.LAST_SAVED)
    assert [ranks_at[step + 1] for step in range(len(ranks_at))] == expected


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_killed_run_resumes_on_the_same_or_on_more_ranks(tmp_path, launcher):
    if launcher == "mpirun" and not commands.has_mpirun():
        pytest.skip("needs Open MPI, and Linux's unshare and ip")
    succeeded, output = launch(launcher, 2, tmp_path, "unsharded unbroken killed")

    check_it_raised_before_the_first_step(tmp_path / "unsharded", output)

    assert (tmp_path / "unbroken/weights.npy").exists(), output
    unbroken = np.load(tmp_path / "unbroken/weights.npy")
    check_every_sample_was_used_once(records(tmp_path / "unbroken"), 2)

    killed = records(tmp_path / "killed")
    assert not succeeded and job.KILLED_AT - 1 in [step for _, step, _ in killed], output
    # What the model learned after its last checkpoint is gone, so those batches do not count.
    kept = [record for record in killed if record[1] <= job.LAST_SAVED]
    for ranks in 2, 3:
        resumed = tmp_path / f"resumed{ranks}"
        shutil.copytree(tmp_path / "killed", resumed, ignore=shutil.ignore_patterns("rank*.jsonl"))
        succeeded, output = launch(launcher, ranks, tmp_path, resumed.name)
        assert succeeded, output
        check_every_sample_was_used_once(kept + records(resumed), ranks)
        weights = np.load(resumed / "weights.npy")
        assert np.allclose(weights, 1, atol=0.1)  # Each label is the sum of the features.
        if ranks == 2:
            assert weights.tolist() == unbroken.tolist()


@pytest.mark.timeout(1200)
def test_under_lightning_a_replacement_for_a_loader_shards_or_raises(tmp_path):
    raising, sharding = (
        ["unsharded-pyg", "unsharded-wrapped", "unsharded-dataset"],
        ["pyg", "dataset"],
    )
    succeeded, output = launch("in_place_of_pytorchs.py", 2, tmp_path, " ".join(raising + sharding))
    assert succeeded, output
    for name in raising:
        check_it_raised_before_the_first_step(tmp_path / name, output)
    for name in sharding:
        check_every_sample_was_used_once(records(tmp_path / name), 2)
