"""A folder of images as a table: `image` holds the paths, and `class` the subfolders' names.

A `concepts.csv` in the folder adds one column of 0 and 1 for each concept that it labels.
"""

import hashlib
import io
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from rulemeld.data.reading import read_table
from rulemeld.errors import InputError, RunError
from rulemeld.logic.spelling import is_yes_no, name_key, yes_no_key
from rulemeld.logic.table import Column, Table
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import ReadingSettings
from rulemeld.storage import write_atomically
from rulemeld.vision.cache import Cache, cache_folder, content_key
from rulemeld.vision.checks import require_vision, survey
from rulemeld.vision.intensity import DeepFile, Span, check_visible, tagged_range

IMAGE, CLASS = "image", "class"
CONCEPTS_FILE = "concepts.csv"
DIGITS_PARITY = "digits-parity"
MAX_FILES = 2_000_000

_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|webp|tiff?|bmp|gif|p[bgpn]m|hei[cf]|avif|jp2|dcm)$", re.I)
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0\0\0\0|.{128}DICM", re.S
)
_SPLITS = {"train", "training", "test", "val", "valid", "validation"}
_CLUTTER = (".", "__MACOSX", "@eaDir")


class _Listed(str):
    """A path found in a folder. No cell of a user's table is one, whatever it says."""


def read_image_folder(folder: str | Path) -> Table:
    """List a folder's readable images in the order of their paths. The notes name the others."""
    root = Path(folder).absolute()
    paths = [str(path) for path in files_in(root) if is_meant_as_image(path)]
    if not paths:
        raise InputError(f"{folder} holds no images. Put each class's images in a subfolder.")
    require_vision()
    problems, _ = survey(paths)
    if len(problems) == len(paths):
        raise InputError(f"No image in {folder} can be read. {problems[paths[0]]}")
    notes = [f"skipped an image. {problem}" for problem in problems.values()]
    paths = [path for path in paths if path not in problems]
    inside = [PurePosixPath(Path(path).relative_to(root).as_posix()) for path in paths]
    columns = {IMAGE: Column.of_text(map(_Listed, paths))}
    if (root / CONCEPTS_FILE).is_file():
        columns |= _concepts(root / CONCEPTS_FILE, inside, notes)
    classes = Column.of_text(path.parts[0] if len(path.parts) > 1 else None for path in inside)
    if classes.names:
        columns[CLASS] = classes
    if len(classes.names) > 1 and _SPLITS.issuperset(name.lower() for name in classes.names):
        notes.append(f"its classes are {classes.names}. Did you mean one of those folders?")
    return Table(str(folder), columns, tuple(notes))


def table_of_images(paths: Sequence[str | Path]) -> Table:
    """Return single files as a table without classes."""
    require_vision()
    listed = (_Listed(Path(path).absolute()) for path in paths)
    return Table(str(paths[0]), {IMAGE: Column.of_text(listed)})


def holds_images(table: Table) -> bool:
    """Whether a table came from a folder of images."""
    column = table.columns.get(IMAGE)
    return column is not None and any(isinstance(name, _Listed) for name in column.names[:1])


def image_paths(table: Table) -> list[str]:
    """Each row's absolute path. A table that did not come from images is an error."""
    if not holds_images(table):
        raise InputError(f"{table.source} is a table, but this needs a folder of images.")
    column = table.columns[IMAGE]
    return [column.names[code] for code in column.values.tolist()]


def image_files(table: Table, settings: Settings) -> list[str]:
    """Each row's path, for reading under a run's settings: a deep image's carries the range."""
    paths, setting = image_paths(table), settings.vision.intensity_range
    _, depths = survey(paths)
    deep = {path: DeepFile(path) for path in depths}
    span = tagged_range(depths) if setting == "tags" else setting
    for file in deep.values():
        file.span = span
    return [deep.get(path, path) for path in paths]


def own_range(tables: Sequence[Table], settings: Settings) -> Span | None:
    """Check that these images can be read in one range. Return their tags', if none is set."""
    _, depths = survey([path for table in tables for path in image_paths(table)])
    setting = settings.vision.intensity_range
    if span := tagged_range(depths) if setting == "tags" else setting:
        check_visible(depths, span)
    return span if setting == "tags" else None


def concept_labels(table: Table, concepts: Sequence[str]) -> np.ndarray:
    """By image and concept, with NaN where there is no label."""
    unknown = np.full(len(table), np.nan)
    found = map(table.find, concepts)
    return np.column_stack([table.columns[name].values if name else unknown for name in found])


def digits_parity() -> Table:
    """scikit-learn's 8 x 8 digits as a folder of `even` and `odd` images, with digit concepts."""
    require_vision()
    folder, keys = cache_folder() / "digits-parity-v1", Cache("built-in")
    if not folder.is_dir() or dict(keys.get([folder.name])).get(folder.name) != folder_key(folder):
        from sklearn.datasets import load_digits

        digits = load_digits()
        write_digit_folder(folder, digits.images * 255 / 16, digits.target)
        keys.put({folder.name: folder_key(folder)})
    table = read_image_folder(folder)
    return Table(DIGITS_PARITY, table.columns, table.notes)


