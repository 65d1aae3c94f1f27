"""LR-XFL's tables of rules: each class's (Tables 4 to 7), and each site's beside it (Table 3)."""

import re
from collections.abc import Iterator

import numpy as np

from rulemeld.logic.grammar import quote
from rulemeld.logic.metrics import one_against_rest
from rulemeld.protocol.figures import ClassFigures
from rulemeld.protocol.training import Round
from rulemeld.runs.forms import writer_of
from rulemeld.runs.measurement import class_figures
from rulemeld.runs.model import RuleModel
from rulemeld.runs.record import LocalRule, RunRecord, deciding_round
from rulemeld.runs.summary import counted
from rulemeld.runs.views.view import Value, View

GLOBAL = "(global)"

_ACCURACY = (
    "Accuracy is Eq. 6: how often the rule is right about this class against all others. "
    "A baseline is the score of a rule that never fires, whose F1 is 0."
)
_FIDELITY = "Fidelity is Eq. 6 against the net's predictions instead of the labels."
_ORDER = "The numbers give the order: a rule counts only on rows that no lower number matches."
_RUN_AGAIN = "Run it again, with --config RUN/settings.json and another --out."


class _Scored:
    """A run's rule for each class, with its figures as far as the run stored them."""

    def __init__(self, record: RunRecord) -> None:
        model, test = record.model, record.metrics.test
        metrics, kind = (test, "test") if test.rows else (record.metrics.train, "training")
        self.rules, self.rows = writer_of(model).by_class(model), metrics.rows
        self.on_rows = f"on {counted(metrics.rows, f'{kind} row')}"
        self.notes = [_ACCURACY] if model.class_formulas or model.card else [_ORDER, _ACCURACY]
        self.lacks = [] if test.rows else ["This run has no test rows, so its figures flatter it."]
        self.figures: dict[str, ClassFigures] = metrics.classes
        self.members = {name: own.rows for name, own in metrics.classes.items()}
        if not metrics.classes and metrics.confusion:
            confusion = np.array(metrics.confusion)
            decided = class_figures(one_against_rest(confusion), confusion.sum(axis=1))
            by_name = dict(zip(model.classes, decided, strict=True))
            self.members = {name: own.rows for name, own in by_name.items()}
            # Formulas may overlap or leave gaps, so the list's decisions do not score them.
            self.figures = {} if model.class_formulas else by_name
        if not self.figures:
            self.lacks.append(f"Release 0.1.0 stored no figures by class. {_RUN_AGAIN}")

    def baseline(self, members: int | None) -> float | None:
        """Eq. 6 for a rule that never fires."""
        return None if members is None else (self.rows - members) / self.rows

    def scores(self, name: str, own: ClassFigures | LocalRule | None) -> tuple[Value, ...]:
        """A rule's accuracy, the class's baseline, and the rule's F1."""
        baseline = self.baseline(self.members.get(name))
        return (own.accuracy, baseline, own.f1) if own else (None, baseline, None)


def by_class(record: RunRecord) -> View:
    """Tables 4 to 7: each class's rule, with its accuracy and fidelity."""
    scored, lines = _Scored(record), []
    for name in record.model.classes:
        own = scored.figures.get(name)
        by_net = (own.fidelity, scored.baseline(own.net_rows)) if own else (None, None)
        rule = scored.rules.get(name)
        lines.append((name, scored.members.get(name), *scored.scores(name, own), *by_net, rule))
    test = record.metrics.test
    if any(own.fidelity is not None for own in scored.figures.values()):
        scored.notes.append(_FIDELITY)
    elif not test.rows:
        scored.notes.append("Fidelity is measured only on test rows.")
    elif test.rule_fidelity is None:
        scored.notes.append("There is no fidelity, because no net stands behind these rules.")
    elif scored.figures:
        scored.lacks.append(f"Release 0.1.0 stored no fidelity by class. {_RUN_AGAIN}")
    columns = "class", "rows", "accuracy", "accuracy_baseline", "f1", "fidelity"
    title = f"{record.model.vocabulary.label}: each class's rule, {scored.on_rows}"
    return View(title, (*columns, "fidelity_baseline", "rule"), lines, scored.notes, scored.lacks)


