"""A user's own strategy or hooks, given as objects or named as `package.module:name`.

Such a strategy is a function that asks the sites for counts, and returns rules as text.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.serverapp import strategy as flower
from numpy.typing import NDArray

from rulemeld.errors import InputError, suggest
from rulemeld.importing import failure, import_reference, instance_of, is_reference
from rulemeld.logic.formulas import Condition, Dnf, Join, join
from rulemeld.logic.grammar import find_class, format_condition, parse_formula
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.federation import Scorer
from rulemeld.protocol.scoring import CountJoins
from rulemeld.settings.run import Settings
from rulemeld.strategies import STRATEGIES, find_strategy
from rulemeld.strategies.base import Learned, State, Strategy, Task
from rulemeld.strategies.class_rules import with_otherwise
from rulemeld.strategies.expert import admit_offered, pin_and_ban
from rulemeld.strategies.hooks import Aggregator, Weighting
from rulemeld.strategies.lr_xfl import LR_XFL


class Sites:
    """The sites together, as a strategy of your own sees them.

    A condition is text, as in printed rules. A clause is a list of conditions that must all hold.
    """

    def __init__(self, scorer: Scorer, vocabulary: Vocabulary, proposed: Iterable[Rule]) -> None:
        self._scorer = scorer
        self._vocabulary = vocabulary
        self._proposed = tuple(dict.fromkeys(proposed))
        self._parsed: dict[str, Dnf] = {}

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes' names."""
        return self._vocabulary.classes

    @property
    def conditions(self) -> list[str]:
        """The agreed concepts and their negations. A clause may use other cut points too."""
        return self._spell(dict.fromkeys(self._vocabulary.concepts + self._vocabulary.negations))

    @property
    def proposed(self) -> list[tuple[list[str], str]]:
        """The (clause, class) pairs that the sites proposed, if the run has rounds."""
        return [(self._spell(clause), self.classes[label]) for clause, label in self._proposed]

    def count(self, clauses: Iterable[Sequence[str]]) -> NDArray[np.int64]:
        """Count the training rows by (clause that they match, class), in one exchange."""
        classes, formulas = range(len(self.classes)), map(self._read_clause, clauses)
        joins = [Join(label, "or", (formula,)) for formula in formulas for label in classes]
        (counts,) = self._scorer.total(CountJoins.of(joins))
        return counts[:, 0].reshape(-1, len(classes))

    def _spell(self, conditions: Iterable[Condition]) -> list[str]:
        return [format_condition(condition, self._vocabulary) for condition in conditions]

    def _read_clause(self, clause: Sequence[str]) -> Dnf:
        """Conditions that contradict each other give a formula that matches no row."""
        if not isinstance(clause, list | tuple) or not all(isinstance(c, str) for c in clause):
            raise InputError(f"A clause is a list such as ['age > 55', 'sex = 1'], not {clause!r}.")
        for text in clause:
            if text not in self._parsed:
                try:
                    self._parsed[text] = parse_formula(text, self._vocabulary)
                except InputError as error:
                    raise InputError(f"In the condition {text!r}: {error}") from None
        return join([self._parsed[text] for text in clause], "and")

    def _read_rules(self, pairs: object) -> Iterator[Rule]:
        for pair in pairs if isinstance(pairs, Iterable) else [pairs]:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(f"A strategy returns pairs of (clause, class), not {pair!r}.")
            label = find_class(str(pair[1]), self._vocabulary)
            yield from (Rule(clause, label) for clause in self._read_clause(pair[0]))


FindRules = Callable[[Sites], Iterable[tuple[Sequence[str], str]]]


def name_of(key: str, own: object) -> str:
    """What the settings call an object. In brackets, a hook cannot be taken for a stock one."""
    name = getattr(own, "__name__", type(own).__name__)
    if key == "strategy" and name in STRATEGIES:
        raise InputError(f"rulemeld has a strategy named {name!r}. Give yours another name.")
    return name if key == "strategy" else f"<{name.strip('<>')}>"


def choose_strategy(settings: Settings, **objects: Any) -> Strategy:
    """Return the strategy that the settings name, with its hooks. This may import code.

    `objects` are a `strategy`, a `weighting` or an `aggregator` that Python gave as it is.
    """

    def find(key: str, name: str) -> Any:
        if key in objects:
            # The user may want to read their own object afterwards, so only Flower's are copied.
            is_stock = type(objects[key]).__module__.startswith(f"{flower.__name__}.")
            return _unused_copy(objects[key], name) if is_stock else objects[key]
        if key == "aggregator" and name in flower.__all__:
            return getattr(flower, name)
        if not is_reference(name):
            stock = f" {suggest(name, flower.__all__)}" if key == "aggregator" else ""
            raise InputError(f"The {key} {name!r} is not of the form package.module:name.{stock}")
        found = import_reference(name)
        return found if key == "strategy" else _unused_copy(found, name)

    if "strategy" in objects or is_reference(settings.strategy):
        strategy = _as_strategy(settings.strategy, find("strategy", settings.strategy))
    else:
        strategy = find_strategy(settings.strategy)
    if name := settings.weighting:
        strategy = replace(strategy, weighting=Weighting(name, find("weighting", name)))
    if name := settings.aggregator:
        given = instance_of(find("aggregator", name), name)
        strategy = replace(strategy, aggregator=Aggregator(name, given))
    return strategy


def _unused_copy(hook: Any, name: str) -> Any:
    """A hook may keep state through a run, such as momentum, which must not reach the next."""
    try:
        return deepcopy(hook)
    except Exception as error:
        raise failure(f"Copying {name}", error, "Each run needs a copy of its own.") from error


def _as_strategy(name: str, find_rules: Any) -> Strategy:
    """Like meld, it comes after LR-XFL rounds, if there are any."""
    kind = find_rules if isinstance(find_rules, type) else type(find_rules)
    if issubclass(kind, flower.Strategy):
        raise InputError(
            f"{name} is a Flower strategy, and `strategy` takes a function of the sites. Give a "
            "stock one as `aggregator`, and your own client weights as `weighting`. A subclass of "
            "FlowerStrategy runs in a Flower app of your own."
        )
    if not callable(find_rules):
        raise InputError(f"The strategy {name} is not a function.")

    def finish(task: Task, state: State) -> Learned:
        federation, constraints = task.federation, task.constraints
        sites = Sites(federation, task.vocabulary, state.proposed(constraints))
        rules = federation.with_fixed_cohort(lambda: tuple(sites._read_rules(find_rules(sites))))
        found = with_otherwise(pin_and_ban(RuleList(rules, 0), constraints), federation)
        return Learned(admit_offered(found, constraints, federation), state.weights, state.records)

    return replace(
        LR_XFL, name=name, finish=finish, default_rounds=0, least_rounds=0, uses_server_table=False
    )
