"""The questions of a training round. Rules travel beside the weights in one answer."""

from pydantic import Field

from rulemeld.logic.dnf import Connector, Dnf
from rulemeld.logic.limits import MAX_CLAUSE_LENGTH, MAX_RULES
from rulemeld.logic.rules import RuleList
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.payloads import Brief, Payload, Question
from rulemeld.protocol.weights import check_weights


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


class Train(Question):
    """Train from the weights in `arrays`, and explain the result.

    `connector` replaces the site's own choice, and `gate` says whether the accuracy gate applies.
    """

    answer_type = Update

    round: int
    connector: Connector | None = None
    gate: bool = True

    def check(self, answer: Update, brief: Brief) -> None:
        check_weights(answer.arrays, self.arrays)
        labels = [proposal.label for proposal in answer.proposals]
        if len(set(labels)) < len(labels):
            raise ValueError("it proposes several rules for one class")
        _check_rules(answer, labels, brief.agreed)


class Tree(Payload):
    """A decision tree as one rule per leaf."""

    rules: RuleList


class GrowTree(Question):
    answer_type = Tree

    min_leaf: int = Field(default=1, ge=1)

    def check(self, answer: Tree, brief: Brief) -> None:
        labels = [*(rule.label for rule in answer.rules.rules), answer.rules.otherwise]
        _check_rules(answer, labels, brief.agreed)


def _check_rules(answer: Payload, labels: list[int], vocabulary: Vocabulary) -> None:
    if not all(0 <= label < len(vocabulary.classes) for label in labels):
        raise ValueError("a rule names an unknown class")
    clauses = list(answer.clauses())
    if len(clauses) > MAX_RULES or any(len(clause) > MAX_CLAUSE_LENGTH for clause in clauses):
        raise ValueError("its rules are too long")
    if not all(vocabulary.literals.issuperset(clause) for clause in clauses):
        raise ValueError("a rule names an unknown concept")
