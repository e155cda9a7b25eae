"""Reads text files, plain or gzip, in chunks of whole lines that threads can parse."""

import codecs
import gzip
import itertools
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from typing import NamedTuple

from ndload._base.remote import is_url
from ndload._core.base.errors import FormatError
from ndload._core.text.lines import count_lines, last_line_end

CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 28

Path = str | os.PathLike[str]


class Chunk(NamedTuple):
    """Whole lines of a file. The last one has a line end too."""

    path: str
    text: bytes
    first_line: int  # Counted from 1.
    num_lines: int
    progress: float  # About what share of the input ends here.

    def line_at(self, offset: int) -> int:
        """The number of the line that holds byte `offset`."""
        return self.first_line + count_lines(self.text[:offset])

    def error(self, offset: int, message: str) -> FormatError:
        """An error in the line that holds byte `offset`."""
        return FormatError(f"{self.path}, line {self.line_at(offset)}: {message}")

    def from_line(self, line: int) -> "Chunk":
        """The part from the given line of the file on."""
        skipped = min(max(0, line - self.first_line), self.num_lines)
        offset = sum(map(len, itertools.islice(self.lines(), skipped)))
        first, remaining = self.first_line + skipped, self.num_lines - skipped
        return self._replace(text=self.text[offset:], first_line=first, num_lines=remaining)

    def lines(self) -> Iterator[bytes]:
        """The lines with their ends, split only as they are needed."""
        return (line[0] for line in re.finditer(rb"[^\r\n]*+(?:\r\n?|\n)", self.text))


def show(value: bytes | str) -> str:
    """A value from a file, short and safe to print."""
    text = value[:160].decode(errors="replace") if isinstance(value, bytes) else value
    return repr(text if len(text) <= 40 else text[:37] + "...")


def rounding_problem(value: bytes | str) -> str:
    """What to say of a number that the default dtype would change."""
    return (
        f"float32 would round {show(value)}, since it holds whole numbers only up to 2**24. "
        "Pass a wider dtype, such as 'float64', to keep it, or dtype='float32' to round it."
    )


@contextmanager
def open_binary(path: Path) -> Iterator[BufferedIOBase]:
    """Open a file for reading, and decompress it if its content is gzip."""
    with open(path, "rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            yield file
            return
        try:
            with gzip.GzipFile(fileobj=file) as unpacked:
                yield unpacked
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise FormatError(f"{path}: the gzip data is damaged or cut short ({error})") from None


def check_path(path: object) -> None:
    """Raise unless `path` may name a local file."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected the path of a file or folder, not {type(path).__name__}")
    if is_url(path):
        raise ValueError(
            "text and IDX files are read from local paths, not URLs; download it first"
        )


def list_files(path: Path) -> list[str]:
    """The file itself, or a folder's files by name, less those that start with . or _."""
    if not os.path.isdir(path):
        return [os.fspath(path)]
    paths = [os.path.join(path, name) for name in sorted(os.listdir(path)) if name[0] not in "._"]
    if not paths:
        raise FormatError(f"{path}: the folder has no files")
    return paths


def read_chunks(path: Path, *, quoted: bool = False) -> Iterator[Chunk]:
    """Yield the chunks of a UTF-8 file, or of each file in a folder.

    With `quoted`, a field in quotes may span lines, and stays in one chunk.
    """
    paths = list_files(path)
    sizes = [os.path.getsize(each) if os.path.isfile(each) else 0 for each in paths]
    done, total = 0, sum(sizes)
    for each, size in zip(paths, sizes, strict=True):
        with open_binary(each) as file:
            for text, line, count in _whole_lines(file, each, quoted):
                # A pipe has no size. Taking it to be half read makes a reader's arrays double.
                progress = (done + os.lseek(file.fileno(), 0, os.SEEK_CUR)) / total if size else 0.5
                yield Chunk(each, text, line, count, progress)
        done += size


def _whole_lines(file: BufferedIOBase, path: str, quoted: bool) -> Iterator[tuple[bytes, int, int]]:
    """Yield runs of lines, each with the number of its first line and how many it has."""
    line, rest, at_end = 1, b"", False
    while not at_end:
        # Doubling keeps the time linear in the length of a line.
        wanted = max(CHUNK_BYTES, min(len(rest), MAX_LINE_BYTES - len(rest)))
        fresh = file.read(wanted)
        at_end = len(fresh) < wanted
        # Reading on to a line end usually spares the copy that cutting at one would make.
        text = b"".join((rest, fresh, b"" if at_end else file.readline(CHUNK_BYTES // 8)))
        if line == 1:
            text = text.removeprefix(codecs.BOM_UTF8)
        if at_end and text and not text.endswith(b"\n"):
            text += b"\n"
        if (nul := text.find(b"\0")) >= 0:
            raise FormatError(
                f"{path}, line {line + count_lines(text[:nul])}: a NUL byte, so this is not UTF-8 "
                "text. Save UTF-16 or a spreadsheet as UTF-8, and unpack any archive but gzip."
            )
        cut = last_line_end(text, quoted)
        text, rest = text[:cut], text[cut:]
        if text:
            count = count_lines(text)
            yield text, line, count
            line += count
        if rest and at_end:
            raise FormatError(f"{path}, line {line}: a quote is opened and never closed")
        if len(rest) > MAX_LINE_BYTES:
            cause = ", or a quote in it is never closed" if quoted else ""
            raise FormatError(
                f"{path}, line {line}: longer than the limit of {MAX_LINE_BYTES} bytes{cause}"
            )