def by_site(record: RunRecord) -> View:
    """Table 3: each class's rule, and under it the rule that each site sent for the class."""
    scored, played, lines = _Scored(record), deciding_round(record.history.rounds), []
    for name in record.model.classes:
        choice = played.classes.get(name) if played and record.model.class_formulas else None
        remark = f"joined by {choice.connector.upper()}" if choice else None
        if record.history.reviews:
            remark = "after review"
        scores = scored.scores(name, scored.figures.get(name))
        lines.append((name, GLOBAL, None, *scores, remark, scored.rules.get(name)))
        for site, own, remark in _local_rules(record, played, name) if played else ():
            selected, rule = (
                (own.selected, _named(own.rule, record.model)) if own else (False, None)
            )
            lines.append((name, site, selected, *scored.scores(name, own), remark, rule))
    title = f"{record.model.vocabulary.label}: each class's rule beside the sites'"
    title += f" in round {played.number}, {scored.on_rows}" if played else f", {scored.on_rows}"
    columns = "class", "site", "selected", "accuracy", "accuracy_baseline", "f1", "remark", "rule"
    if played and record.metrics.strategy != "ddt" and not record.model.class_formulas:
        scored.notes.append("The strategy chose its rules after the rounds, not by `selected`.")
    return View(title, columns, lines, scored.notes, [*scored.lacks, *_lacks(record, played)])


def _local_rules(
    record: RunRecord, played: Round, name: str
) -> Iterator[tuple[str, LocalRule | None, str | None]]:
    """Yield each site, its rule for the class, and a remark."""
    history = record.history
    for site in dict.fromkeys([*history.site_rows, *played.weights]):
        if history.local_rules is not None:
            own, absence = history.local_rules.get(site, {}).get(name), "sent no rule"
        else:
            own, absence = _selected_rule(record, played, site, name), "not stored"
        if site not in played.weights:
            remarks = ["not in this round"]
        elif site in played.failed_gate:
            remarks = ["failed the gate"]
        else:
            remarks = [] if own else [absence]
        remarks += ["noisy"] * (site in history.noisy_sites)
        yield site, own, ", ".join(remarks) or None


def _named(rule: str, model: RuleModel) -> str:
    """Give channels the names that `ground --names` has given them since the run."""

    def name(channel: re.Match[str]) -> str:
        feature = model.vocabulary.by_name.get(channel[0])
        return quote(feature.display_name) if feature and feature.display_name else channel[0]

    return re.sub(r"\bch\d+(?= [<>])", name, rule) if model.learner == "visionlogic" else rule


def _selected_rule(record: RunRecord, played: Round, site: str, name: str) -> LocalRule | None:
    """Release 0.1.0 stored the rules that were selected, and which site's tree was chosen."""
    if name in played.classes:
        texts = [text for text, sites in played.classes[name].selected.items() if site in sites]
        return LocalRule(rule=texts[0], selected=True) if texts else None
    if record.metrics.strategy == "ddt" and played.weights.get(site):
        return LocalRule(rule="its tree", selected=True)
    return None


def _lacks(record: RunRecord, played: Round | None) -> list[str]:
    local = record.history.local_rules
    if played is None:
        return [
            "This run has no rounds, so no site sent a rule of its own. "
            "For those, run with --strategy lr-xfl, or with --rounds."
        ]
    if local is None:
        return [f"Release 0.1.0 stored only the sites' selected rules, unscored. {_RUN_AGAIN}"]
    if not record.metrics.test.rows:
        return ["The sites' rules are scored only on test rows."]
    if any(own.accuracy is None for rules in local.values() for own in rules.values()):
        return ["A rule has no figures if it names a channel that a later fit left out."]
    return []
