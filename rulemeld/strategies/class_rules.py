"""What LR-XFL and FedAvg-Logic share: from proposals to one formula per class, and to a list."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rulemeld.logic.constraints import Constraints
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Connector, Dnf, Join
from rulemeld.logic.grammar import format_formula
from rulemeld.logic.metrics import Counts, accuracy, mean_rule_accuracy, rule_score
from rulemeld.logic.rules import Rule, RuleList, distinct
from rulemeld.progress import log
from rulemeld.protocol.federation import Scorer
from rulemeld.protocol.scoring import CountJoins, CountMatches, CountModel
from rulemeld.protocol.training import ClassChoice, Round, SiteRound, SiteRule, Train, Update
from rulemeld.strategies.base import Learned, Played, State, Task
from rulemeld.strategies.expert import admit_offered


class Candidates(NamedTuple):
    """One class's proposed formulas with the sites that sent each, and the sites' ballots."""

    senders: dict[Dnf, list[str]]
    ballots: list[Connector]


class Selection(NamedTuple):
    """A class's global formula, the candidates that it joins, and its score if it was scored."""

    join: Join
    formula: Dnf
    score: float | None = None


Selections = Mapping[int, Selection]


def gather(updates: Mapping[str, Update], constraints: Constraints) -> dict[int, Candidates]:
    """Sort the reliable sites' rules by class, less the clauses that an expert has banned."""
    candidates: dict[int, Candidates] = {}
    for site, update in updates.items():
        for proposal in update.rules if update.reliable else ():
            label = proposal.label
            if formula := tuple(c for c in proposal.formula if constraints.allows(Rule(c, label))):
                of_class = candidates.setdefault(label, Candidates({}, []))
                of_class.senders.setdefault(formula, []).append(site)
                of_class.ballots.append(proposal.connector)
    return dict(sorted(candidates.items()))


def note_sites(
    task: Task,
    updates: Mapping[str, Update],
    candidates: Mapping[int, Candidates],
    selections: Selections,
) -> dict[str, SiteRound]:
    """Write down what each site sent, and which of its rules were selected."""
    chosen = {
        (site, label)
        for label, selection in selections.items()
        for formula in selection.join.formulas
        for site in candidates[label].senders[formula]
    }
    vocabulary, noted = task.vocabulary, {}
    for site, update in updates.items():
        rules = {
            vocabulary.classes[proposal.label]: SiteRule(
                rule=format_formula(proposal.formula, vocabulary),
                selected=(site, proposal.label) in chosen,
                connector=proposal.connector,
                diagonality=proposal.diagonality,
                exclusivity=proposal.exclusivity,
            )
            for proposal in update.rules
        }
        noted[site] = SiteRound(rows=update.rows, loss=update.loss, rules=rules)
    return noted


def _combine(
    task: Task, query: Train, updates: Mapping[str, Update], aggregation_weights: Mapping[str, int]
) -> Weights:
    """Make the global model. An aggregator weighs by rows, unless there is a weighting too."""
    if task.aggregator is None:
        return task.federation.average(query, updates, aggregation_weights)
    by_rows = {site: update.rows for site, update in updates.items()}
    examples = aggregation_weights if task.weighting else by_rows
    return task.aggregator(task.federation, query, updates, examples)


def played(
    task: Task,
    query: Train,
    updates: Mapping[str, Update],
    candidates: Mapping[int, Candidates],
    selections: Selections,
    sites: dict[str, SiteRound],
    aggregation_weights: Mapping[str, int],
) -> Played:
    """End a round: make its model, and write it down for people and for `finish`."""
    vocabulary, classes = task.vocabulary, {}
    for label, (join, _, score) in selections.items():
        senders, ballots = candidates[label]
        classes[vocabulary.classes[label]] = ClassChoice(
            votes={"and": ballots.count("and"), "or": ballots.count("or")},
            connector=join.connector,
            selected={format_formula(f, vocabulary): tuple(senders[f]) for f in join.formulas},
            score=score,
        )
    total = sum(aggregation_weights.values())
    record = Round(
        number=query.round,
        weights={site: weight / total for site, weight in aggregation_weights.items()},
        failed_gate=tuple(site for site, update in updates.items() if not update.reliable),
        classes=classes,
        sites=sites,
        aggregator=task.aggregator and task.aggregator.name,
    )
    rules = [Rule(c, label) for label in sorted(selections) for c in selections[label].formula]
    proposals = [p for update in updates.values() if update.reliable for p in update.rules]
    proposed = [Rule(clause, p.label) for p in proposals for clause in p.formula]
    weights = _combine(task, query, updates, aggregation_weights)
    return Played(record, RuleList(tuple(rules), 0), weights, tuple(proposed))


