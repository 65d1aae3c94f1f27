"""What an operator is told: whether the data fits the study and the policy, and what has left."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flwr.app import Context, RecordDict

from rulemeld.clients import limits
from rulemeld.clients.audit_log import AuditLog, Entry
from rulemeld.clients.datasets import open_learner, open_own_data
from rulemeld.clients.limits import Policy
from rulemeld.data.datasets import ClientDataset
from rulemeld.data.image_folders import IMAGE, holds_images, own_range
from rulemeld.data.reading.dates import ORDER_NAMES
from rulemeld.deployment.invitation import Invitation
from rulemeld.deployment.site import SiteFolder
from rulemeld.errors import InputError, suggest
from rulemeld.importing import is_reference
from rulemeld.learners import make_learner
from rulemeld.logic.schema import Schema, describe, names_in
from rulemeld.logic.table import key_for, name_key
from rulemeld.progress import log
from rulemeld.protocol.codec import release
from rulemeld.protocol.queries import Problem, RunConfig
from rulemeld.runs.summary import format_table
from rulemeld.settings.run import Settings
from rulemeld.vision.intensity import format_span
from rulemeld.vision.own_models import OwnModel, is_own

# For each kind of column in a study, what a site's reader may take such a column for.
_FITTING_KINDS = {
    "number": ("number", "binary", "yes/no", "empty"),
    "date": ("date", "empty"),
    "text": ("text", "yes/no", "binary", "empty"),
}
_MOST_LISTED = 12


@dataclass(frozen=True)
class Inspection:
    """What a run would send, and the faults that would stop it or keep the site out of it."""

    data: Path
    outgoing: list[str]
    faults: list[str]

    def require_fit(self) -> None:
        """Raise one InputError that lists the faults, if there are any."""
        if self.faults:
            raise InputError("\n- ".join([f"{self.data} does not fit the study.", *self.faults]))


def inspect(site: SiteFolder) -> Inspection:
    """Open the data exactly as a run would, and warn of what would not stop a run."""
    settings, policy = site.invitation.run_settings, site.policy
    answered = AuditLog(site.folder).queries_answered()
    context = Context(0, 0, dict(site.node_config), RecordDict(), {})
    if is_reference(settings.learner) and not is_reference(site.learner or ""):
        raise InputError(_code_is_missing("learner", settings.learner, site))
    learner = open_learner(context, settings, make_learner)
    try:
        data = open_own_data(context, RunConfig(settings=settings), learner, policy)
    except limits.Refusal as refusal:
        raise InputError(f"{site.policy_file}: {refusal}, which is the study's label.") from None
    except limits.Misfit as misfit:
        raise InputError(f"{site.data}: {misfit}. Rename the column, or add it.") from None
    schema = describe(data.train, data.label)
    named = limits.common_names(data.train.columns[data.label], policy)
    faults = [*_column_faults(schema, site.invitation, policy), *_class_faults(schema, site)]
    faults += _backbone_faults(site)
    if not named:
        faults.append(f"No class has the {policy.min_rows} training rows that min-rows asks for.")
    for caution in _cautions(site, schema, named):
        log.warning("%s", caution)
    if policy.max_questions is not None and answered >= policy.max_questions:
        log.warning("The budget of %d questions is used up.", policy.max_questions)
    return Inspection(site.data, list(_outgoing(data, schema, settings, policy)), faults)


def _column_faults(schema: Schema, study: Invitation, policy: Policy) -> Iterator[str]:
    settings = study.run_settings
    left_out = set(map(name_key, [*settings.drop, schema.label]))
    own = {name_key(name): (name, kind) for name, kind in schema.columns}
    wanted = {name_key(name): name for name in [*settings.columns, *study.columns]}
    strangers = [name for key, (name, _) in own.items() if key not in wanted]
    for key, name in wanted.items():
        if key in left_out:
            continue
        if policy.columns is not None and key not in map(name_key, policy.columns):
            yield f"The study uses {name!r}, which the policy forbids. Ask the lead to drop it."
        elif key not in own:
            hint = f" {suggest(name, strangers)}" if strangers and study.columns else ""
            yield f"The column {name!r} is missing.{hint}"
        elif name in study.columns and own[key][1] not in _FITTING_KINDS[study.columns[name]]:
            yield f"{name!r} is {own[key][1]} here, but {study.columns[name]} in the study."
    if study.columns:
        for name in strangers:
            yield f"The study has no column {name!r}. Rename it, or leave it out by the policy."


def _class_faults(schema: Schema, site: SiteFolder) -> Iterator[str]:
    classes = site.invitation.classes
    key = key_for(classes)
    known = set(map(key, classes))
    strangers = [name for name in schema.classes if classes and key(name) not in known]
    for name in strangers[:_MOST_LISTED]:
        yield f"The label {name!r} is not one of the study's classes. {suggest(name, classes)}"


def _code_is_missing(key: str, name: str, site: SiteFolder) -> str:
    return (
        f"The study's {key} is code, {name}, which a site never imports unasked. Get it from the "
        f'lead, and put {key} = "package.module:name" atop {site.folder / "site.toml"}.'
    )


def _backbone_faults(site: SiteFolder) -> Iterator[str]:
    wanted, file = site.invitation.run_settings.backbone, site.folder / "site.toml"
    if site.backbone is None:
        if is_own(wanted):
            yield _code_is_missing("backbone", str(wanted), site)
    elif not is_own(wanted):
        yield f"The study uses no model of its own. Remove `backbone` from {file}."
    else:
        try:
            _ = OwnModel(site.backbone).backbone
        except InputError as error:
            yield str(error)


def _cautions(site: SiteFolder, schema: Schema, named: tuple[str, ...]) -> Iterator[str]:
    study, policy = site.invitation, site.policy
    settings = study.run_settings
    if study.rulemeld != release():
        yield f"The study uses rulemeld {study.rulemeld}, and this site {release()}."
    if not study.columns and not study.classes:
        yield "The invitation lists no columns or classes, so only the label column was checked."
    if named and (rare := [name for name in schema.classes if name not in named]):
        yield (
            f"Classes with fewer than {policy.min_rows} training rows are not named, and their "
            f"rows count only if another site names them: {_listed(rare)}."
        )
    if policy.require_secure_sums and settings.network.secure_sums is False:
        yield "The policy requires secure sums, which the study has turned off."
    longest = settings.meld.max_rule_length + 1  # it also counts each rule with a condition added
    if settings.strategy == "meld" and (policy.max_rule_length or longest) < longest:
        yield (
            f"The study asks about rules of up to {longest} conditions, and the policy allows "
            f"{policy.max_rule_length}. Ask the lead to lower meld.max-rule-length."
        )


def _outgoing(
    data: ClientDataset, schema: Schema, settings: Settings, policy: Policy
) -> Iterator[str]:
    columns, is_images = data.train.columns, holds_images(data.train)
    yield f"the numbers of training rows ({len(data.train)}) and test rows ({len(data.test)})"
    classes = limits.common_names(columns[data.label], policy)
    yield f"the label {data.label!r} and its classes: {_listed(classes)}"
    yield "the columns' names and kinds: " + ", ".join(f"{n} ({k})" for n, k in schema.columns)
    yield "a signed fingerprint, which shows only whether the data has changed"
    if is_images and (span := own_range([data.train, data.test], settings)):
        yield f"the intensity range that the images' tags give: {format_span(span)}"
    if schema.date_order:
        yield f"that dates are written with the {ORDER_NAMES[schema.date_order]}"
    for name, kind in schema.columns:
        if kind in ("text", "yes/no") and not (is_images and name == IMAGE):
            common = limits.common_names(columns[name], policy)
            kept = len(names_in(columns[name])) - len(common)
            yield f"categories of {name!r}: {_listed(common)}; {kept} rarer one(s) stay here"
    what = "counts of rows and sums over images" if is_images else "counts of rows"
    how = "in the open" if settings.network.secure_sums is False else "in secure sums"
    if settings.network.secure_sums is None and not policy.require_secure_sums:
        how += " unless the study has under three sites or turns them off"
    yield f"{what}, and any weights, {how}"
    if settings.strategy != "meld" or settings.rounds:
        yield f"rules learned here, each true of at least {policy.min_rows} rows"
    if policy.site_evidence:
        yield "how well the study's rules do here, rounded"


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, names[:_MOST_LISTED])) + more or "none"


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
            key = item.question, "in a secure sum" if entry.step else "in the open"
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
