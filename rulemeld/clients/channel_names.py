"""`names.toml`: the names that people give the channels of a VisionLogic run."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rulemeld.clients.image_run import ImageRun
from rulemeld.errors import InputError, suggest
from rulemeld.logic.grammar import quote
from rulemeld.runs.folder import refresh_page, save_model
from rulemeld.runs.model import RuleModel
from rulemeld.settings.loading import read_toml, read_versioned
from rulemeld.storage import TOML_KEY, check_version, write_atomically

NAMES_VERSION = 1
LONGEST_NAME = 60
_HEADING = f"""\
# Name what each channel responds to, then: rulemeld ground RUN --names THIS_FILE
{TOML_KEY} = {NAMES_VERSION}
"""


def name_predicates(run: str | Path, names: str | Path) -> None:
    """Store a file's names, such as `ch788 = "steeple"`, in the run, whose rules then use them.

    Channels that the file leaves out or blank keep their names, and `false` removes one.
    """
    save_model(_with_names(ImageRun.open(run).model, names), Path(run))
    refresh_page(Path(run))


def check_names_version(file: Path) -> None:
    """Lines must not be added to a newer release's file. One that is half written may stay so."""
    try:
        content = read_toml(file)
    except InputError:
        return
    check_version(content, NAMES_VERSION, file)


def write_names_template(file: Path, model: RuleModel, uses: Iterable[tuple[str, str]]) -> None:
    """Give a names file a line for each channel that it lacks. What people wrote in it stays.

    `uses` pairs each channel with a class that it serves.
    """
    text = file.read_bytes() if file.is_file() else _HEADING.encode()
    if text[:2] in (b"\xff\xfe", b"\xfe\xff"):  # An editor has saved it as UTF-16.
        return
    classes: dict[str, list[str]] = {}
    for channel, label in dict.fromkeys(uses):
        if not re.search(rf"\b{channel}\b".encode(), text):
            classes.setdefault(channel, []).append(quote(label))
    for channel, labels in classes.items():
        name = json.dumps(model.vocabulary.by_name[channel].display_name or "", ensure_ascii=False)
        text = text.rstrip(b"\r\n") + f"\n{channel} = {name}  # {', '.join(labels)}\n".encode()
    write_atomically(file, text)


def _with_names(model: RuleModel, file: str | Path) -> RuleModel:
    known = model.vocabulary.by_name
    shown = {channel: feature.display_name for channel, feature in known.items()}
    for channel, name in read_versioned(file, NAMES_VERSION).items():
        if channel not in known:
            raise InputError(
                f"{file} names {channel!r}, which the run lacks. {suggest(channel, known)}"
            )
        if name is False:
            shown[channel] = None
            continue
        if not isinstance(name, str) or len(name) > LONGEST_NAME or not name.isprintable():
            raise InputError(
                f"In {file}, the name of {channel} is not one line of at most {LONGEST_NAME} "
                f'characters. Write it as {channel} = "steeple".'
            )
        shown[channel] = name.strip() or shown[channel]
    # Printed rules must read back, so a name may stand for one channel only.
    owners = {channel: channel for channel in known}
    for channel, name in shown.items():
        if name and owners.setdefault(name, channel) != channel:
            raise InputError(
                f"With {file}, {name!r} would mean both {owners[name]} and {channel}. "
                "Give each its own name."
            )
    features = tuple(replace(known[channel], display_name=name) for channel, name in shown.items())
    return model.model_copy(update={"vocabulary": replace(model.vocabulary, features=features)})
