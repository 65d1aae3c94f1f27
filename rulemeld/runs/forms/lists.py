"""A rule list written out: each rule with its evidence, and `otherwise` last."""

from typing import TYPE_CHECKING

from rulemeld.logic.formulas import Clause
from rulemeld.logic.grammar import format_classes, format_clause, format_formula, format_rules
from rulemeld.logic.rules import RuleList
from rulemeld.runs.forms.notation import Table, escape_latex, expression, latex_clause, longtable
from rulemeld.runs.model import Evidence, RuleModel

if TYPE_CHECKING:
    from sympy.logic.boolalg import Boolean

TEMPLATE = "rules.html.md"
_WIDEST_RULE = 72  # a longer rule does not push the comments of all others to the right


def text(model: RuleModel, most_rules: int | None = None) -> str:
    """The rules in the form that the grammar reads back, with their evidence as comments."""
    texts = format_rules(model.form, model.vocabulary)
    width = max((len(own) for own in texts if len(own) <= _WIDEST_RULE), default=0)
    lines = [
        f"{own:<{width}}  # {_describe(rule.evidence)}"
        for own, rule in zip(texts, model.lines, strict=True)
    ]
    if most_rules is not None and len(model.rules) > most_rules:
        lines[most_rules:-1] = [f"... {len(model.rules) - most_rules} more: see `rulemeld show`"]
    source = "% right is what to expect on new ones" if model.allows_for_choice else "so is % right"
    return "\n".join(
        [
            f"# The first rule that matches a row decides it. Rows are training rows; {source}.",
            *lines,
        ]
    )


def _describe(evidence: Evidence) -> str:
    if evidence.precision is None or evidence.interval is None:
        return "too few rows to show"
    low, high = evidence.interval
    low = min(low, 0.99)  # rounding must not promise certainty
    rows = "rows hidden" if evidence.support is None else f"{evidence.support:,} rows"
    return f"{rows}, {evidence.precision:.0%} right ({100 * low:.0f}-{high:.0%})"


def table(model: RuleModel) -> Table:
    """One row for each rule, with its evidence in all and at each site."""
    sites = list(dict.fromkeys(site for rule in model.lines for site in rule.evidence.sites))
    headings = ["order", "rule", "prediction", "probability", "support", "precision"]
    headings += ["precision_low", "precision_high"]
    headings += [f"{figure} at {site}" for site in sites for figure in ("support", "precision")]
    headings += ["training_precision", "source"]
    source = "training rows" + ", allowing for the rule's choice" * model.allows_for_choice
    rows = []
    for order, rule in enumerate(model.lines, 1):
        is_last, evidence = order > len(model.rules), rule.evidence
        when = "otherwise" if is_last else format_clause(rule.when, model.vocabulary)
        row: list[str | float | None] = [order, when, rule.then, evidence.probability]
        row += [evidence.support, evidence.precision, *(evidence.interval or (None, None))]
        for local in map(evidence.sites.get, sites):
            row += [local.support, local.precision] if local else [None, None]
        rows.append(
            [*row, evidence.observed if model.allows_for_choice else evidence.precision, source]
        )
    return Table(headings, rows)


def latex(model: RuleModel) -> str:
    """One row for each rule."""
    kind, rows = "Expected" if model.allows_for_choice else "Training", []
    for order, rule in enumerate(model.lines, 1):
        when = latex_clause(rule.when, model.vocabulary)
        when = when or (r"\emph{otherwise}" if order > len(model.rules) else r"\emph{always}")
        support, precision = rule.evidence.support, rule.evidence.precision
        figures = (
            "--" if support is None else str(support),
            "--" if precision is None else f"{precision:.2f}",
        )
        rows.append([str(order), rf"\raggedright {when}", escape_latex(rule.then), *figures])
    stacked = (
        rf"\shortstack{{\strut {own}}}" for own in (r"Training\\rows", rf"{kind}\\precision")
    )
    return (
        "% Needs \\usepackage{longtable}. The first rule that matches a row decides it.\n"
        + longtable(
            r"r p{0.45\linewidth} p{0.15\linewidth} r r", ["", "If", "Then", *stacked], rows
        )
    )


def expressions(model: RuleModel) -> dict[str, "Boolean"]:
    """The order of the rules is built in."""
    from sympy import And, Not, Or  # slow to import, and few runs need it

    rule_list, vocabulary = _list(model), model.vocabulary
    lines = [*rule_list.rules, ((), rule_list.otherwise)]
    matches = [expression(clause, vocabulary) for clause, _ in lines]
    ways: dict[str, list[Boolean]] = {name: [] for name in vocabulary.classes}
    for position, (clause, label) in enumerate(lines):
        passed_over = [
            Not(match)
            for (earlier, other), match in zip(lines[:position], matches, strict=False)
            if other != label and not _are_exclusive(earlier, clause)
        ]
        ways[vocabulary.classes[label]].append(And(matches[position], *passed_over))
    return {name: Or(*found) for name, found in ways.items()}


def _are_exclusive(first: Clause, second: Clause) -> bool:
    return any(a.column == b.column and a.excludes(b) for a in first for b in second)


def by_class(model: RuleModel) -> dict[str, str]:
    """LR-XFL's formulas, or else the rules with their numbers."""
    if not model.class_formulas:
        return format_classes(_list(model), model.vocabulary)
    formulas = zip(model.classes, _list(model).formulas(len(model.classes)), strict=True)
    return {name: format_formula(own, model.vocabulary) for name, own in formulas if own}


def _list(model: RuleModel) -> RuleList:
    form = model.form
    assert isinstance(form, RuleList)
    return form
