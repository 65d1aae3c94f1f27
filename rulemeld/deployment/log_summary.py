"""What an operator is told of all that has left the site."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rulemeld.clients.audit_log import AuditLog, Entry
from rulemeld.deployment.site import SiteFolder
from rulemeld.protocol.queries import Problem
from rulemeld.runs.summary import format_table


@dataclass
class _Run:
    """What left during one run. Answers are counted by their query and how they were sent."""

    first: str
    last: str = ""
    replies: int = 0
    bytes_out: int = 0
    bytes_in: int = 0
    answers: Counter[tuple[str, str]] = field(default_factory=Counter)
    numbers: Counter[tuple[str, str]] = field(default_factory=Counter)
    names: dict[str, None] = field(default_factory=dict)
    clauses: int = 0
    unanswered: Counter[str] = field(default_factory=Counter)

    def add(self, entry: Entry) -> None:
        self.last = entry.time
        self.replies += 1
        self.bytes_out += entry.bytes_out
        self.bytes_in += entry.bytes_in
        for item in entry.items:
            if item.answer == Problem.__name__:
                private = f" Kept here: {entry.note}" if entry.note else ""
                self.unanswered[f"{str(item.fields['reason']).rstrip('.')}.{private}"] += 1
                continue
            key = item.question, "in a secure sum" if entry.masks(item) else "in the open"
            self.answers[key] += 1
            self.numbers[key] += item.numbers + _count_numbers(item.fields)
            self.names |= dict.fromkeys(_names_in(item.fields))
            self.clauses += _count_clauses(item.fields)

    def lines(self) -> Iterator[str]:
        yield f"{self.replies} message(s) from {self.first} to {self.last}"
        yield f"{self.bytes_out:,} bytes sent, {self.bytes_in:,} received"
        if self.answers:
            rows = [[*key, n, self.numbers[key]] for key, n in self.answers.items()]
            yield from format_table(["question", "sent", "answers", "numbers"], rows).splitlines()
            yield f"Names of classes and categories: {', '.join(map(repr, self.names)) or 'none'}"
            yield f"Rules and tree leaves: {self.clauses}"
        for reason, count in self.unanswered.items():
            yield f"Not answered, {count} time(s): {reason}"


def summarise(site: SiteFolder) -> str:
    """Return a paragraph for each run, and how much of the budget is used."""
    audit_log = AuditLog(site.folder)
    runs: dict[str, _Run] = {}
    for entry in audit_log.entries():
        runs.setdefault(entry.run, _Run(entry.time)).add(entry)
    if not runs:
        return f"Nothing has left {site.name}."
    parts = ["\n  ".join([f"Run {number}", *run.lines()]) for number, run in runs.items()]
    budget = site.policy.max_questions
    used = f"{audit_log.queries_answered()} questions answered"
    used += " in all" if budget is None else f", of a budget of {budget}"
    return "\n\n".join([*parts, f"{used}. Every reply is in {audit_log.path}."])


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
