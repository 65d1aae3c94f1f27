"""Exact sums of integer vectors through Flower's SecAgg+ (Bell et al. 2020).

Flower's protocol averages floats, which it clips and rounds at random. With a quantisation step of
exactly one and equal weights nothing is rounded, and a site refuses what would be clipped.

Every key share is needed to unmask. A site that drops out therefore ends the attempt with nothing
revealed, and the caller starts again with the others.
"""

import logging
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitIns, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.common.secure_aggregation.secaggplus_constants import (
    RECORD_KEY_CONFIGS,
    RECORD_KEY_STATE,
    Key,
    Stage,
)
from flwr.compat.common.recorddict_compat import fitres_to_recorddict
from flwr.server import LegacyContext
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow import constant as workflow
from numpy.typing import NDArray

from rulemeld.progress import at_level

MIN_SITES = 3  # of two sites, each could subtract its own share from the total
_MAX_SHARES = 9  # sharing a key costs the square of this
_LIMB_BITS = 30  # Flower quantises to int32
_ARITHMETIC = {
    Key.CLIPPING_RANGE: float(2**_LIMB_BITS),
    Key.TARGET_RANGE: 2 ** (_LIMB_BITS + 1),
    Key.MOD_RANGE: 2**48,
    Key.MAX_WEIGHT: 1.0,
}

Vector = NDArray[np.int64]


class UnsafeSum(ValueError):
    """A site will not take part in the sum as it was set up. The text holds no data."""


class KeysLost(Exception):
    """The node has restarted since the sum began."""


def add_securely(
    nodes: Sequence[int], content: RecordDict, send: Callable[[list[Message]], list[Message]]
) -> Vector:
    """Return the sum of the vectors that the nodes give for a request, in four round trips.

    `send` returns one reply with content for each message, or raises.
    """

    def send_and_receive(messages: list[Message], timeout: float | None) -> list[Message]:
        for message in messages:
            if stage_of(message) == Stage.COLLECT_MASKED_VECTORS:
                message.content.update(content)
        return send(messages)

    collector = _Collector(nodes)
    state = RecordDict(
        {
            workflow.MAIN_CONFIGS_RECORD: ConfigRecord({workflow.Key.CURRENT_ROUND: 1}),
            workflow.MAIN_PARAMS_RECORD: ArrayRecord(),
        }
    )
    protocol = SecAggPlusWorkflow(
        num_shares=min(len(nodes), _MAX_SHARES),
        reconstruction_threshold=1.0,
        max_weight=_ARITHMETIC[Key.MAX_WEIGHT],
        clipping_range=_ARITHMETIC[Key.CLIPPING_RANGE],
        quantization_range=int(_ARITHMETIC[Key.TARGET_RANGE]),
        modulus_range=int(_ARITHMETIC[Key.MOD_RANGE]),
    )
    with at_level(logging.WARNING, logging.getLogger("flwr")):
        protocol(
            cast(Any, SimpleNamespace(send_and_receive=send_and_receive)),
            LegacyContext(Context(0, 0, {}, state, {}), strategy=collector),
        )
    limbs = [np.rint(mean * len(nodes)).astype(np.int64) for mean in collector.means]
    return limbs[0] if len(limbs) == 1 else limbs[0] + (limbs[1] << _LIMB_BITS)


def stage_of(message: Message) -> str | None:
    """Name the step of a secure sum that a message asks for, if it is part of one."""
    configs = message.content.get(RECORD_KEY_CONFIGS)
    return str(configs.get(Key.STAGE)) if isinstance(configs, ConfigRecord) else None


def is_first_step(message: Message) -> bool:
    """Whether a message opens a secure sum."""
    return stage_of(message) == Stage.SETUP


def is_last_step(message: Message) -> bool:
    """Whether a message asks for the key shares that unmask the sum."""
    return stage_of(message) == Stage.UNMASK


def sites_in_sum(context: Context) -> int:
    """At a site: how many sites the server says the current sum has."""
    return int(cast(int, context.state[RECORD_KEY_STATE]["sample_num"]))


def contribute(
    message: Message, context: Context, answer: Callable[[], tuple[Vector, bool]]
) -> Message:
    """Take a site's next step in a secure sum.

    `answer` gives the site's vector, and whether the query lets entries exceed 30 bits.
    """
    _check_terms(message)
    if not is_first_step(message) and RECORD_KEY_STATE not in context.state:
        raise KeysLost

    def unmasked(message: Message, context: Context) -> Message:
        parameters = ndarrays_to_parameters(_limbs(*answer()))
        result = FitRes(Status(Code.OK, ""), parameters, num_examples=1, metrics={})
        return Message(fitres_to_recorddict(result, keep_input=False), reply_to=message)

    return secaggplus_mod(message, context, unmasked)


def _check_terms(message: Message) -> None:
    """The server chooses the protocol's parameters, and weak ones would leave no mask."""
    if message.metadata.message_type != "train":  # Flower's mod lets other types pass unmasked
        raise UnsafeSum("a secure sum must be a `train` message")
    terms: Any = message.content.config_records[RECORD_KEY_CONFIGS]
    if stage_of(message) == Stage.SETUP:
        if any(terms.get(key) != value for key, value in _ARITHMETIC.items()):
            raise UnsafeSum("the secure sum's ranges are not rulemeld's")
        if not MIN_SITES <= terms[Key.THRESHOLD] == terms[Key.SHARE_NUMBER] <= _MAX_SHARES:
            raise UnsafeSum(f"a secure sum needs the keys of at least {MIN_SITES} sites")
    if stage_of(message) == Stage.UNMASK and terms[Key.DEAD_NODE_ID_LIST]:
        raise UnsafeSum("a site's key is never rebuilt")


def _limbs(values: Vector, wide: bool) -> list[NDArray[np.float64]]:
    limbs = [values & (2**_LIMB_BITS - 1), values >> _LIMB_BITS] if wide else [values]
    if not np.all((limbs[-1] >= -(2**_LIMB_BITS)) & (limbs[-1] < 2**_LIMB_BITS)):
        raise UnsafeSum(f"a value exceeds the {_LIMB_BITS * len(limbs)} bits of a secure sum")
    return [limb.astype(np.float64) for limb in limbs]


class _Collector(FedAvg):
    """The legacy strategy through which Flower's workflow learns the nodes and gives the mean."""

    def __init__(self, nodes: Sequence[int]) -> None:
        super().__init__()
        self.nodes = nodes
        self.means: list[NDArray[np.float64]] = []

    def configure_fit(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
        return [(SimpleNamespace(node_id=node), FitIns(parameters, {})) for node in self.nodes]

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        self.means = parameters_to_ndarrays(results[0][1].parameters)
        return None, {}
