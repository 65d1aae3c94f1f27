"""A user's own weighting in place of Eq. 5, and a Flower strategy in place of the average."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from math import inf, lcm
from numbers import Real
from pathlib import Path
from sys import float_info
from traceback import extract_tb
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

from rulemeld.errors import InputError, suggest
from rulemeld.importing import failure
from rulemeld.logic.fixed_point import Weights, check_weights
from rulemeld.progress import at_level, log
from rulemeld.protocol.codec import from_record, to_record
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.training import TRIAL_ROUND, SiteRound, Train, Update

_RESOLUTION = 2**20  # of aggregation weights, which are whole numbers so that sums are exact
_LARGEST_DENOMINATOR = 10_000
_WITHOUT_SECURE_SUMS = "Set network.secure-sums=false, if the server may see each site's."
# These see the sites' weights only through their mean, which a secure sum can give.
_OF_THE_MEAN = (flower.FedAvg, flower.FedAvgM, flower.FedAdagrad, flower.FedAdam, flower.FedYogi)
_SAMPLING_DEFAULTS = {"fraction_train": 1, "min_train_nodes": 2, "min_available_nodes": 2}


@dataclass(frozen=True)
class SiteUpdate:
    """One site's part in a round, as a weighting sees it. docs/python.md has the fields."""

    site: str
    rows: int
    rules: Mapping[str, str]
    selected: int
    reliable: bool
    loss: float | None
    _weights: Weights = field(repr=False)

    @property
    def weights(self) -> Weights:
        """What the site trained. Under secure sums the server never has them."""
        if not self._weights:
            raise InputError(f"under secure sums no site sends its weights. {_WITHOUT_SECURE_SUMS}")
        return self._weights

    @classmethod
    def of(cls, site: str, update: Update, noted: SiteRound) -> "SiteUpdate":
        """Join a site's answer to what the round made of its rules."""
        rules = {name: sent.rule for name, sent in noted.rules.items()}
        fields = update.rows, rules, noted.selected, update.reliable, update.loss
        return cls(site, *fields, dict(update.arrays))


@dataclass(frozen=True)
class Weighting:
    """A function from a round's updates to a number for each site's name."""

    name: str
    function: Callable[[Sequence[SiteUpdate]], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"The weighting {self.name} is not a function.")

    def __call__(self, number: int, updates: Sequence[SiteUpdate]) -> dict[str, int]:
        """Return the function's numbers in whole-number proportions, or say what is wrong."""
        hook, sites = _in_round(number, f"the weighting {self.name}"), [u.site for u in updates]
        with _blaming(hook):
            given = self.function(updates)
        if not hasattr(given, "items"):
            raise InputError(f"{hook} returned {given!r:.60}, not a dict of numbers by site name.")
        given = dict(given.items())
        for site, value in given.items():
            if site not in sites:
                hint = suggest(str(site), sites)
                raise InputError(f"{hook} named {site!r}, which sent no update. {hint}")
            if not isinstance(value, Real | np.bool_):
                kind = type(value).__name__
                raise InputError(f"{hook} gave {site} a value of type {kind}. Give a float.")
            is_beyond_floats = isinstance(value, int) and abs(value) > float_info.max
            if is_beyond_floats or not 0 <= float(value) < inf:
                raise InputError(f"{hook} gave {site} {value!s:.40}. Give a number from 0 up.")
        if missing := [site for site in sites if site not in given]:
            raise InputError(f"{hook} gave {missing[0]} no number. Give 0 to leave a site out.")
        return dict(zip(sites, _in_proportion([float(given[s]) for s in sites]), strict=True))


def _in_proportion(numbers: Sequence[float]) -> list[int]:
    """Simple ratios, such as Eq. 5's, are kept exactly, and any others to a millionth."""
    most = max(numbers) or 1
    ratios = [Fraction(number / most).limit_denominator(_LARGEST_DENOMINATOR) for number in numbers]
    scale = lcm(*(ratio.denominator for ratio in ratios))
    is_exact = np.allclose(np.array(ratios, float), np.divide(numbers, most), rtol=1e-12, atol=0)
    scale = scale if is_exact and scale <= _RESOLUTION else _RESOLUTION
    return [round(number / most * scale) for number in numbers]


