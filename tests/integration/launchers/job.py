"""What the scripts in this folder share. `test_launchers.py` starts them.

A script has a function `train(run)` and calls `main(train)`. It fits a linear model to
`run.batches()` for `EPOCHS`, resumes from the checkpoint in `run.folder` if there is one, saves one
there every `SAVE_EVERY` steps, and calls `run.record` at each step and `run.finish` at the end.
"""

import fcntl
import json
import os
import signal
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ndload

SAMPLES, FEATURES, BATCH_SIZE, EPOCHS = 203, 4, 8, 3
# Two ranks take 13 steps an epoch, so the last checkpoint is from the middle of the second.
SAVE_EVERY, LAST_SAVED, KILLED_AT = 4, 16, 19


@dataclass
class Run:
    """One training run. Those named "unsharded" and "killed" go wrong as their names say."""

    folder: Path
    ranks: int

    def batches(self):
        random = np.random.default_rng(0)
        x = random.normal(size=(SAMPLES, FEATURES)).astype(np.float32)
        y = x.sum(1, keepdims=True) + random.normal(size=(SAMPLES, 1)).astype(np.float32) / 10
        parts = {} if self.folder.name == "unsharded" else {"num_parts": "auto"}
        return ndload.NDArrayIter(x, y, BATCH_SIZE, shuffle=True, **parts)

    def record(self, rank, epoch, step, samples):
        """Note the samples of a step, which counts from 1 over all epochs."""
        if (self.folder.name, rank, step) == ("killed", 1, KILLED_AT):
            os.kill(os.getpid(), signal.SIGKILL)
        with open(self.folder / f"rank{rank}.jsonl", "a") as file:
            print(json.dumps([epoch, step, [int(sample) for sample in samples]]), file=file)

    def finish(self, rank, weights):
        if rank == 0:
            np.save(self.folder / "weights.npy", np.asarray(weights).ravel())


def main(train):
    """Do the runs that the test asks for. They share processes, which are slow to start."""
    for name in os.environ["JOB_RUNS"].split():
        run = Run(Path(os.environ["JOB_FOLDER"], name), int(os.environ["JOB_RANKS"]))
        run.folder.mkdir(exist_ok=True)
        os.environ["JOB_MEETING"] = str(run.folder.with_suffix(".meeting"))
        try:
            train(run)
        except Exception as error:
            if not name.startswith("unsharded"):
                raise
            (run.folder / f"{os.getpid()}.error").write_text(str(error))


def _end_with_the_test():
    """The test holds this lock, so no process outlives it, however it or a launcher ends."""
    with open(os.environ["JOB_LOCK"]) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
    os._exit(1)


if "JOB_LOCK" in os.environ:
    threading.Thread(target=_end_with_the_test, daemon=True).start()
