"""From a model's relevant concepts to one rule per class, as an LR-XFL client makes them.

A sample rule is a correctly predicted row's values on the relevant concepts, less the literals
whose removal does not hurt. A class rule joins the best sample rules greedily.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.conditions import Condition
from rulemeld.logic.connector import Cooccurrence
from rulemeld.logic.dnf import Clause, Connector, Dnf, count_literals, join
from rulemeld.logic.metrics import rule_score
from rulemeld.logic.rows import Rows, unpack
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.training import Proposal
from rulemeld.settings.algorithms import LrXflSettings

Score = Callable[[int], float]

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
    """`relevant` lists each class's concepts by position, from the least relevant to the most."""
    signs = concept_signs(rows, vocabulary)
    correct = np.where(predicted == rows.labels, predicted, -1)
    proposals = []
    for label in np.unique(correct[correct >= 0]).tolist():
        concepts = list(relevant[label])
        patterns, repeats = _distinct(signs[correct == label][:, concepts])
        matrices = Cooccurrence.of(patterns, repeats)
        chosen = connector or matrices.connector(settings.diagonality, settings.exclusivity)
        literals = [{1: vocabulary.concepts[i], -1: vocabulary.negations[i]} for i in concepts]
        samples = [
            tuple(pair[sign] for pair, sign in zip(literals, pattern, strict=True) if sign)
            for pattern in patterns[:_MAX_SCORED].tolist()
        ]
        score = _scorer(rows, label, settings)
        best = sorted(filter(None, samples), key=lambda clause: -score(rows.matching(clause)))
        shortened = [shorten(clause, rows, score) for clause in best[: settings.sample_rules]]
        formula = join(
            _pick_greedily(shortened, chosen, rows, score), chosen, vocabulary.complements
        )
        if count_literals(formula):
            proposals.append(Proposal(label=label, formula=formula, connector=chosen))
    return proposals


def concept_signs(rows: Rows, vocabulary: Vocabulary) -> NDArray[np.int8]:
    """By row and concept: 1 where it holds, -1 where its negation does, 0 where neither."""

    def compute() -> NDArray[np.int8]:
        holds = unpack([rows.where(concept) for concept in vocabulary.concepts], rows.size)
        fails = unpack([rows.where(negation) for negation in vocabulary.negations], rows.size)
        return np.ascontiguousarray((holds.view(np.int8) - fails.view(np.int8)).T)

    return rows.derive("concept signs", compute)


def shorten(clause: Clause, rows: Rows, score: Score) -> Clause:
    """Drop, from first to last, each condition without which the clause does no worse."""
    later = [rows.everything]
    for condition in reversed(clause):
        later.append(later[-1] & rows.where(condition))
    best = score(later.pop())
    kept: list[Condition] = []
    kept_rows = rows.everything
    for condition in clause:
        without = score(kept_rows & later.pop())
        if without >= best and (kept or later):
            best = without
        else:
            kept.append(condition)
            kept_rows &= rows.where(condition)
    return tuple(kept)


def _distinct(signs: NDArray[np.int8]) -> tuple[NDArray[np.int8], NDArray[np.intp]]:
    """Return the distinct lines, commonest first, and how often each occurs."""
    width = signs.shape[1]
    raw = signs.tobytes()
    counted = Counter(raw[start : start + width] for start in range(0, len(raw), width))
    lines, repeats = zip(*counted.most_common(), strict=True)
    return np.frombuffer(b"".join(lines), np.int8).reshape(-1, width), np.array(repeats)


def _scorer(rows: Rows, label: int, settings: LrXflSettings) -> Score:
    members = rows.of_class[label]
    member_count, kind, size = members.bit_count(), settings.score, rows.size

    def score(covered: int) -> float:
        hits = (covered & members).bit_count()
        return rule_score(kind, hits, covered.bit_count() - hits, member_count, size)

    return score


def _pick_greedily(
    clauses: Sequence[Clause], connector: Connector, rows: Rows, score: Score
) -> list[Dnf]:
    picked: list[Dnf] = []
    covered = rows.everything if connector == "and" else 0
    best = -1.0
    for clause in sorted(clauses, key=lambda clause: (-score(rows.matching(clause)), len(clause))):
        matching = rows.matching(clause)
        joined = covered & matching if connector == "and" else covered | matching
        if joined and score(joined) > best:
            picked.append((clause,))
            covered, best = joined, score(joined)
    return picked
