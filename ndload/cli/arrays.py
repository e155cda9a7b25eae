"""The commands on files of arrays."""

import argparse
from collections.abc import Iterator
from functools import cache
from typing import Any

from ndload._base.arrays import ArrayInfo
from ndload._base.remote import public_name
from ndload.cli import output
from ndload.files import convert
from ndload.files.load_save import open_arrays
from ndload.files.outputs import EXTENSIONS, FORMATS, format_named_by


def add_commands(commands: Any) -> None:
    """Add `convert`."""
    parser = commands.add_parser("convert", help="rewrite arrays in another format")
    parser.add_argument("source", metavar="IN", help="a path or a URL, in any of the formats")
    parser.add_argument("target", metavar="OUT", help=f"a name ending in {', '.join(EXTENSIONS)}")
    parser.add_argument("--to", choices=FORMATS, help="the format, whatever OUT ends in")
    parser.add_argument("--dense", action="store_true", help="write sparse arrays as dense ones")
    add_zip_limit(parser)
    parser.set_defaults(run=_convert)


def add_zip_limit(parser: argparse.ArgumentParser) -> None:
    """Add the option that `load` calls `max_unzipped`."""
    parser.add_argument(
        "--max-unzipped",
        type=int,
        metavar="BYTES",
        help="the most that an npz may expand to (default: 1 GiB plus 100 times its size)",
    )


def inspect(location: str, as_json: bool) -> None:
    """Print the arrays of a file."""
    with open_arrays(location) as container:
        infos = container.infos()
    if as_json:
        output.print_json([i._asdict() | {"dtype": _dtype_name(i.dtype)} for i in infos])
        return
    output.print_table(("name", "shape", "dtype", "stype", "size"), _rows(infos))
    output.say(f"{container.format}, {_summary(infos)}")


def check(location: str, max_unzipped: int | None) -> None:
    """Read every array of a file, and raise at the first damage."""
    with open_arrays(location, whole=True, max_unzipped=max_unzipped) as container:
        infos = container.infos()
        with output.progress("checking", _total(infos)) as bar:
            container.check(bar.update)
    spare = container.source.size - container.end
    note = f"; then {output.count(spare, 'unused byte')}" if spare else ""
    output.say(f"{container.source.name}: OK, {_summary(infos)}{note}")


def _convert(arguments: argparse.Namespace) -> None:
    target, name = arguments.target, public_name(arguments.target)
    format = arguments.to or format_named_by(target)
    if format is None:
        endings = ", ".join(EXTENSIONS)
        raise ValueError(f"{name}: cannot tell the format; end it in {endings}, or give --to")
    with (
        open_arrays(arguments.source, whole=True, max_unzipped=arguments.max_unzipped) as container,
        output.progress("converting", _total(container.infos())) as bar,
    ):
        written = convert.convert(container, target, format, arguments.dense, bar.update)
    output.say(f"{name}: wrote {_summary(written)}")
    if container.metadata and format != "safetensors":
        output.say(f"{format} cannot hold the metadata, which was left out: {container.metadata}")
    if container.names and format == "npy":
        output.say(f"npy cannot hold the name, which was left out: {container.names[0]!r}")


@cache  # NumPy works the name out anew each time.
def _dtype_name(dtype: Any) -> str | None:
    return None if dtype is None else str(dtype.newbyteorder("="))


def _rows(infos: list[ArrayInfo]) -> Iterator[tuple[object, ...]]:
    for position, (name, shape, dtype, stype, nbytes) in enumerate(infos):
        layout = ("-", "-") if dtype is None else (shape, _dtype_name(dtype))
        yield f"[{position}]" if name is None else name or '""', *layout, stype, output.size(nbytes)


def _total(infos: list[ArrayInfo]) -> int:
    return sum(info.nbytes for info in infos)


def _summary(infos: list[ArrayInfo]) -> str:
    return f"{output.count(len(infos), 'array')}, {output.size(_total(infos))}"
