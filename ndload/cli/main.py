"""Parses the command line, and turns failures into one line and an exit status."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import ndload
from ndload.cli import arrays, datasets, records
from ndload.cli.output import harmless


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
    parser = _Parser(prog="ndload", description="Inspect, check and convert MXNet's data files.")
    parser.add_argument("--version", action="version", version=f"ndload {ndload.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    inspect = commands.add_parser("inspect", help="list what a file or a data set holds")
    inspect.add_argument("file", metavar="FILE", help="a path, a URL, a folder or a pattern")
    inspect.add_argument("--json", action="store_true", help="print JSON in place of a table")
    inspect.set_defaults(run=_inspect)

    check = commands.add_parser("check", help="read all of a file, and fail if it is damaged")
    check.add_argument("file", metavar="FILE", help="a path or a URL")
    arrays.add_zip_limit(check)
    check.set_defaults(run=_check)

    arrays.add_commands(commands)
    records.add_commands(commands.add_parser)
    return parser


def _inspect(arguments: argparse.Namespace) -> None:
    if records.is_records(arguments.file):
        records.inspect(arguments.file, arguments.json)
    elif datasets.is_data_set(arguments.file):
        datasets.inspect(arguments.file, arguments.json)
    else:
        arrays.inspect(arguments.file, arguments.json)


def _check(arguments: argparse.Namespace) -> None:
    if records.is_records(arguments.file):
        records.check(arguments.file)
    else:
        arrays.check(arguments.file, arguments.max_unzipped)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | TypeError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def _fail(message: str, status: int) -> int:
    print(f"ndload: error: {harmless(message)}", file=sys.stderr)
    return status
