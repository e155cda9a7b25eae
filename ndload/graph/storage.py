"""Graphs in NDArray files. docs/graphs.md describes the layout."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ndload._base.arrays import is_sparse
from ndload._base.remote import public_name
from ndload._core.base.errors import FormatError
from ndload.files import load_save
from ndload.files.outputs import write_arrays
from ndload.files.sparse import csr_structure
from ndload.graph.edges import Edges
from ndload.graph.names import PLAIN, UNTYPED, Relation

Arrays = dict[str, NDArray[Any]]


HEADER = "ndload_graph"
# Version 2 added `rows`. A graph without them is written as version 1, which all releases read.
VERSIONS = 1, 2
# What arrays and headers of the wrong form lead to.
DAMAGE = AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError


class Parts(NamedTuple):
    """All that a graph is made of."""

    sizes: dict[str, int]  # The number of nodes of each type.
    relations: dict[Relation, Arrays]  # The arguments of each relation's `Edges`.
    node_times: Mapping[str, Any]  # By type, for those that have times.
    node_ids: Arrays  # By type, for those that came from tables.


def write(path: str | os.PathLike[str], parts: Parts, typed: bool) -> None:
    """Save a graph. A `Spool` may stand for any of its arrays."""
    arrays = {}
    for number, own in enumerate(parts.relations.values()):
        for name, array in own.items():
            if name != "ticks" or array is not own.get("edge_times"):  # Integer times are ticks.
                arrays[_key(number, name, typed)] = array
    for number, kind in enumerate(parts.sizes):
        for name, by_type in ("node_times", parts.node_times), ("node_ids", parts.node_ids):
            if kind in by_type:
                arrays[_key(number, name, typed)] = by_type[kind]
    # The format has no dates, so they go as int64 and the header keeps their type.
    dates = {name: str(array.dtype) for name, array in arrays.items() if array.dtype.kind in "Mm"}
    arrays |= {name: arrays[name].view(np.int64) for name in dates}
    version = 2 if any("rows" in own for own in parts.relations.values()) else 1
    header = {"version": version, "dates": dates}
    if typed:
        header |= {"node_types": list(parts.sizes.items()), "relations": list(parts.relations)}
    write_with_header(path, arrays, HEADER, header)


def write_with_header(
    target: load_save.Location | BinaryIO, arrays: Arrays, key: str, header: Mapping[str, object]
) -> None:
    """Write an NDArray file that also has `header`, as JSON, under the name `key`."""
    arrays = arrays | {key: np.frombuffer(json.dumps(header).encode(), np.uint8)}
    # With the widest type first, every array of a mapped file is aligned.
    arrays = dict(sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize))
    write_arrays(target, "ndarray", arrays, arrays.__getitem__, {})


@contextlib.contextmanager
def reading(source: load_save.Location | BinaryIO, what: str, mmap: bool) -> Iterator[Any]:
    """Yield a file's arrays. What is then found wrong with them becomes a `FormatError`."""
    content = load_save.load(source, mmap=mmap)
    try:
        yield content
    except DAMAGE as error:
        problem = f"{error} is missing; use {what}.save" if isinstance(error, KeyError) else error
        name = public_name(source)
        raise FormatError(f"{name} cannot be loaded as a {what}: {problem}") from None


def split(content: Any, typed: bool, mmap: bool) -> Parts:
    """Sort the arrays of a file by the relation or node type that they belong to."""
    values = list(content.values() if isinstance(content, dict) else content)
    if len(values) == 1 and is_sparse(values[0]):  # How MXNet keeps a graph.
        if values[0].shape[0] != values[0].shape[1]:
            raise ValueError(f"its matrix has shape {values[0].shape}, which is not square")
        content = dict(zip(("indptr", "indices"), csr_structure(values[0]), strict=True))
    arrays = dict(content) if isinstance(content, dict) else {}
    header: Any = json.loads(arrays[HEADER].tobytes()) if HEADER in arrays else {"version": 1}
    if header["version"] not in VERSIONS:
        raise ValueError(f"its layout is version {header['version']}, which needs a newer ndload")
    if typed != ("relations" in header):
        raise ValueError(f"use {'Graph' if typed else 'HeteroGraph'}.load for this file")
    for name, dtype in header.get("dates", {}).items():
        arrays[name] = arrays[name].view(dtype)
    sizes = dict(header["node_types"]) if typed else {UNTYPED: len(arrays["indptr"]) - 1}
    node_times: Arrays = {}
    node_ids: Arrays = {}
    for number, kind in enumerate(sizes):
        for name, by_type in ("node_times", node_times), ("node_ids", node_ids):
            if (key := _key(number, name, typed)) in arrays:
                by_type[kind] = arrays[key]
    # What is derived is computed again where the whole graph is read anyway.
    wanted = Edges.GIVEN + Edges.DERIVED if mmap else Edges.GIVEN
    relations = {}
    for number, (source, name, target) in enumerate(header.get("relations", [PLAIN])):
        keys = {part: _key(number, part, typed) for part in wanted}
        own = {part: arrays[key] for part, key in keys.items() if key in arrays}
        if mmap and HEADER in arrays and "edge_times" in own:  # `write` left the copy out.
            own.setdefault("ticks", own["edge_times"])
        relations[source, name, target] = own
    return Parts(sizes, relations, node_times, node_ids)


def _key(number: int, name: str, typed: bool) -> str:
    """Return the name in the file of an array of a relation or a node type."""
    return f"{number}/{name}" if typed else name


def unpack_ids(stored: NDArray[Any], count: int) -> NDArray[Any]:
    """Return the ids of `count` nodes, read-only, from what a graph stores."""
    ids = stored
    if stored.dtype == np.uint8:
        with contextlib.suppress(ValueError, RecursionError):
            ids = np.array(json.loads(stored.tobytes()), object)
    if ids.shape != (count,) or ids.dtype not in (np.int64, object):
        raise FormatError(f"the graph's node_ids are damaged: they are not {count} ids")
    return np.broadcast_to(ids, ids.shape)
