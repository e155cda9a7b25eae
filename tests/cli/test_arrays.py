import json
import os
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

import ndload
from ndload.cli.main import main
from ndload.files.container import Container
from tests.files.samples import DTYPES, container, sparse_record, summary

DENSE = {dtype.name: np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES}
DENSE |= {"scalar": np.array(2.5), "empty": np.ones((0, 3)), "a/é": np.arange(50_000)}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        out, err = capsys.readouterr()
        assert len(err.splitlines()) == (1 if status else 0)
        return err if status else out

    return run


def test_inspect(run):
    ndload.save("file", {"weight": np.ones((20, 20), "f4"), "": None})
    assert run("inspect", "file").splitlines() == [
        "name    shape     dtype    stype       size",
        "weight  (20, 20)  float32  default  1.6 KiB",
        '""      -         -        none         0 B',
        "NDArray, 2 arrays, 1.6 KiB",
    ]
    assert json.loads(run("inspect", "file", "--json")) == [
        {
            "name": "weight",
            "shape": [20, 20],
            "dtype": "float32",
            "stype": "default",
            "nbytes": 1600,
        },
        {"name": "", "shape": None, "dtype": None, "stype": "none", "nbytes": 0},
    ]


def test_names_print_harmlessly(run):
    name = "a\x1b[2J\n\r\x9b\u202e\0é"
    ndload.save("file", {name: 1})
    assert r"a\x1b[2J\n\r\x9b\u202e\x00é" in run("inspect", "file")
    listed = run("inspect", "--json", "file")
    assert listed.isascii() and json.loads(listed)[0]["name"] == name
    assert "\x1b" not in run("check", "no\x1b[2J\nfile", status=1)


def test_check(run, golden, tmp_path):
    data = (golden / "ndarray" / "mixed.nd").read_bytes()
    (tmp_path / "good").write_bytes(data + b"xy")
    assert run("check", "good") == "good: OK, 4 arrays, 175 B; then 2 unused bytes\n"
    (tmp_path / "short").write_bytes(data[:-20])
    assert "truncated" in run("check", "short", status=1)
    (tmp_path / "index").write_bytes(container(sparse_record((1, 2), [1.0], [0, 1], [2])))
    assert "csr" in run("inspect", "index")
    assert "indices[0] = 2" in run("check", "index", status=1)
    np.savez("crc.npz", a=np.frombuffer(b"payload", "u1"))
    assert "beyond the limit of 6" in run("check", "crc.npz", "--max-unzipped", 6, status=1)
    (tmp_path / "crc.npz").write_bytes((tmp_path / "crc.npz").read_bytes().replace(b"pay", b"day"))
    assert "CRC" in run("check", "crc.npz", status=1)
    assert run("check", "none", status=1) == "ndload: error: none: No such file or directory\n"


def test_convert_agrees_with_the_other_libraries(run, tmp_path):
    ndload.save("a.params", DENSE)
    run("convert", "a.params", "b.NPZ")
    by_numpy = dict(np.load("b.NPZ"))
    by_numpy["bfloat16"] = by_numpy["bfloat16"].view(DTYPES[-1])
    assert summary(by_numpy) == summary(DENSE)
    run("convert", "b.NPZ", "c.nd")
    assert (tmp_path / "c.nd").read_bytes() == (tmp_path / "a.params").read_bytes()
    run("convert", "c.nd", "d.safetensors")
    assert (tmp_path / "d.safetensors").read_bytes() == safetensors.numpy.save(DENSE)
    run("convert", "d.safetensors", "d.safetensors", "--to", "ndarray")
    assert sorted(summary(ndload.load("d.safetensors"))) == sorted(summary(DENSE))