def write_digit_folder(folder: Path, images: np.ndarray, digits: np.ndarray) -> None:
    """Lay out grey images of digits for LR-XFL's task: image, digit, parity.

    A folder that is there is mended file by file, since other processes may be reading it. Files
    that do not belong in it are removed.
    """
    from PIL import Image

    lines, written = [",".join([IMAGE, *(f"digit_{digit}" for digit in range(10))])], set()
    try:
        for name in ("even", "odd"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        for number, (image, digit) in enumerate(zip(images, digits, strict=True)):
            name, content = f"{('even', 'odd')[digit % 2]}/{number:05}.png", io.BytesIO()
            Image.fromarray(image.round().astype(np.uint8)).save(content, "PNG")
            write_atomically(folder / name, content.getvalue())
            written.add(folder / name)
            lines.append(",".join([name, *(str(int(d == digit)) for d in range(10))]))
        write_atomically(folder / CONCEPTS_FILE, "\n".join(lines) + "\n")
        written.add(folder / CONCEPTS_FILE)
        for file in set(folder.rglob("[!.]*")) - written:  # hidden ones are other processes' drafts
            if file.is_symlink() or not file.is_dir():
                file.unlink(missing_ok=True)
    except (OSError, RunError):
        raise InputError(
            f"{folder} cannot be written. Remove it, or set RULEMELD_CACHE to a writable folder."
        ) from None


def folder_key(root: Path) -> bytes:
    """A hash of the names and the content of a folder's images, and of its concept labels."""
    digest = hashlib.sha256()
    for file in files_in(root):
        if file == root / CONCEPTS_FILE or is_meant_as_image(file):
            with suppress(InputError):  # a file that cannot be opened gives no row
                digest.update(
                    ascii((file.relative_to(root).parts, content_key(str(file)))).encode()
                )
    return digest.digest()


def files_in(root: Path) -> list[Path]:
    """List every file at any depth, in order, without hidden ones."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}.")

    found: list[Path] = []
    entered = {root.resolve()}
    for parent, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        wanted = sorted(name for name in folders if not name.startswith(_CLUTTER))
        folders.clear()
        for name in sorted(wanted, key=lambda name: Path(parent, name).is_symlink()):
            if (real := Path(parent, name).resolve()) not in entered:  # links may form a loop
                entered.add(real)
                folders.append(name)
        found += [Path(parent, name) for name in files if not name.startswith(".")]
        if len(found) > MAX_FILES:
            raise InputError(
                f"{root} holds more than {MAX_FILES:,} files. Choose a smaller folder."
            )
    return sorted(found)


def is_meant_as_image(path: Path) -> bool:
    """By suffix or by its first bytes. In a folder, other files are ignored in silence."""
    if not path.is_file():
        return path.is_symlink() and not path.exists() and bool(_SUFFIX.search(path.name))
    if _SUFFIX.search(path.name):
        return True
    with suppress(OSError), path.open("rb") as file:
        return bool(_SIGNATURE.match(file.read(132)))
    return False


def _concepts(file: Path, images: Sequence[PurePosixPath], notes: list[str]) -> dict[str, Column]:
    table = read_table(file, ReadingSettings(), {}, expected=[IMAGE])
    key = table.require(IMAGE, "column of file names")
    rows = _rows_for(images, table.columns[key].cells(), file)
    if (rows < 0).all():
        raise InputError(f"{file} names none of the folder's images. Write them as {images[0]}.")
    if (unlisted := np.flatnonzero(rows < 0)).size:
        notes.append(f"{file.name} lacks {len(unlisted)} image(s), such as {images[unlisted[0]]}.")
    return {
        name: Column.of_numbers(np.append(_flags(column, name, file), np.nan)[rows])
        for name, column in table.columns.items()
        if name != key and name_key(name) != CLASS
    }


def _rows_for(
    images: Sequence[PurePosixPath], listed: Sequence[str | None], file: Path
) -> np.ndarray:
    """Match each image by its path inside the folder, or else by its bare name; -1 if neither."""
    rows: dict[PurePosixPath, int] = {}
    for row, name in enumerate(listed):
        if name and rows.setdefault(PurePosixPath(name.replace("\\", "/")), row) != row:
            raise InputError(f"{file} lists {name} twice. Give each image one row, by its path.")
    found = np.array([rows.get(i, rows.get(PurePosixPath(i.name), -1)) for i in images])
    if (shared := np.flatnonzero(np.bincount(found + 1)[1:] > 1)).size:
        raise InputError(
            f"In {file}, {listed[shared[0]]} fits several images. Put its subfolder before it."
        )
    return found


def _flags(column: Column, name: str, file: Path) -> np.ndarray:
    text = column.as_text()
    if not is_yes_no(text.names):
        odd = next((cell for cell in text.names if not is_yes_no([cell])), text.names[0])
        raise InputError(
            f"In {file}, the concept {name!r} holds {odd!r}. Write 1 or 0 (or yes or no), "
            "with one column for each concept."
        )
    return np.array([*(yes_no_key(cell) == "yes" for cell in text.names), np.nan])[text.values]
