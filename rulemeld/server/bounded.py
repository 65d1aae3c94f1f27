"""A run with an epsilon: the search, evidence and figures from noisy totals alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from rulemeld.data.codebook import chosen_event
from rulemeld.data.datasets import pool
from rulemeld.data.declared import declared_vocabulary, drafted_entries
from rulemeld.data.image_folders import holds_images
from rulemeld.data.partitions import Partition
from rulemeld.errors import InputError
from rulemeld.logic.accounting import DELTA, rho_of
from rulemeld.logic.constraints import Constraints, format_constraints
from rulemeld.logic.metrics import Floats
from rulemeld.logic.optimism import breadth_of
from rulemeld.logic.rules import RuleList
from rulemeld.logic.scorecard import Form
from rulemeld.logic.vocabulary import Vocabulary, event_of
from rulemeld.progress import log
from rulemeld.protocol.noisy import Axes, CountNoisily
from rulemeld.protocol.queries import Part
from rulemeld.protocol.secure_sums import MIN_SITES
from rulemeld.runs.measurement import Measured, Measurement
from rulemeld.runs.model import class_probabilities
from rulemeld.runs.record import Curve, CurvePoint, History, Privacy, RunMetrics, RunRecord
from rulemeld.server.evaluation import model_of
from rulemeld.server.evidence import Witnesses
from rulemeld.server.federation import GridFederation
from rulemeld.settings.run import Settings
from rulemeld.strategies import expert
from rulemeld.strategies.bounded.search import Noisy, NoisySearch, corrected, matches_of, stands_out
from rulemeld.strategies.meld.objective import Objective, check_search

_FOR_ROUNDING = 1 - 1e-9  # sites allow nothing for it


class NoisySites:
    """The sites, as one `account` asks them. All must answer, since asking again would cost more.

    `names` are known after the first exchange.
    """

    def __init__(
        self,
        grid: Grid,
        settings: Settings,
        vocabulary: Vocabulary,
        sites: Collection[str] | int,
        account: str,
        *,
        simulated: bool,
    ) -> None:
        count, only = (sites, None) if isinstance(sites, int) else (len(sites), sites)
        wish = settings.network.secure_sums
        is_secure = count >= MIN_SITES if wish is None else wish
        most = count if is_secure else 1
        self._sharers = settings.honest_sites or (most if simulated else min(most, MIN_SITES))
        if self._sharers > most:
            raise InputError(f"honest-sites is {self._sharers}, but a sum has only {most} site(s).")
        waiting = settings.with_network(secure_sums=is_secure, quorum=count)
        bare = GridFederation(grid, waiting, count, simulated=simulated, only=only)
        self._federation = bare.changing(vocabulary=vocabulary)
        self._settings, self._account = settings, account
        self._classes = vocabulary.classes
        self.names: tuple[str, ...] = ()

    def measure(self, tables: Sequence[Axes], classes: int, share: float) -> Noisy:
        """Count the training rows, for this share of the budget."""
        return self._ask(self._query(tables, classes, share, "train"))[0]

    def count_matches(self, lists: Sequence[Form], shares: Mapping[Part, float]) -> list[Noisy]:
        """For each part of the rows and its share: each list's rows by (deciding rule, class)."""
        tables = [(rules.clauses,) for rules in lists]
        classes = len(self._classes)
        return self._ask(*(self._query(tables, classes, s, p) for p, s in shares.items()))

    def measured(self, rules: Form, noisy: Floats, sd: float) -> Measured:
        """A count varies by chance, and by its noise. Rows that are lost in it count as none."""
        matches = matches_of(rules, noisy) * (noisy.sum() > 3 * sd * noisy.size**0.5)
        covariance: Any = np.diag(matches.ravel() + sd**2)
        measurement = Measurement(rules, self._classes, "test", has_repeats=True)
        return measurement.read(iter([matches, covariance]))

    def _query(
        self, tables: Sequence[Axes], classes: int, share: float, part: Part
    ) -> CountNoisily:
        return CountNoisily(
            tables=tuple(tables),
            classes=classes,
            part=part,
            rho=share * rho_of(self._settings.epsilon or 0) * _FOR_ROUNDING,
            sharers=self._sharers,
            account=self._account,
        )

    def _ask(self, *queries: CountNoisily) -> list[Noisy]:
        answers = self._federation.exchange(queries)
        self.names = answers.sites
        found = []
        for query, total in zip(queries, answers.totals, strict=True):
            counts = (total / query.noise.unit).reshape(-1, query.classes)
            tables = np.split(counts, np.cumsum(query.sizes)[:-1] // query.classes)
            found.append(Noisy(tables, query.noise.in_total(len(self.names))))
        return found

    def score(
        self,
        lists: Sequence[Form],
        counts: Sequence[Noisy],
        vocabulary: Vocabulary,
        constraints: Constraints,
    ) -> RunRecord:
        """The record of the last list, with all on its curve. `counts` are `count_matches`'s."""
        settings, points = self._settings, []
        chosen = chosen_event(settings, vocabulary)
        witnesses = Witnesses(vocabulary, constraints, breadth_of("bounded"), 1, ())
        for position, rules in enumerate(lists):
            train, *tested = (self.measured(rules, tables[position], sd) for tables, sd in counts)
            test = tested[0] if tested else self.measured(rules, np.zeros(train.matches.shape), 0)
            stored = witnesses.evidence(rules, train.matches, train.pairs, {})
            majority = train.metrics.majority or self._classes[rules.outcomes[-1]]
            probabilities = class_probabilities(stored.lines, self._classes)
            event = event_of(self._classes, majority, chosen)
            point = CurvePoint(
                literals=rules.literals,
                validation_score=None,
                **stored.stated,
                train=train.metrics,
                test=test.with_estimates(probabilities, event, 1),
                site_tests={},
            )
            points.append(point)
        metrics = RunMetrics(
            strategy=settings.strategy,
            sites=len(self.names),
            exchanges=self._federation.exchanges,
            unlabelled_rows=0,
            privacy=Privacy(epsilon=settings.epsilon, delta=DELTA, honest_sites=self._sharers),
            **{key: getattr(point, key) for key in ("literals", "test", "train", "site_tests")},
        )
        return RunRecord(
            model_of(point, majority, vocabulary, settings),
            metrics,
            History(site_rows=dict.fromkeys(self.names, 0), rounds=(), split="content"),
            Curve(points=tuple(points)),
            settings.for_keeping(),
        )


def parts_of(settings: Settings, share: float) -> dict[Part, float]:
    """The test rows are other rows than the training rows, so they have a budget of their own."""
    has_test_rows = settings.test_fraction or settings.test_data
    return {"train": share, "test": 1} if has_test_rows else {"train": share}


def learn(grid: Grid, settings: Settings, partition: Partition | None) -> RunRecord:
    """The sites are real unless their `partition` is given."""
    declared = declared_vocabulary(_drafted(settings, partition) if partition else settings)
    edits = expert.edits_of(settings)
    constraints = expert.constraints_of(edits, declared, settings)
    # Whatever the settings get wrong should be found before any budget is spent.
    chosen_event(settings, declared)
    check_search(settings, declared, constraints)
    written = format_constraints(constraints, declared)
    count = len(partition.sites) if partition else settings.sites or 1
    account = "\n".join(["learning", *written])
    sites = NoisySites(grid, settings, declared, count, account, simulated=partition is not None)
    search = NoisySearch(sites.measure, declared, settings, constraints)
    rules, pinned = search.run(), len(constraints.pinned)
    counts = sites.count_matches([rules], parts_of(settings, search.left))
    drafted = len(rules.rules)
    rules = corrected(rules, counts[0], Objective.of(settings, declared).costs, constraints)
    if len(rules.rules) < drafted:
        counts = [noisy.merging_from(len(rules.rules)) for noisy in counts]
    if not stands_out(rules, pinned, counts[0], search.vocabulary):
        log.warning(
            "The run found nothing: at an epsilon of %g, no rule stands out from the noise and "
            "from chance. More rows, fewer columns or a larger epsilon may find one.",
            settings.epsilon,
        )
        counts = [noisy.merging_from(pinned) for noisy in counts]
        rules = RuleList(constraints.pinned, int(counts[0].tables[0][-1].argmax()))
    expert.warn_of_declined(rules, constraints, search.vocabulary)
    record = sites.score([rules], counts, search.vocabulary, constraints)
    return replace(record, curve=Curve()).with_history(edits=written)


def _drafted(settings: Settings, partition: Partition) -> Settings:
    """A simulation has the rows, and so may take from them what its codebook lacks."""
    label, tables = partition.sites[0].label, [site.part("all") for site in partition.sites]
    if holds_images(tables[0]):
        raise InputError("An epsilon bounds rules on tables, not on images.")
    table = pool(tables, "")
    columns = drafted_entries(table, label, settings)
    if unused := [name for name in table.columns if name not in map(table.find, columns)]:
        log.warning("Left out for having one value or too many: %s.", ", ".join(map(repr, unused)))
    return settings.model_copy(update={"label": label, "columns": columns})
