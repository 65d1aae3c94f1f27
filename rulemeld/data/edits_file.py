"""Open an edits file, in whichever encoding an editor saved it."""

import re
from collections.abc import Sequence
from pathlib import Path

from rulemeld.data.reading.files import OLD_OFFICE, ZIP, encoding_of
from rulemeld.data.sources import nearest_file
from rulemeld.errors import InputError
from rulemeld.logic.edits import Edits
from rulemeld.storage import TOML_KEY, check_version

EDITS_VERSION = 1
VERSION_LINE = f"{TOML_KEY} = {EDITS_VERSION}"

_VERSION = re.compile(r"(?<![^\r\n])[ \t]*format[-_]version\b([^#\r\n]*)", re.IGNORECASE)
_MAX_BYTES = 2**20
_LONGEST_LINE = 20_000
_DOCUMENTS = (b"{\\rtf", ZIP, OLD_OFFICE, b"%PDF")


def read_edits(source: str | Path | Sequence[str]) -> Edits:
    """`source` is a file, or the lines of one."""
    if not isinstance(source, str | Path):
        return Edits.of(_without_version("\n".join(source), "The edits' text"), "the edits")
    path = Path(source).expanduser()
    if path.is_dir():
        raise InputError(f"{source} is a folder. Name the text file that holds the edits.")
    if not path.exists():
        raise InputError(f"{source} does not exist.{nearest_file(path)}")
    try:
        text = _without_version(_decode(path, str(source)), str(source))
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from None
    if max(map(len, text.splitlines()), default=0) > _LONGEST_LINE:
        raise InputError(f"{source} has a line of more than {_LONGEST_LINE:,} characters.")
    return Edits.of(text, str(source))


def _without_version(text: str, source: str) -> str:
    """The version's line is left blank, so that the others keep their numbers."""
    for written in _VERSION.findall(text):
        version = written.strip(" \t=:")[:9]
        check_version(
            {TOML_KEY: int(version) if version.isdecimal() else version}, EDITS_VERSION, source
        )
    return _VERSION.sub("", text)


def _decode(path: Path, source: str) -> str:
    with path.open("rb") as stream:
        content = stream.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise InputError(f"{source} is larger than {_MAX_BYTES >> 20} MiB: too large for edits.")
    advice = InputError(f"{source} is not plain text. Save it as a .txt file in UTF-8.")
    if content.startswith(_DOCUMENTS):
        raise advice
    try:
        return content.decode(encoding_of(content)).removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise advice from None
