"""From an object store.

The store is SeaweedFS's S3 server on loopback, behind a proxy that delays each connection and each
request by 30 ms, and may cap all replies together at 1 Gbit/s. Server, proxy and reader share the
machine's cores, which are the limit where there is no cap. No real network has been timed.

Times are for a shuffled epoch. The first includes opening the data set, with an empty cache, in a
new process that has made its imports, and is timed once. The second reads the cache; ndload decodes
Parquet again for it, as it does for data that is larger than a window. "A plain download" fetches
ndload's files all at once and throws them away: it is the limit, not a peer.

The images are 4,000 samples of 50 to 150 kB with a label, in batches of 64, and are not decoded.
The table has 100,000 rows of 256 floats and a label, in batches of 256. ndload reads 8 indexed tar
shards (407 MB) or 8 Parquet files (103 MB). LitData and Mosaic Streaming read their own formats,
fetch as far ahead as they can, and have the best of shards of 16 or 64 MiB and of 0, 2 or 4
workers. LitData keeps runs of 256 rows together when it shuffles, which is its default.
"""

import atexit
import gc
import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.harness import ROOT, Case, Contender, cached
from benchmarks.link import link_to
from benchmarks.peers import WORK, python_for
from tests.datasets.remote import seaweedfs as s3

RATE = 125 * 10**6
FILES = 8
ROWS = {"images": 4000, "table": 100_000}
BATCH = {"images": 64, "table": 256}
COLUMNS = {"images": ("jpg", "cls"), "table": ("x", "y")}
# The settings that were quickest. Mosaic's workers each fetch one shard at a time.
SHARD_BYTES = {"litdata": 16 << 20, "mosaic": 64 << 20}
MOSAIC_WORKERS = {"images": {"first": 4, "second": 0}, "table": {"first": 2, "second": 2}}


def samples_of(job):
    rng = np.random.default_rng(0)
    for number in range(ROWS[job]):
        if job == "images":
            yield {"x": rng.bytes(rng.integers(50_000, 150_000)), "y": number % 10}
        else:
            yield {"x": rng.random(256, np.float32), "y": number % 10}


def write_ndload(folder, job):
    import pyarrow as pa
    import pyarrow.parquet as pq

    from ndload.cli.main import main

    samples = list(samples_of(job))
    for part in range(FILES):
        own = samples[part::FILES]
        if job == "table":
            x = pa.FixedSizeListArray.from_arrays(np.concatenate([each["x"] for each in own]), 256)
            table = pa.table({"x": x, "y": [each["y"] for each in own]})
            pq.write_table(table, f"{folder}/{part}.parquet", use_dictionary=False)
            continue
        with tarfile.open(f"{folder}/{part}.tar", "w") as shard:
            for number, each in enumerate(own):
                for field, data in ("jpg", each["x"]), ("cls", b"%d" % each["y"]):
                    member = tarfile.TarInfo(f"{part}-{number}.{field}")
                    member.size = len(data)
                    shard.addfile(member, io.BytesIO(data))
    if job == "images":
        main(["index", folder])


def write_litdata(folder, job):
    from litdata.streaming import Cache

    chunks = Cache(folder, chunk_bytes=SHARD_BYTES["litdata"])
    for number, sample in enumerate(samples_of(job)):
        chunks[number] = sample
    chunks.done()
    chunks.merge()


def write_mosaic(folder, job):
    from streaming import MDSWriter

    columns = {"x": "bytes" if job == "images" else "ndarray:float32:256", "y": "int"}
    with MDSWriter(out=folder, columns=columns, size_limit=SHARD_BYTES["mosaic"]) as writer:
        for sample in samples_of(job):
            writer.write(sample)


def stored(job, library):
    def write(folder):
        folder.mkdir(exist_ok=True)
        code = f"import sys, {__name__} as suite; suite.write_{library}(*sys.argv[1:])"
        python = python_for("ndload" if library == "ndload" else "shards")
        subprocess.run([python, "-c", code, folder, job], check=True, cwd=ROOT)

    return cached(f"stores-{job}-{library}", write)


def private_environment():
    """Return the environment with dummy keys, and without the user's logins and proxies."""
    theirs = re.compile(r"(AWS|FSSPEC|LIGHTNING)_.*|.*_proxy", re.IGNORECASE)
    kept = {name: value for name, value in os.environ.items() if not theirs.fullmatch(name)}
    return kept | {
        "AWS_ACCESS_KEY_ID": s3.KEY,
        "AWS_SECRET_ACCESS_KEY": s3.SECRET,
        "AWS_DEFAULT_REGION": s3.REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "LITDATA_DISABLE_VERSION_CHECK": "1",  # It would ask PyPI.
    }


