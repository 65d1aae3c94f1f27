"""A site's own record of all that left it, which also holds its count of queries."""

import hashlib
import io
import json
import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, JsonValue, ValidationError

from rulemeld.clients.wording import in_words
from rulemeld.errors import InputError
from rulemeld.protocol.noisy import CountNoisily
from rulemeld.protocol.queries import Counted, Payload, Problem, Query
from rulemeld.settings.run import Settings
from rulemeld.storage import check_version, write_atomically

AUDIT_LOG_VERSION = 1
AUDIT_LOG = "sent.jsonl"
_ARRAYS = "sent"


class Item(BaseModel, defer_build=True):
    """One answer. `arrays` names a file with its numbers, as they were before any mask.

    `question` is the query's name, `asked` its fields, and `words` say the same to a person. The
    `noise` is the standard deviation of what this site added to each count. Release 0.1.0 kept
    only the name.
    """

    question: str
    asked: dict[str, JsonValue] | None = None
    words: str | None = None
    noise: float | None = None
    answer: str
    fields: dict[str, JsonValue]
    numbers: int
    arrays: str | None


class RunTerms(BaseModel, defer_build=True):
    """What a run was for, and on which terms."""

    label: str | None
    strategy: str
    epsilon: float | None
    secure_sums: bool
    site_evidence: bool

    @classmethod
    def of(cls, settings: Settings, secure_sums: bool) -> "RunTerms":
        """The settings that reach a site do not say whether it is asked for secure sums."""
        return cls(**settings.model_dump(include=set(cls.model_fields)), secure_sums=secure_sums)


class Entry(BaseModel, defer_build=True):
    """One reply. In a secure sum it has a `step`, and `cohort` names the sum's sites.

    `note` is for the operator, and was not sent. `spent` is the ledger's rho after a noisy reply.
    """

    format_version: int = AUDIT_LOG_VERSION
    time: str
    run: str
    step: str | None
    cohort: tuple[str, ...] = ()
    bytes_in: int
    bytes_out: int
    items: list[Item]
    note: str | None
    terms: RunTerms | None = None
    spent: float | None = None

    @property
    def answered(self) -> int:
        """How many queries this reply takes from the budget."""
        return sum(item.answer != Problem.__name__ for item in self.items)

    def masks(self, item: Item) -> bool:
        """Whether one of its answers left under a mask. Answers by site travel beside those."""
        return self.step is not None and item.answer == Counted.__name__


class AuditLog:
    """A line is on the disk before its reply leaves, so a crash cannot hide a reply."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / AUDIT_LOG
        self._answered = self._counted_bytes = 0

    def entries(self, start: int = 0) -> Iterator[Entry]:
        """Yield the replies, from this byte of the file on."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(start)
            for line in file:
                try:
                    content = json.loads(line)
                except ValueError:
                    continue  # cut short by a crash, so its reply never left
                # Passing over a whole line would hide a reply, and hand its queries back.
                check_version(content, AUDIT_LOG_VERSION, self.path)
                try:
                    yield Entry.model_validate(content)
                except ValidationError:
                    raise InputError(
                        f"{self.path} has a line that is not a reply's record: "
                        f"{line[:60].decode(errors='replace').strip()!r}. Restore it, or remove it."
                    ) from None

    def queries_answered(self) -> int:
        """The count over all runs. Only lines that are new since the last call are read."""
        size = self.path.stat().st_size if self.path.exists() else 0
        if size < self._counted_bytes:
            self._answered = self._counted_bytes = 0
        self._answered += sum(entry.answered for entry in self.entries(self._counted_bytes))
        self._counted_bytes = size
        return self._answered

    def record(self, answers: list[tuple[Query | None, Payload]], **about: Any) -> None:
        """Append one reply: each query with its answer, and the other fields of `Entry`."""
        items = [
            Item(
                question=type(query).__name__ if query else "message",
                asked=query and query.model_dump(mode="json"),
                words=query and in_words(query),
                noise=query.noise.in_total(1) if isinstance(query, CountNoisily) else None,
                answer=type(answer).__name__,
                fields=answer.model_dump(mode="json", by_alias=True),
                numbers=answer.array_size,
                arrays=self._keep(answer.arrays) if answer.arrays else None,
            )
            for query, answer in answers
        ]
        entry = Entry(time=datetime.now(UTC).isoformat(timespec="seconds"), items=items, **about)
        with self.path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            is_torn = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * is_torn + entry.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def _keep(self, arrays: Mapping[str, Any]) -> str:
        packed = io.BytesIO()
        np.savez_compressed(packed, **arrays)
        name = f"{_ARRAYS}/{hashlib.sha256(packed.getbuffer()).hexdigest()[:20]}.npz"
        (self.path.parent / _ARRAYS).mkdir(exist_ok=True)
        write_atomically(self.path.parent / name, packed.getvalue())
        return name
