"""Data sets in a real S3 server. `make test-stores` installs it and runs these."""

import shutil
import traceback

import numpy as np
import pytest

import ndload
from tests.datasets.remote.seaweedfs import BUCKET, options_for, seaweedfs, system_at
from tests.datasets.remote.serving import body, write_shard
from tests.datasets.remote.test_over_http import (
    LIMIT,
    PARTS,
    ROWS,
    batches,
    read,
    stored,
    write_arrow,
    write_gzip,
    write_parquet,
    write_records,
    write_tar,
)

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not on the PATH")


class Store:
    """A folder of the bucket, to which `upload` copies a local one."""

    def __init__(self, port, folder):
        self.port, self.folder = port, folder
        self.url = f"s3://{BUCKET}/{folder.parent.name}"

    def upload(self):
        system_at(self.port).put(f"{self.folder}/", f"{self.url}/", recursive=True)

    def open(self, name="", **options):
        options.setdefault("storage_options", options_for(self.port))
        return ndload.open_dataset(self.url + name, **options)


@pytest.fixture(scope="module")
def port():
    # The module's fixtures come before the one that keeps the user's settings from each test.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        with seaweedfs(shutil.which("weed")) as port:
            yield port


@pytest.fixture
def store(port, folder):
    return Store(port, folder)


@pytest.mark.parametrize(
    "write", [write_parquet, write_arrow, write_tar, write_gzip, write_records]
)
def test_two_epochs_each_have_every_sample_once(store, write):
    write(store.folder)
    store.upload()
    it = batches(store.open(cache_limit=LIMIT))
    first, second = read(it), read(it)
    assert sorted(first) == sorted(second) == list(range(ROWS)) and first != second


def test_class_folders_open_whatever_their_names_and_number(store):
    # A listing comes in pages of 1,000.
    names = ["train/a/0", "val/b c/x+y é%20", *(f"val/d/{n:04}" for n in range(2, 1100))]
    names.append("train/d/0")  # Splits are numbered together only if they share a class.
    for number, name in enumerate(names):
        (store.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (store.folder / f"{name}.jpg").write_bytes(body(number))
    store.upload()
    data = store.open("/val")
    assert data.classes == ["a", "b c", "d"] and len(data) == 1099
    assert data["image"].take([0, 1098]) == [body(1), body(1099)]
    assert data["label"].take([0, 1098]).tolist() == [1, 2]


def test_token_files_give_what_their_local_copies_do(store, golden):
    for name in ("uint16.bin", "uint16.idx"):
        shutil.copy(golden / "tokens" / name, store.folder)
    store.upload()
    both = store.open("/uint16.bin"), ndload.open_dataset(store.folder / "uint16.bin")
    np.testing.assert_equal(*(next(ndload.TokenIter(each["tokens"], 4, 8)).data for each in both))


@pytest.mark.parametrize("write", [write_parquet, write_tar])
def test_another_machine_resumes_and_fetches_only_what_is_left(store, tmp_path, write):
    write(store.folder)
    store.upload()
    whole = read(first := batches(store.open()))
    first.set_epoch(0)
    read(first, 60)
    second = batches(store.open(cache_dir=tmp_path / "other"))
    second.load_state_dict(first.state_dict())
    assert read(second) == whole[1200:]
    fetched = sum(path.stat().st_size for path in tmp_path.glob("other/*/pieces/*"))
    assert 400 * 2000 <= fetched < 0.35 * stored(store.folder)


def test_an_object_that_is_replaced_by_one_of_its_size_is_noticed(store):
    write_tar(store.folder)
    store.upload()
    column = store.open("/0.tar")["bin"]
    assert column.take([0]) == [body(0)]
    write_shard(store.folder / "0.tar", PARTS[0][::-1])
    store.upload()
    with pytest.raises(OSError, match=r"0\.tar has changed since it was opened"):
        column.take([300])
    assert store.open("/0.tar")["bin"].take([0]) == [body(PARTS[0][-1])]


def test_a_wrong_key_and_a_missing_object_are_named(store):
    write_tar(store.folder)
    store.upload()
    wrong = "not-the-" + "secret"
    with pytest.raises(PermissionError, match=r"0\.tar") as raised:
        store.open("/0.tar", storage_options=options_for(store.port) | {"secret": wrong})
    assert wrong not in "".join(traceback.format_exception(raised.value))
    with pytest.raises(FileNotFoundError, match=r"4\.tar"):
        store.open("/{0..4}.tar")
