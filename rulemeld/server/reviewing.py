"""Score an expert's edits at the sites, on any Grid, and make the run's next version."""

import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from rulemeld.data.edits_file import read_edits
from rulemeld.errors import InputError
from rulemeld.learners.base import BaseLearner
from rulemeld.learners.own import stand_in
from rulemeld.locking import locked, numbered
from rulemeld.logic.constraints import (
    Constraints,
    apply_edits,
    check_targets,
    constrain,
    format_constraints,
    read_constraints,
)
from rulemeld.logic.edits import Edits
from rulemeld.logic.grammar import format_clause, format_rules, quote
from rulemeld.logic.rules import RuleList, normal
from rulemeld.logic.scorecard import Form, Scorecard
from rulemeld.progress import collect_warnings, log
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.scoring import TryRules
from rulemeld.runs import folder
from rulemeld.runs.folder import save_run
from rulemeld.runs.record import Curve, CurvePoint, Review, RunRecord, Score
from rulemeld.runs.report.sections import private_warnings
from rulemeld.server import bounded
from rulemeld.server.breakdown import agree_on_subgroups
from rulemeld.server.evaluation import evaluate, site_metrics
from rulemeld.server.federation import GridFederation
from rulemeld.settings.loading import given_in
from rulemeld.settings.run import Settings
from rulemeld.strategies.base import Learned
from rulemeld.strategies.expert import dropped_columns
from rulemeld.strategies.meld.objective import Objective
from rulemeld.strategies.scorecard.editing import EditedCard

_CLEARLY_MORE = 2


@dataclass(frozen=True)
class Draft:
    """A run's rules after edits, not yet scored. A card's `open` points wait for the sites.

    It `is_mixed` if today's test rows may be ones that the rules were learned from.
    """

    parent: RunRecord
    edits: Edits
    rules: Form
    constraints: Constraints
    open: EditedCard | None = None
    is_mixed: bool = False

    @classmethod
    def of(cls, parent: RunRecord, file: Edits) -> "Draft":
        """Whatever is wrong with the edits is found here, before any site is asked."""
        if not file.lines:
            raise InputError(f"{file.source} holds no edits. Write one, such as `ban rule 2`.")
        before, vocabulary = parent.model.form, parent.model.vocabulary
        earlier = read_constraints(parent.history.edits, vocabulary)
        unused = {name: name for name in parent.history.unused_columns}
        event = before.event if isinstance(before, Scorecard) else None
        hidden = unused | dropped_columns(parent.settings)
        edits = file.resolve(vocabulary, before.rules, hidden, event)
        check_targets(file, edits, before.rules, vocabulary)
        if isinstance(before, RuleList):
            return cls(parent, file, apply_edits(before, edits), constrain(edits, earlier))
        written = (line for review in parent.history.reviews for line in review.edits)
        had_cutoff = any(line.lstrip().lower().startswith("score") for line in written)
        edited = EditedCard.of(before, file, edits, had_cutoff)
        return cls(parent, file, edited.card, constrain(edits, earlier), edited)

    @property
    def settings(self) -> Settings:
        """Those of the run. They name the edits, so that a learner knows of an expert's hand."""
        return self.parent.settings.model_copy(update={"edits": self.edits.source, "out": None})


def review(
    grid: Grid, draft: Draft, learner: BaseLearner, sites: int, *, simulated: bool = False
) -> RunRecord:
    """Score the old rules and the new on the same rows. `sites` is how many to wait for.

    Sites that have joined since the run are left out: they validate, and do not review.
    """
    parent, before = draft.parent, draft.parent.model.form
    if parent.settings.epsilon:
        return _review_noisily(grid, draft, simulated)
    with collect_warnings() as warnings:
        only = None if simulated else parent.history.site_rows
        federation = GridFederation(grid, draft.settings, sites, simulated=simulated, only=only)
        federation = _connect(federation, draft)
        if _has_other_test_rows(parent, federation.site_rows):
            draft = replace(draft, is_mixed=True)
        if draft.open:
            objective = Objective.of(draft.settings, federation.config.agreed)
            trusted = federation.without(parent.history.set_aside)
            draft = replace(draft, rules=draft.open.settled(trusted, objective))
        learned = Learned(
            draft.rules,
            parent.weights,
            class_formulas=parent.model.class_formulas,
            curve=dict.fromkeys([before, draft.rules]),
            set_aside=parent.history.set_aside,
        )
        known = federation.config.agreed.features if learner.reads_tables else ()
        subgroups = agree_on_subgroups(federation, known)
        scored = evaluate(
            federation, draft.settings, learner, learned, draft.constraints, subgroups
        )
        points = scored.curve.points[0], scored.curve.points[-1]
        scores = _scores(federation, (before, draft.rules), points)
        with collect_warnings() as advice:
            _advise(draft, scored)
    return _next_version(draft, scored, _entry(draft, scored, scores, advice), warnings)


