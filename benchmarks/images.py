"""Synthetic photographs, and RecordIO files of them."""

import numpy as np

from benchmarks.harness import cached

DISTINCT = 256  # Encoding is slow, so a file repeats this many pictures.


def photograph(rng, height, width):
    """Detail at every scale, most of it in brightness: it compresses about as photographs do."""
    import cv2

    image = np.full((height, width, 3), 128, np.float32)
    for step in (64, 32, 16, 8, 4, 2, 1):
        coarse = height // step + 1, width // step + 1
        layer = rng.normal(size=(*coarse, 1)) + 0.3 * (step > 2) * rng.normal(size=(*coarse, 3))
        layer = (layer * 4 * step**0.5).astype(np.float32)
        image += cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC)
    return image.clip(0, 255).astype(np.uint8)


def write_records(path, bodies):
    from ndload import recordio

    with recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "w") as writer:
        for key, body in enumerate(bodies):
            writer.write_idx(key, recordio.pack((0, key % 1000, key, 0), body))


def image_file(count, height, width, extension=".jpg"):
    """The path of a .rec file of images, with its .idx beside it."""

    def write(path):
        import cv2

        rng = np.random.default_rng(0)
        pictures = (photograph(rng, height, width) for _ in range(min(count, DISTINCT)))
        quality = [cv2.IMWRITE_JPEG_QUALITY, 90] if extension == ".jpg" else []
        encoded = [cv2.imencode(extension, each, quality)[1].tobytes() for each in pictures]
        write_records(path, (encoded[i % DISTINCT] for i in range(count)))

    return cached(f"images-{count}-{width}x{height}-{extension[1:]}.rec", write)


def blob_file(count, size):
    """The path of a .rec file whose bodies are `size` random bytes, with its .idx beside it."""

    def write(path):
        rng = np.random.default_rng(0)
        blobs = [rng.bytes(size) for _ in range(DISTINCT)]
        write_records(path, (blobs[i % DISTINCT] for i in range(count)))

    return cached(f"blobs-{count}-{size}.rec", write)
