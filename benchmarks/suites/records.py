"""RecordIO files and image batches.

Files are in the page cache. Times are for one record or image, except for opening an index, which
is timed in a fresh process and includes the first read by key. Its memory is the growth of that
process's peak. The images are synthetic, with detail at every scale, in JPEG of quality 90.

Image batches have 64 images, shuffled, mirrored at random and normalised to float32 NCHW. The
`DataLoader` has two persistent workers, which read the same file and use Pillow. "Decoding alone"
is the JPEG library's plain call on two threads, on images that are already in memory, so the
ratio there is a share of its rate. "Tuned decoding" is the quicker call that ndload itself makes,
which keeps the pixels in the cache.
"""

import io
import math
import random
import struct
from pathlib import Path

import numpy as np

from benchmarks.harness import Case, Contender
from benchmarks.images import blob_file, image_file

BATCH = 64
MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
NORMALISE = {
    f"{name}_{colour}": value
    for name, values in [("mean", MEAN), ("std", STD)]
    for colour, value in zip("rgb", values, strict=True)
}
RESIZED_CROP = {
    "random_resized_crop": True,
    "min_random_area": 0.08,
    "max_random_area": 1.0,
    "min_aspect_ratio": 3 / 4,
    "max_aspect_ratio": 4 / 3,
}


def index_of(path):
    return str(Path(path).with_suffix(".idx"))


def recordio_of(library):
    return __import__(f"{library}.recordio").recordio


def opener(library, path, native):
    """Return a function that opens the file and returns its read-by-key method."""
    recordio = recordio_of(library)
    if native:
        return lambda: recordio.RecordFile(path).read
    return lambda: recordio.MXIndexedRecordIO(index_of(path), path, "r").read_idx


def random_reads(library, path, count, native=False):
    read, unpack = opener(library, path, native)(), recordio_of(library).unpack
    keys = np.random.default_rng(0).permutation(count).tolist()

    def run():
        for key in keys:
            unpack(read(key))
        return count

    return run


def sequential_reads(library, path, count):
    recordio = recordio_of(library)

    def run():
        reader = recordio.MXRecordIO(path, "r")
        while reader.read() is not None:
            pass
        return count

    return run


def writes(library, path, count):
    recordio, body = recordio_of(library), bytes(3000)
    target = Path(path).with_name(f"written-{library}.rec")

    def run():
        writer = recordio.MXIndexedRecordIO(index_of(target), str(target), "w")
        for key in range(count):
            writer.write_idx(key, recordio.pack((0, key % 1000, key, 0), body))
        writer.close()
        target.unlink()
        Path(index_of(target)).unlink()
        return count

    return run


def image_calls(library, path, call):
    recordio = recordio_of(library)
    read = opener(library, path, native=False)()
    records = [read(key) for key in range(1000)]
    header, image = recordio.unpack_img(records[0])
    if call == "data set":
        gluon = library == "mxnet" and __import__("mxnet").gluon
        images = (gluon.data.vision.ImageRecordDataset if gluon else recordio.ImageRecords)(path)
    function = {
        "pack_img": lambda i: recordio.pack_img(header, image),
        "unpack_img": lambda i: recordio.unpack_img(records[i]),
        "data set": lambda i: images[i],
    }[call]
    return lambda: sum(function(i) is not None for i in range(1000))


def peak_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def open_index(library, path, memory, native=False):
    open_file, kept = opener(library, path, native), []

    def run():
        before = peak_megabytes()
        kept.append(open_file())  # Freeing it is not part of the work.
        kept[0](12345)
        return peak_megabytes() - before if memory else None

    return run


def record_iter(library, path, size, geometry, **settings):
    module = __import__(library)
    batches = (module.io if library == "mxnet" else module).ImageRecordIter(
        path_imgrec=path,
        path_imgidx=index_of(path),
        data_shape=(3, size, size),
        batch_size=BATCH,
        shuffle=True,
        rand_mirror=True,
        verbose=False,
        **geometry | NORMALISE | settings,
    )

    def run():
        batches.reset()
        return sum(batch.data[0].shape[0] for batch in batches)

    return run


def bodies_of(path):
    """Views of the images in a file of whole records, for peers that cannot read RecordIO."""
    data = np.memmap(path, np.uint8, "r").data
    offsets = np.loadtxt(index_of(path), np.int64)[:, 1].tolist()
    return [data[at + 32 : at + 8 + struct.unpack_from("<I", data, at + 4)[0]] for at in offsets]


