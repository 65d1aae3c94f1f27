"""Put a request to the nodes, in the open or as a secure sum, and check what comes back."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import Message, RecordDict
from numpy.typing import NDArray

from rulemeld.errors import InputError, RunError
from rulemeld.logic.metrics import Counts
from rulemeld.progress import log
from rulemeld.protocol import codec, secure_sums
from rulemeld.protocol.federation import Answers
from rulemeld.protocol.queries import Counted, Payload, Problem, Query, RunConfig, SumQuery
from rulemeld.protocol.training import Update
from rulemeld.runtime.flower import payload_size
from rulemeld.server.transport import MAX_ATTEMPTS, Outcome, Transport

Problems = dict[int, Problem]
# The nodes that answered, their totals, their answers by site, and why the others did not.
_Gathered = tuple[list[int], list[Counts], list[dict[str, Payload]], Problems]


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
        """Check replies that are in the open."""
        return self._answers(*self._gather(outcomes))

    def _gather(self, outcomes: Iterable[tuple[int, Outcome]]) -> _Gathered:
        """Counts are added as they come, and not kept."""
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
        return list(own_answers), [total.result() for total in totals], each, problems

    def _sum_securely(self, nodes: list[int], fewest: int) -> Answers:
        """Masks cancel only if every site answers. Otherwise all are asked again, with new ones."""
        keys = self._transport.keys
        problems: Problems = {}
        interruptions: Counter[int] = Counter()
        while len(nodes) >= fewest:
            if keyless := [node for node in nodes if node not in keys]:
                failed = self._fetch_keys(keyless)
            else:
                cohort = self._transport.next_cohort(nodes)
                _, totals, each, failed = self._gather(
                    self._ask(nodes, self._request.queries, cohort)
                )
                if not failed:
                    return self._answers(nodes, self._unmasked(totals), each, problems)
            for node, problem in failed.items():
                keys.pop(node, None)
                interruptions[node] += 1
                if problem.cause != "interrupted" or interruptions[node] >= MAX_ATTEMPTS:
                    problems[node] = problem
            nodes = [node for node in nodes if node not in problems]
        return self._answers(nodes, [], [], problems)

    def _fetch_keys(self, nodes: list[int]) -> Problems:
        """Keys come with `Describe`, so this is only for a site that missed it or has restarted."""
        found = {node: self._objection(node, outcome) for node, outcome in self._ask(nodes, [])}
        keyless = (node for node in nodes if node not in self._transport.keys)
        return {node: found[node] or _failure("it sent no mask key") for node in keyless}

    def _unmasked(self, masked: list[Counts]) -> list[Counts]:
        totals = list(map(secure_sums.unmask, self._request.summed, masked))
        try:
            for query, total in zip(self._request.summed, totals, strict=True):
                query.check(Counted(arrays={"counts": total}), self._config)
        except ValueError as error:
            raise RunError(f"A secure sum went wrong, at an unknown site: {error}.") from None
        return totals

    def _ask(
        self, nodes: list[int], queries: list[Query], cohort: secure_sums.Cohort | None = None
    ) -> Iterator[tuple[int, Outcome]]:
        content = codec.encode_request(self._sealed, queries, secure=True, cohort=cohort)
        return self._send({node: Message(content, node, "query") for node in nodes})

    def _send(self, messages: Mapping[int, Message]) -> Iterator[tuple[int, Outcome]]:
        self._round_trips += 1
        return self._transport.send(messages)

    def _objection(self, node: int, outcome: Outcome) -> Problem | None:
        """Return the problem that stands for a node's whole reply, if there is one."""
        if isinstance(outcome, Problem):
            return outcome
        if outcome.has_error():
            return _failure(f"its client failed: {outcome.error.reason}")
        self._bytes_sent += payload_size(outcome.content)
        if codec.HEADER not in outcome.content:
            return _failure("it is not rulemeld's")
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
        if (key := codec.read_key(content)) is not None:
            self._transport.keys[node] = key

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
        if self._secure and self._request.summed and isinstance(query, SumQuery):
            words, wanted = answer.arrays.get("counts"), query.shape(self._config)
            if words is None or (words.dtype, words.shape) != (secure_sums.word_of(query), wanted):
                raise ValueError("its masked counts have the wrong shape or type")
        else:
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
    return Problem.of("version" if isinstance(reason, codec.VersionError) else "failure", reason)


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
