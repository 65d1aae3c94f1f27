"""A finished run at work where the data is: predict new rows, and score labelled ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.codebook import WAY_ON, apply_codebook, entry_for, find_breaches, refuse
from rulemeld.data.conform import class_positions, conform, warn_of_new_categories
from rulemeld.data.datasets import ClientDataset, arrange, label_rows
from rulemeld.data.image_folders import holds_images, image_paths, own_range
from rulemeld.data.plausibility import doubt
from rulemeld.data.sources import Source, load_table, refusal
from rulemeld.data.subgroups import feature_of, subgroups_of
from rulemeld.errors import InputError
from rulemeld.learners import LearnerFactory, make_learner
from rulemeld.learners.base import BaseLearner, Predictions, Site
from rulemeld.learners.own import stand_in
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.grammar import format_rules
from rulemeld.logic.rows import Rows
from rulemeld.logic.scorecard import lines_of
from rulemeld.logic.spelling import name_key
from rulemeld.logic.table import Table
from rulemeld.logic.vocabulary import Feature
from rulemeld.protocol.figures import Metrics
from rulemeld.protocol.queries import RunConfig
from rulemeld.runs import exports, folder, views
from rulemeld.runs.forms import writer_of
from rulemeld.runs.measurement import Measurement, SubgroupMeasurement
from rulemeld.runs.model import RuleModel
from rulemeld.runs.record import RunRecord
from rulemeld.runs.summary import summarise
from rulemeld.settings.loading import load_mapping, override
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import ColumnSettings, ReadingSettings
from rulemeld.vision.own_models import BackboneSource, OwnModel, give, is_own, not_given, own_model

_NO_CHECK = "--no-check (in Python, check=False) goes on regardless."


@dataclass(frozen=True)
class OpenedRun:
    """A run's rules, with the rest of the run (`whole`) unless only `model.json` is at hand.

    `own_model` is the user's own backbone, if the run has one and it was given.
    """

    model: RuleModel
    whole: RunRecord | None = None
    own_learner: LearnerFactory = make_learner
    own_model: OwnModel | None = None

    @classmethod
    def open(
        cls,
        run: str | Path,
        max_literals: int | None = None,
        backbone: BackboneSource | None = None,
    ) -> "OpenedRun":
        """Open a run folder or a `model.json`, if need be at another size of its curve.

        `backbone` gives an image run its model again, or says where its weights are now.
        """
        path = Path(run)
        whole = folder.load_run(path) if (path / "metrics.json").exists() else None
        opened = cls(whole.model if whole else folder.load_model(path), whole)
        opened = opened if backbone is None else opened._with_backbone(backbone)
        return opened if max_literals is None else opened.at_size(max_literals)

    def _with_backbone(self, source: BackboneSource) -> "OpenedRun":
        if "backbone" not in self.model.details:
            raise InputError("This run has no backbone. Leave out --backbone.")
        named = {"backbone": give(source)}
        model = self.model.model_copy(update={"details": self.model.details | named})
        whole = self.whole and replace(
            self.whole, model=model, settings=self.whole.settings.model_copy(update=named)
        )
        return replace(self, model=model, whole=whole, own_model=own_model(named["backbone"]))

    def ready_backbone(self) -> None:
        """Let the run's backbone, if that is a user's code, be the one given for this run."""
        if is_own(name := str(self.model.details.get("backbone"))):
            if self.own_model is None:
                raise not_given(name)
            self.own_model.use_as(name)

    def __str__(self) -> str:
        return summarise(self.whole) if self.whole else writer_of(self.model).text(self.model)

    @property
    def record(self) -> RunRecord:
        """The whole run, for work that cannot do without it."""
        if self.whole is None:
            raise InputError("This needs the whole run folder, not only its model.json.")
        return self.whole

    @property
    def rules(self) -> list[str]:
        """One printed line for each rule, with `otherwise` last."""
        return format_rules(self.model.form, self.model.vocabulary)

    @cached_property
    def config(self) -> RunConfig:
        """The run config as it stood when the run ended."""
        model, whole = self.model, self.whole
        return RunConfig(
            settings=whole.settings if whole else Settings(learner=model.learner),
            vocabulary=model.vocabulary,
            details=model.details,
            arrays=whole.arrays if whole else {},
        )

    @cached_property
    def learner(self) -> BaseLearner:
        """The run's learner, under the run's settings."""
        return self.learner_for(self.config.settings)

    def learner_for(self, settings: Settings) -> BaseLearner:
        """A user's learner that is not at hand gives way to one that only applies rules."""
        return (stand_in if self.own_learner is make_learner else self.own_learner)(settings)

    def at_size(self, max_literals: int) -> "OpenedRun":
        """Take the largest rules on the run's curve that have at most so many literals."""
        record = self.record.at_size(max_literals)
        return replace(self, model=record.model, whole=record)

    def export(self, to: str, view: str | None, class_name: str | None = None, **sql: Any) -> str:
        """Return the rules, or else one of the run's `views`, as text in the format `to`."""
        if view is None and class_name is None:
            return exports.export(self.model, to, **sql)
        if any(sql.values()):
            raise InputError(f"{exports.SQL_FLAGS}. Leave them out with --view.")
        return views.write(views.view_of(self.record, view, class_name), to)

    def read(
        self,
        data: Source,
        reading: dict[str, Any],
        mapping: Any = None,
        *,
        check: bool = True,
        keys: Sequence[str] | None = None,
    ) -> Table:
        """Read cells as they were read in training, except where `reading` says otherwise.

        With `check`, refuse a column of the rules that breaks the codebook, or that as a whole
        cannot be what they were learned from. With `keys`, which may be empty, every row stays.
        """
        model, used = self.model, self.model.vocabulary.only(self.model.columns).features
        label, checked = model.vocabulary.label, {name_key(f.name) for f in used if check}
        codebook = {n: ColumnSettings(missing=codes) for n, codes in model.missing_codes.items()}
        for name, entry in model.codebook.items():
            is_typed = entry.type == "category" or name_key(name) in checked
            codebook[name] = entry if is_typed else ColumnSettings(missing=entry.missing)
        usual = ReadingSettings(missing=model.reading.missing)
        settings = override(Settings(reading=usual, columns=codebook), reading=reading)
        own_mapping = None if mapping is None else load_mapping(mapping)
        known = [*model.features, Feature(label, "category", model.classes, has_missing=True)]
        names = [feature.name for feature in known]
        if keys is not None:  # categories that no rule uses may be anything
            exports.check_keys(keys)
            known = [f for f in known if f.kind != "category" or f.name in model.columns]
        table = load_table(data, settings, names, known, own_mapping, by_model=True, keys=keys)
        self.check_range(table)
        if holds_images(table):
            return table
        breaches = find_breaches(
            table, {n: e for n, e in codebook.items() if name_key(n) in checked}
        )
        refuse(table.source, breaches, f"{WAY_ON} {_NO_CHECK}")
        table = apply_codebook(
            table, {n: e for n, e in codebook.items() if name_key(n) != name_key(label)}
        )
        self._check_doubts(table)
        if check:
            _check_plausible(table, used)
        warn_of_new_categories(table, used)
        return table

    def lines_of(self, table: Table) -> NDArray[np.intp]:
        """The line of each row of a table."""
        encoded = conform(table, self.model.vocabulary.only(self.model.columns).features)
        rows = Rows(encoded, np.zeros(len(table), np.intp))
        return lines_of(rows, self.model.form.clauses, self.model.form.points)

    def _check_doubts(self, table: Table) -> None:
        """Refuse cells with a second reading that, alone or with the others, changes an answer."""
        used = set(map(table.find, self.model.columns))
        doubted = tuple(d for d in table.doubts if d.name in used)
        for doubts in [*((d,) for d in doubted), doubted] if doubted else ():
            rival = replace(table, columns={**table.columns, **{d.name: d.rival for d in doubts}})
            if (self.lines_of(rival) != self.lines_of(table)).any():
                raise refusal(table, doubts[0])

    def check_range(self, table: Table) -> None:
        """Refuse deep images that would all be blank in the run's intensity range."""
        if holds_images(table):
            own_range([table], self.config.settings)

    def predict(self, table: Table) -> tuple[Predictions, list[str]]:
        """Also return the paths of images, since damaged ones are skipped."""
        self.ready_backbone()
        probabilities = np.array([line.evidence.probability for line in self.model.lines])
        predictions = self.learner.predict(self.model.form, probabilities, table, self.config)
        return predictions, image_paths(table) if holds_images(table) else []

    def labelled(self, name: str, table: Table) -> ClientDataset:
        """The rows of a table from `read` that have a label, which must be one of the classes."""
        label = self.model.vocabulary.label
        rows = label_rows(
            name,
            table,
            Settings(label=label, columns={label: entry_for(label, self.model.codebook)}),
        )
        class_positions(rows.train, rows.label, self.model.classes)
        return rows

    def arranged(self, rows: ClientDataset, group: str | None) -> ClientDataset:
        """Find whose the rows are: by `group`, by the run's, or else as a run would."""
        own = self.config.settings
        group = group or (own.group and rows.train.find(own.group))
        typed = {name: entry for name, entry in self.model.codebook.items() if entry.type}
        used = {name: ColumnSettings(type="number") for name in self.model.vocabulary.by_name}
        return arrange(rows, Settings(group=group, columns=used | typed))

    def evaluate(
        self, table: Table, group: str | None = None, subgroup: Sequence[str] = ()
    ) -> Metrics:
        """Score the rules on labelled rows, and the net too if the table has all its columns."""
        self.ready_backbone()
        model, config, learner = self.model, self.config, self.learner
        rows = self.arranged(self.labelled("", table), group)
        weights = self.whole.weights if self.whole else {}
        has_model = learner.has_model(weights)
        if learner.reads_tables:
            has_model = has_model and all(map(rows.train.find, model.vocabulary.by_name))
            if has_model:
                _check_shapes(weights, learner.initial_weights(config))
            else:
                needed = model.vocabulary.only(model.columns)
                config = config.model_copy(update={"vocabulary": needed})
            conform(rows.train, config.agreed.features)  # unlike a site, it must have them all
        site, repeats = Site(rows, config, learner), rows.has_repeats
        net = weights if has_model else None
        measurement = Measurement(
            model.form, model.classes, "train", model.class_formulas, net, has_repeats=repeats
        )
        measured = measurement.read(iter(site.total(*measurement.queries())))
        whole = measured.with_estimates(model.class_probabilities(), model.event, 1)
        subgroups: dict[str, Metrics] = {}
        for name in (rows.train.require(given, "subgroup column") for given in subgroup):
            entry = entry_for(name, model.codebook)
            found = subgroups_of(feature_of(name, rows.train.columns[name], entry), entry)
            each = SubgroupMeasurement(found, model, "train", repeats)
            subgroups |= each.read(iter(site.total(*each.queries())), whole, 1)
        return whole.model_copy(update={"subgroups": subgroups})


def _check_plausible(table: Table, features: Sequence[Feature]) -> None:
    doubts = [
        f"The column {name!r} {problem}."
        for feature in features
        if (name := table.find(feature.name))
        and (problem := doubt(table.columns[name], feature, "in training"))
    ]
    if doubts:
        raise InputError(
            f"The rules were not learned from data like that in {table.source}. "
            f"{' '.join(doubts)} {WAY_ON} {_NO_CHECK}"
        )


def _check_shapes(found: Weights, expected: Weights) -> None:
    if {n: a.shape for n, a in found.items()} != {n: a.shape for n, a in expected.items()}:
        raise InputError("weights.safetensors does not fit model.json: they are of different runs.")
