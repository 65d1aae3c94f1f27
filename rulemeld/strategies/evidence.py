"""The evidence for each rule, from summed counts and from each site's coarse results."""

from collections.abc import Mapping, Sequence

import numpy as np

from rulemeld.logic.metrics import Counts, wilson_interval
from rulemeld.logic.rules import RuleList
from rulemeld.protocol.scoring import SiteResult
from rulemeld.runs.model import Evidence, SiteEvidence, StoredRule


def with_evidence(
    rules: RuleList,
    matches: Counts,
    by_site: Mapping[str, SiteResult],
    classes: Sequence[str],
    min_count: int,
) -> list[StoredRule]:
    """Return the rules, with `otherwise` last. `matches` counts rows by (deciding rule, class)."""
    lines = []
    for position, (clause, label) in enumerate((*rules.rules, ((), rules.otherwise))):
        sites = {
            site: SiteEvidence(support=r.support[position], precision=r.precision[position])
            for site, r in by_site.items()
        }
        evidence = _evidence(matches[position], label, classes, min_count, sites)
        lines.append(StoredRule(when=clause, then=classes[label], evidence=evidence))
    return lines


def _evidence(
    counts: Counts,
    label: int,
    classes: Sequence[str],
    min_count: int,
    sites: dict[str, SiteEvidence],
) -> Evidence:
    support, correct = int(counts.sum()), int(counts[label])
    probability = (correct + 1 / len(classes)) / (support + 1)
    if support < min_count:
        rough = float(np.clip(round(probability, 1), 0.1, 0.9))
        return Evidence(
            support=None, precision=None, interval=None, probability=rough, rivals={}, sites=sites
        )
    low, high = wilson_interval(correct, support)
    return Evidence(
        support=support,
        precision=round(correct / support, 4),
        interval=(round(low, 4), round(high, 4)),
        probability=round(probability, 4),
        rivals={
            classes[other]: round(counts[other] / (support - correct), 2)
            for other in np.flatnonzero(counts).tolist()
            if other != label
        },
        sites=sites,
    )
