"""Runs and reviews as plain text, for the terminal."""

from collections.abc import Mapping, Sequence

from pydantic import JsonValue

from rulemeld.protocol.figures import Metrics
from rulemeld.runs.forms import writer_of
from rulemeld.runs.record import LeftOut, Review, RunRecord, SiteMetrics


def summarise(record: RunRecord, most_rules: int | None = None) -> str:
    """What a run prints: a heading, the rules, and how they do on the test rows, if it has any."""
    metrics = record.metrics
    heading = (
        f"# {record.model.vocabulary.label}: {counted(len(record.model.form.rules), 'rule')} with "
        f"{counted(metrics.literals, 'condition')}, by {metrics.strategy} over "
        f"{counted(metrics.sites, 'site')} in {counted(metrics.exchanges, 'exchange')}"
    )
    scored, kind = (metrics.test, "test") if metrics.test.rows else (metrics.train, "training")
    figures = list_metrics(scored, kind) if scored.rows else "The noise hides all figures."
    lines = [heading, writer_of(record.model).text(record.model, most_rules), "", figures]
    if privacy := metrics.privacy:
        lines.append(
            f"Every count has noise, for an epsilon of {privacy.epsilon:g}. The intervals "
            "allow for it."
        )
    if left_out := metrics.site_left_out:
        lines += ["", _list_left_out(left_out)]
    for found in record.validations:
        lines += [
            "",
            f"Validated at {', '.join(found.sites)}. {list_metrics(found.metrics, 'new')}",
        ]
    if not (left_out or record.validations or privacy) and metrics.sites > 1:
        lines.append("These figures speak of these sites only. --leave-site-out tests at others.")
    if metrics.learner:
        lines += ["", *_list_own(metrics.learner)]
    return "\n".join(lines)


def list_metrics(metrics: Metrics, kind: str) -> str:
    """One figure a line, beside the majority class's. `kind` names the rows, such as `test`."""
    rows = [
        ("accuracy", metrics.accuracy, metrics.majority_accuracy),
        ("macro-F1", metrics.macro_f1, metrics.majority_macro_f1),
        ("AUC", metrics.auc and metrics.auc.value, None),
        ("Brier score", metrics.brier and metrics.brier.value, None),
        ("coverage", metrics.coverage, None),
        ("model accuracy", metrics.model_accuracy, None),
        ("rule accuracy (Eq. 6)", metrics.rule_accuracy, None),
        ("rule fidelity", metrics.rule_fidelity, None),
    ]
    intervals = {
        "AUC": metrics.auc,
        "Brier score": metrics.brier,
        "accuracy": metrics.intervals.get("accuracy"),
        "macro-F1": metrics.intervals.get("macro_f1"),
    }
    lines = [
        f"  {name:<22}{value:.3f}"
        + ("" if trivial is None else f"  (majority class {trivial:.3f})")
        + (f"  95%: {own.low:.3f} to {own.high:.3f}" if (own := intervals.get(name)) else "")
        for name, value, trivial in rows
        if value is not None
    ]
    return "\n".join([f"On {metrics.rows:,} {kind} rows:", *lines])


def _list_left_out(left_out: LeftOut) -> str:
    rows: list[list[object]] = [
        [
            site,
            own.rows,
            own.accuracy,
            own.majority_accuracy,
            own.auc and own.auc.value,
            left_out.literals[site],
        ]
        for site, own in left_out.sites.items()
    ]
    auc = left_out.spread.get("auc")
    rows.append(
        ["mean", None, left_out.accuracy, left_out.majority_accuracy, auc and auc.mean, None]
    )
    table = format_table(
        ["left out", "rows", "accuracy", "majority class", "AUC", "conditions"], rows
    )
    return f"On all rows of each site, with rules learned at the others:\n{table}"


def list_curve(record: RunRecord) -> str:
    """A line for each size of rules that the search kept."""
    chosen = record.metrics.literals
    rows = [
        [
            p.literals,
            len(p.card.rules if p.card else p.rules),
            p.validation_score,
            "chosen" if p.literals == chosen else "",
        ]
        for p in record.curve.points
    ]
    table = format_table(["conditions", "rules", "validation score", ""], rows)
    return f"Other sizes (take one with --max-literals):\n{table}"


def format_table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], digits: str = ".3f"
) -> str:
    """Align text to the left and figures to the right. `digits` is the format of a float."""
    cells = [list(headings), *([_cell(value, digits) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [
        str.ljust if any(isinstance(value, str) for value in column) else str.rjust
        for column in zip(*rows, strict=True)
    ] or [str.ljust] * len(headings)
    return "\n".join(
        "  ".join(align(c, w) for align, c, w in zip(aligners, line, widths, strict=True)).rstrip()
        for line in cells
    )


def counted(count: int, noun: str) -> str:
    """`1 rule`, `2 rules`, `1,000 classes`."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def _cell(value: object, digits: str = ".3f") -> str:
    if value is None:
        return "-"
    return f"{value:{digits}}" if isinstance(value, float) else str(value)


def _list_own(metrics: Mapping[str, JsonValue], indent: str = "") -> list[str]:
    lines = []
    for key, value in metrics.items():
        name = indent + key.replace("_", " ")
        if isinstance(value, dict):
            lines += [f"{name}:", *_list_own(value, indent + "  ")]
        elif value is not None:
            lines.append(f"{name:<32}{_cell(value)}")
    return lines


def summarise_review(review: Review) -> str:
    """The lines that changed, and what that gains or costs at each site."""
    before, after = review.before, review.after
    rows = [
        _row(site, metrics, after.sites[site])
        for site, metrics in before.sites.items()
        if site in after.sites
    ]
    headings = ["", "rows", "accuracy", "after", "change", "macro-F1", "after", "change"]
    table = format_table(headings, [*rows, _row("all sites", before.overall, after.overall)])
    changes = [f"{sign} {line}" for sign, line in review.changes] or ["The rules are the same."]
    size = (
        f"Rules: {len(review.rules_before) - 1} before, {len(review.rules_after) - 1} after. "
        f"Conditions: {before.literals} before, {after.literals} after."
    )
    is_mixed = review.part == "mixed"
    scored = "rows that may include training rows" if is_mixed else f"the {review.part} rows"
    return "\n".join([*changes, size, "", f"Before and after, on {scored}:", table])


def _row(name: str, before: SiteMetrics, after: SiteMetrics) -> list[object]:
    row: list[object] = [name, after.rows]
    for old, new in ((before.accuracy, after.accuracy), (before.macro_f1, after.macro_f1)):
        row += [old, new, None if old is None or new is None else _Change(new - old)]
    return row


class _Change:
    """A figure that is printed with its sign."""

    def __init__(self, difference: float) -> None:
        self._difference = difference

    def __str__(self) -> str:
        return f"{self._difference:+z.3f}"
