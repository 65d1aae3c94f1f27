"""A run's rounds as tidy tables: by round, by round and site, and by round, site and class."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from rulemeld.protocol.training import Round

COLUMNS = {
    "rounds": (
        *("round", "sites", "train_loss", "model_accuracy", "accuracy", "rule_accuracy"),
        *("rule_fidelity", "bytes_sent", "noisy_weight", "kept"),
    ),
    "sites": (
        *("round", "site", "noisy", "rows", "train_loss", "reliable", "rules", "selected"),
        "weight",
    ),
    "rules": (
        *("round", "site", "class", "rule", "selected", "ballot", "diagonality", "exclusivity"),
    ),
}


def curve_lines(by: str, rounds: Sequence[Round], noisy: Collection[str]) -> list[dict[str, Any]]:
    """Return the lines of one of the tables in `COLUMNS`. What was not measured is None."""
    lines = {"rounds": _of_round, "sites": _of_sites, "rules": _of_rules}[by]
    return [
        dict(zip(COLUMNS[by], (played.number, *line), strict=True))
        for played in rounds
        for line in lines(played, noisy)
    ]


def flat_metrics(played: Round, noisy: Collection[str]) -> dict[str, float]:
    """One round's numbers for a MetricRecord, under keys such as `site-1/weight`."""
    found = {}
    for by in COLUMNS:
        for line in curve_lines(by, [played], noisy):
            place = "".join(f"{line.pop(key)}/" for key in ("site", "class") if key in line)
            if "ballot" in line:
                line["votes_and"] = line["ballot"] == "and"
            for key, value in line.items():
                if isinstance(value, int | float) and key not in ("round", "kept"):
                    found[place + key] = int(value) if isinstance(value, bool) else value
    return found


def _of_round(played: Round, noisy: Collection[str]) -> Iterator[tuple[Any, ...]]:
    losses = [(own.loss, own.rows) for own in played.sites.values() if own.loss is not None]
    rows = sum(rows for _, rows in losses)
    noisy_weight = sum((own for site, own in played.weights.items() if site in noisy), 0.0)
    yield (
        len(played.weights),
        sum(loss * rows for loss, rows in losses) / rows if rows else None,
        played.validation_accuracy,
        played.rule_list_accuracy,
        played.rule_accuracy,
        played.rule_fidelity,
        played.bytes_sent,
        None if played.aggregator else noisy_weight,
        played.kept,
    )


def _of_sites(played: Round, noisy: Collection[str]) -> Iterator[tuple[Any, ...]]:
    for site, weight in played.weights.items():
        own = played.sites.get(site)  # Trees, and the rounds of release 0.1.0, have none.
        yield (
            *(site, site in noisy, own and own.rows, own and own.loss),
            *(site not in played.failed_gate, own and len(own.rules), own and own.selected),
            None if played.aggregator else weight,
        )


def _of_rules(played: Round, noisy: Collection[str]) -> Iterator[tuple[Any, ...]]:
    for site, own in played.sites.items():
        for name, r in own.rules.items():
            yield site, name, r.rule, r.selected, r.connector, r.diagonality, r.exclusivity