@dataclass(frozen=True)
class Aggregator:
    """A strategy of `flwr.serverapp.strategy`, of which only the aggregation is used."""

    name: str
    strategy: flower.Strategy

    def __post_init__(self) -> None:
        if not isinstance(self.strategy, flower.Strategy):
            raise InputError(
                f"The aggregator {self.name} is not a strategy of flwr.serverapp.strategy, "
                "such as FedMedian()."
            )
        inner = getattr(self.strategy, "strategy", self.strategy)  # Flower's wrappers hold one
        for key, usual in _SAMPLING_DEFAULTS.items():
            if getattr(inner, key, usual) != usual:
                raise InputError(
                    f"The aggregator {self.name} has its own {key}, but rulemeld chooses the "
                    "sites. Use the settings fraction-train and network.quorum."
                )

    def check(self, federation: Federation) -> None:
        """Refuse, before any round, to run where the weights that it needs cannot be had."""
        if federation.sums_securely and type(self.strategy) not in _OF_THE_MEAN:
            raise InputError(
                f"The aggregator {self.name} needs each site's weights, but under secure sums the "
                f"server sees only their sum. {_WITHOUT_SECURE_SUMS}"
            )

    def __call__(
        self,
        federation: Federation,
        query: Train,
        updates: Mapping[str, Update],
        examples: Mapping[str, int],
    ) -> Weights:
        """Combine the sites' weights. `examples` is their `num-examples`; 0 leaves a site out."""
        hook = _in_round(query.round, f"the aggregator {self.name}")
        uploads = [(updates[site], count) for site, count in examples.items() if count]
        if federation.sums_securely:
            mean = {"arrays": federation.average(query, updates, examples)}
            uploads = [(uploads[0][0].model_copy(update=mean), sum(examples.values()))]
        nodes = range(1, max(len(uploads), _SAMPLING_DEFAULTS["min_train_nodes"]) + 1)
        grid: Any = SimpleNamespace(get_node_ids=lambda: nodes)
        with _blaming(hook), at_level(logging.WARNING, logging.getLogger("flwr")):
            # Its messages are not sent. Making them tells it the global model.
            start, config = to_record(dict(sorted(query.arrays.items()))), ConfigRecord()
            messages = self.strategy.configure_train(query.round, start, config, grid)
            if asked := sorted(config.keys() - {"server-round"}):
                raise InputError(f"it asks the sites for {asked[0]!r}, which they do not heed.")
            in_order = sorted(messages, key=lambda message: message.metadata.dst_node_id)
            replies = [_reply(m, *upload) for m, upload in zip(in_order, uploads, strict=False)]
            arrays, _ = self.strategy.aggregate_train(query.round, replies)
            if arrays is None:  # Flower says why only in its own log, which a sweep does not keep
                log.warning(
                    "The aggregator %s gave no weights for %d site(s), so such a round left the "
                    "net as it was.",
                    self.name,
                    len(uploads),
                )
                return query.arrays
            weights = {name: a.astype(np.float32) for name, a in from_record(arrays).items()}
            check_weights(weights, query.arrays)
        return weights


def _reply(message: Message, update: Update, examples: int) -> Message:
    metrics = MetricRecord({"num-examples": examples})
    if update.loss is not None:
        metrics["train_loss"] = update.loss
    arrays = to_record(dict(sorted(update.arrays.items())))
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


def _in_round(number: int, hook: str) -> str:
    return f"In {'the trial round' if number == TRIAL_ROUND else f'round {number}'}, {hook}"


@contextmanager
def _blaming(hook: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{hook} cannot work: {error}") from None
    except Exception as error:
        # The command line and sweeps show no traceback. The first frame elsewhere is the hook's.
        frames = [f for f in extract_tb(error.__traceback__) if f.filename != __file__]
        its = [frame for frame in frames if frame.filename == frames[0].filename]
        place = f"See line {its[-1].lineno} of {Path(its[-1].filename).name}." if its else ""
        raise failure(hook, error, place) from error
