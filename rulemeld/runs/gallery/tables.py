"""The results of `ground`, `explain` and `probe`, as text. It needs no torch."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from rulemeld.logic.grammar import quote
from rulemeld.runs.summary import format_table
from rulemeld.vision.predicates import format_activation

Result = Mapping[str, Any]

_ROLES = {"on": "", "off": " (must be off)", "profile": " (typical)"}
_CAUSES = """\
Type A: the predicates that went off are enough to lose the class.
Type B: it takes predicates that came on. B alone: those are enough even if none goes off.
Unexplained: the net changed its class, and the predicates did not."""


def list_concepts(summary: Result) -> str:
    """Tabulate a gallery's summary.json: a line for each class and predicate, and the total."""

    def cells(counts: Result) -> list[str]:
        return [
            f"{counts['grounded']} of {counts['tried']}",
            _percent(counts["area_percent_sum"] / 100, counts["grounded"]),
            _percent(counts["random_boxes_passed"], counts["random_boxes"]),
        ]

    rows = [
        [quote(c["class"]), c["predicate"] + _ROLES[c["role"]], c["name"] or "", *cells(c)]
        for c in summary["predicates"]
    ]
    headings = ["class", "predicate", "name", "grounded", "mean area", "random boxes pass"]
    return format_table(headings, [*rows, ["all", "", "", *cells(summary["total"])]])


def describe_prediction(result: Result) -> list[str]:
    """Return a heading, and then how the prediction came about."""
    lines = [f"{result['prediction']} (probability {result['probability']:.2f})"]
    if result["decided_by"] == "rules":
        lines.append(f"Decided by the rule: {result['rule']}")
    else:
        lines.append("Decided by the rank score: the predicates that are on fit this class best.")
        verdict = "agree" if result["rule_agrees"] else "disagree"
        lines.append(f"The short rules {verdict}: {result['rule']}")
    if result["net"] != result["prediction"]:
        lines.append(f"The net itself says {result['net']}.")
    return lines if result["predicates"] else [*lines, "No predicate is on."]


def list_explanation(result: Result) -> str:
    """Describe a prediction, and tabulate both tests for each predicate that is on."""

    def row(entry: Result) -> list[str]:
        show = partial(format_activation, threshold=entry["threshold"])
        start, found = [entry["predicate"], show(entry["activation"])], entry["evidence"]
        if not found:
            return [*start, "-", "-", "not grounded", "-"]
        tests = [show(found["hidden"]), show(found["alone"]), f"{found['area']:.0%}"]
        return [*start, *tests, f"{found['random_passed']} of {found['random_boxes']}"]

    text = "\n".join(describe_prediction(result))
    if rows := list(map(row, result["predicates"])):
        headings = ["predicate", "as it is", "hidden", "alone", "area", "random boxes pass"]
        text += "\n\n" + format_table(headings, rows)
    return text


def list_causes(result: Result) -> str:
    """Tabulate the changed predictions by perturbation and cause, like the paper's Table 3."""
    headings = ["perturbation", "changed", "Type A", "Type B", "(B alone)", "unexplained"]
    rows = [
        [name, sum(by.values()), by["A"], by["B"] + by["B with A"], by["B"], by["unexplained"]]
        for name, by in result["causes"].items()
    ]
    return (
        f"Drew {result['drawn']} of {result['images']} images, and probed the {result['probed']} "
        f"on which the predicates give the net's class.\n\n"
        f"{format_table(headings, rows)}\n\n{_CAUSES}\n"
        f"In {result['same_class']} changes, the predicates moved to the same class as the net."
    )


def _percent(part: float, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else "-"
