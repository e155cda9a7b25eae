import os
import subprocess
import sys
import time

import numpy as np
import pytest

import ndload

# Writes two contents in turn over one path, until it is killed.
WRITER = """
import itertools, sys, ndload
from ndload.cli.main import main
how, target = sys.argv[1:]
for turn in itertools.count():
    source = f"{turn % 2}.nd"
    if how == "save":
        ndload.save(target, ndload.load(source, mmap=True))
    else:
        assert main(["convert", source, target]) == 0
    print(flush=True)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("how", "target"),
    [("save", "out.nd"), *(("convert", f"out.{kind}") for kind in ("nd", "npz", "safetensors"))],
)
def test_a_kill_at_any_moment_leaves_a_whole_file(tmp_path, how, target, seed):
    contents = [{f"a{i}": np.full(20_000 + v, v + 1) for i in range(20)} for v in range(2)]
    for v, arrays in enumerate(contents):
        ndload.save(tmp_path / f"{v}.nd", arrays)
    command = [sys.executable, "-c", WRITER, how, target]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline()
        time.sleep(np.random.default_rng(seed).uniform(0, 0.05))
        writer.kill()
    assert writer.returncode < 0
    found = ndload.load(tmp_path / target)
    np.testing.assert_equal(found, contents[found["a0"][0] - 1])