def pillow_crop(image, size, geometry):
    from PIL import Image, ImageOps

    width, height = image.size
    if "random_resized_crop" in geometry:
        while True:
            area = width * height * random.uniform(0.08, 1)
            ratio = 3 / 4 * (16 / 9) ** random.random()
            across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if across <= width and down <= height:
                x, y = random.randint(0, width - across), random.randint(0, height - down)
                return image.resize((size, size), Image.BILINEAR, (x, y, x + across, y + down))
    if "resize" in geometry:
        scale = geometry["resize"] / min(width, height)
        width, height = int(width * scale), int(height * scale)
        image = image.resize((width, height), Image.BILINEAR)
    if pad := geometry.get("pad"):
        image = ImageOps.expand(image, pad, "white")
        width, height = image.size
    if (width, height) == (size, size):
        return image
    x, y = random.randint(0, width - size), random.randint(0, height - size)
    return image.crop((x, y, x + size, y + size))


def data_loader(path, size, geometry):
    import torch
    from PIL import Image

    bodies = bodies_of(path)
    mean, std = (torch.tensor(each).view(3, 1, 1) for each in (MEAN, STD))

    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return len(bodies)

        def __getitem__(self, i):
            image = pillow_crop(Image.open(io.BytesIO(bodies[i])), size, geometry)
            if random.random() < 0.5:
                image = image.transpose(Image.FLIP_LEFT_RIGHT)
            pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
            return pixels.float().sub_(mean).div_(std), i % 1000

    loader = torch.utils.data.DataLoader(
        Images(), BATCH, shuffle=True, num_workers=2, persistent_workers=True
    )
    return lambda: sum(len(images) for images, _ in loader)


def decoding_alone(path, size, geometry, tuned=False):
    from concurrent.futures import ThreadPoolExecutor

    import simplejpeg

    from ndload.images.codec import decode as tuned_decode

    bodies = bodies_of(path)

    def decode(part):
        call = tuned_decode if tuned else simplejpeg.decode_jpeg
        for body in bodies[part::2]:
            call(body)

    def run():
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(decode, range(2)))
        return len(bodies)

    return run


def both(prepare, **settings):
    return [
        Contender("ndload", "ndload", prepare, {"library": "ndload", **settings}),
        Contender("MXNet", "mxnet", prepare, {"library": "mxnet"}, "mxnet"),
    ]


def image_case(title, file, size, geometry, decoders=False, **settings):
    contenders = both(record_iter, **settings)
    contenders.append(Contender("DataLoader", "torch", data_loader, package="torch"))
    if decoders:
        for name, tuned in ("decoding alone", False), ("tuned decoding", True):
            call = {"tuned": tuned}
            contenders.append(Contender(name, "ndload", decoding_alone, call, "simplejpeg"))

    def inputs():
        return {"path": image_file(*file), "size": size, "geometry": geometry}

    return Case(title, contenders, inputs, rounds=3)


def cases():
    def blobs(count=100_000):
        return {"path": blob_file(100_000, 3000), "count": count}

    def index(memory):
        return lambda: {"path": blob_file(5_000_000, 0), "memory": memory}

    for name, native in [("MXIndexedRecordIO", False), ("RecordFile", True)]:
        title = f"`{name}`: random read and `unpack`, 3 KB"
        yield Case(title, both(random_reads, native=native), blobs, rounds=3)
    yield Case("`MXRecordIO`: read in order, 3 KB", both(sequential_reads), blobs, rounds=3)
    yield Case("`pack` and `write_idx`, 3 KB", both(writes), lambda: blobs(20_000), rounds=3)
    opening, once = both(open_index, native=True), {"rounds": 1, "fresh": True}
    yield Case("open an index of 5M records", opening, index(False), **once)
    yield Case("memory of that index", opening, index(True), **once, timed=False, unit="MiB")

    faces, photos, crop = (6400, 112, 112), (768, 375, 500), {"rand_crop": True}
    for call in "pack_img", "unpack_img", "data set":
        title = "`ImageRecords`, against Gluon's data set" if call == "data set" else f"`{call}`"

        def inputs(call=call):
            return {"path": image_file(*faces), "call": call}

        yield Case(f"{title}, 112x112", both(image_calls), inputs, rounds=3)
    yield image_case("112x112, mirror", faces, 112, {}, decoders=True)
    yield image_case("500x375 to a random 224x224 crop", photos, 224, crop, decoders=True)
    yield image_case("500x375 to a random resized crop", photos, 224, RESIZED_CROP, decoders=True)
    yield image_case("32x32 PNG, mirror", (6400, 32, 32, ".png"), 32, {})
    padded = crop | {"pad": 4}
    yield image_case("32x32 JPEG, `pad=4`, random crop", (6400, 32, 32), 32, padded)
    large, resized = (128, 1200, 1600), crop | {"resize": 256}
    yield image_case("1600x1200, `resize=256`, random crop", large, 224, resized)
    yield image_case("the same with `shrink_on_load`", large, 224, resized, shrink_on_load=True)
