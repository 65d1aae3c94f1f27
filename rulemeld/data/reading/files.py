"""The content of a file, which may be compressed or a pipe, and its text."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from rulemeld.data.reading.cells import RawTable
from rulemeld.errors import InputError

ZIP, OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
DAMAGE = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException
MAX_LINE = 4 << 20
_UNPACKED_BYTES, _UNPACKED_RATIO = 512 << 20, 100  # beyond both, it is no ordinary table
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, b"\xfd7zXZ": lzma}
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "mac-roman", "cp850", "cp932", "gb18030", "cp949"),
)


def read_bytes(source: str) -> bytes:
    """Return a file's content, unpacked if it is gzip, bz2, xz, or a zip of one file."""
    content = Path(source).expanduser().read_bytes()
    if (stream := _unpacker(content, source)) is None:
        return content
    unpacked = io.BytesIO()
    while unpacked.write(stream.read(1 << 24)):
        check_unpacked(source, unpacked.tell(), len(content))
    return unpacked.getvalue()


def _unpacker(content: bytes, source: str) -> Any:
    for start, library in _OPENERS.items():
        if re.match(start, content):
            return library.open(io.BytesIO(content))
    if not content.startswith(ZIP):
        return None
    archive = zipfile.ZipFile(io.BytesIO(content))
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):  # a workbook
        return None
    names = [name for name in archive.namelist() if re.search(r"(^|/)[^./][^/]*$", name)]
    if len(names) != 1:
        raise InputError(f"{source} holds {len(names)} files. Unpack it, and name the table's.")
    try:
        return archive.open(names[0])
    except RuntimeError:
        raise InputError(f"{source} has a password or a rare compression. Unpack it.") from None


def check_unpacked(source: str, unpacked: int, packed: int) -> None:
    """Refuse a small file that would fill the memory."""
    if unpacked > max(_UNPACKED_BYTES, _UNPACKED_RATIO * packed):
        raise InputError(
            f"{source} unpacks to more than the limit of {_UNPACKED_BYTES >> 20} MiB and "
            f"{_UNPACKED_RATIO} times its size. If it is a table, save it as plain CSV."
        )


def encoding_of(content: bytes) -> str:
    """The likeliest encoding. Lines of plain ASCII would drown out the few that show it."""
    import chardet  # few files need it

    telling = (line for line in io.BytesIO(content) if not line.isascii() or b"\0" in line)
    sample = b"".join(islice(telling, 10_000))
    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"


def as_utf8(raw: RawTable, content: bytes) -> bytes:
    """Return text in UTF-8, with a note on a code page that was guessed."""
    for at in range(0, len(content) - MAX_LINE, MAX_LINE // 4):
        if all(content.find(end, at, at + MAX_LINE) < 0 for end in b"\n\r"):
            raise InputError(f"{raw.source} has a line beyond the limit of {MAX_LINE >> 20} MiB.")
    if not raw.reading.encoding and content.isascii() and b"\0" not in content:
        return content
    encoding = raw.reading.encoding or encoding_of(content)
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{raw.source}, line {line}: this is not {encoding} text. If it is a table, set "
            "--encoding to its encoding, such as cp1252 or utf-16."
        ) from None
    if not raw.reading.encoding and not encoding.startswith("utf"):
        word = re.search(r"\w{0,15}[^\0-\x7f]\w{0,15}", text[: 2**20])
        example = f", which gives {word[0]!r}" if word else ""
        raw.notes.append(f"read as {encoding}{example}; set --encoding if that is wrong")
    return text.encode(errors="replace")