def validate(task: Task, last: Played) -> dict[str, float]:
    """Score a round's net and its rules on the validation rows, under `Round`'s keys."""
    scorer = task.without_judges(last.record.failed_gate).validation
    rules, formulas = last.rules.rules, last.rules.formulas(len(task.vocabulary.classes))
    model, fired, singles = scorer.total(
        CountModel(arrays=last.weights, formulas=formulas),
        CountJoins.of([Join(label, "or", (formula,)) for label, formula in enumerate(formulas)]),
        _count_singles(rules),
    )
    listed = RuleList(_by_precision(rules, singles), 0)
    (matches,) = scorer.total(CountMatches(ordered=listed.clauses))
    return {
        "validation_accuracy": float(model[:, 1].sum() / max(model[:, 0].sum(), 1)),
        "rule_list_accuracy": accuracy(_with_commonest(listed, matches).confusion(matches)),
        "rule_accuracy": mean_rule_accuracy(fired, matches.sum(axis=0)),
        "rule_fidelity": mean_rule_accuracy(model[:, 2:], model[:, 0]),
    }


def finish(task: Task, state: State) -> Learned:
    """Return one round's rules as a list, together with the model of that round."""
    if shut_out := sum(len(r.failed_gate) == len(r.weights) for r in state.records):
        log.warning(
            "Every site failed the accuracy gate in %d of %d rounds, so those rounds have no "
            "rules and average by row count. The sites' nets did little better than "
            "guessing, or missed lr-xfl.gate-accuracy, or each site holds one class.",
            shut_out,
            len(state.rounds),
        )
    rules, weights = RuleList((), 0), state.weights
    failed: tuple[str, ...] = ()
    if positions := [i for i, past in enumerate(state.rounds) if past.rules.rules]:
        if task.settings.lr_xfl.keep_round == "last":
            positions = positions[-1:]
        eligible = [state.rounds[position] for position in positions]
        failed = task.barred(eligible[-1].record.failed_gate)
        task = task.without_judges(failed)
        if state.is_given:  # the user's own model is never traded for an earlier round's
            eligible = [past._replace(weights=weights) for past in eligible]
        best = _best_round(task, eligible)
        rules, weights = eligible[best].rules, eligible[best].weights
        state = state.noting(positions[best], kept=True)
    found = admit_offered(_as_classifier(task, rules.rules), task.constraints, task.validation)
    for site in failed:
        log.warning(
            "The net does not bear out the labels at %s, so its images shaped neither the rules "
            "nor their evidence. Either its labels are wrong, or the net fails on its images.",
            site,
        )
    return Learned(found, weights, state.records, class_formulas=True, set_aside=failed)


def with_otherwise(rules: RuleList, scorer: Scorer) -> RuleList:
    """Rows that no rule matches get their commonest class, and ties go to the larger class."""
    (matches,) = scorer.total(CountMatches(ordered=rules.clauses))
    return _with_commonest(rules, matches)


def _with_commonest(rules: RuleList, matches: Counts) -> RuleList:
    return rules._replace(otherwise=int(np.lexsort((-matches.sum(axis=0), -matches[-1]))[0]))


def _best_round(task: Task, rounds: Sequence[Played]) -> int:
    """The highest sum of rule score and model accuracy on validation rows. Ties go to the latest.

    Once a net fits its task, the entropy term alone keeps narrowing its attention, and later
    rounds' rules can lose concepts that they need.
    """
    if len(rounds) == 1:
        return 0
    joins = [
        Join(label, "or", (formula,))
        for past in rounds
        for label, formula in enumerate(past.rules.formulas(len(task.vocabulary.classes)))
    ]
    (members,), fired, *models = task.validation.total(
        CountMatches(), CountJoins.of(joins), *(CountModel(arrays=r.weights) for r in rounds)
    )
    rows = int(members.sum())
    hits, false_alarms = fired.T.reshape(2, len(rounds), -1)
    worth = rule_score(task.settings.lr_xfl.score, hits, false_alarms, members, rows).mean(axis=1)
    worth += [counts[:, 1].sum() / rows for counts in models]
    return int(np.flatnonzero(worth >= worth.max() - 1e-12)[-1])


def _as_classifier(task: Task, rules: Sequence[Rule]) -> RuleList:
    """Put the most precise clauses first, and give the other rows their commonest class."""
    rules = list(filter(task.constraints.allows, rules))
    ordered = _by_precision(rules, *task.validation.total(_count_singles(rules)))
    listed = RuleList(distinct([*task.constraints.pinned, *ordered]), 0)
    return with_otherwise(listed, task.validation)


def _count_singles(rules: Sequence[Rule]) -> CountJoins:
    return CountJoins.of([Join(rule.label, "or", ((rule.clause,),)) for rule in rules])


def _by_precision(rules: Sequence[Rule], counts: Counts) -> tuple[Rule, ...]:
    precision = (counts[:, 0] + 0.5) / (counts.sum(axis=1) + 1)
    return tuple(rules[position] for position in np.argsort(-precision, kind="stable"))
