"""Trains a small PyTorch classifier from tar shards, perhaps with timm's RandAugment and mixup.

    python examples/tar_shards.py [SHARDS] [--timm]

SHARDS is a folder or a pattern of shards whose samples have a .jpg and a .cls. Without it, the
example draws some shapes. It needs the `images` and `torch` extras, and timm for --timm.
"""

import argparse
import io
import random
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from image_classifier import draw_shapes, network
from PIL import Image
from torch import nn

import ndload

SHAPE = (3, 32, 32)
COMMON = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "num_parts": "auto"}


def write_shards(folder):
    """Write one shard for each class, which only a shuffle of the whole data set mixes well."""
    for label, shapes in enumerate(sorted(draw_shapes(folder / "drawn").iterdir())):
        with tarfile.open(folder / f"shapes-{label}.tar", "w") as shard:
            for path in sorted(shapes.iterdir()):
                for field, content in ("jpg", path.read_bytes()), ("cls", b"%d" % label):
                    member = tarfile.TarInfo(f"{shapes.name}/{path.stem}.{field}")
                    member.size = len(content)
                    shard.addfile(member, io.BytesIO(content))
    return str(folder / "shapes-*.tar")


def rand_augment():
    from timm.data import rand_augment_transform

    augment = rand_augment_transform("rand-m7-mstd0.5-inc1", {})

    def transform(image, rng):
        # timm draws from the global generators. Seeding them makes a resumed run repeat its draws.
        seed = int(rng.integers(2**32))
        random.seed(seed)
        np.random.seed(seed)
        return np.asarray(augment(Image.fromarray(image)))

    return transform


def training_batches(data, **options):
    return ndload.ImageIter(
        data["jpg"],
        data["cls"],
        SHAPE,
        batch_size=32,
        shuffle=True,
        random_resized_crop=True,
        crop_area=(0.6, 1),
        rand_mirror=True,
        color_jitter=0.2,
        last_batch_handle="discard",  # mixup needs an even number of images.
        **COMMON | options,
    )


def train_on(data, epochs, with_timm):
    num_classes = int(data["cls"].take(np.arange(len(data))).max()) + 1
    train_data, test_data = data.split(0.2)
    train = training_batches(train_data, transform=rand_augment() if with_timm else None)
    test = ndload.ImageIter(test_data["jpg"], test_data["cls"], SHAPE, 64, resize=36, **COMMON)
    if with_timm:
        from timm.data import Mixup

        mixup = Mixup(mixup_alpha=0.2, num_classes=num_classes)
    torch.manual_seed(0)
    model = network(num_classes)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(epochs):
        for batch in train:
            images, labels = map(torch.from_numpy, batch)
            if with_timm:
                np.random.seed(batch.seed)
                images, labels = mixup(images, labels)
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            right = sum((model(torch.from_numpy(x)).argmax(1).numpy() == y).sum() for x, y in test)
        print(f"epoch {epoch}: test accuracy {right / len(test_data):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", nargs="?", help='such as "train-{000..127}.tar"')
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--timm", action="store_true", help="add RandAugment and mixup")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # The model is too small to gain from more.
    with tempfile.TemporaryDirectory() as scratch:
        shards = arguments.shards or write_shards(Path(scratch))
        data = ndload.open_dataset(shards, cache_dir=None if arguments.shards else scratch)
        print(data)
        train_on(data, arguments.epochs, arguments.timm)


if __name__ == "__main__":
    main()
