"""Data sets in moto's S3 server, on loopback."""

import socket
import threading
import traceback
from types import SimpleNamespace

import datasets
import pytest
import s3fs
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import ndload
from tests.datasets.remote.serving import body, write_shard
from tests.datasets.remote.test_over_http import (
    LIMIT,
    PARTS,
    ROWS,
    batches,
    read,
    stored,
    table_of,
    write_parquet,
    write_records,
    write_tar,
)

SECRET = "dummy-" + "secret"


def options_for(port):
    options = {"endpoint_url": f"http://127.0.0.1:{port}", "key": "dummy", "secret": SECRET}
    retries = {"retries": {"max_attempts": 0}}
    return options | {"client_kwargs": {"region_name": "eu-west-1"}, "config_kwargs": retries}


@pytest.fixture
def s3(folder, monkeypatch):
    """A bucket. It counts the bytes that it sends, and answers its next `faults` GETs with 503."""
    moto, s3 = DomainDispatcherApplication(create_backend_app), SimpleNamespace(sent=[], faults=0)

    def answer(request, start):
        if s3.faults and request["REQUEST_METHOD"] == "GET":
            s3.faults -= 1
            start("503 Slow Down", [])
            return [b"<Error><Code>Busy</Code><Message>Try later</Message></Error>"]
        reply = b"".join(moto(request, start))
        s3.sent.append(len(reply))
        return [reply]

    server = make_server("127.0.0.1", 0, answer, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    options = options_for(server.server_port)
    system = s3fs.S3FileSystem(**options, skip_instance_cache=True)
    system.mkdir("bucket")
    s3.upload = lambda: system.put(f"{folder}/", "bucket/set/", recursive=True)
    s3.open = lambda name, **more: ndload.open_dataset(
        f"s3://bucket/set{name}", storage_options=options, **more
    )
    yield s3
    system.rm("bucket", recursive=True)
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("write", "name"), [(write_parquet, ""), (write_tar, "/*"), (write_records, "/{0..3}.rec")]
)
def test_only_the_chosen_rows_are_fetched(s3, folder, write, name):
    write(folder)
    s3.upload()
    data = s3.open(name, cache_limit=LIMIT)
    s3.sent.clear()
    assert sorted(read(batches(data.select(slice(300, 500))))) == list(range(300, 500))
    share = 200 / ROWS * stored(folder)
    assert 2000 * 200 < sum(s3.sent) < (0.7 if write is write_parquet else 1.2) * share


def test_a_save_to_disk_folder_opens(s3, folder):
    rows = datasets.Dataset(table_of(PARTS[0]))
    datasets.DatasetDict(train=rows, test=rows).save_to_disk(folder, num_shards={"train": 2})
    s3.upload()
    assert sorted(read(batches(s3.open("/train")))) == PARTS[0]
    with pytest.raises(ValueError, match=r"several splits.*set/test"):
        s3.open("/")


def test_class_folders_open(s3, folder):
    for number, name in enumerate(["train/a/1", "train/b/2", "val/b/x y+3"]):
        (folder / name).parent.mkdir(parents=True)
        (folder / f"{name}.jpg").write_bytes(body(number))
    s3.upload()
    images, labels = next(batches(s3.open("/val")))
    assert images == [body(2)] and labels.tolist() == [1]


def test_faults_are_retried_and_a_change_is_noticed(s3, folder):
    write_shard(folder / "0.tar", PARTS[0])
    s3.upload()
    column = s3.open("/0.tar")["bin"]
    s3.faults = 5
    with pytest.raises(OSError, match=r"s3://bucket/set/0\.tar: .*HTTP 503") as raised:
        column.take([0])
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert column.take([0]) == [body(0)]
    write_shard(folder / "0.tar", PARTS[0][::-1])
    s3.upload()
    with pytest.raises(OSError, match="has changed since it was opened"):
        column.take([300])
    with pytest.raises(FileNotFoundError, match=r"1\.tar"):
        s3.open("/1.tar")


def test_a_store_that_is_down_is_named():
    with socket.socket() as closed, pytest.raises(ConnectionError, match=r"s3://bucket/0\.tar"):
        closed.bind(("127.0.0.1", 0))  # So that nothing else has the port.
        options = options_for(closed.getsockname()[1])
        ndload.open_dataset("s3://bucket/0.tar", storage_options=options)


def test_listed_names_may_hold_the_signs_that_urls_reserve(s3, server, folder):
    names = ["C#/1", "C#/a b", "a%2Fb/is it?", "a%2Fb/no #2", "é/50%25"]
    for number, name in enumerate(names):
        (folder / "my set" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "my set" / f"{name}.jpg").write_bytes(body(number))
    s3.upload()
    for data in s3.open("/my set"), ndload.open_dataset(f"{server.url}/my%20set/"):
        assert data.classes == ["C#", "a%2Fb", "é"]
        assert data["label"].take(range(5)).tolist() == [0, 0, 1, 1, 2]
        assert data["image"].take(range(5)) == list(map(body, range(5)))
