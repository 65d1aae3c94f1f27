"""Put a request to the nodes, in the open or as a secure sum, and check what comes back."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from flwr.app import Message, RecordDict
from numpy.typing import NDArray

from rulemeld.errors import InputError, RunError
from rulemeld.logic.metrics import Counts
from rulemeld.progress import log
from rulemeld.protocol import codec
from rulemeld.protocol.federation import Answers
from rulemeld.protocol.queries import Counted, Payload, Problem, Query, RunConfig, SumQuery
from rulemeld.protocol.training import Update
from rulemeld.runtime import secure_sums
from rulemeld.runtime.flower import payload_size
from rulemeld.server.transport import MAX_ATTEMPTS, Outcome, Transport

Problems = dict[int, Problem]


@dataclass(frozen=True)
class Request:
    """What one exchange asks: queries to sum, and queries that each site answers for itself.

    A site counts only if it answers every sum query, and the rest too unless it `may_decline` them.
    """

    summed: Sequence[SumQuery] = ()
    each: Sequence[Query] = ()
    may_decline: bool = False

    @property
    def queries(self) -> list[Query]:
        """All of them, in the order in which they travel."""
        return [*self.summed, *self.each]

    @property
    def required(self) -> int:
        """How many of `queries`, from the first, a site must answer."""
        return len(self.summed) if self.may_decline else len(self.queries)


class _BrokenOff(Exception):
    def __init__(self, problems: Problems) -> None:
        self.problems = problems


class Exchange:
    """One request under one run config."""

    def __init__(
        self,
        transport: Transport,
        request: Request,
        config: RunConfig,
        sealed: codec.SealedConfig,
        secure: bool,
    ) -> None:
        self._transport = transport
        self._request = request
        self._config = config
        self._sealed = sealed
        self._secure = secure
        self._requiring: set[str] = set()
        self._round_trips = 0
        self._bytes_sent = 0

    def carry_out(self, messages: Mapping[int, Message], fewest: int) -> Answers:
        """`fewest` is the number of sites below which a sum is of no use."""
        if self._secure and self._request.summed:
            return self._sum_securely(sorted(messages), fewest)
        return self.read(self._send(messages))

    def read(self, outcomes: Iterable[tuple[int, Outcome]]) -> Answers:
        """Check replies that are in the open. Counts are added as they come, and not kept."""
        totals = [RunningTotal(query.shape(self._config)) for query in self._request.summed]
        problems: Problems = {}
        own_answers: dict[int, list[Payload]] = {}
        for node, outcome in outcomes:
            given = self._open(node, outcome)
            if isinstance(given, Problem):
                problems[node] = given
                continue
            for total, answer in zip(totals, given, strict=False):
                total.add(answer.arrays["counts"])
            own_answers[node] = given[len(totals) :]
        by_site = {site: own_answers[n] for site, n in self._by_name(list(own_answers)).items()}
        each = [
            {site: given[i] for site, given in by_site.items() if not isinstance(given[i], Problem)}
            for i in range(len(self._request.each))
        ]
        return self._answers(list(own_answers), [t.result() for t in totals], each, problems)

    def _sum_securely(self, nodes: list[int], fewest: int) -> Answers:
        problems: Problems = {}
        interruptions: Counter[int] = Counter()
        while len(nodes) >= fewest:
            try:
                totals = self._add(nodes)
            except _BrokenOff as broken:
                interruptions.update(broken.problems.keys())
                for node, problem in broken.problems.items():
                    if problem.cause != "interrupted" or interruptions[node] >= MAX_ATTEMPTS:
                        problems[node] = problem
                nodes = [node for node in nodes if node not in problems]
            else:
                return self._answers(nodes, totals, self._ask_each(nodes), problems)
        return self._answers(nodes, [], [], problems)

    def _add(self, nodes: list[int]) -> list[Counts]:
        queries = self._request.summed
        content = codec.encode_request(self._sealed, queries, secure=True)
        shapes = [query.shape(self._config) for query in queries]
        try:
            flat = secure_sums.add_securely(nodes, content, self._take_step)
            parts = np.split(flat, np.cumsum([prod(shape) for shape in shapes])[:-1])
            totals = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
            for query, total in zip(queries, totals, strict=True):
                query.check(Counted(arrays={"counts": total}), self._config)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise RunError(f"A secure sum went wrong, at an unknown site: {error}.") from None
        return totals

    def _take_step(self, messages: list[Message]) -> list[Message]:
        """Only the first step can be repeated for one node: the others build on its keys."""
        by_node = {message.metadata.dst_node_id: message for message in messages}
        outcomes = dict(self._send(by_node, may_repeat=secure_sums.is_first_step(messages[0])))
        found = {node: self._objection(node, outcome) for node, outcome in outcomes.items()}
        if problems := {node: problem for node, problem in found.items() if problem}:
            raise _BrokenOff(problems)
        return [outcome for outcome in outcomes.values() if isinstance(outcome, Message)]

    def _ask_each(self, nodes: list[int]) -> list[dict[str, Payload]]:
        if not self._request.each:
            return []
        request = replace(self._request, summed=())
        content = codec.encode_request(self._sealed, request.each, secure=True)
        outcomes = self._send({node: Message(content, node, "query") for node in nodes})
        part = Exchange(self._transport, request, self._config, self._sealed, secure=True)
        answers = part.read(outcomes)
        self._bytes_sent += answers.bytes_sent
        return answers.each

    def _send(
        self, messages: Mapping[int, Message], may_repeat: bool = True
    ) -> Iterator[tuple[int, Outcome]]:
        self._round_trips += 1
        return self._transport.send(messages, may_repeat)

    def _objection(self, node: int, outcome: Outcome) -> Problem | None:
        """Return the problem that stands for a node's whole reply, if there is one."""
        if isinstance(outcome, Problem):
            return outcome
        if outcome.has_error():
            return _failure(f"its client failed: {outcome.error.reason}")
        self._bytes_sent += payload_size(outcome.content)
        if codec.HEADER not in outcome.content:
            return None if secure_sums.stage_of(outcome) else _failure("it is not rulemeld's")
        try:
            self._note_sender(node, outcome.content)
            if codec.read_field(outcome.content, "kinds", list) != [Problem.__name__]:
                return None
            (problem,) = codec.read_payloads(outcome.content, {Problem.__name__: Problem})
        except ValueError as error:
            return _failure(error)
        return problem if isinstance(problem, Problem) else None

    def _note_sender(self, node: int, content: RecordDict) -> None:
        name = self._transport.name(node, codec.read_field(content, "site", str))
        codec.check_version(content)
        if (release := codec.read_field(content, "release", str)) != codec.release():
            log.warning("%s runs rulemeld %.40s, the server %s.", name, release, codec.release())
        if codec.read_field(content, "requires-secure-sums", bool):
            self._requiring.add(name)

    def _open(self, node: int, outcome: Outcome) -> list[Payload] | Problem:
        problem = self._objection(node, outcome)
        if isinstance(outcome, Problem):
            return outcome
        if problem:
            is_declined = problem.cause == "policy" and not self._request.required
            return [problem] * len(self._request.queries) if is_declined else problem
        try:
            answers = self.checked(outcome.content)
        except ValueError as error:
            return _failure(error)
        required = answers[: self._request.required]
        return next((answer for answer in required if isinstance(answer, Problem)), answers)

    def checked(self, content: RecordDict) -> list[Payload]:
        """Return a reply's answers, or raise ValueError with what is wrong with them."""
        queries = self._request.queries
        kinds: list[type[Payload]] = [Problem, *(query.answer_type for query in queries)]
        answers = codec.read_payloads(content, {kind.__name__: kind for kind in kinds})
        if codec.read_field(content, "digest", str) != self._sealed.digest:
            raise ValueError("it answered for another vocabulary")
        if len(answers) != len(queries):
            raise ValueError("it answered other queries")
        for query, answer in zip(queries, answers, strict=True):
            if not isinstance(answer, Problem):
                self._check(query, answer)
        return answers

    def _check(self, query: Query, answer: Payload) -> None:
        if not isinstance(answer, query.answer_type):
            raise ValueError("it answered other queries")
        if self._secure and isinstance(answer, Update):  # its weights stayed behind
            answer = answer.model_copy(update={"arrays": query.arrays})
        query.check(answer, self._config)

    def _by_name(self, nodes: list[int]) -> dict[str, int]:
        names = [self._transport.names[node] for node in nodes]
        for site, count in Counter(names).items():
            if count > 1:
                raise InputError(f"{count} sites call themselves {site!r}. Give each its own name.")
        return dict(sorted(zip(names, nodes, strict=True)))

    def _answers(
        self, nodes: list[int], totals: list[Counts], each: list[dict], problems: Problems
    ) -> Answers:
        sites = tuple(self._by_name(nodes))
        named = {self._transport.names[node]: problem for node, problem in problems.items()}
        missing = {site: named[site] for site in sorted(named) if site not in sites}
        requiring = tuple(sorted(self._requiring))
        return Answers(sites, totals, each, missing, requiring, self._round_trips, self._bytes_sent)


def _failure(reason: object) -> Problem:
    cause = "version" if isinstance(reason, codec.VersionError) else "failure"
    return Problem(cause=cause, reason=str(reason)[:2000])


_BYTES_THAT_FIT = 257  # so many uint8 counts cannot overflow a uint16


class RunningTotal:
    """One query's sum so far. Small sites' bytes are first added in 16 bits, which is faster."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._total = np.zeros(shape, np.int64)
        self._recent = np.zeros(shape, np.uint16)
        self._recent_answers = 0

    def add(self, counts: NDArray[Any]) -> None:
        """Add one site's counts."""
        if counts.dtype != np.uint8:
            self._total += counts
            return
        if self._recent_answers == _BYTES_THAT_FIT:
            self.result()
        self._recent += counts
        self._recent_answers += 1

    def result(self) -> Counts:
        """Return the sum so far."""
        if self._recent_answers:
            self._total += self._recent
            self._recent[...], self._recent_answers = 0, 0
        return self._total