def _review_noisily(grid: Grid, draft: Draft, simulated: bool) -> RunRecord:
    """It costs the sites as much as a run."""
    parent, vocabulary = draft.parent, draft.parent.model.vocabulary
    lists, names = (parent.model.form, draft.rules), list(parent.history.site_rows)
    account = "\n".join(line for rules in lists for line in format_rules(rules, vocabulary))
    sites = bounded.NoisySites(
        grid, draft.settings, vocabulary, names, account, simulated=simulated
    )
    with collect_warnings() as warnings:
        counts = sites.count_matches(lists, bounded.parts_of(parent.settings, 1))
        scored = sites.score(lists, counts, vocabulary, draft.constraints)
        scores = [
            Score.of(point.literals, point.test if scored.metrics.test.rows else point.train, {})
            for point in scored.curve.points
        ]
    return _next_version(draft, scored, _entry(draft, scored, scores, []), warnings)


def serve_review(grid: Grid, run_config: Mapping[str, Any]) -> None:
    """In the ServerApp: review the run that the key `review` names, at real sites."""
    given = given_in(run_config)
    if "edits" not in given or "out" not in given:
        raise InputError("A review needs `edits` and `out` in the run config, beside `review`.")
    run, out = Path(given["review"]), Path(given["out"])
    parent = folder.load_run(run)
    if parent.history.checksums:
        raise InputError(f"{run} was simulated. Review it with `rulemeld review`.")
    if "max-literals" in given:
        parent = parent.at_size(int(given["max-literals"]))
    draft = Draft.of(parent, read_edits(given["edits"]))
    sites = min(int(given.get("sites", parent.metrics.sites)), parent.metrics.sites)
    with locked(out, folder.HANDOVER_SECONDS):
        check_destination(run, out, overwrite=bool(given.get("overwrite")))
        record = review(grid, draft, stand_in(draft.settings), sites)
        save_run(record, out, report=bool(given.get("report", True)))


def check_destination(run: Path, out: Path, *, overwrite: bool) -> None:
    """Refuse a folder for the new version that is the run's own, or is taken."""
    if out.resolve() == run.resolve():
        raise InputError(f"A review leaves {run} as it is. Give the new version another --out.")
    folder.check_free(out, overwrite=overwrite)


def next_folder(run: Path, parent: RunRecord) -> AbstractContextManager[Path]:
    """`heart` is followed by `heart-v2`, and that by `heart-v3`."""
    run = run.resolve() if run.name in ("", "..") else run
    version = parent.history.version
    name = run.name.removesuffix(f"-v{version}") if version > 1 else run.name
    return numbered(run.parent / f"{name}-v{version + 1}")


def _connect(federation: GridFederation, draft: Draft) -> GridFederation:
    parent, settings, model = draft.parent, draft.settings, draft.parent.model
    joined = federation.describe().keys() - parent.history.site_rows.keys()
    if joined and len(joined) < len(federation.site_rows):  # else the files have new names
        log.info(
            "%s took no part in the run. `rulemeld validate` scores rules there.",
            ", ".join(sorted(joined)),
        )
        federation = federation.leaving_out(joined)
    for site in sorted(parent.history.site_rows.keys() - federation.site_rows.keys()):
        log.warning("%s took part in the run, but not in this review.", site)
    learned = {"vocabulary": model.vocabulary, "details": model.details, "arrays": parent.arrays}
    return federation.changing(settings=settings.for_sites(), **learned)


def _has_other_test_rows(parent: RunRecord, site_rows: Mapping[str, int]) -> bool:
    """Say why, if the run's own test rows cannot be found again."""
    if parent.history.split != "content":
        is_split = bool(parent.settings.test_fraction) and parent.settings.test_data is None
        if is_split:
            log.warning(
                "This run chose its test rows by their position in the files, and they cannot be "
                "found again. The review's figures include rows that the rules were learned from."
            )
        return is_split
    changed = {s: n for s, n in parent.history.site_rows.items() if site_rows.get(s, n) != n}
    for site, rows in changed.items():
        log.warning(
            "The data at %s has changed since the run, from %d training rows to %d. "
            "Some of its test rows may now be rows that the rules were learned from.",
            *(site, rows, site_rows[site]),
        )
    return bool(changed)


