"""From a model's relevant concepts to one rule per class, as an LR-XFL client makes them.

A sample rule is a correctly predicted row's values on the relevant concepts, less the literals
whose removal does not hurt. A class rule joins the best sample rules greedily.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from operator import and_, getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.connector import Ballot, Cooccurrence
from rulemeld.logic.formulas import Clause, Condition, Connector, Dnf, count_literals, join
from rulemeld.logic.metrics import RuleScore, rule_score
from rulemeld.logic.rows import Rows, split
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.training import Proposal
from rulemeld.settings.run import LrXflSettings

Score = Callable[[int], float]
Literals = tuple[None, Condition, Condition]
RowSets = tuple[int, int, int]
BySign = tuple[list[Literals], list[RowSets]]

# Only the commonest sample rules are scored, so that time grows in step with the rows.
_MAX_SCORED = 128


def propose_rules(
    rows: Rows,
    predicted: NDArray[np.intp],
    relevant: Sequence[Sequence[int]],
    vocabulary: Vocabulary,
    settings: LrXflSettings,
    connector: Connector | None = None,
) -> list[Proposal]:
    """Algorithm 1, lines 4 and 5: choose a connector and make a rule, for each class.

    `predicted` is the model's class for each row, `(rows,)`. `relevant` lists each class's concepts
    by position, from the least relevant to the most.
    """
    signs = concept_signs(rows, vocabulary)
    correct = np.where(predicted == rows.labels, predicted, -1)
    literals, row_sets = _by_sign(rows, vocabulary)
    proposals = []
    for label in np.flatnonzero(np.bincount(correct[correct >= 0])).tolist():
        concepts = list(relevant[label])
        patterns, repeats = _distinct(signs[correct == label].take(concepts, axis=1))
        if connector:
            vote = Ballot(connector)
        else:
            matrices = Cooccurrence.of(patterns, repeats)
            vote = matrices.ballot(settings.diagonality, settings.exclusivity)
        score, by_sign = class_scorer(rows, label, settings.score), [literals[i] for i in concepts]
        best = _best_samples(
            patterns, [row_sets[i] for i in concepts], score, settings.sample_rules
        )
        shortened = {
            _shorten([*filter(None, map(getitem, by_sign, pattern))], rows, score): None
            for pattern in best
        }
        picked = _pick_greedily(list(shortened), vote.connector, rows, score)
        formula = join(picked, vote.connector, vocabulary.complements)
        if count_literals(formula):
            proposals.append(Proposal(label=label, formula=formula, **vote._asdict()))
    return proposals


def ballot(
    rows: Rows,
    correct: NDArray[np.intp],
    label: int,
    concepts: list[int],
    vocabulary: Vocabulary,
    settings: LrXflSettings,
) -> Ballot:
    """Eq. 1 to 4 on a class's shortened sample rules, for a learner that makes its own class rule.

    `correct` is each row's class, or -1 where the model is wrong. `concepts` end with the best.
    """
    literals = [_by_sign(rows, vocabulary)[0][position] for position in concepts]
    patterns, repeats = _distinct(concept_signs(rows, vocabulary)[correct == label][:, concepts])
    signs, score = patterns[:_MAX_SCORED].copy(), class_scorer(rows, label, settings.score)
    for line in signs:
        whole = [by_sign[sign] for by_sign, sign in zip(literals, line.tolist(), strict=True)]
        kept = _shorten([*filter(None, whole)], rows, score)
        line *= [literal in kept for literal in whole]
    matrices = Cooccurrence.of(signs, repeats[:_MAX_SCORED])
    return matrices.ballot(settings.diagonality, settings.exclusivity)


def concept_signs(rows: Rows, vocabulary: Vocabulary) -> NDArray[np.int8]:
    """`(rows, concepts)`: 1 where the concept holds, -1 where its negation does, else 0."""
    return rows.derive("concept signs", lambda: _concept_signs(rows, vocabulary))


def _concept_signs(rows: Rows, vocabulary: Vocabulary) -> NDArray[np.int8]:
    holds, fails = rows.truths(vocabulary.concepts), rows.truths(vocabulary.negations)
    return np.ascontiguousarray((holds.view(np.int8) - fails.view(np.int8)).T)


def _by_sign(rows: Rows, vocabulary: Vocabulary) -> BySign:
    """For each concept, its conditions and their rows, indexed by its sign: 0, 1 or -1."""

    def compute() -> BySign:
        pairs = list(zip(vocabulary.concepts, vocabulary.negations, strict=True))
        return (
            [(None, holds, fails) for holds, fails in pairs],
            [(rows.everything, rows.where(holds), rows.where(fails)) for holds, fails in pairs],
        )

    return rows.derive("by sign", compute)


def _best_samples(
    patterns: NDArray[np.int8], row_sets: Sequence[RowSets], score: Score, count: int
) -> list[list[int]]:
    samples = list(filter(any, patterns[:_MAX_SCORED].tolist()))

    def its_score(pattern: list[int]) -> float:
        sets: Iterator[Any] = map(getitem, row_sets, pattern)
        return score(reduce(and_, sets))

    return sorted(samples, key=its_score, reverse=True)[:count]


def _shorten(clause: Sequence[Condition], rows: Rows, score: Score) -> Clause:
    """Drop, from first to last, each condition without which the clause does no worse."""
    row_sets = list(map(rows.where, clause))
    later = list(accumulate(reversed(row_sets), and_, initial=rows.everything))
    covered = later.pop()
    best, kept_rows = score(covered), rows.everything
    kept: list[Condition] = []
    for condition, its_rows in zip(clause, row_sets, strict=True):
        wider = kept_rows & later.pop()
        without = best if wider == covered else score(wider)
        if without >= best and (kept or later):
            best, covered = without, wider
        else:
            kept.append(condition)
            kept_rows &= its_rows
    return tuple(kept)


def _distinct(signs: NDArray[np.int8]) -> tuple[NDArray[np.int8], NDArray[np.intp]]:
    """Return the distinct lines, commonest first, and how often each occurs."""
    width = signs.shape[1]
    counted = Counter(np.frombuffer(signs.tobytes(), f"V{width}").tolist())
    lines, repeats = zip(*counted.most_common(), strict=True)
    return np.frombuffer(b"".join(lines), np.int8).reshape(-1, width), np.array(repeats)


def class_scorer(rows: Rows, label: int, kind: RuleScore) -> Score:
    """Return the function that ranks a class's rules by the sets of rows that they cover."""
    members = rows.of_class[label]
    member_count, size = members.bit_count(), rows.size

    def score(covered: int) -> float:
        return rule_score(kind, *split(covered, members), member_count, size)

    def hits_less_false_alarms(covered: int) -> float:
        """It ranks rules as Eq. 6 does, and this is the innermost loop."""
        return 2 * (covered & members).bit_count() - covered.bit_count()

    return hits_less_false_alarms if kind == "accuracy" else score


def _pick_greedily(
    clauses: Sequence[Clause], connector: Connector, rows: Rows, score: Score
) -> list[Dnf]:
    picked: list[Dnf] = []
    covered = rows.everything if connector == "and" else 0
    best = -np.inf
    matched = [(clause, rows.matching(clause)) for clause in clauses]
    for clause, matching in sorted(matched, key=lambda pair: (-score(pair[1]), len(pair[0]))):
        joined = covered & matching if connector == "and" else covered | matching
        if joined and score(joined) > best:
            picked.append((clause,))
            covered, best = joined, score(joined)
    return picked
