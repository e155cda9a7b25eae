"""Fast, exact data loading for training pipelines."""

from importlib import import_module
from types import ModuleType

from ndload import contrib, recordio
from ndload._core.errors import FormatError
from ndload.formats.arrays import ArrayInfo, RowSparse
from ndload.formats.edge_list import read_edge_list
from ndload.formats.files import inspect, load, load_frombuffer, load_params, save, save_tobuffer
from ndload.formats.ragged import Ragged
from ndload.graph.graph import Graph
from ndload.graph.hetero import HeteroGraph, HeteroSubgraph
from ndload.graph.subgraph import Subgraph
from ndload.iterators.base import DataIter
from ndload.iterators.batch import DataBatch
from ndload.iterators.bucket import BucketIter
from ndload.iterators.bucket_sampler import BucketSampler
from ndload.iterators.bucket_sentence import BucketSentenceIter, encode_sentences
from ndload.iterators.csv import CSVIter
from ndload.iterators.desc import DataDesc, Layout
from ndload.iterators.image_record import ImageRecordIter
from ndload.iterators.indexed import IndexedIter
from ndload.iterators.libsvm import LibSVMIter
from ndload.iterators.link import LinkIter
from ndload.iterators.mnist import MNISTIter
from ndload.iterators.ndarray import NDArrayIter
from ndload.iterators.neighbor import NeighborIter
from ndload.iterators.packed import PackedIter
from ndload.iterators.prefetching import PrefetchingIter
from ndload.iterators.resize import ResizeIter

__version__ = "0.1.0"

__all__ = [
    "ArrayInfo",
    "BucketIter",
    "BucketSampler",
    "BucketSentenceIter",
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "FormatError",
    "Graph",
    "HeteroGraph",
    "HeteroSubgraph",
    "ImageRecordIter",
    "IndexedIter",
    "Layout",
    "LibSVMIter",
    "LinkIter",
    "MNISTIter",
    "NDArrayIter",
    "NeighborIter",
    "PackedIter",
    "PrefetchingIter",
    "Ragged",
    "ResizeIter",
    "RowSparse",
    "Subgraph",
    "contrib",
    "encode_sentences",
    "inspect",
    "load",
    "load_frombuffer",
    "load_params",
    "read_edge_list",
    "recordio",
    "save",
    "save_tobuffer",
]


def __getattr__(name: str) -> ModuleType:
    # These import a framework, or are for tests only, so they wait until they are asked for.
    if name in ("pyg", "testing", "torch"):
        return import_module(f"ndload.{name}")
    raise AttributeError(f"module 'ndload' has no attribute {name!r}")
