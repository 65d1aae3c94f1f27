"""The server's side of a conversation with the sites, over any Flower Grid."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from rulemeld.errors import InputError, RunError
from rulemeld.logic.metrics import Counts
from rulemeld.progress import log
from rulemeld.protocol import codec
from rulemeld.protocol.payloads import Brief, Payload, Problem, Question, Tally
from rulemeld.protocol.training import Train, Update
from rulemeld.protocol.weights import Weights, from_fixed, to_fixed
from rulemeld.settings.run import Settings


class Scorer(Protocol):
    """Whatever can count rows: the sites together, or the server's own validation table."""

    def total(self, *tallies: Tally) -> list[Counts]: ...


@dataclass(frozen=True)
class Answers:
    """`totals` are sums over `sites`. `each` holds one {site: answer} per unsummed question."""

    sites: tuple[str, ...]
    totals: list[Counts]
    each: list[dict[str, Any]]


class Federation:
    """Asks questions, checks the replies, and sets aside by name a site whose reply is unusable."""

    def __init__(self, grid: Grid, settings: Settings, expected_sites: int) -> None:
        self.grid = grid
        self.settings = settings
        self.exchanges = 0
        self.site_rows: dict[str, int] = {}
        self.unlabelled = 0
        self._names: dict[int, str] = {}
        self._expected_sites = expected_sites
        self.share(Brief(settings=settings.for_sites()))

    def share(self, brief: Brief) -> None:
        """Send this brief with every question from now on."""
        self.brief = brief
        self._sealed = codec.SealedBrief.of(brief)

    def total(self, *tallies: Tally) -> list[Counts]:
        """Sum the tallies over the sites, in one exchange."""
        return self.exchange(summed=tallies).totals

    def ask(self, question: Question) -> dict[str, Any]:
        """Return each site's own answer, in the order of the sites' names."""
        return self.read(self.deliver(self.compose([question])), question)

    def exchange(self, summed: Sequence[Tally] = (), each: Sequence[Question] = ()) -> Answers:
        """Ask for sums, and for answers by site that a site may decline, in one round trip."""
        questions = [*summed, *each]
        answers = self._decode(self.deliver(self.compose(questions)), questions, len(summed))
        totals = [np.zeros(tally.shape(self.brief), np.int64) for tally in summed]
        for given in answers.values():
            for total, answer in zip(totals, given, strict=False):
                total += answer.arrays["counts"]
        by_question = [
            {site: given[i] for site, given in answers.items() if not isinstance(given[i], Problem)}
            for i in range(len(summed), len(questions))
        ]
        return Answers(tuple(answers), totals, by_question)

    def average(
        self, question: Train, updates: Mapping[str, Update], shares: Mapping[str, int]
    ) -> Weights:
        """Average the weights that the sites trained for `question`, in whole-number shares."""
        total = np.zeros_like(to_fixed(question.arrays))
        for site, share in shares.items():
            if share:
                total += share * to_fixed(updates[site].arrays)
        return from_fixed(total, sum(shares.values()), question.arrays)

    def compose(self, questions: Sequence[Question]) -> list[Message]:
        """Return one message with all the questions for each site."""
        content = codec.encode_request(self._sealed, questions)
        kind = "train" if isinstance(questions[0], Train) else "query"
        return [
            Message(content, node, kind, group_id=str(self.exchanges)) for node in self._nodes()
        ]

    def deliver(self, messages: Iterable[Message]) -> list[Message]:
        """Make one round trip."""
        sent = list(messages)  # a generator crashes a deployed ServerApp
        self.exchanges += 1
        replies = list(self.grid.send_and_receive(sent, timeout=self.settings.network.timeout))
        answered = {reply.metadata.src_node_id for reply in replies}
        for node in (message.metadata.dst_node_id for message in sent):
            if node not in answered:
                log.warning("%s did not answer in time.", self._name(node))
        return replies

    def read(self, replies: Iterable[Message], question: Question) -> dict[str, Any]:
        """Return the usable answers to one question, in the order of the sites' names."""
        return {site: given[0] for site, given in self._decode(replies, [question], 1).items()}

    def _nodes(self) -> list[int]:
        """The connected nodes. Before the first exchange, wait until all are there."""
        deadline = time.monotonic() + self.settings.network.timeout
        while len(nodes := sorted(self.grid.get_node_ids())) < self._expected_sites:
            if self.exchanges:
                break
            if time.monotonic() > deadline:
                raise RunError(f"Only {len(nodes)} of {self._expected_sites} sites connected.")
            time.sleep(0.2)
        return nodes

    def _name(self, node: int) -> str:
        return self._names.get(node, f"node {node}")

    def _decode(
        self, replies: Iterable[Message], questions: Sequence[Question], required: int
    ) -> dict[str, list[Payload]]:
        """A site counts only if it answered the first `required` questions."""
        usable: list[tuple[str, list[Payload]]] = []
        problems: dict[str, Problem] = {}
        for reply in replies:
            try:
                answers = self._open(reply, questions)
                problem = next((a for a in answers[:required] if isinstance(a, Problem)), None)
            except ValueError as error:
                problem = Problem(cause="failure", reason=str(error)[:2000])
            site = self._name(reply.metadata.src_node_id)
            if problem is None:
                usable.append((site, answers))
            else:
                problems[site] = problem
        for site, count in Counter(site for site, _ in usable).items():
            if count > 1:
                raise InputError(f"{count} sites call themselves {site!r}. Give each its own name.")
        self._report(dict(sorted(problems.items())), anyone_answered=bool(usable))
        return dict(sorted(usable, key=lambda entry: entry[0]))

    def _open(self, reply: Message, questions: Sequence[Question]) -> list[Payload]:
        if reply.has_error():
            raise ValueError(f"its client failed: {reply.error.reason}")
        self._names[reply.metadata.src_node_id] = codec.read_field(reply.content, "site", str)
        types = {kind.__name__: kind for kind in (Problem, *(q.answer_type for q in questions))}
        answers = codec.read_payloads(reply.content, types)
        if len(answers) == 1 and isinstance(answers[0], Problem):
            return answers * len(questions)
        if codec.read_field(reply.content, "digest", str) != self._sealed.digest:
            raise ValueError("it answered for another vocabulary")
        if len(answers) != len(questions):
            raise ValueError("it answered other questions")
        for question, answer in zip(questions, answers, strict=True):
            if not isinstance(answer, question.answer_type | Problem):
                raise ValueError("it answered other questions")
            if not isinstance(answer, Problem):
                question.check(answer, self.brief)
        return answers

    def _report(self, problems: Mapping[str, Problem], *, anyone_answered: bool) -> None:
        """Bad input stops a run that is just starting; later, only a lack of any answer does."""
        for site, problem in problems.items():
            if problem.cause == "input" and (self.brief.vocabulary is None or not anyone_answered):
                raise InputError(f"At {site}: {problem.reason}")
        if not anyone_answered:
            first = next((f" {site}: {problem.reason}" for site, problem in problems.items()), "")
            raise RunError(f"No site gave a usable answer.{first}")
        for site, problem in problems.items():
            log.warning("Set aside a reply from %s: %s.", site, problem.reason.rstrip("."))
