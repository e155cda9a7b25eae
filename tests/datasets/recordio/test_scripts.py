"""The habits of scripts written for MXNet, and a newcomer's mistakes."""

import os
import signal
import subprocess
import sys

import pytest

import ndload
from ndload import FormatError, recordio
from ndload.cli.main import main

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def run(script, folder):
    script = "from ndload import recordio\nif True:" + script
    return subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True
    )


@needs_fork
@pytest.mark.parametrize("scope", ["pass", "global writer"])
def test_a_worker_process_that_never_closes_its_writer(tmp_path, scope):
    script = f"""
        import multiprocessing
        def work():
            {scope}
            writer = recordio.MXIndexedRecordIO("a.idx", "a.rec", "w")
            writer.write_idx(7, b"a")
        multiprocessing.get_context("fork").Process(target=work).start()
    """
    assert run(script, tmp_path).stderr == ""
    assert recordio.RecordFile(tmp_path / "a.rec").read(7) == b"a"


@pytest.mark.parametrize("error", ["KeyError", "KeyboardInterrupt"])
def test_a_script_that_fails_keeps_the_old_files(write, tmp_path, error):
    path = write([b"old", b"whole"])
    script = f"""
        def work():
            writer = recordio.MXIndexedRecordIO("data.idx", "data.rec", "w")
            writer.write_idx(0, b"half")
            raise {error}
        work()
    """
    assert "'data.rec' was still open" in run(script, tmp_path).stderr
    assert list(recordio.RecordFile(path)) == [b"old", b"whole"]
    assert sorted(os.listdir(tmp_path)) == ["data.idx", "data.rec"]


def test_reading_before_the_writer_is_closed_does_not_give_the_old_file(write):
    path = write([b"old"])
    with recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "w") as writer:
        writer.write_idx(0, b"new")
        with pytest.raises(ValueError, match="still being written"):
            recordio.RecordFile(path)
        with pytest.raises(ValueError, match="still being written"):
            recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "r")
    assert list(recordio.RecordFile(path)) == [b"new"]


@pytest.mark.parametrize("flag", "rw")
def test_swapped_paths_are_refused(write, flag):
    path = write([b"kept"])
    with pytest.raises(ValueError, match="swapped"):
        recordio.MXIndexedRecordIO(path, path.with_suffix(".idx"), flag)
    assert list(recordio.RecordFile(path)) == [b"kept"]


def test_swapped_arguments_are_named(write_images, picture):
    header = recordio.IRHeader(0, 1, 2, 0)
    with pytest.raises(TypeError, match="first argument is the header"):
        recordio.pack(b"a body", header)
    with pytest.raises(TypeError, match="bytes, not str"):
        recordio.pack(header, "a body")
    with pytest.raises(TypeError, match="array, not IRHeader"):
        recordio.pack_img(picture(), header)
    with pytest.raises(TypeError, match="data_shape"):
        ndload.ImageRecordIter(write_images([picture()]), 4, (3, 8, 8))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_read_as_an_empty_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe or a device"):
        recordio.MXRecordIO(tmp_path / "pipe", "r")


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file cannot be truncated")
def test_a_body_that_is_being_decoded_outlives_a_truncation(write):
    path = write([recordio.pack((0, 0, 0, 0), b"x" * 20_000)])
    records = recordio.RecordFile(path)
    _, body = records.unpack(0)
    os.truncate(path, 0)
    assert bytes(body) == b"x" * 20_000


def test_an_interrupt_does_not_part_records_from_their_index(
    write, tmp_path, monkeypatch, picture, encode
):
    path, replace = write([b"a", b"b"]), os.replace
    (tmp_path / "photos/cat").mkdir(parents=True)
    (tmp_path / "photos/cat/a.png").write_bytes(encode(picture()))

    def interrupted(*paths):
        replace(*paths)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(os, "replace", interrupted)
    handler = signal.getsignal(signal.SIGINT)
    assert main(["pack", str(tmp_path / "photos"), str(path)]) == 0
    assert len(recordio.ImageRecords(path)) == 1
    assert signal.getsignal(signal.SIGINT) is handler


def test_an_index_never_replaces_a_file_of_records(write):
    one, other = write([b"a"]), write([b"b"], "other")
    assert main(["index", str(one), "-o", str(other)]) == 1
    with pytest.raises(FormatError, match="file of records"):
        recordio.RecordFile(one, other)
    assert list(recordio.RecordFile(other)) == [b"b"]


def test_only_pixels_need_the_extra(write_images, picture, tmp_path):
    write_images([picture()] * 2, extension=".jpg")
    script = """
        import sys
        sys.modules.update(dict.fromkeys(["cv2", "simplejpeg", "PIL"]))
        from ndload.cli.main import main
        with recordio.MXRecordIO("plain.rec", "w") as writer:
            writer.write(recordio.pack((0, 1, 2, 0), b"plain"))
        images = recordio.ImageRecords("data.rec")
        assert images.num_classes == 2
        for line in "check plain.rec", "index plain.rec", "inspect data.rec", "unpack data.rec o":
            assert main(line.split()) == 0
        images[0]
    """
    last_line = run(script, tmp_path).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError: this needs ndload's 'images' extra")
