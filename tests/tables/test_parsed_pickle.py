"""Iterators over files pickle by path."""

import os
import pickle
import struct
import threading
from pathlib import Path

import numpy as np
import pytest

from ndload import CSVIter, FormatError, LibSVMIter, MNISTIter

COUNT = 3000


def csv_file(**options):
    Path("data").write_text("".join(f"{i};{-i}\n" for i in range(COUNT)))
    return CSVIter("data?delimiter=;", label_column=1, **options)


def csv_folder(**options):
    Path("parts").mkdir()
    Path("parts/0").write_text("".join(f"{i},{-i}\n" for i in range(COUNT)))
    Path("data").write_text("".join(f"{i}\n" for i in range(COUNT)))
    return CSVIter("parts", (2, 1), label_csv="data", memory_limit=0, **options)


def libsvm(**options):
    Path("data").write_text("".join(f"{i} 1:{i}\n" for i in range(COUNT)))
    return LibSVMIter("data", zero_based=False, **options)


def mnist(**options):
    pixels = np.random.default_rng(0).bytes(COUNT * 4)
    Path("data").write_bytes(struct.pack(">4I", 2051, COUNT, 2, 2) + pixels)
    Path("labels").write_bytes(struct.pack(">2I", 2049, COUNT) + pixels[:COUNT])
    return MNISTIter("data", "labels", **options)


@pytest.fixture(params=[csv_file, csv_folder, libsvm, mnist])
def it(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    it = request.param(batch_size=1000, shuffle=True)
    next(it)
    monkeypatch.chdir(tmp_path.parent)  # The paths were relative.
    return it


def rest(it):
    batches = [next(it) for _ in range(it.remaining)]
    arrays = [x.toarray() if hasattr(x, "toarray") else x for batch in batches for x in batch]
    return [(x.dtype, x.tolist()) for x in arrays]


def test_pickle_is_small_and_keeps_the_position(it):
    pickled = pickle.dumps(pickle.loads(pickle.dumps(it)))
    assert len(pickled) < COUNT
    assert rest(pickle.loads(pickled)) == rest(it) != []


def test_changed_file(it, tmp_path):
    before = pickle.dumps(it)
    with open(tmp_path / "data", "ab") as file:
        file.write(b"\n")
    with pytest.raises(FormatError, match=r"data.* has changed"):
        pickle.loads(before)
    assert rest(pickle.loads(pickle.dumps(it))) == rest(it)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipe_pickles_by_content(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_text, args=["1,2\n"], daemon=True)
    writer.start()
    it = CSVIter(tmp_path / "pipe")
    writer.join()
    assert next(pickle.loads(pickle.dumps(it)))["data"].tolist() == [[1, 2]]
