"""The files of statistics packages: Stata, SPSS, SAS and Weka's ARFF."""

import io
import re
from typing import Any

from rulemeld.data.reading.cells import Cells, RawTable, Wanted, check_size
from rulemeld.data.reading.delimited import read_delimited
from rulemeld.data.reading.frames import read_frame
from rulemeld.errors import InputError
from rulemeld.settings.tables import ReadingSettings

# The first bytes of each format, by the name of its reader in pyreadstat.
_SIGNATURES = {
    "read_dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "read_sav": rb"\$FL[23]",
    "read_sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "read_xport": rb"HEADER RECORD\*{7}LIB",
}
ARFF = re.compile(rb"(?:\s++|%[^\n]*+)*+@relation\s", re.IGNORECASE)
_WORD = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""


def reader_for(content: bytes) -> str | None:
    """The function of pyreadstat that reads this content, if one does."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, content)), None)


def read_package(raw: RawTable, content: bytes, reader: str, encoding: str | None) -> None:
    """Fill `raw` with the stored codes. Declared missing values are missing, and labels noted."""
    import pyreadstat  # it takes a second to import

    def read(**options: Any) -> Any:
        return getattr(pyreadstat, reader)(io.BytesIO(content), encoding=encoding, **options)

    try:
        _, about = read(metadataonly=True, **{"user_missing": True} if "sav" in reader else {})
        check_size(raw.source, about.number_rows or 0, about.number_columns)
        read_frame(raw, read()[0])
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"{raw.source} cannot be read: {error}. Try --encoding.") from None
    for name, own in zip(raw.columns, about.column_names, strict=True):
        spans = [(span["lo"], span["hi"]) for span in about.missing_ranges.get(own, ())]
        labels = about.variable_value_labels.get(own, {})
        codes = dict.fromkeys([*labels, *(low for low, high in spans if low == high)])
        spelt = dict(zip(codes, Cells.of_values(list(codes)).as_column().cells(), strict=True))
        gaps = [code for code in codes if any(low <= code <= high for low, high in spans)]
        entry = {
            "display-name": about.column_names_to_labels.get(own),
            "labels": {spelt[code]: str(text) for code, text in labels.items() if code not in gaps},
            "missing": [spelt[code] for code in gaps],
            "ordered": about.variable_measure.get(own) == "ordinal",
        }
        raw.declared[name] = {key: value for key, value in entry.items() if value}
    if about.variable_value_labels:
        raw.notes.append("read codes, not their labels; `rulemeld codebook` drafts those")


def read_arff(raw: RawTable, text: bytes, reading: ReadingSettings, wanted: Wanted) -> None:
    """Fill `raw` from the data section, as CSV under a header of the attributes' names."""

    def unquoted(word: str) -> str:
        return re.sub(r"\\(.)", r"\1", word[1:-1]) if word[0] in "'\"" else word

    def quoted(word: str) -> str:
        return '"' + unquoted(word).replace('"', '""') + '"'

    head, *body = re.split(r"(?im)^[ \t]*@data\b.*", text.decode(), maxsplit=1)
    attributes = re.findall(rf"(?im)^[ \t]*@attribute\s+({_WORD}|[^\s{{]+)\s*(\S)", head)
    if not body or not attributes or re.search(r"(?m)^[ \t]*\{", body[0]):
        raise InputError(f"{raw.source} is sparse ARFF, or has no data. Save it in the dense form.")
    words = re.compile(rf"(?m)^[ \t]*%.*\n?|(?<![^\s,])({_WORD})")
    data = words.sub(lambda found: quoted(found[1]) if found[1] else "", body[0]).lstrip()
    layout = {"separator": ",", "header": True, "skip_lines": head.count("\n")}
    header = "\n" * head.count("\n") + ",".join(quoted(name) for name, _ in attributes)
    read_delimited(raw, f"{header}\n{data}".encode(), reading.model_copy(update=layout), wanted)
    raw.declared = {unquoted(own): {"type": "category"} for own, kind in attributes if kind == "{"}
