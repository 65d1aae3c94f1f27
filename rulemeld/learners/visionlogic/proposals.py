"""What a site offers as its rule for a class: a short DNF over the predicates."""

from itertools import combinations

import numpy as np

from rulemeld.logic.formulas import Clause, Condition, Dnf, simplify
from rulemeld.logic.metrics import RuleScore, rule_score
from rulemeld.logic.rules import Rows
from rulemeld.vision.counting import Floats

_CLAUSES = 3
_CHARACTERISTIC = 12


def short_formula(
    rows: Rows, label: int, conditions: tuple[Condition, ...], ranks: Floats, kind: RuleScore
) -> Dnf:
    """Greedily join clauses of one or two of the class's most characteristic predicates.

    The shared profile narrows the choice, because a site's few images fit many clauses by chance.
    """
    order = np.argsort(ranks, kind="stable")[:_CHARACTERISTIC]
    best = [conditions[position] for position in order]
    clauses: list[Clause] = [*combinations(best, 1), *combinations(best, 2)]
    matching = [rows.matching(clause) for clause in clauses]
    members = rows.of_class[label]

    def score(covered: int) -> float:
        hits = (covered & members).bit_count()
        return rule_score(kind, hits, covered.bit_count() - hits, members.bit_count(), rows.size)

    chosen, covered = [], 0
    for _ in range(_CLAUSES):
        scores = [score(covered | bits) for bits in matching]
        if max(scores) <= score(covered):
            break
        chosen.append(clauses[position := scores.index(max(scores))])
        covered |= matching[position]
    return simplify(chosen)
