"""Packs a folder of images into a .rec file, and trains a small PyTorch classifier from it.

    python examples/image_classifier.py [FOLDER]

FOLDER holds one folder of images for each class. Without it, the example draws some shapes.
It needs the `images` and `torch` extras.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import nn

import ndload


def draw_shapes(folder, count=200):
    rng = random.Random(0)
    for shape in "ellipse", "line", "rectangle":
        (folder / shape).mkdir(parents=True)
        for number in range(count):
            image = Image.new("RGB", (64, 48), tuple(rng.choices(range(90), k=3)))
            box = [rng.randint(low, low + 8) for low in (12, 4, 42, 34)]
            colour = tuple(rng.choices(range(150, 256), k=3))
            getattr(ImageDraw.Draw(image), shape)(box, fill=colour, width=4)
            image.save(folder / shape / f"{number}.jpg")
    return folder


def split_index(index):
    """Hold out every fifth image. An index may list any of the records of its file."""
    lines = index.read_text().splitlines(keepends=True)
    train, test = index.with_name("train.idx"), index.with_name("test.idx")
    train.write_text("".join(line for number, line in enumerate(lines) if number % 5))
    test.write_text("".join(lines[::5]))
    return train, test


def batches(records, index, **augmentation):
    normalise = {"mean_r": 128, "mean_g": 128, "mean_b": 128, "scale": 1 / 64}
    return ndload.ImageRecordIter(
        records,
        data_shape=(3, 32, 32),
        batch_size=32,
        path_imgidx=index,
        label_dtype="int64",
        **normalise,
        **augmentation,
    )


def network(num_classes):
    layers = []
    for inputs, outputs in (3, 16), (16, 32), (32, 32):
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 4 * 4, num_classes))


def train_on(records, epochs):
    classes = json.loads(records.with_suffix(".classes.json").read_text())
    train_index, test_index = split_index(records.with_suffix(".idx"))
    train = batches(records, train_index, shuffle=True, rand_crop=True, rand_mirror=True)
    test = batches(records, test_index)
    torch.manual_seed(0)
    model = network(len(classes))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(epochs):
        for images, labels in train:
            scores = model(torch.from_numpy(images))
            loss = nn.functional.cross_entropy(scores, torch.from_numpy(labels))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            right = sum((model(torch.from_numpy(x)).argmax(1).numpy() == y).sum() for x, y in test)
        print(f"epoch {epoch}: test accuracy {right / len(test.images):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="a folder of class folders")
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or draw_shapes(Path(scratch, "shapes"))
        records = Path(scratch, "images.rec")
        command = ["ndload", "pack", folder, records, "--resize", "36"]
        if status := subprocess.call([sys.executable, "-m", *command]):
            sys.exit(status)
        train_on(records, arguments.epochs)


if __name__ == "__main__":
    main()
