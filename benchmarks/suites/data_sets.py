"""Arrow and Parquet data sets

The token lists are 200,000 with log-normal lengths (24 tokens on average) and a label each, in a
`save_to_disk` folder. Batches have 64. ndload buckets them by length and also makes lengths and
masks; `datasets` reads each shuffled batch as Arrow, and pads it in NumPy with no loop over rows.

The table has 1,200,000 rows of 48 floats and a label, in 4 Parquet files with row groups of 20,000
rows and otherwise PyArrow's defaults. Batches have 256. Each round opens the files anew. `datasets`
converts them to Arrow first, and then reads whole batches. PyArrow only decodes the files, on all
cores, and makes no batches: it is the limit, not a peer.

LitData, Mosaic Streaming and Grain read the first 50,000 rows from their own formats, which are
written and opened beforehand, with the better of 0 and 2 workers or threads. Those rows are by
the sample, and there ndload's data set is open beforehand too.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import corpora
from benchmarks.harness import ROOT, Case, Contender, cached
from benchmarks.peers import python_for

BATCH = {"tokens": 64, "table": 256}
PEER_ROWS = 50_000


def drain(batches):
    for _ in batches:
        pass


def token_columns():
    values, offsets = corpora.read(corpora.synthetic("log-normal", 200_000))
    return values.astype(np.int32), offsets, np.arange(len(offsets) - 1) % 10


def table_columns(rows=1_200_000):
    return np.random.default_rng(0).random((rows, 48), np.float32), np.arange(rows) % 10


def write_tokens(path):
    import datasets
    import pyarrow as pa

    values, offsets, labels = token_columns()
    lists = pa.ListArray.from_arrays(offsets.astype(np.int32), values)
    datasets.Dataset(pa.table({"x": lists, "y": labels})).save_to_disk(path)


def write_table(path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    x, y = table_columns()
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 48), "y": y})
    path.mkdir(exist_ok=True)
    for part in range(4):
        rows = table.slice(part * len(y) // 4, len(y) // 4)
        pq.write_table(rows, path / f"{part}.parquet", 20_000)


def ndload_iterator(path, job):
    import ndload

    data = ndload.open_dataset(path)
    kind = ndload.BucketIter if job == "tokens" else ndload.NDArrayIter
    return kind(data["x"], data["y"], BATCH[job], shuffle=True)


def ndload_epoch(path, job, by_sample=False, **_):
    it = ndload_iterator(path, job)

    def epoch():
        it.close()  # Parquet is decoded again, as it is when the data is larger than a window.
        drain(it)
        return it.num_samples if by_sample else None

    return epoch


def ndload_open_and_epoch(path, job):
    return lambda: drain(ndload_iterator(path, job))


def padded(values, lengths):
    batch = np.zeros((len(lengths), lengths.max()), values.dtype)
    batch[np.arange(batch.shape[1]) < lengths[:, None]] = values
    return batch


def datasets_batches(data, job):
    order, data = np.random.default_rng().permutation(len(data)), data.with_format("arrow")
    for start in range(0, len(order), BATCH[job]):
        table = data[order[start : start + BATCH[job]]]
        lists = table["x"].combine_chunks()
        values = lists.flatten().to_numpy()
        if job == "tokens":
            yield padded(values, np.diff(lists.offsets)), table["y"].to_numpy()
        else:
            yield values.reshape(len(lists), -1), table["y"].to_numpy()


def datasets_epoch(path, job):
    import datasets

    data = datasets.load_from_disk(path)
    return lambda: drain(datasets_batches(data, job))


def datasets_open_and_epoch(path, job):
    import datasets

    datasets.disable_progress_bars()
    files = sorted(map(str, Path(path).glob("*.parquet")))

    def run():
        with tempfile.TemporaryDirectory() as cache:
            drain(datasets_batches(datasets.Dataset.from_parquet(files, cache_dir=cache), job))

    return run


def pyarrow_decoding(path, job):
    import pyarrow.parquet as pq

    return lambda: drain([pq.read_table(path)])


def convert(folder, job):
    """Write the rows in each peer's format. This runs in the peers' environment."""
    import streaming
    from array_record.python.array_record_module import ArrayRecordWriter
    from litdata.streaming import Cache

    if job == "tokens":
        values, offsets, labels = token_columns()
        rows = np.split(values, offsets[1:-1])[:PEER_ROWS]
    else:
        rows, labels = table_columns(PEER_ROWS)
    lit = Cache(f"{folder}/litdata", chunk_bytes="64MB")
    records = ArrayRecordWriter(f"{folder}/grain", "group_size:1,uncompressed")
    columns = {"x": f"ndarray:{rows[0].dtype}", "y": "int"}
    with streaming.MDSWriter(out=f"{folder}/mosaic", columns=columns) as mosaic:
        for number, (x, y) in enumerate(zip(rows, labels.tolist(), strict=False)):
            lit[number] = {"x": x, "y": y}
            mosaic.write({"x": x, "y": y})
            records.write(bytes([y]) + x.tobytes())
    lit.done()
    lit.merge()
    records.close()


def converted(job):
    def write(folder):
        (folder / "litdata").mkdir(parents=True)
        code = f"from {__name__} import convert; convert(*{json.dumps([str(folder), job])})"
        subprocess.run([python_for("shards"), "-c", code], cwd=ROOT, check=True)

    return cached(f"data-sets-{job}-peers", write)


def collate(samples):
    rows = [sample["x"] for sample in samples]
    x = padded(np.concatenate(rows), np.fromiter(map(len, rows), int))
    return x, np.array([sample["y"] for sample in samples])


def peer_epoch(path, job, folder, peer, workers):
    options = {"batch_size": BATCH[job], "num_workers": workers, "collate_fn": collate}
    options["persistent_workers"] = workers > 0
    if peer == "LitData":
        import litdata

        data = litdata.StreamingDataset(f"{folder}/litdata", shuffle=True)
        batches = litdata.StreamingDataLoader(data, **options)
    elif peer == "Mosaic":
        import streaming
        import torch

        copy = tempfile.mkdtemp(dir=folder)  # Two readers must not share a local folder.
        data = streaming.StreamingDataset(
            remote=f"{folder}/mosaic", local=copy, shuffle=True, batch_size=BATCH[job]
        )
        batches = torch.utils.data.DataLoader(data, **options)
    else:
        import grain

        dtype = np.int32 if job == "tokens" else np.float32
        data = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(f"{folder}/grain"))
        data = data.shuffle(0).map(lambda r: {"x": np.frombuffer(r, dtype, offset=1), "y": r[0]})
        reading = grain.ReadOptions(workers, prefetch_buffer_size=4 * workers)
        batches = data.batch(BATCH[job], batch_fn=collate).to_iter_dataset(reading)
    return lambda: sum(len(y) for _, y in batches)


def cases():
    paths = {
        "tokens": lambda: {"job": "tokens", "path": cached("data-sets-tokens", write_tokens)},
        "table": lambda: {"job": "table", "path": cached("data-sets-table", write_table)},
    }
    contenders = [
        Contender("ndload", "ndload", ndload_epoch),
        Contender("datasets", "datasets", datasets_epoch, package="datasets"),
    ]
    yield Case("save_to_disk: shuffled, padded epoch", contenders, paths["tokens"], rounds=3)
    contenders = [
        Contender("ndload", "ndload", ndload_open_and_epoch),
        Contender("datasets", "datasets", datasets_open_and_epoch, package="datasets"),
        Contender("PyArrow's decoding", "datasets", pyarrow_decoding, package="pyarrow"),
    ]
    yield Case("Parquet: open, and one shuffled epoch", contenders, paths["table"], rounds=3)
    packages = {"LitData": "litdata", "Mosaic": "mosaicml-streaming", "Grain": "grain"}
    contenders = [Contender("ndload", "ndload", ndload_epoch, {"by_sample": True})] + [
        Contender(peer, "shards", peer_epoch, {"peer": peer, "workers": workers}, package)
        for peer, package in packages.items()
        for workers in (0, 2)
    ]
    for job, inputs in paths.items():
        yield Case(
            f"{job}: a sample of a shuffled epoch",
            contenders,
            lambda job=job, inputs=inputs: inputs() | {"folder": converted(job)},
            rounds=1,
        )