def test_convert_sparse_and_unnamed_arrays(run, golden):
    source = golden / "ndarray" / "mixed.nd"
    expected = {f"arr_{i}": array for i, array in enumerate(ndload.load(source))}
    run("convert", source, "a.npz")
    assert summary(ndload.load("a.npz")) == summary(expected)
    assert np.load("a.npz")["arr_1/format"] == b"csr"
    assert "array 1: safetensors cannot hold a csr" in run(
        "convert", source, "a.safetensors", status=1
    )
    run("convert", source, "a.safetensors", "--dense")
    dense = safetensors.numpy.load_file("a.safetensors")
    np.testing.assert_array_equal(dense["arr_2"], expected["arr_2"].toarray())


CSR = scipy.sparse.csr_array(np.eye(2))


@pytest.mark.parametrize(
    ("arrays", "target", "message"),
    [
        ([None], "out.npz", "none array"),
        ({"a": 1}, "out.pt", "cannot tell the format"),
        ({"__metadata__": 1}, "out.safetensors", "__metadata__"),
        ({"a\0x": 1, "a\0y": 2}, "out.npz", "cannot hold the name"),
        ({"../a": 1}, "out.npz", "cannot hold the name"),
        ({"a": CSR, "a/data": 1}, "out.npz", "'a'"),
        ({"a": CSR, "a/other": 1}, "out.npz", "'a'"),
        ({f"a/{part}": 1 for part in ("data", "indices", "shape", "format")}, "out.npz", "'a'"),
    ],
)
def test_convert_refuses_to_lose_anything(run, tmp_path, arrays, target, message):
    ndload.save("in", arrays)
    (tmp_path / target).write_text("old")
    assert message in run("convert", "in", target, status=1)
    assert (tmp_path / target).read_text() == "old"
    assert len(os.listdir()) == 2


def test_convert_keeps_metadata_or_says_that_it_does_not(run):
    tied = {"lm_head.weight": "embed.weight"}
    safetensors.numpy.save_file({"embed.weight": np.ones(3)}, "a.safetensors", tied)
    assert "metadata" not in run("convert", "a.safetensors", "b.safetensors")
    with safetensors.safe_open("b.safetensors", "numpy") as file:
        assert file.metadata() == tied
    for target in "c.npz", "c.params":
        assert f"metadata, which was left out: {tied}" in run("convert", "a.safetensors", target)
    assert "name, which was left out: 'embed.weight'" in run("convert", "a.safetensors", "c.npy")
    assert np.load("c.npy").tolist() == [1, 1, 1]


def test_damaged_safetensors(run, tmp_path):
    (tmp_path / "file").write_bytes(safetensors.numpy.save(DENSE)[:-1])
    assert "file: expected a safetensors file" in run("check", "file", status=1)


@pytest.mark.parametrize("target", ["out.params", "out.npz", "out.safetensors"])
def test_convert_holds_one_array_at_a_time(run, target):
    size = 3_000_000  # Few enough bytes to come from NumPy, which tracemalloc sees.
    ndload.save("in", [np.ones(size, "u1")] * 6)
    tracemalloc.start()
    run("convert", "in", target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < peak < 1.5 * size


def test_a_bar_shows_on_a_terminal(run, monkeypatch, capsys):
    ndload.save("in", [1])
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["check", "in"]) == 0
    assert "checking" in capsys.readouterr().err


def test_termination_removes_the_draft(run, monkeypatch):
    ndload.save("in", [1])
    monkeypatch.setattr(Container, "read", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert "interrupted" in run("convert", "in", "out.npz", status=130)
    assert os.listdir() == ["in"]


def test_as_a_program(tmp_path):
    ndload.save(tmp_path / "file", {f"é{i}": 1 for i in range(5000)})
    command = [sys.executable, "-m", "ndload", "inspect"]
    usage = subprocess.run(command, capture_output=True, text=True)
    assert (usage.returncode, len(usage.stderr.splitlines())) == (2, 1)
    with subprocess.Popen(
        [*command, tmp_path / "file"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    ) as process:
        assert rb"\xe90" in process.stdout.read(100)
        process.stdout.close()  # as `head` does
        assert process.stderr.read() == b""
