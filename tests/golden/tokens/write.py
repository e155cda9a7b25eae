"""Wrote the files beside it, with megatron-core 0.16.1: `python write.py`."""

import json

import numpy as np
import torch
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

rng = np.random.default_rng(0)
expected = {}
for name, dtype, vocabulary in [("uint16", np.uint16, 65536), ("int32", np.int32, 200_000)]:
    multimodal = name == "int32"
    builder = IndexedDatasetBuilder(f"{name}.bin", dtype, multimodal)
    for sentences in [1, 3, 1, 2, 4]:
        for _ in range(sentences):
            builder.add_item(torch.from_numpy(rng.integers(vocabulary, size=rng.integers(9))))
        builder.end_document()
    builder.finalize(f"{name}.idx")
    data = IndexedDataset(name, multimodal)
    items = [data[number] for number in range(len(data))]
    expected[name] = [(item[0] if multimodal else item).tolist() for item in items]
with open("expected.json", "w") as file:
    print(json.dumps(expected), file=file)
