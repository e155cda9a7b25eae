"""A writer that is killed at any moment leaves the old contents or the new, whole."""

import contextlib
import os
import subprocess
import sys

import numpy as np
import pytest

import ndload
from ndload import recordio

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")

# For each line that it reads, it forks a child that writes two contents in turn over one path,
# kills the child that many seconds after its first file, and answers.
WRITER = """
import itertools, os, signal, sys, time
import ndload
from ndload.cli.main import main

how, target = sys.argv[1:]
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

def write(source):
    if how == "convert":
        assert main(["convert", source, target]) == 0
    elif how == "save":
        ndload.save(target, ndload.load(source, mmap=True))
    else:
        with ndload.recordio.MXIndexedRecordIO("out.idx", target, "w") as writer:
            for name, array in ndload.load(source, mmap=True).items():
                writer.write_idx(int(name), array.tobytes())

for line in sys.stdin:
    begun, begin = os.pipe()
    if (child := os.fork()) == 0:
        for turn in itertools.count():
            write(f"{turn % 2}.nd")
            os.write(begin, b".")
    os.close(begin)
    os.read(begun, 1)
    time.sleep(float(line))
    os.kill(child, signal.SIGKILL)
    print(os.waitpid(child, 0)[1], file=answers, flush=True)
    os.close(begun)
"""


def read(path):
    if path.suffix != ".rec":
        return ndload.load(path)
    if (mark := path.with_suffix(".rec.unfinished")).exists():  # killed between its two renames
        with pytest.raises(ndload.FormatError, match="unfinished says"):
            recordio.RecordFile(path)
        for line in mark.read_text().splitlines()[1:]:
            with contextlib.suppress(FileNotFoundError):
                os.replace(*line.split(" -> "))
        mark.unlink()
    records = recordio.RecordFile(path)
    return {str(key): np.frombuffer(records.read(key), np.int64) for key in records.keys}


@pytest.mark.parametrize(
    ("how", "target"),
    [
        ("save", "out.nd"),
        ("records", "out.rec"),
        *(("convert", f"out.{kind}") for kind in ("nd", "npz", "safetensors")),
    ],
)
def test_a_kill_at_any_moment_leaves_a_whole_file(tmp_path, how, target, repeats):
    # The keys differ in order and the arrays in size, so that an index fits one content only.
    contents = [
        {str(i): np.full(5000 + v, 100 * v + i) for i in range(20)[:: 1 - 2 * v]} for v in range(2)
    ]
    for v, arrays in enumerate(contents):
        ndload.save(tmp_path / f"{v}.nd", arrays)
    command, seen = [sys.executable, "-c", WRITER, how, target], [0, 0]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as writer:
        for delay in np.random.default_rng(0).uniform(0, 0.02, repeats(4, 200)):
            print(delay, file=writer.stdin, flush=True)
            assert writer.stdout.readline() == "9\n"
            found = read(tmp_path / target)
            version = len(found["0"]) - 5000
            np.testing.assert_equal(found, contents[version])
            seen[version] += 1
    print(f"{how} {target}: each content was found {seen} times")
