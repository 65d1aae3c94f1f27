"""The questions by which rules and models are scored."""

from typing import Annotated

from pydantic import Field

from rulemeld.logic.beam import Join
from rulemeld.logic.formulas import Clause, Connector, Dnf
from rulemeld.logic.rules import RuleList
from rulemeld.protocol.queries import Part, Payload, Query, RunConfig, SumQuery

Proportion = Annotated[float, Field(ge=0, le=1)]


class CountMatches(SumQuery):
    """Rows by (first clause that matches, class). The last line is for rows that match none."""

    ordered: tuple[Clause, ...] = ()
    part: Part = "train"

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(self.ordered) + 1, len(config.agreed.classes)


class CountJoins(SumQuery):
    """For each join of some of `formulas`: the rows it covers in its class, and in the others."""

    formulas: tuple[Dnf, ...]
    joins: tuple[tuple[int, Connector, tuple[int, ...]], ...]
    part: Part = "train"

    @classmethod
    def of(cls, joins: list[Join], part: Part = "train") -> "CountJoins":
        # Joins share their formulas, and hashing each again would cost more than counting rows.
        given = {id(formula): formula for join in joins for formula in join.formulas}
        positions: dict[Dnf, int] = {}
        places = {key: positions.setdefault(f, len(positions)) for key, f in given.items()}
        compact = tuple(
            (label, connector, tuple([places[id(formula)] for formula in formulas]))
            for label, connector, formulas in joins
        )
        return cls.model_construct(formulas=tuple(positions), joins=compact, part=part)

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(self.joins), 2


class CountModel(SumQuery):
    """How the model with the weights in `arrays` does, in one line per class.

    The columns count the rows that it puts in the class, those of them that it has right, and
    the rows on which the class's formula fires where the model agrees and where it does not.
    Without `formulas`, the decisions of `rules` stand in for them.
    """

    formulas: tuple[Dnf, ...] | None = None
    rules: RuleList | None = None
    part: Part = "train"

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(config.agreed.classes), 4


class SiteResult(Payload):
    """How one rule list does at one site. What rests on too few rows is None.

    `support` and `precision` have one entry per rule, and a last one for `otherwise`.
    """

    rows: int = Field(ge=0)
    accuracy: Proportion | None
    macro_f1: Proportion | None
    informedness: float | None = Field(ge=-1, le=1)
    informedness_error: float | None = Field(gt=0)
    support: tuple[Annotated[int, Field(ge=0)] | None, ...]
    precision: tuple[Proportion | None, ...]


class SiteResults(Payload):
    results: tuple[SiteResult, ...]


class TryRules(Query):
    """How do these rule lists do on your own rows? This is answered site by site, and coarsely."""

    answer_type = SiteResults

    lists: tuple[RuleList, ...]
    part: Part = "train"

    def check(self, answer: SiteResults, config: RunConfig) -> None:
        wanted = [(len(rules.rules) + 1,) * 2 for rules in self.lists]
        if [(len(r.support), len(r.precision)) for r in answer.results] != wanted:
            raise ValueError("its results are for other rules")
