"""What a strategy is: a few functions, of which a round takes one state to the next."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from rulemeld.data.datasets import ClientDataset
from rulemeld.data.edits_file import read_edits
from rulemeld.data.image_folders import holds_images
from rulemeld.data.partitions import Partition, partition, pool_sites
from rulemeld.errors import InputError
from rulemeld.logic.constraints import Constraints
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.scorecard import Form
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.federation import Federation, Scorer
from rulemeld.protocol.queries import Query
from rulemeld.protocol.training import Round
from rulemeld.settings.run import Settings, default_of
from rulemeld.strategies import STRATEGIES, find_strategy
from rulemeld.strategies.hooks import Aggregator, Weighting

PAPER_VALIDATION_FRACTION = 0.1
_GIVEN = "<own code>"  # the aggregator of a round whose average the user replaced
_EXACT_KEYS = ("learner", "backbone", "rounds", "subgroup", "leave_site_out")
_SHARED_KEYS = ("net.cuts", "meld.down-weight")
_SIMULATION_KEYS = (
    *("data", "test_data", "validation_fraction", "site_column", "partition", "noisy_sites"),
    *("engine", "mappings"),
)


@dataclass(frozen=True)
class Task:
    """What a strategy works with. `validation` is the server's table, or else the sites.

    There is a `refit` where the vocabulary was learned from the sites' labels: see `following`.
    """

    settings: Settings
    federation: Federation
    validation: Scorer
    constraints: Constraints
    reads_tables: bool
    weighting: Weighting | None = None
    aggregator: Aggregator | None = None
    refit: "Callable[[Mapping[str, float], Weights], Task | None] | None" = None

    @property
    def vocabulary(self) -> Vocabulary:
        """The one that the sites have agreed on."""
        return self.federation.config.agreed

    def following(self, site_weights: Mapping[str, float], weights: Weights) -> "Task":
        """Return the task whose vocabulary weighs the sites so: this very one, if it does already.

        It is fitted to the model with these `weights`. Without any, the model is fitted anew too.
        """
        return (self.refit and self.refit(site_weights, weights)) or self

    def barred(self, sites: Collection[str]) -> tuple[str, ...]:
        """Those of these sites that may not judge rules, since labels shape the vocabulary too.

        None is, if that would leave no site, or leave one alone in a sum against its policy.
        """
        judges = {site: int(site not in sites) for site in self.federation.site_rows}
        if self.refit is None or not any(judges.values()):
            return ()
        return tuple(site for site, n in self.federation.shielded(judges).items() if not n)

    def without_judges(self, sites: Collection[str]) -> "Task":
        """Keep the labels of those of these sites that are `barred` from judging rules."""
        left_out = self.barred(sites)
        return replace(self, validation=self.federation.without(left_out)) if left_out else self


class Played(NamedTuple):
    """One round: its record, the global rules and model after it, and all that sites proposed."""

    record: Round
    rules: RuleList
    weights: Weights
    proposed: tuple[Rule, ...] = ()
    trees: Mapping[str, RuleList] = MappingProxyType({})


@dataclass(frozen=True)
class State:
    """The global model, and the rounds so far. `is_given` marks weights that the user put in."""

    weights: Weights
    rounds: tuple[Played, ...] = ()
    is_given: bool = False

    def after(self, played: Played) -> "State":
        """Return the state after one more round."""
        return State(played.weights, (*self.rounds, played))

    def with_weights(self, weights: Weights) -> "State":
        """Put these in place of the last round's average."""
        if all(np.array_equal(weights[name], array) for name, array in self.weights.items()):
            return self
        last = [played._replace(weights=weights) for played in self.rounds[-1:]]
        state = State(weights, (*self.rounds[:-1], *last), is_given=True)
        return state.noting(-1, aggregator=_GIVEN) if last else state

    def noting(self, position: int, **facts: object) -> "State":
        """Add to the record of one round."""
        rounds, played = list(self.rounds), self.rounds[position]
        rounds[position] = played._replace(record=played.record.model_copy(update=facts))
        return replace(self, rounds=tuple(rounds))

    @property
    def records(self) -> tuple[Round, ...]:
        """The rounds, as the run's history keeps them."""
        return tuple(played.record for played in self.rounds)

    @property
    def judgement(self) -> Mapping[str, float]:
        """What each image or row of a site should count for, going by the last round."""
        last = self.rounds[-1].record
        return dict.fromkeys(last.weights, 1) if last.by_row_count else last.weights

    def without_rules(self) -> "State":
        """Forget the rules so far, which speak of a vocabulary that has been replaced."""
        emptied = (played._replace(rules=RuleList((), 0), proposed=()) for played in self.rounds)
        return replace(self, rounds=tuple(emptied))

    def proposed(self, constraints: Constraints) -> list[Rule]:
        """Every rule that a site proposed and no expert has banned, the oldest first."""
        return [rule for r in self.rounds for rule in r.proposed if constraints.allows(rule)]


@dataclass(frozen=True)
class Learned:
    """What a strategy ends with. `curve` gives rule lists of other sizes their held-out scores.

    `task` is the one that the rules belong to, if that is not the one that `finish` was given.
    `trees` are the sites' own, where the rules were chosen among them.
    """

    rules: Form
    weights: Weights
    rounds: tuple[Round, ...] = ()
    class_formulas: bool = False
    rules_are_model: bool = False
    curve: Mapping[Form, float | None] | None = None
    set_aside: tuple[str, ...] = ()
    balanced: bool = False
    task: Task | None = None
    trees: Mapping[str, RuleList] = field(default_factory=dict)


