"""A training round: its queries, the sites' answers, and the record that is kept of it."""

from collections.abc import Sequence

from pydantic import Field

from rulemeld.logic.fixed_point import check_weights
from rulemeld.logic.formulas import MAX_CLAUSE_LENGTH, Clause, Connector, Dnf
from rulemeld.logic.rules import MAX_RULES, RuleList
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.queries import Payload, Query, RunConfig, SumQuery
from rulemeld.storage import Stored

TRIAL_ROUND = 0  # It only judges the sites, before a vocabulary is fitted again.


class RoundAnswer(Payload):
    """What a site uploads in a round, from so many training rows."""

    rows: int = Field(ge=1, le=2**27)


class Proposal(Payload):
    """A site's rule for one class, and the connector that the site votes for, by Eq. 3 and 4."""

    label: int = Field(ge=0)
    formula: Dnf = Field(min_length=1)
    connector: Connector
    diagonality: float | None = Field(default=None, ge=0, le=1)
    exclusivity: float | None = Field(default=None, ge=0, le=1)


class Update(RoundAnswer):
    """A site's weights, in `arrays`, and its rules. A model that is not `reliable` gives none."""

    # The aliases are the keys in a site's audit log.
    reliable: bool = Field(serialization_alias="passed_gate")
    rules: tuple[Proposal, ...] = Field(serialization_alias="proposals")
    loss: float | None = None


class Train(Query):
    """Train from the weights in `arrays`, and explain the result.

    `connector` replaces the site's own choice. Without `check_accuracy`, every model is reliable.
    """

    answer_type = Update

    round: int
    connector: Connector | None = None
    check_accuracy: bool = True

    def check(self, answer: Update, config: RunConfig) -> None:
        check_weights(answer.arrays, self.arrays)
        labels = [proposal.label for proposal in answer.rules]
        if len(set(labels)) < len(labels):
            raise ValueError("it proposes several rules for one class")
        clauses = [clause for proposal in answer.rules for clause in proposal.formula]
        _check_rules(clauses, labels, config.agreed)


class SumWeights(SumQuery):
    """Your term of the average of the weights that you trained, `(parameters + 1,)`.

    It is asked under secure sums. It repeats the `Train` query, whose weights are in `arrays`,
    for a site that has restarted since and must train again.
    """

    signed = True

    training: Train
    aggregation_weights: dict[str, int]

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (self.array_size + 1,)


class Tree(RoundAnswer):
    """A decision tree as one rule per leaf."""

    rules: RuleList


class GrowTree(Query):
    """Grow a decision tree, with at least `min_leaf` rows in each leaf."""

    answer_type = Tree

    min_leaf: int = Field(default=1, ge=1)

    def check(self, answer: Tree, config: RunConfig) -> None:
        labels = [*(rule.label for rule in answer.rules.rules), answer.rules.otherwise]
        _check_rules(answer.rules.clauses, labels, config.agreed)


def _check_rules(clauses: Sequence[Clause], labels: list[int], vocabulary: Vocabulary) -> None:
    if not all(0 <= label < len(vocabulary.classes) for label in labels):
        raise ValueError("a rule names an unknown class")
    if len(clauses) > MAX_RULES or any(len(clause) > MAX_CLAUSE_LENGTH for clause in clauses):
        raise ValueError("its rules are too long")
    if not all(map(vocabulary.literals.issuperset, clauses)):
        raise ValueError("a rule names an unknown concept")


class ClassChoice(Stored):
    """What one round decided for one class. Each selected rule is listed with its proposers."""

    votes: dict[Connector, int]
    connector: Connector
    selected: dict[str, tuple[str, ...]]
    score: float | None = None


class SiteRule(Stored):
    """A site's rule for a class, as text, with its ballot. A forced connector has no measures."""

    rule: str
    selected: bool
    connector: Connector
    diagonality: float | None = None
    exclusivity: float | None = None


class SiteRound(Stored):
    """What one site sent in a round, less its weights. `rules` are by the classes' names."""

    rows: int
    loss: float | None
    rules: dict[str, SiteRule]

    @property
    def selected(self) -> int:
        """How many of its rules were selected: its p_k in Eq. 5."""
        return sum(rule.selected for rule in self.rules.values())


class Round(Stored):
    """One round in `history.json`, whose `weights` are the sites' aggregation weights.

    `by_row_count` marks a round in which no rule was selected, so that Eq. 5 had no answer. With
    an `aggregator`, that made the model, and `weights` did not. The accuracies and the fidelity are
    on validation rows: those of the net, of the rules as a list, and by Eq. 6.
    """

    number: int
    weights: dict[str, float]
    by_row_count: bool = False
    failed_gate: tuple[str, ...] = ()
    classes: dict[str, ClassChoice] = Field(default_factory=dict)
    validation_accuracy: float | None = None
    kept: bool = False
    sites: dict[str, SiteRound] = Field(default_factory=dict)
    aggregator: str | None = None
    rule_list_accuracy: float | None = None
    rule_accuracy: float | None = None
    rule_fidelity: float | None = None
    bytes_sent: int | None = None
