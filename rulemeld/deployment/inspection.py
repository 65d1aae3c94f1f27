"""What an operator is told: whether the data fits the study, and what a run would send."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flwr.app import Context, RecordDict

from rulemeld.clients import limits
from rulemeld.clients.audit_log import AuditLog
from rulemeld.clients.datasets import open_learner, open_own_data, read_own_table
from rulemeld.clients.limits import Policy
from rulemeld.clients.terms import NO_CONSENT
from rulemeld.data.codebook import Breach
from rulemeld.data.datasets import FEW_COPIES, ClientDataset
from rulemeld.data.declared import declared_vocabulary, without_guesses
from rulemeld.data.image_folders import holds_images
from rulemeld.data.plausibility import doubt, missing_codes
from rulemeld.deployment.invitation import Invitation, SampleColumn
from rulemeld.deployment.promises import MOST_LISTED, outgoing
from rulemeld.deployment.site import MAPPING_FILE, SiteFolder
from rulemeld.errors import InputError, listed, suggest
from rulemeld.importing import is_reference
from rulemeld.learners import make_learner
from rulemeld.logic.schema import Schema, describe
from rulemeld.logic.spelling import key_for, name_key
from rulemeld.logic.table import Column
from rulemeld.logic.vocabulary import Feature, FeatureKind
from rulemeld.progress import log, muted
from rulemeld.protocol.codec import release
from rulemeld.protocol.queries import RunConfig
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import ColumnSettings
from rulemeld.vision.own_models import OwnModel, is_own

# For each kind of column in a study, what a site's reader may take such a column for.
_FITTING_KINDS = {
    "number": ("number", "binary", "yes/no", "empty"),
    "date": ("date", "empty"),
    "text": ("text", "yes/no", "binary", "empty"),
}


@dataclass(frozen=True)
class Inspection:
    """What a run would send, and what does not fit.

    `faults` would stop a run, or keep the site out of it. A run survives `doubts`, but loses data.
    `names` are the columns and classes in `outgoing`.
    """

    data: Path
    outgoing: list[str]
    faults: list[str]
    doubts: list[str]
    names: list[str]

    def require_fit(self) -> None:
        """Raise one InputError that lists all that does not fit, if anything does not."""
        if problems := [*self.faults, *self.doubts]:
            way_on = f"Correct the file, or put a mapping in the site's {MAPPING_FILE}."
            listing = "\n- ".join([f"{self.data} does not fit the study.", *problems])
            raise InputError(f"{listing}\n{way_on}")

    def require_usable(self) -> None:
        """The same, but only warn of doubts."""
        if self.faults:
            self.require_fit()
        for problem in self.doubts:
            log.warning("%s", problem)


def inspect(site: SiteFolder) -> Inspection:
    """Open the data exactly as a run would, and warn of what would not stop a run."""
    settings, policy = site.invitation.run_settings, site.policy
    answered = AuditLog(site.folder).queries_answered()
    context = Context(0, 0, dict(site.node_config), RecordDict(), {})
    if is_reference(settings.learner) and not is_reference(site.learner or ""):
        raise InputError(_code_is_missing("learner", settings.learner, site))
    learner = open_learner(context, settings, make_learner)
    breaches: list[Breach] = []
    try:
        # Read as for exact counts: a run with an epsilon passes over faults in silence.
        config = RunConfig(settings=settings.model_copy(update={"epsilon": None}))
        data = open_own_data(context, config, learner, policy, lambda _, own: breaches.extend(own))
    except limits.Refusal as refusal:
        raise InputError(f"{site.policy_file}: {refusal}, which is the study's label.") from None
    except limits.Misfit as misfit:
        raise InputError(f"{site.data}: {misfit}. Rename the column, or add it.") from None
    schema = describe(data.train, data.label)
    named = limits.common_names(data.train.columns[data.label], policy)
    faults, doubts = _column_problems(schema, data.group, site.invitation, policy)
    faults += [*(breach.problem for breach in breaches), *_class_faults(schema, site)]
    faults += _backbone_faults(site)
    faults += _guess_faults(site) if settings.epsilon else ()
    doubts += _odd_values(data, site.invitation, {name_key(own.column) for own in breaches})
    doubts += _repeats(data, settings)
    if not (named or settings.epsilon):
        faults.append(f"No class has the {policy.min_rows} training rows that min-rows asks for.")
    for caution in _cautions(site, schema, named):
        log.warning("%s", caution)
    if policy.max_questions is not None and answered >= policy.max_questions:
        log.warning("The budget of %d questions is used up.", policy.max_questions)
    sent, names = list(outgoing(data, schema, settings, policy)), []
    if not settings.epsilon:
        names = [data.label, *named, *filter(None, [data.group]), *dict(schema.columns)]
        for label, classes in _other_classes(site):
            sent.append(f"for the outcome {label!r}, its classes: {', '.join(map(repr, classes))}")
            names += classes
    return Inspection(site.data, sent, faults, doubts, names)


def _guess_faults(site: SiteFolder) -> Iterator[str]:
    """A run with an epsilon guesses no format, since one row could change the guess."""
    settings = site.invitation.run_settings
    with muted():
        guessed, fixed = (
            read_own_table(dict(site.node_config), own)
            for own in (settings, without_guesses(settings))
        )
    for name in filter(None, map(fixed.find, declared_vocabulary(settings).by_name)):
        own, other = fixed.columns[name], guessed.columns[name]
        if own.kind != "text" and not np.array_equal(own.values, other.values, equal_nan=True):
            yield f"To read {name!r}, put `decimal` or `date-order` under [reading] in site.toml."


def _other_classes(site: SiteFolder) -> Iterator[tuple[str, tuple[str, ...]]]:
    for label in site.invitation.other_labels:
        with muted():
            table = read_own_table(dict(site.node_config), site.invitation.run_settings)
        if found := table.find(label):
            yield label, limits.common_names(table.columns[found], site.policy)


def _column_problems(
    schema: Schema, group: str | None, study: Invitation, policy: Policy
) -> tuple[list[str], list[str]]:
    settings, faults, doubts = study.run_settings, [], []
    left_out = set(
        map(name_key, [*settings.dropped, schema.label, group or "", *study.other_labels])
    )
    own = {name_key(name): (name, kind) for name, kind in schema.columns}
    wanted = {name_key(name): name for name in [*settings.columns, *study.columns]}
    strangers = [name for key, (name, _) in own.items() if key not in {*wanted, *left_out}]
    for key, name in wanted.items():
        if key in left_out:
            continue
        if policy.columns is not None and key not in map(name_key, policy.columns):
            faults.append(
                f"The study uses {name!r}, which the policy forbids. Ask the lead to drop it."
            )
        elif key not in own:
            hint = f" {suggest(name, strangers)}" if strangers else ""
            doubts.append(
                f"The column {name!r} is missing.{hint} All sites may have to do without it."
            )
        elif name in study.columns and own[key][1] not in _FITTING_KINDS[study.columns[name]]:
            faults.append(
                f"{name!r} is {own[key][1]} here, but {study.columns[name]} in the study."
            )
    for name in strangers if study.columns else ():
        faults.append(
            f"The study has no column {name!r}. Rename it, or leave it out by the policy."
        )
    return faults, doubts


def _odd_values(data: ClientDataset, study: Invitation, reported: Collection[str]) -> Iterator[str]:
    """Hold all rows against the lead's sample, as `predict` holds them against a model's."""
    table = data.part("all").without([data.label])
    samples = {name_key(name): own for name, own in study.sample.items()}
    entries = {name_key(name): own for name, own in study.run_settings.columns.items()}
    is_described = samples or any(own.categories or own.max is not None for own in entries.values())
    for name, column in table.columns.items() if not holds_images(data.train) else ():
        entry, sample = entries.get(key := name_key(name), ColumnSettings()), samples.get(key)
        if key in reported or entry.keep or entry.categories or column.missing.all():
            continue
        if problem := _odd_column(name, column, sample):
            # Zeros may stand for what was never measured, and then no mapping mends them.
            is_zero = (
                sample
                and sample.range
                and not _odd_column(name, column.take(column.values != 0), sample)
            )
            if is_zero or not is_described:
                log.warning("%r %s. A run may leave it out.", name, problem)
            else:
                yield f"{name!r} {problem}."


def _odd_column(name: str, column: Column, sample: SampleColumn | None) -> str | None:
    if sample is not None:
        kind: FeatureKind = "category" if column.kind == "text" else "number"
        feature = Feature(name, kind, sample.values, range=sample.range, quartiles=sample.quartiles)
        return doubt(column, feature, "in the study's sample")
    codes = missing_codes(column.values[~column.missing]) if column.kind == "number" else {}
    for code in (code for code in codes if code not in (0, -1)):  # which are often meant
        return f"is {code:g} in {codes[code]:,} row(s), as if for a missing value"
    return None


def _repeats(data: ClientDataset, settings: Settings) -> Iterator[str]:
    rows = len(data.train) + len(data.test)
    if data.copies > FEW_COPIES and not settings.group:
        yield (
            f"Whole rows are repeated: {data.copies * rows:,.0f} of {rows:,} are duplicates. "
            "Export each person once."
        )
    elif data.group and not settings.group and data.people_per_row < 1 - FEW_COPIES:
        yield (
            f"The values of {data.group!r} repeat, as if a person had several rows. Export each "
            f"once, or ask the lead to create the study with --group {data.group!r}."
        )


def _class_faults(schema: Schema, site: SiteFolder) -> Iterator[str]:
    classes = site.invitation.classes
    key = key_for(classes)
    known = set(map(key, classes))
    strangers = [name for name in schema.classes if classes and key(name) not in known]
    for name in strangers[:MOST_LISTED]:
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
    if not (settings.epsilon or policy.allow_exact):
        yield f"This site will refuse the study's runs: {NO_CONSENT}."
    if study.other_labels:
        yield (
            "The study may also run, review and validate rules for "
            f"{listed(study.other_labels, MOST_LISTED)}."
        )
    if study.rulemeld != release():
        yield f"The study uses rulemeld {study.rulemeld}, and this site {release()}."
    if not study.columns and not study.classes and not settings.columns:
        yield "The invitation lists no columns or classes, so only the label column was checked."
    if (
        named
        and not settings.epsilon
        and (rare := [name for name in schema.classes if name not in named])
    ):
        yield (
            f"Classes with fewer than {policy.min_rows} training rows are not named, and their "
            f"rows count only if another site names them: {listed(rare, MOST_LISTED)}."
        )
    if policy.require_secure_sums and settings.network.secure_sums is False:
        yield "The policy requires secure sums, which the study has turned off."
    longest = settings.meld.max_rule_length + 1  # it also counts each rule with a condition added
    if settings.strategy == "meld" and (policy.max_rule_length or longest) < longest:
        yield (
            f"The study asks about rules of up to {longest} conditions, and the policy allows "
            f"{policy.max_rule_length}. Ask the lead to lower meld.max-rule-length."
        )
