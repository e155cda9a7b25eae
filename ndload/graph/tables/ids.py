"""The ids that nodes have in tables: numbering them, and finding their nodes again.

Nodes are numbered in ascending order of id, so that a search finds them. A graph stores integer ids
as int64, and others as the bytes of a JSON list.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from pyarrow import compute

from ndload._base.casts import cast
from ndload._core.base.errors import FormatError
from ndload._core.graph.numbering import Numbering
from ndload.graph.checks import Ids, StoredIds
from ndload.graph.tables.columns import find_gaps, id_column, is_text, read_pieces, value_column
from ndload.graph.tables.text import Column, Piece, TextOptions
from ndload.text.chunks import show

# With a leading zero, an id is a word. pandas writes 3.0 for 3 in a column that once had a gap.
INTEGER = r"^(-?(?:0|[1-9]\d{0,18}))(?:\.00?)?$"


class IdNumbers:
    """Numbers the ids of one node type: with drafts as they come, and for good once all have."""

    def __init__(self) -> None:
        self._integers, self._words = Numbering(), Numbering()

    def add(self, ids: pa.Array) -> StoredIds:
        """Return drafts for an `id_column`. Integers' count up from 0, and words' down from -1."""
        drafts: Ids
        if is_text(ids):
            _, offsets, text = ids.buffers()
            bounds = np.frombuffer(offsets, np.int64)[ids.offset :][: len(ids) + 1]
            drafts = (bounds[:-1] - bounds[0]) << 32 | np.diff(bounds)
            self._words.add_words(text[bounds[0] : bounds[-1]].to_pybytes(), drafts)
            drafts = ~drafts
        else:
            self._integers.add_integers(drafts := np.array(ids))
        return drafts.astype(narrowest(self._integers.count + self._words.count))

    def finish(self) -> tuple[NDArray[Any], StoredIds]:
        """Return the ids as a graph stores them, and an array that drafts index for their nodes."""
        integers = self._integers.integers()
        words = pa.array(self._words.words()[::-1], pa.large_string())
        del self._integers, self._words
        parsed, are_integers = _integers_in(words)
        if are_integers.all():
            distinct, nodes = np.unique(np.concatenate([integers, parsed]), return_inverse=True)
            return distinct, nodes.astype(narrowest(len(nodes)))
        others = words.filter(~are_integers)
        if find_gaps(others).all() and (len(integers) or are_integers.any()):
            raise FormatError(
                f"an id is {show(others[0].as_py())}, which marks a missing value, and the "
                "others are integers. Remove the rows that lack an id."
            )
        ids = pa.concat_arrays([pa.array(integers).cast(words.type), words])
        nodes = np.asarray(compute.rank(ids, tiebreaker="dense")).astype(narrowest(len(ids))) - 1
        places = np.empty(nodes.max(initial=-1) + 1, np.int64)
        places[nodes] = np.arange(len(ids))
        return np.frombuffer(json.dumps(ids.take(places).to_pylist()).encode(), np.uint8), nodes


def narrowest(limit: int) -> np.dtype[Any]:
    """The type in which a graph holds numbers up to `limit`."""
    return np.dtype(np.int32 if limit < 2**31 else np.int64)


def _integers_in(words: pa.Array) -> tuple[Ids, NDArray[np.bool_]]:
    """Return the value of each word that is an integer, and a mask of those."""
    mask = np.array(compute.match_substring_regex(words, INTEGER), bool)
    digits = compute.replace_substring_regex(words.filter(mask), INTEGER, r"\1")
    values = np.zeros(len(words), np.int64)
    try:
        values[mask] = digits.cast(pa.int64())
    except pa.ArrowInvalid:  # Some have 19 digits and are too large. This way is slower.
        exact = np.array([int(each) for each in digits.to_pylist()], object)
        fits = np.abs(exact) < 2**63
        mask[mask] = fits
        values[mask] = exact[fits]
    return values, mask


def _look_up(node_ids: NDArray[Any], ids: pa.Array) -> Ids:
    """Return the node of each id in an `id_column`, or -1."""
    valid = np.ones(len(ids), bool)
    if node_ids.dtype == object:
        keys = np.asarray(ids.cast("large_string"))
    elif is_text(ids):
        keys, valid = _integers_in(ids)
    else:
        keys = np.asarray(ids)
    places = np.minimum(np.searchsorted(node_ids, keys), len(node_ids) - 1)
    return np.where(valid & (node_ids[places] == keys), places, -1)


def find_nodes(node_ids: NDArray[Any], ids: ArrayLike) -> Ids:
    """Return the node of each of a user's ids."""
    found = [np.empty(0, np.int64)]
    for piece in read_pieces({"ids": ids}, ["ids"], TextOptions(None, None)):
        found.append(nodes := _look_up(node_ids, own := id_column(piece, 0)))
        if nodes.min() < 0:
            raise ValueError(f"no node has the id {show(str(own[nodes.argmin()]))}")
    return np.concatenate(found)


