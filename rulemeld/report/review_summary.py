"""A review as plain text: what changed, and what that costs at each site."""

from rulemeld.report.summary import format_table
from rulemeld.runs.record import Review, SiteFigures


def summarise_review(review: Review) -> str:
    before, after = review.before, review.after
    rows = [
        _row(site, figures, after.sites[site])
        for site, figures in before.sites.items()
        if site in after.sites
    ]
    headings = ["", "rows", "accuracy", "after", "change", "macro-F1", "after", "change"]
    table = format_table(headings, [*rows, _row("all sites", before.overall, after.overall)])
    changes = [f"{sign} {line}" for sign, line in review.changes] or ["The rules are the same."]
    size = (
        f"Rules: {len(review.rules_before) - 1} before, {len(review.rules_after) - 1} after. "
        f"Conditions: {before.literals} before, {after.literals} after."
    )
    return "\n".join([*changes, size, "", f"Before and after, on the {review.part} rows:", table])


def _row(name: str, before: SiteFigures, after: SiteFigures) -> list[object]:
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
