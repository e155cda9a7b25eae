"""The commands on files of arrays."""

import argparse
from functools import cache
from typing import Any

import numpy as np

from ndload._base.remote import public_name
from ndload._core.files.blocks import Block
from ndload.cli import output
from ndload.files.container import Key, Record, Value, describe, total_size
from ndload.files.load_save import open_arrays
from ndload.files.outputs import EXTENSIONS, format_named_by, write_arrays
from ndload.files.sparse import Sparse, assemble


def inspect(location: str, as_json: bool) -> None:
    """Print the arrays of a file."""
    with open_arrays(location, None) as container:
        infos = [describe(key, record) for key, record in container.records.items()]
    if as_json:
        output.print_json([i._asdict() | {"dtype": _dtype_name(i.dtype)} for i in infos])
        return
    rows = []
    for position, (name, shape, dtype, stype, nbytes) in enumerate(infos):
        label = f"[{position}]" if name is None else name or '""'
        layout = ("-", "-") if dtype is None else (shape, _dtype_name(dtype))
        rows.append((label, *layout, stype, output.size(nbytes)))
    output.print_table(("name", "shape", "dtype", "stype", "size"), rows)
    output.say(f"{container.format}, {_summary(container.records)}")


def check(location: str, max_unzipped: int | None) -> None:
    """Read every array of a file, and raise at the first damage."""
    with (
        open_arrays(location, "copy", max_unzipped=max_unzipped) as container,
        output.progress("checking", total_size(container.records)) as bar,
    ):
        container.check(bar.update)
    spare = container.source.size - container.end
    note = f"; then {output.count(spare, 'unused byte')}" if spare else ""
    output.say(f"{container.source.name}: OK, {_summary(container.records)}{note}")


def convert(arguments: argparse.Namespace) -> None:
    """Rewrite a file in another format, with one array in memory at a time."""
    target, name = arguments.target, public_name(arguments.target)
    format = arguments.to or format_named_by(target)
    if format is None:
        endings = ", ".join(EXTENSIONS)
        raise ValueError(f"{name}: cannot tell the format; end it in {endings}, or give --to")
    with (
        open_arrays(arguments.source, "copy", max_unzipped=arguments.max_unzipped) as container,
        output.progress("converting", total_size(container.records)) as bar,
    ):
        written = dict(container.records)
        for key, record in written.items():
            if arguments.dense and isinstance(record, Sparse):
                written[key] = Block(0, record.shape, record.dtype)

        def fetch(key: Key) -> Value:
            value = container.read({key: container.records[key]})[key]
            bar.update(0 if value is None else value.nbytes)
            if arguments.dense and isinstance(value, Sparse):
                return np.asarray(assemble(value).toarray(), value.dtype)
            return value

        write_arrays(target, format, written, fetch, container.metadata)
    output.say(f"{name}: wrote {_summary(written)}")
    if container.metadata and format != "safetensors":
        output.say(f"{format} cannot hold the metadata, which was left out: {container.metadata}")
    if container.has_names and format == "npy":
        output.say(f"npy cannot hold the name, which was left out: {next(iter(written))!r}")


@cache  # NumPy works the name out anew each time.
def _dtype_name(dtype: np.dtype[Any] | None) -> str | None:
    return None if dtype is None else str(dtype.newbyteorder("="))


def _summary(records: dict[Key, Record]) -> str:
    return f"{output.count(len(records), 'array')}, {output.size(total_size(records))}"
