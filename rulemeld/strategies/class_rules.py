"""What LR-XFL and FedAvg-Logic share: rounds that give weights and one formula per class.

Choose among the rounds' results on validation rows.

Once a net fits its task, the entropy term alone keeps narrowing its attention, and later rounds'
rules can lose concepts that they need.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rulemeld.logic.beam import Join
from rulemeld.logic.constraints import distinct
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Connector, Dnf
from rulemeld.logic.metrics import RuleScore, rule_score
from rulemeld.logic.printing import format_clause
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.progress import log
from rulemeld.protocol.scoring import CountJoins, CountMatches, CountModel
from rulemeld.protocol.training import Update
from rulemeld.runs.record import ClassChoice, Round
from rulemeld.server.evaluation import Learned
from rulemeld.server.federation import Scorer
from rulemeld.strategies.base import RuleStrategy
from rulemeld.strategies.expert import admit_offered


class Candidates(NamedTuple):
    """One class's proposed formulas with the sites that sent each, and the sites' ballots."""

    senders: dict[Dnf, list[str]]
    ballots: list[Connector]


class Decision(NamedTuple):
    """One class's global formula, and the proposals that it was joined from."""

    formula: Dnf
    parts: Join
    score: float | None = None


class ClassRuleStrategy(RuleStrategy):
    @abstractmethod
    def decide(self, offers: Mapping[int, Candidates]) -> dict[int, Decision]:
        """Return the global formula of each class that gets one."""

    @abstractmethod
    def shares(self, sites: list[str], credited: list[str]) -> dict[str, int]:
        """Weigh the sites. `credited` names a site once for each of its selected rules."""

    def begin(self) -> Weights:
        self.proposed: list[Rule] = []
        self._results: list[RoundResult] = []
        return super().begin()

    def combine(self, number: int, query: Any, answers: dict[str, Update]) -> tuple[Weights, Round]:
        offers = self._gather(answers)
        decisions = self.decide(offers)
        credited = [
            site
            for label, decision in decisions.items()
            for formula in decision.parts.formulas
            for site in offers[label].senders[formula]
        ]
        shares = self.shares(list(answers), credited)
        by_row_count = not any(shares.values())
        if by_row_count:
            shares = {site: update.rows for site, update in answers.items()}
        weights = self.federation.average(query, answers, shares)
        if decisions:
            labels = range(len(self.vocabulary.classes))
            formulas = tuple(decisions[c].formula if c in decisions else () for c in labels)
            self._results.append(RoundResult(number, formulas, weights))
        failed = tuple(site for site, update in answers.items() if not update.passed_gate)
        total = sum(shares.values())
        return weights, Round(
            number=number,
            weights={site: share / total for site, share in shares.items()},
            by_row_count=by_row_count,
            failed_gate=failed,
            classes={
                self.vocabulary.classes[label]: self._describe(offers[label], decision)
                for label, decision in decisions.items()
            },
        )

    def finish(self, weights: Weights) -> Learned:
        """Return one round's rules, together with the model of that round."""
        if shut_out := [r.number for r in self.rounds if len(r.failed_gate) == len(r.weights)]:
            log.warning(
                "Every site failed the accuracy gate in %d of %d rounds, so those rounds have no "
                "rules and average by row count. The sites' nets did little better than "
                "guessing, or missed lr-xfl.gate-accuracy, or each site holds one class.",
                len(shut_out),
                len(self.rounds),
            )
        formulas: tuple[Dnf, ...] = ()
        if self._results:
            settings = self.settings.lr_xfl
            eligible = self._results if settings.keep_round == "best" else self._results[-1:]
            number, formulas, weights = best_round(eligible, self.scorer, settings.score)
            self.rounds[number - 1] = self.rounds[number - 1].model_copy(update={"kept": True})
        rules = [Rule(clause, label) for label, own in enumerate(formulas) for clause in own]
        found = admit_offered(self._as_classifier(rules), self.constraints, self.scorer)
        return Learned(found, weights, class_formulas=True)

    def _gather(self, answers: Mapping[str, Update]) -> dict[int, Candidates]:
        offers: dict[int, Candidates] = {}
        for site, update in answers.items():
            for proposal in update.proposals if update.passed_gate else ():
                rules = [Rule(clause, proposal.label) for clause in proposal.formula]
                rules = list(filter(self.constraints.allows, rules))
                self.proposed += rules
                if formula := tuple(rule.clause for rule in rules):
                    offer = offers.setdefault(proposal.label, Candidates({}, []))
                    offer.senders.setdefault(formula, []).append(site)
                    offer.ballots.append(proposal.connector)
        return dict(sorted(offers.items()))

    def _describe(self, offers: Candidates, decision: Decision) -> ClassChoice:
        selected = {}
        for formula in decision.parts.formulas:
            clauses = [format_clause(clause, self.vocabulary) for clause in formula]
            text = clauses[0] if len(clauses) == 1 else " or ".join(f"({c})" for c in clauses)
            selected[text] = tuple(offers.senders[formula])
        return ClassChoice(
            votes={"and": offers.ballots.count("and"), "or": offers.ballots.count("or")},
            connector=decision.parts.connector,
            selected=selected,
            score=decision.score,
        )

    def _as_classifier(self, rules: list[Rule]) -> RuleList:
        """Put the most precise clauses first, and give the other rows their commonest class."""
        rules = list(filter(self.constraints.allows, rules))
        singles = [Join(rule.label, "or", ((rule.clause,),)) for rule in rules]
        (counts,) = self.scorer.total(CountJoins.of(singles))
        precision = (counts[:, 0] + 0.5) / (counts.sum(axis=1) + 1)
        ordered = [rules[position] for position in np.argsort(-precision, kind="stable")]
        ordered = list(distinct([*self.constraints.pinned, *ordered]))
        return with_otherwise(RuleList(tuple(ordered), 0), self.scorer)


def with_otherwise(rules: RuleList, scorer: Scorer) -> RuleList:
    """Rows that no rule matches get their commonest class, and ties go to the larger class."""
    (matches,) = scorer.total(CountMatches(ordered=rules.clauses))
    return rules._replace(otherwise=int(np.lexsort((-matches.sum(axis=0), -matches[-1]))[0]))


class RoundResult(NamedTuple):
    """One formula for every class, empty where it has none, and the model of the same round."""

    number: int
    formulas: tuple[Dnf, ...]
    weights: Weights


def best_round(results: Sequence[RoundResult], scorer: Scorer, score: RuleScore) -> RoundResult:
    """The highest sum of rule score and model accuracy, in one exchange. Ties go to the latest."""
    if len(results) == 1:
        return results[0]
    joins = [
        Join(label, "or", (formula,))
        for result in results
        for label, formula in enumerate(result.formulas)
    ]
    (members,), fired, *models = scorer.total(
        CountMatches(), CountJoins.of(joins), *(CountModel(arrays=r.weights) for r in results)
    )
    rows = int(members.sum())
    hits, false_alarms = fired.T.reshape(2, len(results), -1)
    worth = rule_score(score, hits, false_alarms, members, rows).mean(axis=1)
    worth += [counts[:, 1].sum() / rows for counts in models]
    return results[np.flatnonzero(worth >= worth.max() - 1e-12)[-1]]
