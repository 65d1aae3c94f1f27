"""The questions of a training round. Rules travel beside the weights in one answer.

The tally by which weights are averaged when no site's own weights may be seen.
"""

from typing import ClassVar

from pydantic import Field

from rulemeld.logic.fixed_point import check_weights
from rulemeld.logic.formulas import Connector, Dnf
from rulemeld.logic.rules import RuleList
from rulemeld.logic.table import MAX_CLAUSE_LENGTH, MAX_RULES
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.queries import Payload, Query, RunConfig, SumQuery


class Proposal(Payload):
    """A site's rule for one class, and the connector that the site votes for."""

    label: int = Field(ge=0)
    formula: Dnf = Field(min_length=1)
    connector: Connector


class Update(Payload):
    """`arrays` holds the site's weights. A site that fails the gate proposes nothing."""

    rows: int = Field(ge=1, le=2**27)
    passed_gate: bool
    proposals: tuple[Proposal, ...]


class Train(Query):
    """Train from the weights in `arrays`, and explain the result.

    `connector` replaces the site's own choice, and `gate` says whether the accuracy gate applies.
    """

    answer_type = Update

    round: int
    connector: Connector | None = None
    gate: bool = True

    def check(self, answer: Update, config: RunConfig) -> None:
        check_weights(answer.arrays, self.arrays)
        labels = [proposal.label for proposal in answer.proposals]
        if len(set(labels)) < len(labels):
            raise ValueError("it proposes several rules for one class")
        _check_rules(answer, labels, config.agreed)


class Tree(Payload):
    """A decision tree as one rule per leaf."""

    rules: RuleList


class GrowTree(Query):
    answer_type = Tree

    min_leaf: int = Field(default=1, ge=1)

    def check(self, answer: Tree, config: RunConfig) -> None:
        labels = [*(rule.label for rule in answer.rules.rules), answer.rules.otherwise]
        _check_rules(answer, labels, config.agreed)


def _check_rules(answer: Payload, labels: list[int], vocabulary: Vocabulary) -> None:
    if not all(0 <= label < len(vocabulary.classes) for label in labels):
        raise ValueError("a rule names an unknown class")
    clauses = list(answer.clauses())
    if len(clauses) > MAX_RULES or any(len(clause) > MAX_CLAUSE_LENGTH for clause in clauses):
        raise ValueError("its rules are too long")
    if not all(vocabulary.literals.issuperset(clause) for clause in clauses):
        raise ValueError("a rule names an unknown concept")


class SumWeights(SumQuery):
    """Your share times the weights that you trained, in fixed point.

    It repeats the training question, whose weights are in `arrays`: sites keep no state.
    """

    signed: ClassVar[bool] = True

    training_kind: str
    training: str
    shares: dict[str, int]

    @classmethod
    def of(cls, query: Query, shares: dict[str, int]) -> "SumWeights":
        return cls(
            training_kind=type(query).__name__,
            training=query.model_dump_json(),
            arrays=query.arrays,
            shares=shares,
        )

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (sum(array.size for array in self.arrays.values()),)
