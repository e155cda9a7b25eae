"""Images from tar shards and class folders.

Each contender takes one shuffled epoch of the same JPEG files, stored in its own format and in the
page cache, and times are for one image. An image gets an antialiased random resized crop and a
random mirror, and is normalised to float32 NCHW in batches of 64. ndload's index is already built.

The peers decode and resize with Pillow and normalise in place with NumPy, in two persistent worker
processes. Grain reads an ArrayRecord file on two threads, which is faster than its two processes
are. webdataset shuffles its shards and a buffer of 1,000 samples.
"""

import io
import os
import random
import subprocess
import tarfile
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, Case, Contender, cached
from benchmarks.images import image_file
from benchmarks.peers import WORK, python_for
from benchmarks.suites.records import BATCH, MEAN, RESIZED_CROP, STD, bodies_of, pillow_crop

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # It would ask PyPI.

SHARDS, CLASSES = 8, 10
MEANS, GAINS = np.float32(MEAN)[:, None, None], 1 / np.float32(STD)[:, None, None]


def samples_of(records):
    return [(bytes(body), number % CLASSES) for number, body in enumerate(bodies_of(records))]


def write_tars(records, folder, suffix=".tar"):
    samples, mode = samples_of(records), "w" if suffix == ".tar" else "w:gz"
    for shard in range(SHARDS):
        with tarfile.open(Path(folder, f"{shard}{suffix}"), mode) as archive:
            for number, (jpeg, label) in enumerate(samples[shard::SHARDS]):
                for field, data in ("jpg", jpeg), ("cls", b"%d" % label):
                    member = tarfile.TarInfo(f"{shard}-{number}.{field}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))


def write_compressed_tars(records, folder):
    write_tars(records, folder, ".tar.gz")


def write_folders(records, folder):
    for number, (jpeg, label) in enumerate(samples_of(records)):
        Path(folder, str(label)).mkdir(exist_ok=True)
        Path(folder, str(label), f"{number}.jpg").write_bytes(jpeg)


def write_litdata(records, folder):
    from litdata.streaming import Cache

    samples = samples_of(records)
    cache = Cache(folder, chunk_size=len(samples) // SHARDS)
    for number, (jpeg, label) in enumerate(samples):
        cache[number] = {"jpg": jpeg, "cls": label}
    cache.done()
    cache.merge()


def write_mosaic(records, folder):
    from streaming import MDSWriter

    limit = os.path.getsize(records) // SHARDS
    with MDSWriter(out=folder, columns={"jpg": "bytes", "cls": "int"}, size_limit=limit) as writer:
        for jpeg, label in samples_of(records):
            writer.write({"jpg": jpeg, "cls": label})


def write_array_records(records, folder):
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(f"{folder}/all.array_record", "group_size:1,uncompressed")
    for jpeg, label in samples_of(records):
        writer.write(bytes([label]) + jpeg)
    writer.close()


def stored(records, write):
    """Return the folder that `write` fills, in the peers' environment, from a .rec file."""

    def run(folder):
        folder.mkdir(exist_ok=True)
        code = f"import sys, {__name__} as suite; suite.{write.__name__}(*sys.argv[1:])"
        subprocess.run([python_for("shards"), "-c", code, records, folder], check=True, cwd=ROOT)

    return cached(f"{Path(records).stem}-{write.__name__.removeprefix('write_')}", run)


def image_iter(folders, size, source):
    import ndload

    data = ndload.open_dataset(folders[source], cache_dir=WORK / "cache")
    columns = ("image", "label") if data.format == "folder" else ("jpg", "cls")
    batches = ndload.ImageIter(
        *(data[name] for name in columns),
        (3, size, size),
        BATCH,
        shuffle=True,
        random_resized_crop=True,
        rand_mirror=True,
        mean=MEAN,
        std=STD,
        scale=1,
    )
    return epoch_of(batches)


def epoch_of(batches):
    return lambda: sum(len(labels) for _, labels in batches)


def augmented(jpeg, label, size):
    from PIL import Image

    image = pillow_crop(Image.open(io.BytesIO(jpeg)), size, RESIZED_CROP)
    if random.random() < 0.5:
        image = image.transpose(Image.FLIP_LEFT_RIGHT)
    pixels = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
    pixels -= MEANS
    pixels *= GAINS
    return pixels, label


def in_workers(dataset, kind=None, **options):
    from torch.utils.data import DataLoader

    options |= {"batch_size": BATCH, "num_workers": 2, "persistent_workers": True}
    return epoch_of((kind or DataLoader)(dataset, **options))


def web_dataset(folders, size, source):
    import webdataset

    shards = sorted(map(str, Path(folders[source]).iterdir()))
    samples = webdataset.WebDataset(shards, shardshuffle=SHARDS).shuffle(1000)
    return in_workers(samples.map(lambda each: augmented(each["jpg"], int(each["cls"]), size)))


def data_loader(folders, size):
    paths = sorted(Path(folders["write_folders"]).glob("*/*"))

    class Images:
        def __len__(self):
            return len(paths)

        def __getitem__(self, i):
            return augmented(paths[i].read_bytes(), int(paths[i].parent.name), size)

    return in_workers(Images(), shuffle=True)


def augmenting(kind, size):
    class Images(kind):
        def __getitem__(self, i):
            sample = super().__getitem__(i)
            return augmented(sample["jpg"], sample["cls"], size)

    return Images


def lit_data(folders, size):
    import litdata

    dataset = augmenting(litdata.StreamingDataset, size)(folders["write_litdata"], shuffle=True)
    return in_workers(dataset, litdata.StreamingDataLoader)


def mosaic(folders, size):
    from streaming import StreamingDataset

    images = augmenting(StreamingDataset, size)
    return in_workers(images(local=folders["write_mosaic"], shuffle=True, batch_size=BATCH))


def grain_dataset(folders, size):
    import grain

    source = grain.sources.ArrayRecordDataSource(
        f"{folders['write_array_records']}/all.array_record"
    )
    samples = grain.MapDataset.source(source).shuffle(0)
    batches = samples.map(lambda record: augmented(record[1:], record[0], size)).batch(BATCH)
    return epoch_of(batches.to_iter_dataset(grain.ReadOptions(2, 4)))


WRITERS = (
    write_tars,
    write_compressed_tars,
    write_folders,
    write_litdata,
    write_mosaic,
    write_array_records,
)


def ours(write):
    return Contender("ndload", "ndload", image_iter, {"source": write.__name__})


def web(write):
    return Contender("webdataset", "shards", web_dataset, {"source": write.__name__}, "webdataset")


def cases():
    others = [
        Contender("LitData", "shards", lit_data, package="litdata"),
        Contender("Mosaic Streaming", "shards", mosaic, package="mosaicml-streaming"),
        Contender("Grain", "shards", grain_dataset, package="grain"),
    ]
    loader = Contender("DataLoader", "shards", data_loader, package="torch")
    for count, height, width, size in (6400, 112, 112, 112), (1024, 375, 500, 224):

        def inputs(file=(count, height, width), size=size):
            folders = {write.__name__: stored(image_file(*file), write) for write in WRITERS}
            return {"folders": folders, "size": size}

        work = f"{width}x{height} to {size}x{size}"
        for title, contenders in [
            ("tar shards", [ours(write_tars), web(write_tars), *others]),
            ("gzipped shards", [ours(write_compressed_tars), web(write_compressed_tars)]),
            ("class folders", [ours(write_folders), loader]),
        ]:
            yield Case(f"{title}, {work}", contenders, inputs, rounds=3)
