"""What an operator is told of all that has left the site."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rulemeld.clients.audit_log import AuditLog, Entry, RunTerms
from rulemeld.clients.wording import sentence
from rulemeld.deployment.promises import describe_budget
from rulemeld.deployment.site import SiteFolder
from rulemeld.logic.accounting import epsilon_of
from rulemeld.protocol.queries import Problem
from rulemeld.runs.summary import format_table

_KEY = (
    "A masked answer can be read only as a total with the other sites'. Noise is the standard\n"
    "deviation of what this site added to each count; in a total, the others' comes on top."
)


@dataclass
class _Run:
    """What left during one run. Answers are counted by their query and how they were sent.

    `spent` is the ledger's rho before the run and after it.
    """

    first: str
    spent: list[float]
    last: str = ""
    terms: RunTerms | None = None
    replies: int = 0
    bytes_out: int = 0
    bytes_in: int = 0
    answers: Counter[tuple[str, str]] = field(default_factory=Counter)
    numbers: Counter[tuple[str, str]] = field(default_factory=Counter)
    names: dict[str, None] = field(default_factory=dict)
    clauses: int = 0
    unanswered: Counter[str] = field(default_factory=Counter)

    def add(self, entry: Entry) -> None:
        self.last, self.terms = entry.time, self.terms or entry.terms
        self.spent[1] = entry.spent or self.spent[1]
        self.replies += 1
        self.bytes_out += entry.bytes_out
        self.bytes_in += entry.bytes_in
        for item in entry.items:
            if item.answer == Problem.__name__:
                private = f" Kept here: {entry.note}" if entry.note else ""
                self.unanswered[f"{str(item.fields['reason']).rstrip('.')}.{private}"] += 1
                continue
            how = "masked" if entry.masks(item) else "in the open"
            how += f", noise ±{item.noise:.1f}" if item.noise else ", exact"
            key = how, item.words or sentence(item.question)
            self.answers[key] += 1
            self.numbers[key] += item.numbers + _count_numbers(item.fields)
            self.names |= dict.fromkeys(_names_in(item.fields))
            self.clauses += _count_clauses(item.fields)

    def lines(self) -> Iterator[str]:
        if terms := self.terms:
            yield f"Outcome: {terms.label or 'the last column'}, by {terms.strategy}"
            bound = f"epsilon {terms.epsilon:g}" if terms.epsilon else "exact counts"
            yield (
                f"Terms: {bound}, {'with' if terms.secure_sums else 'without'} secure sums, "
                f"{'with' if terms.site_evidence and not terms.epsilon else 'without'} "
                "figures by site"
            )
        yield f"{self.replies} message(s) from {self.first} to {self.last}"
        yield f"{self.bytes_out:,} bytes sent, {self.bytes_in:,} received"
        if self.answers:
            rows = [[n, self.numbers[key], *key] for key, n in self.answers.items()]
            yield from format_table(["times", "numbers", "sent", "what"], rows).splitlines()
            yield f"Names of classes and categories: {', '.join(map(repr, self.names)) or 'none'}"
            yield f"Rules and tree leaves: {self.clauses}"
        if terms and terms.epsilon:
            before, after = self.spent
            yield (
                f"Spent: epsilon {epsilon_of(after - before):.2f}, and {epsilon_of(after):.2f} "
                "so far"
            )
        for reason, count in self.unanswered.items():
            yield f"Not answered, {count} time(s): {reason}"


def summarise(site: SiteFolder) -> str:
    """Return a paragraph for each run, and how much of the budgets is used."""
    audit_log, spent = AuditLog(site.folder), 0.0
    runs: dict[tuple[str, object], _Run] = {}
    for entry in audit_log.entries():
        # A server chooses a run's number, and could change the terms under it.
        key = entry.run, entry.terms and entry.terms.model_dump_json()
        runs.setdefault(key, _Run(entry.time, [spent, spent])).add(entry)
        spent = entry.spent or spent
    if not runs:
        return f"Nothing has left {site.name}."
    parts = [
        "\n  ".join(map(_printable, [f"Run {number}", *run.lines()]))
        for (number, _), run in runs.items()
    ]
    budget = site.policy.max_questions
    used = f"{audit_log.queries_answered()} questions answered"
    used += " in all" if budget is None else f", of a budget of {budget}"
    parts += [f"The site has {describe_budget(site)}."] * bool(spent)
    return "\n\n".join([*parts, _KEY, f"{used}. Every query and reply is in {audit_log.path}."])


def _printable(line: str) -> str:
    """A query's words are the server's, and must not steer the operator's terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def _names_in(fields: dict[str, Any]) -> Iterator[str]:
    yield from fields.get("table", {}).get("classes", ())
    for names in fields.get("names", {}).values():
        yield from names


def _count_numbers(value: object) -> int:
    """Row counts and evidence travel in an answer's fields, not in its arrays."""
    if isinstance(value, dict | list):
        return sum(map(_count_numbers, value.values() if isinstance(value, dict) else value))
    return type(value) in (int, float)


def _count_clauses(fields: dict[str, Any]) -> int:
    proposed = sum(len(proposal["formula"]) for proposal in fields.get("proposals", ()))
    return proposed + len(fields.get("rules", [()])[0])
