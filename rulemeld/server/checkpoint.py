"""The checkpoint: one file for each finished exchange.

The server is deterministic given the answers, so replaying them restores any strategy's state.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from rulemeld.data.image_folders import folder_key
from rulemeld.errors import InputError
from rulemeld.progress import log
from rulemeld.protocol import codec
from rulemeld.protocol.federation import Answers
from rulemeld.protocol.queries import Counted, Problem
from rulemeld.runs.folder import discard_checkpoint, exchange_files
from rulemeld.server.exchange import Request
from rulemeld.settings.run import CHECKPOINT, Settings
from rulemeld.storage import check_version, write_atomically

CHECKPOINT_VERSION = 1
_CHECKSUM_BYTES = 32


class _Entry(BaseModel, defer_build=True):
    """A file is its checksum, this as one line of JSON, and the arrays as safetensors."""

    format_version: int = CHECKPOINT_VERSION
    release: str
    request: str
    sites: tuple[str, ...]
    totals: int
    each: list[dict[str, str]]
    problems: dict[str, Problem]
    insisting: tuple[str, ...]
    round_trips: int
    bytes_sent: int = 0


class Checkpoint:
    """The run's finished exchanges, in order. Without a run folder it keeps nothing."""

    def __init__(self, settings: Settings) -> None:
        self.position = 0
        self._folder = None if settings.out is None else Path(settings.out, CHECKPOINT)
        self._inputs = _stamp(settings) if self._folder else ""
        self._finished = self._count_sound() if settings.resume else 0
        if settings.resume:
            log.info("Resuming after %d finished exchanges.", self._finished)

    def replay(self, fingerprint: str, request: Request) -> Answers | None:
        """Return the next exchange's answers, if it was finished before."""
        if self.position >= self._finished:
            return None
        line, _, blob = self._path(self.position).read_bytes()[_CHECKSUM_BYTES:].partition(b"\n")
        try:
            entry = _Entry.model_validate_json(line)
        except ValidationError:
            raise self.mismatch("another release of rulemeld") from None
        if entry.request != fingerprint + self._inputs:
            if entry.release != codec.release():  # which may well ask other queries
                raise self.mismatch(f"rulemeld {entry.release}")
            raise self.mismatch("other settings, data or edits")
        self.position += 1
        return _unpack(entry, codec.from_blob(blob), request)

    def record(self, fingerprint: str, answers: Answers) -> None:
        """Keep the answers of the exchange that has just finished."""
        if self._folder is not None:
            entry, arrays = _pack(fingerprint + self._inputs, answers)
            self._write(entry.model_dump_json().encode() + b"\n" + codec.to_blob(arrays))
        self.position += 1

    def mismatch(self, what: str) -> InputError:
        """The error for a checkpoint that was made with something else."""
        return InputError(
            f"{self._folder} was made with {what}, so the run cannot be resumed. "
            "Go back to what it had, or start again with --overwrite."
        )

    def _write(self, content: bytes) -> None:
        path = self._path(self.position)
        if self.position == 0:
            try:
                discard_checkpoint(path.parents[1])
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Cannot write to {path.parents[1]}: {error.strerror}.") from None
        write_atomically(path, hashlib.sha256(content).digest() + content)

    def _count_sound(self) -> int:
        """A power cut can leave a damaged file. It and what follows are asked again."""
        count = 0
        while self._folder and (path := self._path(count)).is_file():
            stored = path.read_bytes()
            check_version(_heading(stored), CHECKPOINT_VERSION, path)
            if hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest() != stored[:_CHECKSUM_BYTES]:
                log.warning("%s is damaged, so the run goes on from there.", path)
                break
            count += 1
        for path in exchange_files(self._folder.parent) if self._folder else ():
            if int(path.stem) > count:
                path.unlink()
        return count

    def _path(self, position: int) -> Path:
        return Path(str(self._folder), f"{position + 1:05}.exchange")


@contextmanager
def discarded_on_bad_input(settings: Settings) -> Iterator[None]:
    """A new run that its input stops has nothing worth resuming, and should leave no trace."""
    try:
        yield
    except InputError:
        if settings.out is not None and not settings.resume:
            discard_checkpoint(Path(settings.out))
        raise


def _heading(stored: bytes) -> object:
    try:
        return json.loads(stored[_CHECKSUM_BYTES:].partition(b"\n")[0])
    except ValueError:
        return None


def _pack(request: str, answers: Answers) -> tuple[_Entry, dict[str, Any]]:
    arrays = {f"total/{i}": Counted.of(t).arrays["counts"] for i, t in enumerate(answers.totals)}
    for index, by_site in enumerate(answers.each):
        for position, answer in enumerate(by_site.values()):
            arrays |= {f"{index}.{position}/{name}": a for name, a in answer.arrays.items()}
    entry = _Entry(
        release=codec.release(),
        request=request,
        sites=answers.sites,
        totals=len(answers.totals),
        each=[{s: a.model_dump_json() for s, a in by_site.items()} for by_site in answers.each],
        problems=answers.problems,
        insisting=answers.requiring,
        round_trips=answers.round_trips,
        bytes_sent=answers.bytes_sent,
    )
    return entry, arrays


def _unpack(entry: _Entry, arrays: dict[str, Any], request: Request) -> Answers:
    owned = codec.group_arrays(arrays)
    totals = [owned["total"][str(index)].astype(np.int64) for index in range(entry.totals)]
    each = [
        {
            site: codec.parse(query.answer_type, body, owned.get(f"{index}.{position}", {}))
            for position, (site, body) in enumerate(bodies.items())
        }
        for index, (query, bodies) in enumerate(zip(request.each, entry.each, strict=False))
    ]
    return Answers(
        entry.sites,
        totals,
        each,
        entry.problems,
        entry.insisting,
        entry.round_trips,
        entry.bytes_sent,
    )


def _stamp(settings: Settings) -> str:
    """Hash the data that this machine holds: no site's fingerprint covers the server's rows."""
    stamp = hashlib.sha256()
    for source in filter(None, (*settings.data, settings.test_data)):
        if Path(source).is_file():
            with Path(source).open("rb") as file:
                stamp.update(hashlib.file_digest(file, "sha256").digest())
        elif Path(source).is_dir():
            stamp.update(folder_key(Path(source)))
    return stamp.hexdigest()
