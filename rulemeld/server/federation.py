"""The server's side of a conversation with the sites, over any Flower Grid."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from rulemeld.logic.fixed_point import Weights, from_fixed, to_fixed
from rulemeld.logic.metrics import Counts
from rulemeld.progress import log
from rulemeld.protocol import codec
from rulemeld.protocol.columns import Describe
from rulemeld.protocol.federation import Answers, Request
from rulemeld.protocol.queries import Counted, Query, RunConfig, SumQuery
from rulemeld.protocol.training import SumWeights, Train, Update
from rulemeld.server.checkpoint import Checkpoint
from rulemeld.server.client_manager import ClientManager, SiteLeft
from rulemeld.server.exchange import Exchange
from rulemeld.server.replies import CheckedReply
from rulemeld.server.transport import Transport
from rulemeld.settings.run import NetworkSettings, Settings

Result = TypeVar("Result")

_NO_NODE = 0  # a sum has none, and nor has a site that is known only from the checkpoint


class Scorer(Protocol):
    """Whatever can count rows: the sites together, or the server's own validation table."""

    def total(self, *queries: SumQuery) -> list[Counts]: ...


class Federation:
    """Asks questions, checks the replies, and sets aside by name a site whose reply is unusable.

    Every finished exchange goes into the checkpoint, from which a resumed run takes it again.
    """

    def __init__(self, grid: Grid, settings: Settings, expected_sites: int) -> None:
        self.grid = grid
        self.settings = settings
        self.exchanges = 0
        self.site_rows: dict[str, int] = {}
        self.unlabelled = 0
        self._transport = Transport(grid, settings.network)
        self._manager = ClientManager(self._transport, settings.network, expected_sites)
        self._checkpoint = Checkpoint(settings)
        self._insisting: set[str] = set()
        # Sites need not know how long the server waits, and a resumed run may change that.
        travelling = settings.for_sites().model_copy(update={"network": NetworkSettings()})
        self.share(RunConfig(settings=travelling))

    def share(self, config: RunConfig) -> None:
        """Send this brief with every question from now on."""
        self.config = config
        self._sealed = codec.SealedConfig.of(config)

    def total(self, *queries: SumQuery) -> list[Counts]:
        """Sum the tallies over the sites, in one exchange."""
        return self.exchange(summed=queries).totals

    def ask(self, query: Query) -> dict[str, Any]:
        """Return each site's own answer, in the order of the sites' names."""
        return self._settle(Request(each=[query])).each[0]

    def exchange(self, summed: Sequence[SumQuery] = (), each: Sequence[Query] = ()) -> Answers:
        """Ask for sums, and for answers by site that a site may decline, in one exchange."""
        return self._settle(Request(summed, each, may_decline=True))

    def with_fixed_cohort(self, work: Callable[[], Result]) -> Result:
        """Do work whose exchanges are compared with each other, over one set of sites.

        If a site drops out, the work starts again without it, so it must be safe to repeat.
        A site that is back joins in when the next such work starts.
        """
        if self._manager.is_bound:
            return work()
        config = self.config
        with self._manager.bound():
            while True:
                try:
                    return work()
                except SiteLeft:
                    log.info("Starting this step again, so that it compares like with like.")
                    self.share(config)

    def average(
        self, query: Train, updates: Mapping[str, Update], shares: Mapping[str, int]
    ) -> Weights:
        """Average the weights that the sites trained for `query`, in whole-number shares."""
        if self._manager.sums_securely:
            return self.with_fixed_cohort(lambda: self._average_securely(query, shares))
        total = np.zeros_like(to_fixed(query.arrays))
        for site, share in shares.items():
            if share:
                total += share * to_fixed(updates[site].arrays)
        return from_fixed(total, sum(shares.values()), query.arrays)

    def compose(self, query: Query) -> list[Message]:
        """Return the question as one message for each site, for `deliver` or a Grid to send."""
        request = Request.of(query)
        self._manager.invited()
        content = self._encode(request)
        return [self._address(content, node, request) for node in self._transport.names]

    def deliver(self, messages: Iterable[Message], query: Query) -> list[Message]:
        """Send the messages, and return a checked reply from each site, or one with their sum."""
        request = Request.of(query)
        answers = self._settle(request, {m.metadata.dst_node_id: m for m in messages})
        by_site = (
            {"all sites": Counted.of(answers.totals[0])} if answers.totals else answers.each[0]
        )
        nodes = {site: node for node, site in self._transport.names.items()}
        return [
            CheckedReply.of(
                site, answer, self._address(RecordDict(), nodes.get(site, _NO_NODE), request)
            )
            for site, answer in by_site.items()
        ]

    def read(self, replies: Sequence[Message], query: Query) -> dict[str, Any]:
        """Return the usable answers by site. Replies straight from a Grid are checked here."""
        checked = {r.site: r.answer for r in replies if isinstance(r, CheckedReply)}
        if replies and len(checked) == len(replies):
            return dict(sorted(checked.items()))
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        outcomes = [(node, by_node[node]) for node in self._transport.names if node in by_node]
        answers = self._exchange(Request(each=[query])).read(outcomes)
        self._manager.require_quorum(answers, self.config)
        self._manager.note(answers)
        self.exchanges += 1
        return answers.each[0]

    def _settle(self, request: Request, messages: Mapping[int, Message] | None = None) -> Answers:
        content = self._encode(request)
        fingerprint = codec.fingerprint(content)
        answers = self._checkpoint.replay(fingerprint, request)
        if answers is None:
            answers = self._carry_out(request, content, messages)
            self._checkpoint.record(fingerprint, answers)
        elif self._checkpoint.position == 1 and isinstance(request.queries[0], Describe):
            self._check_unchanged(answers, self._carry_out(request, content, messages))
        self.exchanges += answers.round_trips
        self._insisting.update(answers.insisting)
        self._manager.note(answers)
        self._welcome_newcomers(answers, request)
        return answers

    def _carry_out(
        self, request: Request, content: RecordDict, messages: Mapping[int, Message] | None
    ) -> Answers:
        nodes = self._manager.invited()
        if messages is None:
            messages = {node: self._address(content, node, request) for node in nodes}
        messages = {node: messages[node] for node in nodes if node in messages}
        answers = self._exchange(request).carry_out(messages, self._manager.needed)
        answers = self._manager.with_the_unasked(answers)
        self._manager.require_quorum(answers, self.config)
        return answers

    def _check_unchanged(self, before: Answers, now: Answers) -> None:
        for site, description in now.each[0].items():
            if before.each[0].get(site, description) != description:
                raise self._checkpoint.mismatch(f"other data at {site}")

    def _welcome_newcomers(self, answers: Answers, request: Request) -> None:
        """Learn the size of a site that was away while the vocabulary was agreed."""
        is_agreed = self.config.vocabulary is not None and self.site_rows
        is_welcoming = any(isinstance(query, Describe) for query in request.each)
        if is_agreed and not is_welcoming and not self.site_rows.keys() >= set(answers.sites):
            for site, description in self._settle(Request(each=[Describe()])).each[0].items():
                if site not in self.site_rows:
                    self.site_rows[site] = description.table.rows
                    self.unlabelled += description.unlabelled

    def _average_securely(self, query: Train, shares: Mapping[str, int]) -> Weights:
        """The shares are those of the sites that are there, and no sum is taken of fewer."""
        shares = {site: shares.get(site, 0) for site in self._manager.hold()}
        if not any(shares.values()):  # everyone with a share has just left
            return dict(query.arrays)
        credited = [site for site, share in shares.items() if share]
        if len(credited) == 1 and credited[0] in self._insisting:
            log.warning(
                "%s alone earned weight in a round, and its policy lets no sum show its own "
                "weights. In that round each site's share was raised by one.",
                credited[0],
            )
            shares = {site: share + 1 for site, share in shares.items()}
        (total,) = self.total(SumWeights.of(query, dict(shares)))
        return from_fixed(total, sum(shares.values()), query.arrays)

    def _exchange(self, request: Request) -> Exchange:
        secure = self._manager.sums_securely
        return Exchange(self._transport, request, self.config, self._sealed, secure)

    def _encode(self, request: Request) -> RecordDict:
        return codec.encode_request(self._sealed, request.queries, self._manager.sums_securely)

    def _address(self, content: RecordDict, node: int, request: Request) -> Message:
        kind = "train" if any(isinstance(q, Train) for q in request.each) else "query"
        return Message(content, node, kind, group_id=str(self.exchanges))
