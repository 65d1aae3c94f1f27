"""LR-XFL: Zhang and Yu, "Logical Reasoning-based Explainable Federated Learning" (2024).

This is the server's part of Algorithm 1, whose line numbers the comments give. In a round:

    lines 3-6   each client trains, chooses a connector (Eq. 1 to 4), and uploads weights and rules
    line 8      the clients' majority decides each class's connector
    line 9      a beam search selects the rules whose join has the best rule accuracy (Eq. 6)
    line 10     a client's aggregation weight is its part of the selected rules (Eq. 5)
    line 11     the clients' weights are averaged in those proportions
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import hypot, prod

import numpy as np

from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Complements, Connector, Join, count_literals, join
from rulemeld.logic.metrics import rule_score
from rulemeld.protocol.scoring import Agreement, CountJoins, CountMatches, CrossCheck
from rulemeld.protocol.training import SiteRound, Train, Update
from rulemeld.strategies.base import State, Strategy, Task
from rulemeld.strategies.class_rules import (
    Candidates,
    Selection,
    Selections,
    finish,
    gather,
    note_sites,
    played,
)
from rulemeld.strategies.hooks import SiteUpdate

Scores = Callable[[Sequence[Join]], Sequence[float]]

_MAX_CLAUSES = 256  # AND multiplies formulas out, and a larger join is no readable rule
_MAX_POOL = 32  # with very many sites, only the best single rules are worth combining
_CLEARLY = 2  # standard errors, by which a site that fails the cross-check is behind the best


def train_query(task: Task, number: int, weights: Weights) -> Train:
    """Lines 12 and 13: send the global model, and ask for the next round's update."""
    setting = task.settings.lr_xfl.connector
    forced = setting if setting in ("and", "or") else None
    return Train(arrays=weights, round=number, connector=forced)


def aggregate(task: Task, state: State, query: Train, updates: Mapping[str, Update]) -> State:
    """Lines 8 to 11: from the clients' updates to the global rules and the global model."""
    failing = failing_sites(task)
    updates = {
        site: update.model_copy(update={"reliable": False}) if site in failing else update
        for site, update in updates.items()
    }
    candidates = gather(updates, task.constraints)
    setting = task.settings.lr_xfl.connector
    connectors = {label: _to_try(setting, c.ballots) for label, c in candidates.items()}
    unreliable = [site for site, update in updates.items() if not update.reliable]
    selections = select_rules(task.without_judges(unreliable), candidates, connectors)
    sites = note_sites(task, updates, candidates, selections)
    aggregation_weights = weigh(task, query.round, updates, sites)
    by_row_count = not any(aggregation_weights.values())
    if by_row_count:  # Eq. 5 would divide by zero
        aggregation_weights = {site: update.rows for site, update in updates.items()}
    result = played(task, query, updates, candidates, selections, sites, aggregation_weights)
    return state.after(result).noting(-1, by_row_count=by_row_count)


def weigh(
    task: Task, number: int, updates: Mapping[str, Update], sites: Mapping[str, SiteRound]
) -> dict[str, int]:
    """Line 10: each client's p_k in Eq. 5, w_k = p_k / sum(p). The average divides by the sum."""
    if task.weighting:
        return task.weighting(number, [SiteUpdate.of(s, updates[s], sites[s]) for s in updates])
    return {site: noted.selected for site, noted in sites.items()}


def vote(ballots: Sequence[Connector]) -> Connector:
    """Line 8: the majority's connector. A tie goes to OR."""
    return "and" if 2 * ballots.count("and") > len(ballots) else "or"


def _to_try(setting: str, ballots: Sequence[Connector]) -> Sequence[Connector]:
    match setting:
        case "vote":
            return [vote(ballots)]
        case "and" | "or":
            return [setting]
    return ["or", "and"]


def select_rules(
    task: Task,
    candidates: Mapping[int, Candidates],
    connectors: Mapping[int, Sequence[Connector]],
) -> Selections:
    """Line 9: for each class, the subset of the candidates that does best on validation rows."""
    settings = task.settings.lr_xfl

    def rule_accuracy(joins: Sequence[Join]) -> list[float]:
        counts, (members,) = task.validation.total(CountJoins.of(joins), CountMatches())
        in_class = members[np.array([subset.label for subset in joins])]
        hits, false_alarms = counts.T
        return rule_score(settings.score, hits, false_alarms, in_class, int(members.sum())).tolist()

    pools = [
        Join(label, connector, tuple(of_class.senders))
        for label, of_class in candidates.items()
        for connector in connectors[label]
    ]
    complements = task.vocabulary.complements
    return beam_search(pools, rule_accuracy, settings.beam_width, settings.beam_depth, complements)


