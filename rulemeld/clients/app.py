"""The one ClientApp, for the in-process Grid, `flwr run` and real nodes alike."""

from collections.abc import Callable, Hashable

from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from rulemeld.clients import limits
from rulemeld.clients.answers import query_types
from rulemeld.clients.datasets import (
    open_data,
    open_learner,
    open_own_data,
    ready_backbone,
    site_name,
)
from rulemeld.clients.gate import Gate, is_real
from rulemeld.clients.limits import Policy
from rulemeld.data.datasets import ClientDataset
from rulemeld.learners import LearnerFactory, make_learner
from rulemeld.learners.base import BaseLearner, Site
from rulemeld.protocol import codec
from rulemeld.protocol.queries import Query, RunConfig
from rulemeld.runtime.private_ray import confine_flowers_ray
from rulemeld.vision.own_models import OwnModel, names_restored

OpenData = Callable[[Context, RunConfig, BaseLearner], ClientDataset]


def make_client_app(
    learner: LearnerFactory = make_learner,
    data: OpenData = open_data,
    model: OwnModel | None = None,
) -> ClientApp:
    """Return a ClientApp. `learner` makes the learner from the run's settings.

    `data` gives the rows of a node whose config names no data of its own, and `model` is the
    backbone of one whose config names none.
    """
    client = _Client(learner, data, model)
    client_app = ClientApp()
    client_app.train()(client.reply)
    client_app.query()(client.reply)
    client_app.query("headcount")(_count_simulated_nodes)
    return client_app


def refuse(message: Message, context: Context, reason: str) -> Message:
    """Reply, through the gate, that the site will not look at a message."""
    gate = Gate(message, context)
    problem = gate.problem(limits.Refusal(reason))
    return gate.release(codec.encode_reply(site_name(context), "", [problem]))


class _Client:
    """It remembers the last run config and the sites opened under it, but needs neither."""

    def __init__(self, learner: LearnerFactory, data: OpenData, model: OwnModel | None) -> None:
        self._make_learner = learner
        self._open_data = data
        self._model = model
        self._opened_for: Hashable = None
        self._sites: dict[tuple[int, Policy | None], Site] = {}

    def reply(self, message: Message, context: Context) -> Message:
        gate = Gate(message, context)
        if (content := gate.earlier_reply()) is not None:
            return gate.release(content)
        try:
            gate.open()
            with names_restored():
                content = self._answer(message, context, gate)
        except Exception as error:  # Flower would send the server whatever text it has
            problem = gate.problem(error)
            content = codec.encode_reply(
                self._name(context, gate), "", [problem], gate.requires_secure_sums
            )
        return gate.release(content)

    def _answer(self, message: Message, context: Context, gate: Gate) -> RecordDict:
        sealed = codec.read_config(message.content)
        site = self._site(sealed, context, gate)
        answers = gate.answer(site, _queries(message, site))
        return codec.encode_reply(
            site.data.name, sealed.digest, answers, gate.requires_secure_sums, gate.new_key
        )

    def _name(self, context: Context, gate: Gate) -> str:
        if site := self._sites.get((context.node_id, gate.policy)):
            return site.data.name
        return site_name(context)

    def _site(self, sealed: codec.SealedConfig, context: Context, gate: Gate) -> Site:
        if self._opened_for != (context.run_id, sealed.digest):
            self._opened_for, self._sites = None, {}
            self._config = sealed.open()
            self._opened_for = context.run_id, sealed.digest
        gate.admit(self._config.settings)
        node = context.node_id, gate.policy
        if node not in self._sites:
            self._sites[node] = self._open(context, gate.policy)
        ready_backbone(context, self._config.settings, self._model)
        return self._sites[node]

    def _open(self, context: Context, policy: Policy | None) -> Site:
        learner = open_learner(context, self._config.settings, self._make_learner)
        if policy is None:
            return Site(self._open_data(context, self._config, learner), self._config, learner)
        # Under an epsilon all sites must see one config, to agree on which questions are repeats.
        config = (
            self._config if self._config.settings.epsilon else limits.tighten(self._config, policy)
        )
        return Site(open_own_data(context, config, learner, policy), config, learner)


def _queries(message: Message, site: Site) -> list[Query]:
    payloads = codec.read_payloads(message.content, query_types(site))
    return [payload for payload in payloads if isinstance(payload, Query)]


def _count_simulated_nodes(message: Message, context: Context) -> Message:
    """Flower tells simulated nodes how many they are, but not the ServerApp."""
    nodes = 0 if is_real(context) else int(context.node_config.get("num-partitions", 0))
    content = RecordDict({"headcount": MetricRecord({"nodes": nodes})})
    return Gate(message, context).release(content)


confine_flowers_ray()
app = make_client_app()