def line_up(
    node_ids: NDArray[Any],
    table: object,
    chosen: Sequence[Column],
    fill: object,
    options: TextOptions,
    *,
    keeps_text: bool,
) -> list[NDArray[Any]]:
    """Return each chosen column but the first, which has ids, with a row for each node."""
    found, parts = [], []
    for piece in read_pieces(table, chosen, options):
        nodes = _look_up(node_ids, id_column(piece, 0))
        found.append(nodes[nodes >= 0])
        # PyArrow cannot filter string views.
        plain = (each.cast("large_string") if is_text(each) else each for each in piece.columns[1:])
        parts.append([values.filter(nodes >= 0) for values in plain])
    if not any(map(len, found)):
        raise ValueError(f"column {chosen[0]!r} has none of the ids, such as {_id(node_ids, 0)}")
    nodes = np.concatenate(found)
    if (counts := np.bincount(nodes)).max() > 1:
        raise ValueError(f"{counts.max()} rows have the id {_id(node_ids, counts.argmax())}")
    columns = map(_joined, zip(*parts, strict=True))
    return [
        _by_node(node_ids, nodes, piece._replace(columns=[values], chosen=[name]), fill, keeps_text)
        for name, values in zip(chosen[1:], columns, strict=True)
    ]


def _joined(parts: Sequence[pa.Array]) -> pa.Array:
    if any(map(is_text, parts)):  # Other chunks of a text file may have held only integers.
        parts = [part.cast(pa.large_string()) for part in parts]
    tables = [pa.table([part], names=[""]) for part in parts]  # Files may differ in their types.
    return pa.concat_tables(tables, promote_options="permissive")[0].combine_chunks()


def _by_node(
    node_ids: NDArray[Any], nodes: Ids, piece: Piece, fill: object, keeps_text: bool
) -> NDArray[Any]:
    """Return the values of a piece's one column, whose rows belong to `nodes`, in order of node."""
    (column,), (name,) = piece.columns, piece.chosen
    present = ~find_gaps(column)
    nodes, column = nodes[present], column.filter(present)
    piece = piece._replace(columns=[column], place=lambda i: f"id {_id(node_ids, nodes[i])}")
    values = value_column(piece, 0, keeps_text=keeps_text)
    lacking = np.bincount(nodes, minlength=len(node_ids)) == 0
    if lacking.any() and fill is None:
        raise ValueError(
            f"column {name!r} has no value for {lacking.sum()} of the {len(node_ids)} nodes, such "
            f"as the id {_id(node_ids, lacking.argmax())}. Pass fill, the value to give them."
        )
    if lacking.any() and isinstance(fill, float) and values.dtype.kind in "biu":
        values = cast(values, np.float64, repr(name))
    result = np.empty((len(node_ids), *values.shape[1:]), values.dtype)
    result[nodes] = values
    if lacking.any():
        result[lacking] = cast(np.asarray(fill), values.dtype, "fill")
    return result


def _id(node_ids: NDArray[Any], node: int | np.integer[Any]) -> str:
    return show(str(node_ids[node]))