def beam_search(
    pools: Sequence[Join], scorer: Scores, width: int, depth: int, complements: Complements
) -> dict[int, Selection]:
    """Return each class's best subset over all depths. Ties go to fewer literals.

    All classes advance together, so that a scorer which must ask the sites asks once per depth.
    """
    beams = [_Beam(pool._replace(formulas=tuple(sorted(set(pool.formulas))))) for pool in pools]
    seen: dict[int, list[tuple[float, Join]]] = {}
    for _ in range(depth):
        asked = [(beam, subsets) for beam in beams if (subsets := beam.extensions())]
        if not asked:
            break
        scores = iter(scorer([beam.join_of(s) for beam, subsets in asked for s in subsets]))
        for beam, subsets in asked:
            best = beam.keep([(subset, next(scores)) for subset in subsets], width)
            found = zip(best, map(beam.join_of, beam.kept), strict=True)
            seen.setdefault(beam.pool.label, []).extend(found)
        beams = [beam for beam, _ in asked]
    winners = {label: _best(found, complements) for label, found in seen.items()}
    return {label: winner for label, winner in winners.items() if winner is not None}


@dataclass
class _Beam:
    """The best subsets so far of one pool of formulas, as positions in it."""

    pool: Join
    kept: list[tuple[int, ...]] = field(default_factory=lambda: [()])
    useful: Sequence[int] = ()

    def __post_init__(self) -> None:
        self._clauses = [len(formula) for formula in self.pool.formulas]
        self._literals = [count_literals(formula) for formula in self.pool.formulas]

    def join_of(self, subset: tuple[int, ...]) -> Join:
        label, connector, formulas = self.pool
        return Join(label, connector, tuple([formulas[i] for i in subset]))

    def extensions(self) -> list[tuple[int, ...]]:
        grown = {
            tuple(sorted((*subset, added)))
            for subset in self.kept
            for added in self.useful or range(len(self.pool.formulas))
            if added not in subset
        }
        size, clauses = prod if self.pool.connector == "and" else sum, self._clauses.__getitem__
        return sorted(s for s in grown if len(s) == 1 or size(map(clauses, s)) <= _MAX_CLAUSES)

    def keep(self, scored: list[tuple[tuple[int, ...], float]], width: int) -> list[float]:
        """Keep the best subsets, and return their scores."""
        scored.sort(key=lambda entry: (-entry[1], self._length(entry[0]), entry[0]))
        self.useful = self.useful or [subset[0] for subset, _ in scored[:_MAX_POOL]]
        self.kept = [subset for subset, _ in scored[:width]]
        return [score for _, score in scored[:width]]

    def _length(self, subset: tuple[int, ...]) -> int:
        return sum(map(self._literals.__getitem__, subset))


def _best(found: list[tuple[float, Join]], complements: Complements) -> Selection | None:
    """The best join that is neither a contradiction nor always true."""
    for level in sorted({score for score, _ in found}, reverse=True):
        tied = [
            Selection(subset, join(subset.formulas, subset.connector, complements), score)
            for score, subset in found
            if score == level
        ]
        if usable := [choice for choice in tied if count_literals(choice.formula)]:
            return min(usable, key=lambda c: (count_literals(c.formula), len(c.join.formulas)))
    return None


def failing_sites(task: Task) -> tuple[str, ...]:
    """The sites that fail the cross-check, if the vocabulary was learned from their labels.

    It is not the paper's. A head on a backbone's hundreds of channels passes the accuracy gate on
    shuffled labels, and the predicates that are fitted to it bear those labels out.
    """
    if task.refit is None:
        return ()
    return far_behind(task.federation.exchange(each=[CrossCheck()]).each[0])


def far_behind(answers: Mapping[str, Agreement]) -> tuple[str, ...]:
    """The sites that are nearer to chance than to the best site, and clearly behind that one.

    A fixed threshold would pass small sites by luck, and shut every site out of a hard task.
    """
    scores = {
        site: (answer.informedness, answer.informedness_error)
        for site, answer in answers.items()
        if answer.informedness is not None and answer.informedness_error
    }
    best, its_error = max(scores.values(), key=lambda pair: pair[0] - pair[1], default=(0, 0))
    return tuple(
        site
        for site, (score, error) in scores.items()
        if score < best / 2 and best - score > _CLEARLY * hypot(error, its_error)
    )


LR_XFL = Strategy("lr-xfl", train_query, aggregate, finish, judges_sites=True)