@dataclass(frozen=True)
class Strategy:
    """An algorithm at the server.

    `begin` makes the first state from the learner's initial weights. In each round `query` says
    what every site is asked, given the round's number and the global model, and `aggregate` turns
    the answers, by site name, into the next state. `finish` gives the rules. Where rounds
    judge the sites, a vocabulary that was learned from labels follows their aggregation weights.
    `weighting` and `aggregator` are the user's hooks, which the settings know only by name.
    """

    name: str
    query: Callable[[Task, int, Weights], Query]
    aggregate: Callable[[Task, State, Any, Mapping[str, Any]], State]
    finish: Callable[[Task, State], Learned]
    begin: Callable[[Task, Weights], State] = lambda task, weights: State(weights)
    default_rounds: int = 10
    least_rounds: int = 1
    most_rounds: int | None = None
    most_classes: int | None = None
    uses_server_table: bool = True
    pools_rows: bool = False
    controls_size: bool = False
    judges_sites: bool = False
    averages: bool = True
    weighting: Weighting | None = None
    aggregator: Aggregator | None = None

    def check(self, settings: Settings) -> None:
        """Refuse settings that this strategy would not heed."""
        if settings.rounds is not None and settings.rounds < self.least_rounds:
            raise InputError(f"{self.name} needs at least {self.least_rounds} round.")
        sizing = settings.max_literals or settings.costs or settings.objective != "macro-f1"
        if sizing and not self.controls_size:
            raise InputError(
                "max-literals, objective and costs apply to meld and scorecard, not to "
                f"{self.name}."
            )
        if settings.costs and settings.objective != "macro-f1":
            raise InputError("Give either an objective or costs, not both.")
        if settings.weighting and not self.judges_sites:
            raise InputError(f"A weighting replaces Eq. 5, which {self.name} does not use.")
        if settings.aggregator and not self.averages:
            raise InputError(f"An aggregator combines nets, which {self.name} does not train.")
        by_round = settings.weighting or settings.aggregator or settings.fraction_train < 1
        if by_round and not (self.default_rounds if settings.rounds is None else settings.rounds):
            raise InputError(
                f"weighting, aggregator and fraction-train apply to rounds, and {self.name} has "
                "none. Give it --rounds, or use --strategy lr-xfl."
            )
        if settings.edits is not None:
            read_edits(settings.edits)
        if settings.epsilon:
            self._check_bounded(settings)
        elif settings.honest_sites:
            raise InputError(
                "honest-sites share the noise of an epsilon. Give one, or leave it out."
            )

    def idle_keys(self, settings: Settings) -> list[str]:
        """The changed keys of other strategies. They are no error, as one file may serve all."""
        has_net = self.averages and (self.default_rounds or settings.rounds)
        is_read = {"net": has_net, "lr-xfl": has_net, "meld": self.controls_size}
        is_read["ddt"] = self.name == "ddt"
        changed = settings.model_dump(by_alias=True, exclude_defaults=True)
        idle = (f"{s}.{key}" for s in is_read if not is_read[s] for key in changed.get(s, ()))
        return [key for key in idle if key not in _SHARED_KEYS]

    def _check_bounded(self, settings: Settings) -> None:
        if self.name != "meld":
            raise InputError(f"{self.name} cannot keep to an epsilon. Only meld can.")
        unfit = [key for key in _EXACT_KEYS if getattr(settings, key) not in (default_of(key), 0)]
        unfit += ["network.quorum"] * bool(settings.network.quorum)
        unfit += ["meld.steps"] * (settings.meld.steps != default_of("meld").steps)
        if unfit:
            key = unfit[0].replace("_", "-")
            raise InputError(f"A run with an epsilon cannot heed {key!r}. Leave one of them out.")

    def check_for_real_sites(self, settings: Settings) -> None:
        """Refuse what only a simulation can do."""
        for key in _SIMULATION_KEYS:
            if getattr(settings, key) not in (default_of(key), 0):
                raise InputError(
                    f"The setting {key.replace('_', '-')!r} belongs to a simulation: real sites "
                    "name their own data, and the server has none. Remove it."
                )
        if self.pools_rows:
            raise InputError(f"{self.name} pools all rows, so it cannot run at real sites.")


def partition_for_strategy(
    datasets: Sequence[ClientDataset], settings: Settings, reads_tables: bool
) -> Partition:
    """Say who holds which rows in a simulation. Every engine and process works this out alike.

    A user's own strategy gets the plain partition, so that its run can be reviewed without it.
    """
    strategy = find_strategy(settings.strategy) if settings.strategy in STRATEGIES else None
    fraction = settings.validation_fraction
    on_tables = reads_tables and not holds_images(datasets[0].train)
    if fraction and not on_tables:
        raise InputError("Images stay at the sites, so validation-fraction must be 0.")
    if not (strategy and strategy.uses_server_table and on_tables):
        fraction = 0
    elif fraction is None:
        fraction = PAPER_VALIDATION_FRACTION if settings.test_fraction else 0
    partitioned = partition(datasets, settings, fraction)
    if strategy and strategy.pools_rows:
        return replace(partitioned, sites=(pool_sites(partitioned.sites, "pooled"),))
    return partitioned
