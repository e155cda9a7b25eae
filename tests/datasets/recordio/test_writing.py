import mmap
import os
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

from ndload import FormatError
from ndload.cli.main import main
from ndload.recordio import IRHeader, MXIndexedRecordIO, MXRecordIO, RecordFile, pack, unpack

MAGIC = b"\x0a\x23\xd7\xce"


@pytest.mark.parametrize("name", ["plain", "magic", "keys", "string_keys", "labels"])
def test_files_are_mxnets_byte_for_byte(files, manifest, write, name):
    path = write({each["key"]: bytes.fromhex(each["hex"]) for each in manifest(name)})
    for suffix in ".rec", ".idx":
        assert path.with_suffix(suffix).read_bytes() == (files / (name + suffix)).read_bytes()


def test_pack_is_mxnets_byte_for_byte(manifest):
    for each in manifest("labels"):
        record = bytes.fromhex(each["hex"])
        body = record[len(record) - each["body_size"] :]
        assert pack(IRHeader(9, each["label"], each["id"], each["id2"]), body) == record


def test_records_full_of_the_magic_round_trip(write):
    rng, pieces = random.Random(0), [MAGIC, MAGIC, MAGIC[:2], MAGIC[2:], b"x", b"abcd"]
    records = [b"".join(rng.choices(pieces, k=rng.randrange(9))) for _ in range(2000)]
    path = write(records)
    assert list(RecordFile(path)) == list(MXRecordIO(path, "r")) == records
    # Other readers rely on an aligned magic always being the start of a part.
    words = np.frombuffer(path.read_bytes(), "<u4")
    flags = words[np.flatnonzero(words == 0xCED7230A) + 1] >> 29
    assert np.count_nonzero(flags <= 1) == len(records)


@pytest.mark.parametrize(
    "label",
    [2**24 + 1, -(2**24) - 1, np.int64(2**24 + 1), [0.5, 2**24 + 1], np.r_[2**53 + 1], 1e39],
)
def test_a_label_that_would_change_is_refused(label):
    with pytest.raises(ValueError, match="float32"):
        pack((0, label, 0, 0), b"")


@pytest.mark.parametrize("label", [2**24, 2**40, np.uint8(3), [1, 2**25], np.inf, True])
def test_a_label_that_fits_is_kept(label):
    assert np.array_equal(unpack(pack((0, label, 0, 0), b""))[0].label, label)


@pytest.mark.parametrize("label", [None, "3", ["cat"], 1j])
def test_a_label_must_be_numbers(label):
    with pytest.raises(TypeError, match="label"):
        pack((0, label, 0, 0), b"")


def test_a_refused_write_loses_nothing(tmp_path):
    with MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w", str) as writer:
        writer.write_idx("one", b"1")
        assert writer.keys == ["one"]
        for key in "one", "", "a\tb", "a\nb", " a":
            with pytest.raises(ValueError, match="key"):
                writer.write_idx(key, b"x")
        with pytest.raises(TypeError):
            writer.write_idx("two", "text")
        with pytest.raises(ValueError, match="at most"):
            writer.write_idx("two", mmap.mmap(-1, 2**29))
        with pytest.raises(TypeError, match="pickled"):
            pickle.dumps(writer)
        with pytest.raises(ValueError, match="erase"):
            writer.reset()
        assert writer.tell() == 12
        writer.write_idx("two", bytearray(b"2"))
        assert (writer.keys, writer.idx) == (["one", "two"], {"one": 0, "two": 12})
    with pytest.raises(ValueError, match="erase"):
        writer.open()
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"3")
    assert list(RecordFile(tmp_path / "a.rec")) == [b"1", b"2"]


@pytest.mark.parametrize("key", ["007", "a b", "a,b;", '"a"', "#1", "é", ",", "a\u2028b"])
def test_text_keys_read_back(write, key):
    path = write({key: b"x"})
    assert MXIndexedRecordIO(path.with_suffix(".idx"), path, "r", str).keys == [key]


