"""Parses the command line, and turns failures into one line and an exit status."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn, get_args

import ndload
from ndload.cli import arrays, datasets, pack, records, unpack
from ndload.cli.output import harmless
from ndload.datasets.opening import format_of
from ndload.datasets.recordio.lists import is_records
from ndload.datasets.storage import expand
from ndload.files.outputs import EXTENSIONS, Format


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {harmless(message)} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Being terminated unwinds as Ctrl-C does, so that no unfinished file is left behind.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:  # Remote file systems and codecs raise kinds of their own.
        return _fail(_explain(error), 1)
    finally:
        signal.signal(signal.SIGTERM, handler)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ndload", description="Inspect, check and convert data files.")
    parser.add_argument("--version", action="version", version=f"ndload {ndload.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(
        name: str, run: Callable[[argparse.Namespace], None], help: str
    ) -> Callable[..., object]:
        command = commands.add_parser(name, help=help)
        command.set_defaults(run=run)
        return command.add_argument

    zip_limit = "the most that an npz may expand to (default: 1 GiB plus 100 times its size)"

    option = add("inspect", _inspect, "list what a file or a data set holds")
    option("file", metavar="FILE", help="a path, a URL, a folder or a pattern")
    option("--json", action="store_true", help="print JSON in place of a table")

    option = add("check", _check, "read all of a file, and fail if it is damaged")
    option("file", metavar="FILE", help="a path or a URL")
    option("--max-unzipped", type=int, metavar="BYTES", help=zip_limit)

    option = add("convert", arrays.convert, "rewrite arrays in another format")
    option("source", metavar="IN", help="a path or a URL, in any of the formats")
    option("target", metavar="OUT", help=f"a name ending in {', '.join(EXTENSIONS)}")
    option("--to", choices=get_args(Format), help="the format, whatever OUT ends in")
    option("--dense", action="store_true", help="write sparse arrays as dense ones")
    option("--max-unzipped", type=int, metavar="BYTES", help=zip_limit)

    option = add("pack", pack.run, "pack images into a .rec file and its .idx")
    option("source", metavar="SOURCE", help="a folder of class folders, or a .lst")
    option("target", metavar="OUT.rec")
    option("--root", help="where a .lst's paths start (default: its own folder)")
    option("--classes", metavar="PATH", help="number classes as this .classes.json or folder does")
    option("--resize", type=int, metavar="N", help="scale the shorter edge to N")
    option("--quality", type=int, default=95, help="of resized JPEGs (default: 95)")
    option("--skip-bad", action="store_true", help="leave out undecodable images")

    option = add("unpack", unpack.run, "write the images of a .rec file to a folder")
    option("file", metavar="FILE.rec")
    option("target", metavar="FOLDER", help="a new or empty folder")
    option("--index", metavar="FILE.idx", help="default: the one beside the file")

    option = add("index", _index, "rebuild the .idx of a .rec file, or index tar shards")
    option("files", nargs="+", metavar="FILE", help="a .rec file, or tar shards")
    option("-o", "--output", metavar="FILE.idx", help="default: beside the file")
    option("--ids", action="store_true", help="use the records' ids as their keys")
    return parser


def _inspect(arguments: argparse.Namespace) -> None:
    if is_records(arguments.file):
        records.inspect(arguments.file, arguments.json)
    elif datasets.is_data_set(arguments.file):
        datasets.inspect(arguments.file, arguments.json)
    else:
        arrays.inspect(arguments.file, arguments.json)


def _check(arguments: argparse.Namespace) -> None:
    if is_records(arguments.file):
        records.check(arguments.file)
    else:
        arrays.check(arguments.file, arguments.max_unzipped)


def _index(arguments: argparse.Namespace) -> None:
    paths = expand(arguments.files)
    if format_of(paths[0]) == "tar":
        if arguments.output or arguments.ids:
            raise ValueError("--output and --ids are for a .rec file, not for tar shards")
        datasets.index(paths)
    elif len(paths) > 1:
        raise ValueError("give one .rec file at a time")
    else:
        records.index(paths[0], arguments.output, arguments.ids)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | TypeError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def _fail(message: str, status: int) -> int:
    print(f"ndload: error: {harmless(message)}", file=sys.stderr)
    return status
