"""The bytes of a file, which may be compressed or a pipe, and their text encoding."""

import codecs
import gzip
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, cast

from rulemeld.errors import InputError, suggest

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL_BYTES = re.compile(rb"[\x01-\x08\x0e-\x19]")


@dataclass(frozen=True)
class File:
    """Bytes that can be read from their start any number of times."""

    name: str
    open: Callable[[], BinaryIO]

    @classmethod
    def at(cls, source: str | Path) -> "File":
        """A file on disk, which is unzipped if it is gzip, or a pipe, which is read at once."""
        path = Path(source).expanduser()
        if path.is_dir():
            raise InputError(f"{source} is a folder. Name the table's file.")
        if not path.exists():
            raise InputError(f"{source} does not exist. {_nearest_file(path)}")
        if not path.is_file():
            piped = path.read_bytes()
            return cls(str(source), lambda: io.BytesIO(piped))
        plain = cls(str(source), lambda: path.open("rb"))
        if plain.start.startswith(b"\x1f\x8b"):
            return cls(str(source), lambda: cast(BinaryIO, gzip.open(path)))
        return plain

    @cached_property
    def start(self) -> bytes:
        """The first 4,096 bytes, which show the format."""
        with self.open() as stream:
            return stream.read(4096)

    def blocks(self) -> Iterator[bytes]:
        """Yield all the bytes, a MiB at a time."""
        with self.open() as stream:
            while block := stream.read(1 << 20):
                yield block


def _nearest_file(path: Path) -> str:
    siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    advice = suggest(path.name, siblings)
    return advice if advice.startswith("Did") else "Check the path."


def guess_encoding(file: File, notes: list[str]) -> str:
    """Return the file's encoding, with a note where that is more a guess than a finding."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if file.start.startswith(mark):
            return encoding
    for encoding, high_bytes in (("utf-16-le", file.start[1::2]), ("utf-16-be", file.start[::2])):
        if high_bytes.count(0) > 0.9 * file.start.count(0) > len(file.start) / 10:
            return encoding
    if len(_CONTROL_BYTES.findall(file.start)) > len(file.start) / 50:
        raise InputError(f"{file.name} is not a table. Give delimited text, Excel or Parquet.")
    block = _first_block_outside_utf8(file)
    if block is None:
        return "utf-8"
    from rulemeld.data.reading.code_pages import guess_code_page

    encoding, example = guess_code_page(block)
    notes.append(f"read as {encoding}, which gives {example!r}; set --encoding if that is wrong")
    return encoding


def _first_block_outside_utf8(file: File) -> bytes | None:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for block in file.blocks():
            decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return bytes(error.object)
    return None
