"""Loads an MXNet checkpoint from a buffer into a PyTorch module.

    python examples/load_checkpoint.py [FILE.params]

The checkpoint holds a multi-layer perceptron. With no file, the example makes one.
It needs the `torch` extra.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

import ndload


def make_checkpoint():
    rng = np.random.default_rng(0)
    arrays = {}
    for i, (inputs, outputs) in enumerate(pairwise([784, 128, 64, 10]), 1):
        arrays[f"arg:fc{i}_weight"] = rng.normal(0, inputs**-0.5, (outputs, inputs)).astype("f4")
        arrays[f"arg:fc{i}_bias"] = rng.normal(0, 0.1, outputs).astype("f4")
    return ndload.save_tobuffer(arrays)


def build_model(buffer):
    arrays = ndload.load_frombuffer(buffer)
    layers = []
    for name in sorted(name for name in arrays if name.endswith("weight")):
        # Both frameworks keep a weight as (outputs, inputs), so nothing is transposed or copied.
        weight = torch.from_numpy(arrays[name])
        bias = torch.from_numpy(arrays[name.removesuffix("weight") + "bias"])
        layer = torch.nn.Linear(weight.shape[1], weight.shape[0], device="meta")
        layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
        layers += layer, torch.nn.ReLU()
    return torch.nn.Sequential(*layers[:-1]).eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path)
    path = parser.parse_args().file
    # The bytes could as well come from a database, an archive or a socket.
    buffer = path.read_bytes() if path else make_checkpoint()
    for info in ndload.inspect(buffer):
        print(info.name, info.shape, info.dtype)
    model = build_model(buffer)
    if len(model) == 0:
        parser.error("the file has no arrays whose names end in 'weight'")
    print(model)
    with torch.no_grad():
        scores = model(torch.zeros(1, model[0].in_features)).softmax(1)
    print("Class probabilities for a blank image:", *(f"{p:.2f}" for p in scores[0]))


if __name__ == "__main__":
    main()