def _scores(
    federation: Federation, lists: tuple[Form, ...], points: Sequence[CurvePoint]
) -> list[Score]:
    """Without test rows, one more exchange gives each site's metrics on its training rows."""
    if points[0].test.rows:
        return [Score.of(point.literals, point.test, point.site_tests) for point in points]
    (answers,) = federation.exchange(each=[TryRules(lists=lists)]).each
    least = federation.config.settings.min_count
    return [
        Score.of(
            point.literals,
            point.train,
            site_metrics({s: a.results[index] for s, a in answers.items()}, point.train, least),
        )
        for index, point in enumerate(points)
    ]


def _advise(draft: Draft, scored: RunRecord) -> None:
    model, least = scored.model, scored.settings.min_count
    if model.otherwise is None:
        return
    old = set(map(normal, draft.parent.model.form.rules))
    for rule, stored in zip(draft.rules.rules, model.rules, strict=True):
        if normal(rule) not in old and stored.evidence.precision is None:
            log.warning(
                "The new rule `%s` decides fewer than %d training rows: it seldom applies, or "
                "the rules above it take its rows. Pin it to try it first.",
                *(format_clause(rule.clause, model.vocabulary), least),
            )
    fractions = dict(zip(model.classes, model.class_probabilities()[-1], strict=True))
    given, commonest = model.otherwise.then, max(fractions, key=fractions.__getitem__)
    if model.otherwise.evidence.rivals and fractions[commonest] > _CLEARLY_MORE * fractions[given]:
        log.warning(
            "Far more of the rows that no rule decides are %r than %r. "
            "The edit `otherwise %s` would give them that answer.",
            *(commonest, given, quote(commonest)),
        )
    known = [name for name in draft.constraints.banned_columns if name in model.vocabulary.by_name]
    if known and any(array.size for array in draft.parent.weights.values()):
        log.warning(
            "The net was trained before %s was banned, and still reads it. "
            "A new run with --edits hides it from the net.",
            ", ".join(map(repr, known)),
        )


def _entry(draft: Draft, scored: RunRecord, scores: list[Score], advice: list[str]) -> Review:
    parent, vocabulary = draft.parent, draft.parent.model.vocabulary
    before, after = (format_rules(r, vocabulary) for r in (parent.model.form, draft.rules))
    return Review(
        date=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        edits=tuple(line.written for line in draft.edits.lines),
        rules_before=tuple(before),
        rules_after=tuple(after),
        part=("mixed" if draft.is_mixed else "test") if scored.metrics.test.rows else "training",
        before=scores[0],
        after=scores[1],
        advice=tuple(advice),
    )


def _next_version(draft: Draft, scored: RunRecord, entry: Review, warnings: list[str]) -> RunRecord:
    parent, vocabulary = draft.parent, draft.parent.model.vocabulary
    stale = {text for review in parent.history.reviews for text in review.advice}
    earlier = [w for w in parent.history.warnings if w not in stale and not _is_outdated(w, entry)]
    history = parent.history.model_copy(
        update={
            "edits": format_constraints(draft.constraints, vocabulary),
            "reviews": (*parent.history.reviews, entry),
        }
    )
    course = {
        "exchanges": parent.metrics.exchanges + scored.metrics.exchanges,
        "learner": scored.metrics.learner or parent.metrics.learner,
        "sites": parent.metrics.sites,
        "server_rows": parent.metrics.server_rows,
    }
    record = replace(
        scored,
        settings=parent.settings.for_keeping(),
        model=scored.model.model_copy(
            update=parent.model.model_dump(include={"frame_columns", "label_type"})
        ),
        metrics=scored.metrics.model_copy(update=course),
        history=history,
        curve=Curve(),  # the rules of other sizes know nothing of the edits
    )
    marked = record.with_history(private_warnings=private_warnings(parent))
    return marked.with_warnings(list(dict.fromkeys([*earlier, *warnings])))


def _is_outdated(warning: str, review: Review) -> bool:
    """Whether a warning quotes conditions that the edits have removed."""
    before, after = review.rules_before, review.rules_after
    return any(
        any(quoted in line for line in before) and not any(quoted in line for line in after)
        for quoted in re.findall("`(.+?)`", warning)
    )
