"""What the training rows say about each rule, less what would show a few rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, floor

import numpy as np

from rulemeld.logic.constraints import Constraints
from rulemeld.logic.estimates import merge_small
from rulemeld.logic.metrics import Counts
from rulemeld.logic.optimism import Precisions, precisions, risks
from rulemeld.logic.scorecard import Form, Scorecard
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.scoring import SiteResult
from rulemeld.runs.disclosure import hide_in_line, hide_in_table
from rulemeld.runs.model import (
    Band,
    CardRule,
    Evidence,
    SiteEvidence,
    StoredCard,
    StoredForm,
    StoredRule,
)
from rulemeld.runs.record import Curve, RunRecord

_HIDDEN = SiteEvidence(support=None, precision=None)


@dataclass(frozen=True)
class Witnesses:
    """What all lists of a run share. The totals leave out the sites that are `set_aside`.

    `breadth` is how closely the strategy fits rules to these rows, where meld's is 1.
    """

    vocabulary: Vocabulary
    constraints: Constraints
    breadth: float
    least: int
    set_aside: Collection[str]

    def evidence(
        self,
        rules: Form,
        matches: Counts,
        pairs: Counts | None,
        by_site: Mapping[str, SiteResult],
    ) -> StoredForm:
        """Return the rules with their evidence. `matches` counts rows by (line, class)."""
        if isinstance(rules, Scorecard):
            return StoredForm(card=self._card(rules, matches, pairs))
        is_chosen = np.array([not self.constraints.is_written(rule) for rule in rules.rules])
        expected = precisions(rules, matches, pairs, self.breadth * is_chosen)
        is_hidden, hidden_at = self._hidden(matches.sum(axis=1).tolist(), by_site)
        lines = []
        for line, (clause, label) in enumerate((*rules.rules, ((), rules.otherwise))):
            sites = dict.fromkeys(by_site, _HIDDEN) | {
                site: SiteEvidence(support=result.support[line], precision=result.precision[line])
                for site, result in by_site.items()
                if line not in hidden_at[site]
            }
            figures = Precisions(*(float(figure[line]) for figure in expected))
            evidence = self._evidence(matches[line], label, figures, is_hidden[line], sites)
            lines.append(
                StoredRule(when=clause, then=self.vocabulary.classes[label], evidence=evidence)
            )
        return StoredForm(rules=tuple(lines[:-1]), otherwise=lines[-1])

    def _card(self, card: Scorecard, matches: Counts, pairs: Counts | None) -> StoredCard:
        classes, scores, bands = self.vocabulary.classes, card.scores.tolist(), []
        for run in merge_small(matches.sum(axis=1).tolist(), self.least):
            counts = matches[run].sum(axis=0)
            observed = round(counts[card.event] / counts.sum(), 4)
            seen = [scores[line] for line in run if matches[line].any()]
            bands.append(Band(low=seen[0], high=seen[-1], rows=counts.sum(), observed=observed))
        return StoredCard(
            rules=tuple(
                CardRule(when=c, points=n) for c, n in zip(card.clauses, card.points, strict=True)
            ),
            cutoff=card.cutoff,
            event=classes[card.event],
            other=classes[1 - card.event],
            risks=tuple(zip(scores, risks(card, matches, pairs).tolist(), strict=True)),
            bands=tuple(bands),
        )

    def _hidden(
        self, supports: Sequence[int], by_site: Mapping[str, SiteResult]
    ) -> tuple[list[bool], dict[str, set[int]]]:
        counted = {site: r for site, r in by_site.items() if site not in self.set_aside}
        columns = [list(result.support) for result in counted.values()]
        sizes = [result.rows for result in counted.values()]
        if sum(sizes) < sum(supports):  # some sites keep their evidence back
            columns.append([None] * len(supports))
            sizes.append(sum(supports) - sum(sizes))
        cells = [[column[line] for column in columns] for line in range(len(supports))]
        *hidden, totals = hide_in_table(cells, supports, sizes, self.least).T
        hidden_at = {
            site: set(np.flatnonzero(mask).tolist())
            for site, mask in zip(counted, hidden, strict=False)
        }
        for site in by_site.keys() - counted.keys():
            hidden_at[site] = hide_in_line(
                dict(enumerate(by_site[site].support)), by_site[site].rows, self.least
            )
        return totals.tolist(), hidden_at

    def _evidence(
        self,
        counts: Counts,
        label: int,
        expected: Precisions,
        is_hidden: bool,
        sites: dict[str, SiteEvidence],
    ) -> Evidence:
        support, correct, classes = int(counts.sum()), int(counts[label]), self.vocabulary.classes
        if support < self.least:
            rough = float(np.clip(round(expected.probability, 1), 0.1, 0.9))
            return Evidence(
                support=None,
                precision=None,
                interval=None,
                probability=rough,
                rivals={},
                sites=sites,
            )
        # Fine digits would tell the support.
        digits, steps = (2, 20) if is_hidden else (4, 10_000)
        return Evidence(
            support=None if is_hidden else support,
            precision=round(expected.precision, digits),
            observed=None if is_hidden else round(correct / support, 4),
            interval=(floor(expected.low * steps) / steps, ceil(expected.high * steps) / steps),
            probability=float(
                np.clip(round(expected.probability, digits), 10.0**-digits, 1 - 10.0**-digits)
            ),
            rivals={
                classes[other]: round(counts[other] / (support - correct), 2)
                for other in np.flatnonzero(counts).tolist()
                if other != label
            },
            sites=sites,
        )


def without_evidence(record: RunRecord, sites: Collection[str]) -> RunRecord:
    """Hide all that these sites say of the rules, at every size."""

    def hidden(line: StoredRule) -> StoredRule:
        shown = {s: _HIDDEN if s in sites else at for s, at in line.evidence.sites.items()}
        evidence = line.evidence.model_copy(update={"sites": shown})
        return line.model_copy(update={"evidence": evidence})

    def lines(form: StoredForm) -> dict[str, object]:
        return {
            "rules": tuple(map(hidden, form.rules)),
            "otherwise": form.otherwise and hidden(form.otherwise),
        }

    curve = Curve(points=tuple(p.model_copy(update=lines(p)) for p in record.curve.points))
    return replace(record, model=record.model.model_copy(update=lines(record.model)), curve=curve)
