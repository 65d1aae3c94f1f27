"""The kinds of thing that travel: the run config, queries, and answers."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from rulemeld.logic.formulas import Clause, Condition
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.settings.run import Settings

PROTOCOL_VERSION = 2

Part = Literal["train", "test", "all"]
Cause = Literal["input", "policy", "version", "failure", "interrupted", "absent", "late"]

_LONGEST_REASON = 2000


class Payload(BaseModel):
    """Validated fields, which travel as JSON, and `arrays`, which travel beside them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    arrays: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)

    @property
    def array_size(self) -> int:
        """How many numbers its arrays hold."""
        return sum(array.size for array in self.arrays.values())

    def clauses(self) -> Iterator[Clause]:
        """Yield every clause anywhere in the fields."""
        pending: list[Any] = [value for name, value in self if name != "arrays"]
        while pending:
            value = pending.pop()
            if isinstance(value, Condition):
                yield (value,)
            elif isinstance(value, tuple) and value and isinstance(value[0], Condition):
                yield value
            elif isinstance(value, tuple | list):
                pending += value
            elif isinstance(value, dict):
                pending += value.values()
            elif isinstance(value, Payload):
                yield from value.clauses()


class RunConfig(Payload):
    """What a site must know to answer. It comes with every message, so a restart loses nothing.

    The vocabulary is None until it is agreed. `details` and `arrays` belong to the learner: a
    backbone's hash, say, and a concept extractor's weights.
    """

    settings: Settings
    vocabulary: Vocabulary | None = None
    details: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def agreed(self) -> Vocabulary:
        """The vocabulary, for work that cannot come before it."""
        if self.vocabulary is None:
            raise ValueError("no vocabulary has been agreed yet")
        return self.vocabulary


class Query(Payload):
    """What the server asks. Its class's name identifies it on the wire and in audit logs."""

    answer_type: ClassVar[type[Payload]]

    def named_columns(self) -> list[str]:
        """The columns that it asks about by name, and not through a clause."""
        named = [*getattr(self, "columns", ()), *getattr(self, "buckets", ())]
        return [name for name in named if isinstance(name, str)]

    def check(self, answer: Any, config: RunConfig) -> None:
        """Raise ValueError if a well-typed answer still cannot be used."""


class Counted(Payload):
    """The answer to a sum query: one integer array, `counts`."""

    @classmethod
    def of(cls, counts: Any) -> "Counted":
        """Wrap counts in the narrowest type that holds them."""
        array = np.asarray(counts)
        low, high = int(array.min(initial=0)), int(array.max(initial=0))
        for narrow in (np.uint8, np.uint16, np.int32):
            if np.iinfo(narrow).min <= low and high <= np.iinfo(narrow).max:
                return cls(arrays={"counts": array.astype(narrow, casting="unsafe")})
        return cls(arrays={"counts": array.astype(np.int64)})

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "Counted":
        """The answer of a site that is left out of the sum."""
        return cls(arrays={"counts": np.zeros(shape, np.uint8)})


class SumQuery(Query):
    """A query answered by integers that add up over sites, in a shape that it fixes.

    Sites named in `without` answer with zeros. Only a `signed` query may go below zero, or
    total more than 31 bits; in a secure sum it takes twice the room.
    """

    answer_type = Counted
    signed: ClassVar[bool] = False

    without: tuple[str, ...] = ()

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        """The shape of every site's counts, and so of their sum."""
        raise NotImplementedError

    def check(self, answer: Counted, config: RunConfig) -> None:
        counts = answer.arrays.get("counts")
        if counts is None or counts.dtype.kind not in "iu" or counts.dtype == np.uint64:
            raise ValueError("its counts are not whole numbers")
        if counts.shape != self.shape(config):
            raise ValueError(f"its counts have the shape {counts.shape}, not {self.shape(config)}")
        if not self.signed and counts.dtype.kind == "i" and counts.min(initial=0) < 0:
            raise ValueError("its counts are negative")


class Problem(Payload):
    """Stands in for an answer that a site could not or would not give.

    "interrupted" means that the site's mask key no longer serves, so a new one may help.
    """

    cause: Cause
    reason: str = Field(max_length=_LONGEST_REASON)

    @classmethod
    def of(cls, cause: Cause, reason: object) -> "Problem":
        """Cut a reason of any length to what may travel."""
        return cls(cause=cause, reason=str(reason)[:_LONGEST_REASON])
