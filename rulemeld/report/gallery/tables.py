"""The results of `ground`, `explain` and `probe`, as text."""

from collections.abc import Mapping
from typing import Any

from rulemeld.logic.printing import quote
from rulemeld.report.summary import format_table

Result = Mapping[str, Any]

_ROLES = {"on": "", "off": " (must be off)", "profile": " (typical)"}
_CAUSES = """\
Type A: the predicates that went off are enough to lose the class.
Type B: they are not, but those that came on are.
A with B: it takes both.  unexplained: the network changed, and the predicates' class did not."""


def list_concepts(summary: Result) -> str:
    def figures(counts: Result) -> list[str]:
        return [
            f"{counts['grounded']} of {counts['tried']}",
            _percent(counts["area_percent_sum"] / 100, counts["grounded"]),
            _percent(counts["random_boxes_passed"], counts["random_boxes"]),
        ]

    rows = [
        [quote(c["class"]), c["predicate"] + _ROLES[c["role"]], c["name"] or "", *figures(c)]
        for c in summary["concepts"]
    ]
    headings = ["class", "predicate", "name", "grounded", "mean area", "random boxes pass"]
    return format_table(headings, [*rows, ["all", "", "", *figures(summary["total"])]])


def describe_prediction(result: Result) -> list[str]:
    """Return a heading, and then how the prediction came about."""
    lines = [f"{result['prediction']} (probability {result['probability']:.2f})"]
    if result["decided_by"] == "rules":
        lines.append(f"Decided by the rule: {result['rule']}")
    else:
        lines.append("Decided by the rank score: the predicates that are on fit this class best.")
        lines.append(f"The short rule that matches: {result['rule']}")
    if result["network"] != result["prediction"]:
        lines.append(f"The network itself says {result['network']}.")
    return lines if result["predicates"] else [*lines, "No predicate is on."]


def list_explanation(result: Result) -> str:
    rows = []
    for entry in result["predicates"]:
        found = entry["evidence"] or dict.fromkeys(("hidden", "alone", "area"))
        area = _percent(found["area"], 1) if found["area"] else "not grounded"
        rows.append(
            [entry["predicate"], entry["activation"], found["hidden"], found["alone"], area]
        )
    table = (
        [format_table(["predicate", "as it is", "hidden", "alone", "area"], rows)] if rows else []
    )
    return "\n\n".join(["\n".join(describe_prediction(result)), *table])


def list_causes(result: Result) -> str:
    rows = [[name, sum(by.values()), *by.values()] for name, by in result["causes"].items()]
    table = format_table(
        ["perturbation", "changed", "Type A", "Type B", "A with B", "unexplained"], rows
    )
    return (
        f"Drew {result['drawn']} of {result['images']} images, and probed the {result['probed']} "
        f"on which the predicates give the network's class.\n\n{table}\n\n{_CAUSES}"
    )


def _percent(part: float, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else "-"