def ndload_batches(job, port, local=False):
    import pyarrow.parquet  # noqa: F401  Like the peers' imports, these are not timed.
    import s3fs  # noqa: F401

    import ndload

    def start(cache):
        if local:
            data = ndload.open_dataset(stored(job, "ndload"), cache_dir=cache)
        else:
            url, options = f"s3://{s3.BUCKET}/{job}/ndload/", s3.options_for(port)
            data = ndload.open_dataset(url, storage_options=options, cache_dir=cache)
        return ndload.NDArrayIter(*(data[name] for name in COLUMNS[job]), BATCH[job], shuffle=True)

    return start


def collate(samples):
    rows = [sample["x"] for sample in samples]
    x = rows if isinstance(rows[0], bytes) else np.stack(rows)
    return x, np.array([sample["y"] for sample in samples])


def litdata_batches(job, port):
    import litdata
    from litdata.streaming import downloader

    # It downloads through obstore, and has no public way to let that use plain HTTP.
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

    def start(cache):
        data = litdata.StreamingDataset(
            f"s3://{s3.BUCKET}/{job}/litdata",
            cache_dir=cache,
            shuffle=True,
            max_cache_size="50GB",
            max_pre_download=32,
            storage_options={"endpoint_url": s3.options_for(port)["endpoint_url"]},
        )
        return litdata.StreamingDataLoader(data, batch_size=BATCH[job], collate_fn=collate)

    return start


def mosaic_batches(job, port, workers):
    import boto3  # noqa: F401
    import streaming
    import torch

    def start(cache):
        data = streaming.StreamingDataset(
            remote=f"s3://{s3.BUCKET}/{job}/mosaic",
            local=cache,
            shuffle=True,
            batch_size=BATCH[job],
            predownload=ROWS[job],
        )
        # Forked workers would share the connection that fetched the index, and mix up its replies.
        data.streams[0]._downloader.clean_up()
        options = {"num_workers": workers, "persistent_workers": workers > 0}
        return torch.utils.data.DataLoader(data, BATCH[job], collate_fn=collate, **options)

    return start


def epochs(job, port, library, **settings):
    """Return a function that takes the next epoch. Its first call opens the data set."""
    # Mosaic has no argument for the endpoint, and no client may fall back on Amazon's.
    endpoint = s3.options_for(port)["endpoint_url"]
    os.environ.update(S3_ENDPOINT_URL=endpoint, AWS_ENDPOINT_URL=endpoint)
    openers = {"ndload": ndload_batches, "litdata": litdata_batches, "mosaic": mosaic_batches}
    start = openers[library](job, port, **settings)
    gc.freeze()  # Else one collection among all those modules falls in some contender's time.
    folder, batches = tempfile.mkdtemp(dir=WORK), None
    atexit.register(shutil.rmtree, folder, ignore_errors=True)

    def run():
        nonlocal batches
        if batches is None:
            batches = start(folder)
        elif library == "ndload":
            batches.close()  # It drops the decoded row groups.
        assert sum(len(y) for _, y in batches) == ROWS[job]

    return run


def download(job, port):
    system = s3.system_at(port)
    urls = [system.url(path) for path in system.ls(f"{s3.BUCKET}/{job}/ndload")]

    def fetch(url):
        buffer = bytearray(1 << 20)
        with urllib.request.urlopen(url) as reply:
            while reply.readinto(buffer):
                pass

    def run():
        with ThreadPoolExecutor(len(urls)) as pool:
            list(pool.map(fetch, urls))

    return run


def contenders(job, epoch):
    mosaic = {"library": "mosaic", "workers": MOSAIC_WORKERS[job][epoch]}
    local = {"library": "ndload", "local": True}
    limits = {
        "first": Contender("a plain download", "ndload", download),
        "second": Contender("ndload, local files", "ndload", epochs, local),
    }
    return [
        Contender("ndload", "ndload", epochs, {"library": "ndload"}),
        Contender("LitData", "shards", epochs, {"library": "litdata"}, "litdata"),
        Contender("Mosaic", "shards", epochs, mosaic, "mosaicml-streaming"),
        limits[epoch],
    ]


@cache
def upload(job, port):
    for library in "ndload", "litdata", "mosaic":
        target = f"{s3.BUCKET}/{job}/{library}/"
        s3.system_at(port).put(f"{stored(job, library)}/", target, recursive=True)
    os.sync()  # Otherwise the first contender's writes would wait for the server's.


def cases():
    weed = Path(python_for("seaweedfs")).with_name("weed")
    python_for("shards")  # Installing it may need the user's proxy.
    with (
        mock.patch.dict(os.environ, private_environment(), clear=True),
        s3.seaweedfs(weed) as port,
        link_to(port) as free,
        link_to(port, RATE) as capped,
    ):

        def inputs(job, link):
            upload(job, port)
            return {"job": job, "port": link}

        for job in ROWS:
            first, second = contenders(job, "first"), contenders(job, "second")
            for rate, link in ("1 Gbit/s", capped), ("no cap", free):
                title = f"{job}: first epoch, {rate}"
                yield Case(title, first, partial(inputs, job, link), rounds=1, fresh=True)
            yield Case(f"{job}: second epoch", second, partial(inputs, job, free), rounds=3)
