"""Fast, exact data loading for training pipelines."""

import importlib
from typing import Any

__version__ = "0.1.0"

_NAMES = {
    "_core.errors": "FormatError",
    "formats.files": "load load_frombuffer save save_tobuffer inspect load_params",
    "formats.arrays": "ArrayInfo RowSparse",
    "formats.edge_list": "read_edge_list",
    "formats.ragged": "Ragged",
    "graph.graph": "Graph",
    "graph.hetero": "HeteroGraph HeteroSubgraph",
    "graph.subgraph": "Subgraph",
    "iterators.desc": "DataDesc Layout",
    "iterators.batch": "DataBatch",
    "iterators.base": "DataIter",
    "iterators.indexed": "IndexedIter",
    "iterators.ndarray": "NDArrayIter",
    "iterators.resize": "ResizeIter",
    "iterators.prefetching": "PrefetchingIter",
    "iterators.csv": "CSVIter",
    "iterators.libsvm": "LibSVMIter",
    "iterators.mnist": "MNISTIter",
    "iterators.neighbor": "NeighborIter",
    "iterators.link": "LinkIter",
    "iterators.bucket": "BucketIter",
    "iterators.bucket_sentence": "BucketSentenceIter encode_sentences",
    "iterators.bucket_sampler": "BucketSampler",
    "iterators.packed": "PackedIter",
    "iterators.image_record": "ImageRecordIter",
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names.split():
            globals()[name] = getattr(importlib.import_module(f"ndload.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'ndload' has no attribute {name!r}")
