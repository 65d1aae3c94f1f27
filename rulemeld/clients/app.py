"""The one ClientApp, for the in-process Grid, `flwr run` and real nodes alike."""

from collections.abc import Callable

from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from rulemeld.clients.gate import Gate
from rulemeld.clients.holdings import open_data, site_name
from rulemeld.data.holdout import SiteData
from rulemeld.errors import InputError
from rulemeld.learners.base import Learner
from rulemeld.learners.registry import LearnerFactory, make_learner
from rulemeld.protocol import codec
from rulemeld.protocol.payloads import Brief, Payload, Question
from rulemeld.sites.site import Site

OpenData = Callable[[Context, Brief, Learner], SiteData]


def make_client_app(
    learner: LearnerFactory = make_learner, data: OpenData = open_data
) -> ClientApp:
    """Return a ClientApp. `learner` makes the learner from the run's settings."""
    client = _Client(learner, data)
    client_app = ClientApp()
    client_app.train()(client.reply)
    client_app.query()(client.reply)
    client_app.query("headcount")(_count_simulated_nodes)
    return client_app


class _Client:
    """It remembers the last brief and the sites opened under it, but needs neither."""

    def __init__(self, learner: LearnerFactory, data: OpenData) -> None:
        self._make_learner = learner
        self._open_data = data
        self._digest: str | None = None
        self._sites: dict[tuple[int, int], Site] = {}

    def reply(self, message: Message, context: Context) -> Message:
        name, digest = site_name(context), ""
        gate = Gate(context)
        answers: list[Payload]
        try:
            sealed = codec.read_brief(message.content)
            site = self._site(sealed, context)
            name, digest = site.data.name, sealed.digest
            questions = codec.read_payloads(message.content, site.question_types)
            answers = [gate.answer(site, q) for q in questions if isinstance(q, Question)]
        except (InputError, codec.MalformedError) as error:
            answers = [gate.problem(error)]
        return Message(codec.encode_reply(name, digest, answers), reply_to=message)

    def _site(self, sealed: codec.SealedBrief, context: Context) -> Site:
        if sealed.digest != self._digest:
            self._brief = sealed.open()
            self._learner = self._make_learner(self._brief.settings)
            self._digest, self._sites = sealed.digest, {}
        node = context.run_id, context.node_id
        if node not in self._sites:
            data = self._open_data(context, self._brief, self._learner)
            self._sites[node] = Site(data, self._brief, self._learner)
        return self._sites[node]


def _count_simulated_nodes(message: Message, context: Context) -> Message:
    """Flower tells simulated nodes how many they are, but not the ServerApp."""
    nodes = (
        0 if "data" in context.node_config else int(context.node_config.get("num-partitions", 0))
    )
    return Message(RecordDict({"headcount": MetricRecord({"nodes": nodes})}), reply_to=message)


app = make_client_app()