def test_a_failure_keeps_the_old_files(write, tmp_path):
    path = write([b"old"])
    with pytest.raises(KeyError), MXIndexedRecordIO(path.with_suffix(".idx"), path, "w") as writer:
        writer.write_idx(5, b"new")
        raise KeyError
    assert RecordFile(path).read(0) == b"old"
    assert sorted(os.listdir(tmp_path)) == ["data.idx", "data.rec"]


@pytest.mark.parametrize("how", ["os._exit(9)", "raise OSError"])
@pytest.mark.parametrize("renames", [0, 1])
def test_new_records_are_never_read_by_the_old_index(write, tmp_path, renames, how):
    """The records have equal sizes, so that the old index fits the new file."""
    path = write({0: b"zero", 1: b"one!"})
    script = f"""if True:
        import os, sys
        from ndload.recordio import MXIndexedRecordIO
        done, replace = [], os.replace
        def stop(*paths):
            if len(done) == {renames}:
                {how}
            done.append(replace(*paths))
        os.replace = stop
        with MXIndexedRecordIO(sys.argv[1][:-3] + "idx", sys.argv[1], "w") as writer:
            writer.write_idx(1, b"one!")
            writer.write_idx(0, b"zero")
    """
    assert subprocess.run([sys.executable, "-c", script, path], capture_output=True).returncode
    if (renames, how) == (0, "raise OSError"):
        assert RecordFile(path).read(0) == b"zero"
        assert sorted(os.listdir(tmp_path)) == ["data.idx", "data.rec"]
        return
    with pytest.raises(FormatError, match="unfinished says"):
        RecordFile(path)
    with pytest.raises(FormatError, match="unfinished says"):
        MXIndexedRecordIO(path.with_suffix(".idx"), path, "r")
    if renames:
        assert not main(["index", str(path)])
        assert list(RecordFile(path)) == [b"one!", b"zero"]
    else:
        assert list(RecordFile(write([b"again"]))) == [b"again"]


def test_a_writer_that_is_never_closed(tmp_path):
    MXRecordIO(tmp_path / "dropped.rec", "w").write(b"a")
    script = "import sys, ndload.recordio as r; w = r.MXRecordIO(sys.argv[1], 'w'); w.write(b'a')"
    subprocess.run([sys.executable, "-c", script, tmp_path / "left.rec"], check=True)
    assert [list(RecordFile(path)) for path in tmp_path.iterdir()] == [[b"a"]] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "child", ["pass", "del writer; gc.collect()", "writer.close()", "raise KeyError", "os._exit(0)"]
)
def test_a_fork_that_exits_leaves_the_writer_alone(tmp_path, child):
    script = f"""if True:
        import gc, os, ndload.recordio
        writer = ndload.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w")
        writer.write_idx(1, b"a")
        if os.fork():
            os.wait()
            assert not os.path.exists("a.rec")
            writer.write_idx(2, b"b")
        else:
            print(gc.get_freeze_count(), flush=True)
            {child}
    """
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert (done.stdout, "Exception ignored" in done.stderr) == ("0\n", False)
    records = RecordFile(tmp_path / "a.rec")
    assert (list(records), records.keys.tolist()) == ([b"a", b"b"], [1, 2])
    assert sorted(os.listdir(tmp_path)) == ["a.idx", "a.rec"]


def test_a_slip_in_a_shell_does_not_lose_what_was_written(tmp_path):
    typed = "import ndload\nw = ndload.recordio.MXRecordIO('a.rec', 'w')\nw.write(b'a')\nslip\n"
    command = [sys.executable, "-i"]
    done = subprocess.run(command, input=typed, cwd=tmp_path, capture_output=True, text=True)
    assert "NameError" in done.stderr
    assert list(RecordFile(tmp_path / "a.rec")) == [b"a"]
