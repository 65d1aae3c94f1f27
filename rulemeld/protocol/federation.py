"""What one exchange asks, and what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rulemeld.logic.metrics import Counts
from rulemeld.protocol.queries import Problem, Query, SumQuery


@dataclass(frozen=True)
class Request:
    """Tallies to sum, and questions that each site answers for itself.

    A site counts only if it answers every tally, and the rest too unless it `may_decline` them.
    """

    summed: Sequence[SumQuery] = ()
    each: Sequence[Query] = ()
    may_decline: bool = False

    @classmethod
    def of(cls, query: Query) -> "Request":
        return cls(summed=[query]) if isinstance(query, SumQuery) else cls(each=[query])

    @property
    def queries(self) -> list[Query]:
        return [*self.summed, *self.each]

    @property
    def required(self) -> int:
        return len(self.summed) if self.may_decline else len(self.queries)


@dataclass(frozen=True)
class Answers:
    """`totals` are sums over `sites`. `each` holds one {site: answer} per unsummed question.

    `problems` say why other sites are missing, and `insisting` sites require secure sums.
    """

    sites: tuple[str, ...]
    totals: list[Counts]
    each: list[dict[str, Any]]
    problems: dict[str, Problem] = field(default_factory=dict)
    insisting: tuple[str, ...] = ()
    round_trips: int = 1
