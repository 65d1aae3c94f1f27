"""A scorecard written out: its rules with their points, and then the risk at each score."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rulemeld.logic.grammar import format_clause, format_rules, quote
from rulemeld.runs.forms.notation import Table, escape_latex, expression, latex_clause, longtable
from rulemeld.runs.model import Band, RuleModel, StoredCard

if TYPE_CHECKING:
    from sympy.logic.boolalg import Boolean

TEMPLATE = "scorecard.html.md"


def text(model: RuleModel, most_rules: int | None = None) -> str:
    """A card is always short enough to print whole."""
    card = _card(model)
    lines = [
        "# Add up the points of every rule that holds.",
        *format_rules(model.form, model.vocabulary),
        "",
        f"# The risk of {quote(card.event)} on new rows, and its share of the training rows",
        "score    risk  observed",
    ]
    for score, risk, band in _scores(card):
        seen = "" if band is None else f"{band.observed:6.1%} of {band.rows:,}"
        if band and band.low < band.high:
            seen = f"{seen} at {band.low} to {band.high}" if score == band.low else ""
        lines.append(f"{score:5}  {risk:6.1%}  {seen}".rstrip())
    return "\n".join(lines)


def table(model: RuleModel) -> Table:
    """A row for each rule, and then one for each score."""
    card = _card(model)
    headings = ["order", "rule", "points", "score", "prediction", "probability", "risk"]
    headings += ["training_risk", "support", "support_from", "support_to"]
    rows: list[list[str | float | None]] = [
        [order, format_clause(rule.when, model.vocabulary), rule.points, *[None] * 8]
        for order, rule in enumerate(card.rules, 1)
    ]
    for line, (score, risk, band) in zip(model.lines, _scores(card), strict=True):
        seen = (band.observed, band.rows, band.low, band.high) if band else (None,) * 4
        rows.append([None, None, None, score, line.then, line.evidence.probability, risk, *seen])
    return Table(headings, rows)


def latex(model: RuleModel) -> str:
    """One table of the points, and one of the risks."""
    card = _card(model)
    rules = [
        [rf"\raggedright {latex_clause(rule.when, model.vocabulary)}", f"${rule.points:+}$"]
        for rule in card.rules
    ]
    scores = [
        [f"${score}$", escape_latex(line.then), f"{risk:.3f}"]
        for line, (score, risk, _) in zip(model.lines, _scores(card), strict=True)
    ]
    risk = f"Risk of {escape_latex(card.event)}"
    return (
        "% Needs \\usepackage{longtable}. Add up the points of every rule that holds.\n"
        + longtable(r"p{0.6\linewidth} r", ["If", "Points"], rules)
        + longtable(r"r p{0.3\linewidth} r", ["Score", "Then", risk], scores)
    )


def expressions(model: RuleModel) -> dict[str, "Boolean"]:
    """The score is a sum of `Piecewise` terms."""
    from sympy import Add, Piecewise  # slow to import, and few runs need it

    card = _card(model)
    terms = ((rule.points, expression(rule.when, model.vocabulary)) for rule in card.rules)
    score = Add(*(Piecewise(term, (0, True)) for term in terms))
    return {
        name: score >= card.cutoff if name == card.event else score < card.cutoff
        for name in model.classes
    }


def by_class(model: RuleModel) -> dict[str, str]:
    """Each class has one side of the cut-off."""
    card = _card(model)
    return {
        name: f"score {'>=' if name == card.event else '<'} {card.cutoff}" for name in model.classes
    }


def _card(model: RuleModel) -> StoredCard:
    assert model.card
    return model.card


def _scores(card: StoredCard) -> Iterator[tuple[int, float, Band | None]]:
    for score, risk in card.risks:
        yield score, risk, next((own for own in card.bands if own.low <= score <= own.high), None)
