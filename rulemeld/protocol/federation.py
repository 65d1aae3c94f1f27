"""The interface through which strategies and learners ask the sites. `server` implements it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeVar

from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.metrics import Counts
from rulemeld.protocol.columns import Description
from rulemeld.protocol.queries import Problem, Query, RunConfig, SumQuery
from rulemeld.protocol.training import Train, Update

Result = TypeVar("Result")


@dataclass(frozen=True)
class Answers:
    """What one exchange gave: `totals` over `sites`, and in `each` a {site: answer} per query.

    `problems` say why other sites are missing. `requiring` are sites that require secure sums.
    """

    sites: tuple[str, ...]
    totals: list[Counts]
    each: list[dict[str, Any]]
    problems: dict[str, Problem] = field(default_factory=dict)
    requiring: tuple[str, ...] = ()
    round_trips: int = 1
    bytes_sent: int = 0


class Scorer(Protocol):
    """Whatever can count rows: the sites together, or the server's validation table."""

    def total(self, *queries: SumQuery) -> list[Counts]:
        """Return each query's sum, in the query's own shape, in one exchange."""


class Federation(Scorer, Protocol):
    """The sites under one run config, which is sent with every query."""

    config: RunConfig
    sums_securely: bool

    @property
    def site_rows(self) -> dict[str, int]:
        """The number of training rows at each site."""

    @property
    def descriptions(self) -> Mapping[str, Description]:
        """What each site has said of its table."""

    @property
    def holds_images(self) -> bool:
        """Whether the sites' rows are images."""
        return any(description.images for description in self.descriptions.values())

    @property
    def fewest_in_a_sum(self) -> int:
        """How many sites must add their counts. A secure sum of one would hide nothing."""
        return 2 if self.sums_securely else 1

    def under(self, config: RunConfig) -> Self:
        """Return the same sites under another run config."""

    def changing(self, **fields: Any) -> Self:
        """Return the same sites under a run config with these fields replaced."""
        return self.under(self.config.model_copy(update=fields))

    def without(self, sites: Collection[str]) -> "Federation":
        """Return the same sites, of which these add nothing to any sum."""

    def spared(self, sites: Collection[str]) -> tuple[str, ...]:
        """These sites, if enough others are left for a sum, and else none."""
        return tuple(sites) if len(self.site_rows) - len(sites) >= self.fewest_in_a_sum else ()

    def shielded(self, site_weights: Mapping[str, int]) -> dict[str, int]:
        """Raise all by one if a site whose policy forbids it would be alone in a weighted sum."""

    def ask(self, query: Query) -> dict[str, Any]:
        """Return each site's own answer, in the order of the sites' names."""

    def exchange(self, summed: Sequence[SumQuery] = (), each: Sequence[Query] = ()) -> Answers:
        """Ask for sums, and for answers by site that a site may decline, in one exchange."""

    def with_fixed_cohort(self, work: Callable[[], Result]) -> Result:
        """Do work whose exchanges are compared with each other, over one set of sites.

        If a site drops out, the work starts again without it, so it must be safe to repeat.
        A site that is back joins in when the next such work starts.
        """

    def average(
        self, query: Train, updates: Mapping[str, Update], aggregation_weights: Mapping[str, int]
    ) -> Weights:
        """Average the weights that the sites trained for `query`, in whole-number proportions."""
