"""The server's side of a conversation with the sites, over any Flower Grid."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from rulemeld.errors import InputError, RunError
from rulemeld.logic.fixed_point import Weights, fedavg, fedavg_term
from rulemeld.logic.metrics import Counts
from rulemeld.logic.sampling import generator
from rulemeld.progress import log
from rulemeld.protocol import codec
from rulemeld.protocol.columns import Describe, Description
from rulemeld.protocol.federation import Answers, Federation, Result
from rulemeld.protocol.queries import Counted, Query, RunConfig, SumQuery
from rulemeld.protocol.training import SumWeights, Train, Update
from rulemeld.server.checkpoint import Checkpoint
from rulemeld.server.client_manager import ClientManager, SiteLeft
from rulemeld.server.exchange import Exchange, Request
from rulemeld.server.transport import Transport
from rulemeld.settings.run import NetworkSettings, Settings

_NO_NODE = 0  # a sum has none, and nor has a site that is known only from the checkpoint


class GridFederation(Federation):
    """Asks queries, checks the replies, and sets aside by name a site whose reply is unusable.

    Every finished exchange goes into the checkpoint, from which a resumed run takes it again.
    Unless they are said to be `simulated`, the sites are real, and sum securely by default.
    """

    def __init__(
        self,
        grid: Grid,
        settings: Settings,
        expected_sites: int,
        *,
        simulated: bool = False,
        only: Collection[str] | None = None,
    ) -> None:
        self._transport = Transport(grid, settings.network, only)
        self._manager = ClientManager(self._transport, settings.network, expected_sites, simulated)
        self._checkpoint = Checkpoint(settings)
        self.sums_securely = self._manager.sums_securely
        self._sample_size = settings.sample_size(expected_sites)
        self._manager.check_sample(self._sample_size)
        # Sites need not know how long the server waits, and a resumed run may change that.
        travelling = settings.for_sites().model_copy(update={"network": NetworkSettings()})
        self.config = RunConfig(settings=travelling)
        self._sealed = codec.SealedConfig.of(self.config)
        self._left_out: tuple[str, ...] = ()
        self._absent: tuple[str, ...] = ()

    @property
    def site_rows(self) -> dict[str, int]:
        return {site: about.table.rows for site, about in self.descriptions.items()}

    @property
    def descriptions(self) -> Mapping[str, Description]:
        return self._present(self._manager.descriptions)

    @property
    def grid(self) -> Grid:
        """The one over which it asks."""
        return self._transport.grid

    @property
    def requiring(self) -> Collection[str]:
        """The sites whose policy requires secure sums."""
        return self._manager.requiring

    @property
    def unlabelled(self) -> int:
        """The rows that the sites left out for want of a label."""
        return sum(site.unlabelled for site in self.descriptions.values())

    @property
    def exchanges(self) -> int:
        """The round trips so far, under any run config."""
        return self._manager.round_trips

    @property
    def bytes_sent(self) -> int:
        """The size of all the sites' replies so far."""
        return self._manager.bytes_sent

    def under(self, config: RunConfig) -> Self:
        twin = copy.copy(self)
        twin.config, twin._sealed = config, codec.SealedConfig.of(config)
        return twin

    def without(self, sites: Collection[str]) -> "GridFederation":
        twin = copy.copy(self)
        twin._left_out = tuple(sites)
        return twin

    def leaving_out(self, sites: Collection[str]) -> "GridFederation":
        """The federation as if these sites were not in it. In a secure sum they still add masks."""
        twin = copy.copy(self)
        twin._absent = tuple(sorted({*self._absent, *sites}))
        return twin

    def shielded(self, site_weights: Mapping[str, int]) -> dict[str, int]:
        asked = self._manager.sample or site_weights
        credited = [site for site, weight in site_weights.items() if weight and site in asked]
        if len(credited) != 1 or credited[0] not in self._manager.requiring:
            return dict(site_weights)
        log.warning(
            "%s would have been alone in a sum, which its policy forbids. For that sum, every "
            "site's count of selected rules was raised by one.",
            credited[0],
        )
        return {site: weight + 1 for site, weight in site_weights.items()}

    def describe(self) -> dict[str, Description]:
        """Learn which sites take part, and what kind of data each holds."""
        descriptions = self._settle(Request(each=[Describe()])).each[0]
        self._manager.enrol(descriptions, afresh=self.config.vocabulary is None)
        return self._present(descriptions)

    def total(self, *queries: SumQuery) -> list[Counts]:
        return self.exchange(summed=queries).totals

    def ask(self, query: Query) -> dict[str, Any]:
        return self._present(self._settle(Request(each=[query])).each[0])

    def exchange(self, summed: Sequence[SumQuery] = (), each: Sequence[Query] = ()) -> Answers:
        answers = self._settle(Request(list(map(self._narrowed, summed)), each, may_decline=True))
        return replace(answers, each=list(map(self._present, answers.each)))

    def with_fixed_cohort(self, work: Callable[[], Result]) -> Result:
        if self._manager.has_fixed_cohort:
            return work()
        with self._manager.fixed_cohort():
            while True:
                try:
                    return work()
                except SiteLeft:
                    log.info("Starting this step again, so that it compares like with like.")

    def average(
        self, query: Train, updates: Mapping[str, Update], aggregation_weights: Mapping[str, int]
    ) -> Weights:
        if self.sums_securely:
            total = self.with_fixed_cohort(lambda: self._sum_weights(query, aggregation_weights))
        else:
            credited = ((updates[site].arrays, n) for site, n in aggregation_weights.items() if n)
            total = np.asarray(sum(fedavg_term(*term) for term in credited))
        return fedavg(total, query.arrays)

    def draw_sample(self, number: int) -> None:
        """From now until `ask_everyone`, ask only this round's `fraction-train` of the sites."""
        settings, sites = self.config.settings, sorted(self.site_rows)
        order = generator(settings.seed, "sampling", number).permutation(len(sites))
        drawn = {sites[position] for position in order[: self._sample_size]}
        self._manager.sample = drawn if settings.fraction_train < 1 else None

    def ask_everyone(self) -> None:
        """End a round's sampling."""
        self._manager.sample = None

    def compose(self, query: Query, message_type: str, config: ConfigRecord) -> list[Message]:
        """Return a round's query as one message for each site, for `deliver` or a Grid to send."""
        self._manager.invited()
        query = self._narrowed(query) if isinstance(query, SumQuery) else query
        content = codec.encode_round(self._sealed, query, self.sums_securely)
        if config:  # for mods that users add to the ClientApp
            content["config"] = config
        sample, names = self._manager.sample, self._transport.names
        nodes = [node for node, site in names.items() if sample is None or site in sample]
        return [self._address(content, node, message_type) for node in nodes]

    def deliver(self, messages: Sequence[Message], query: Query) -> list[Message]:
        """Send the messages, and return a checked reply from each site, or one with their sum.

        The replies are made from the answers, since an exchange that is replayed or summed
        securely has no one message from each site.
        """
        request = Request(summed=[query]) if isinstance(query, SumQuery) else Request(each=[query])
        sent = {message.metadata.dst_node_id: message for message in messages}
        if len(sent) < len(names := self._transport.names):  # a subclass may choose the sites
            self._manager.sample = {names[node] for node in sent if node in names}
        answers = self._settle(request, sent)
        if answers.each:
            by_site = self._present(answers.each[0])
        else:
            by_site = {"all sites": Counted.of(answers.totals[0])}
        to_site = {self._transport.names.get(node): message for node, message in sent.items()}
        unsent = self._address(RecordDict(), _NO_NODE, messages[0].metadata.message_type)
        replies = []
        for site, answer in by_site.items():
            content = codec.encode_reply(site, self._sealed.digest, [answer])
            if "answer" not in content:
                content["answer"] = ConfigRecord({"site": site})
            replies.append(Message(content, reply_to=to_site.get(site, unsent)))
        return replies

    def reread(self, replies: Iterable[Message], query: Query) -> dict[str, Any]:
        """Return the answers by site in `deliver`'s replies, which a subclass may have changed."""
        exchange, answers = self._exchange(Request(each=[query])), {}
        for reply in replies:
            try:
                site = codec.read_field(reply.content, "site", str)
                (answers[site],) = exchange.checked(reply.content)
            except ValueError as error:
                raise InputError(
                    f"A reply cannot be aggregated as it was given: {error}."
                ) from None
        if not answers:
            raise RunError("There is no reply to aggregate. Return (None, None) to skip a round.")
        return dict(sorted(answers.items()))

    def accept(self, replies: Iterable[Message], query: Query) -> dict[str, Any]:
        """Check replies that come straight from a Grid, and return the usable answers by site."""
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        outcomes = [(node, by_node[node]) for node in self._transport.names if node in by_node]
        answers = self._exchange(Request(each=[query])).read(outcomes)
        self._manager.require_quorum(answers, self.config)
        self._manager.note(replace(answers, round_trips=1))
        return answers.each[0]

    def _present(self, by_site: Mapping[str, Any]) -> dict[str, Any]:
        return {site: value for site, value in by_site.items() if site not in self._absent}

    def _narrowed(self, query: SumQuery) -> SumQuery:
        if not (more := (*self._left_out, *self._absent)):
            return query
        return query.model_copy(update={"without": tuple(dict.fromkeys([*query.without, *more]))})

    def _settle(self, request: Request, messages: Mapping[int, Message] | None = None) -> Answers:
        """Take an exchange from the checkpoint, or else carry it out and put it there."""
        if messages is None:
            content = codec.encode_request(self._sealed, request.queries, self.sums_securely)
        else:
            content = next(iter(messages.values())).content
        fingerprint = codec.fingerprint(content)
        is_describing = any(isinstance(query, Describe) for query in request.each)
        answers = self._checkpoint.replay(fingerprint, request)
        if answers is None:
            answers = self._carry_out(request, content, messages)
            self._checkpoint.record(fingerprint, answers)
        elif is_describing:
            self._check_unchanged(answers, self._carry_out(request, content, messages))
        self._manager.note(answers)
        known = self._manager.descriptions.keys()
        is_due = self.config.vocabulary and not (is_describing or self.config.settings.epsilon)
        if is_due and not known >= set(answers.sites):
            self.describe()  # a site was away while the vocabulary was agreed
        return answers

    def _carry_out(
        self, request: Request, content: RecordDict, messages: Mapping[int, Message] | None
    ) -> Answers:
        nodes = self._manager.invited()
        if messages is None:
            messages = {node: self._address(content, node, "query") for node in nodes}
        messages = {node: messages[node] for node in nodes if node in messages}
        answers = self._exchange(request).carry_out(messages, self._manager.needed)
        answers = self._manager.with_the_unasked(answers)
        self._manager.require_quorum(answers, self.config)
        return answers

    def _check_unchanged(self, before: Answers, now: Answers) -> None:
        for site, description in now.each[0].items():
            if before.each[0].get(site, description) != description:
                raise self._checkpoint.mismatch(f"other data at {site}")

    def _sum_weights(self, query: Train, aggregation_weights: Mapping[str, int]) -> Counts:
        """Only the sites that are there count. If too few are left, the model stays as it was."""
        cohort = self._manager.hold()
        present = {site: n for site, n in aggregation_weights.items() if site in cohort}
        is_alone = len(present) == 1 and present.keys() <= self._manager.requiring
        if is_alone or not any(present.values()):
            log.warning("A round left the model as it was: too few sites' weights were left.")
            return fedavg_term(query.arrays, 1)
        present = self.shielded(present)
        summed = SumWeights(training=query, aggregation_weights=present, arrays=query.arrays)
        return self.total(summed)[0]

    def _exchange(self, request: Request) -> Exchange:
        return Exchange(self._transport, request, self.config, self._sealed, self.sums_securely)

    def _address(self, content: RecordDict, node: int, message_type: str) -> Message:
        return Message(content, node, message_type, group_id=str(self.exchanges))
