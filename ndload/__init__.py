"""Fast, exact data loading for training pipelines."""

from importlib import import_module
from types import ModuleType

from ndload import contrib, recordio
from ndload._base.arrays import ArrayInfo, RowSparse
from ndload._core.base.errors import FormatError
from ndload.arrays.ndarray_iter import NDArrayIter
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets.dataset import Dataset
from ndload.datasets.opening import open_dataset
from ndload.engine.batch import DataBatch
from ndload.engine.desc import DataDesc, Layout
from ndload.engine.indexed import IndexedIter
from ndload.engine.protocol import DataIter
from ndload.engine.stats import Stats
from ndload.engine.wrappers.prefetching import PrefetchingIter
from ndload.engine.wrappers.resize import ResizeIter
from ndload.files.load_save import inspect, load, load_frombuffer, load_params, save, save_tobuffer
from ndload.graph.batches import GraphBatch, LinkBatch, NeighborBatch
from ndload.graph.edge_list import read_edge_list
from ndload.graph.graph import Graph
from ndload.graph.graph_iter import GraphIter
from ndload.graph.graph_set import GraphSet
from ndload.graph.hetero import HeteroGraph
from ndload.graph.link_iter import LinkIter
from ndload.graph.neighbor_iter import NeighborIter
from ndload.graph.subgraph import HeteroSubgraph, Subgraph
from ndload.images.image_iter import ImageIter
from ndload.images.record_iter import ImageRecordIter
from ndload.mixtures.mix_iter import MixIter
from ndload.sequences.bucket_iter import BucketIter
from ndload.sequences.bucket_sampler import BucketSampler
from ndload.sequences.bucket_sentence import BucketSentenceIter, encode_sentences
from ndload.sequences.pack_load import PackedBatch
from ndload.sequences.packed_iter import PackedIter
from ndload.sequences.pad_load import BucketBatch
from ndload.sequences.token_iter import TokenIter
from ndload.tables.csv_iter import CSVIter
from ndload.tables.libsvm_iter import LibSVMIter
from ndload.tables.mnist_iter import MNISTIter

__version__ = "0.1.0"

__all__ = [
    "ArrayInfo",
    "BucketBatch",
    "BucketIter",
    "BucketSampler",
    "BucketSentenceIter",
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "Dataset",
    "FormatError",
    "Graph",
    "GraphBatch",
    "GraphIter",
    "GraphSet",
    "HeteroGraph",
    "HeteroSubgraph",
    "ImageIter",
    "ImageRecordIter",
    "IndexedIter",
    "Layout",
    "LibSVMIter",
    "LinkBatch",
    "LinkIter",
    "MNISTIter",
    "MixIter",
    "NDArrayIter",
    "NeighborBatch",
    "NeighborIter",
    "PackedBatch",
    "PackedIter",
    "PrefetchingIter",
    "Ragged",
    "ResizeIter",
    "RowSparse",
    "Source",
    "Stats",
    "Subgraph",
    "TokenIter",
    "contrib",
    "encode_sentences",
    "inspect",
    "load",
    "load_frombuffer",
    "load_params",
    "open_dataset",
    "read_edge_list",
    "recordio",
    "save",
    "save_tobuffer",
]


def __getattr__(name: str) -> ModuleType:
    # These import a framework, or are for tests only, so they wait until they are asked for.
    if name in ("hf", "pyg", "testing", "torch"):
        return import_module(f"ndload.{name}")
    raise AttributeError(f"module 'ndload' has no attribute {name!r}")
