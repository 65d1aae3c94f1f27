"""A finished run, as Python users hold it."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rulemeld.data.conform import class_positions
from rulemeld.data.holdout import label_rows
from rulemeld.data.sources import Source, load_table
from rulemeld.errors import InputError
from rulemeld.learners.base import Learner, Predictions
from rulemeld.learners.registry import LEARNERS, LearnerFactory, make_learner
from rulemeld.logic.printing import format_rules
from rulemeld.logic.spellings import as_number
from rulemeld.logic.table import Table
from rulemeld.protocol.payloads import Brief
from rulemeld.report.summary import list_rules, summarise
from rulemeld.runs import folder
from rulemeld.runs.model import Model
from rulemeld.runs.record import Figures, RunRecord
from rulemeld.settings.loading import override
from rulemeld.settings.reading import ColumnSettings
from rulemeld.settings.run import Settings
from rulemeld.sites.site import Site
from rulemeld.strategies.measurement import Measurement

if TYPE_CHECKING:
    from pandas import DataFrame


class Run:
    """Rules with their evidence and figures. Get one from `simulate` or `load`."""

    def __init__(self, content: RunRecord | Model, learner: LearnerFactory = make_learner) -> None:
        self._whole = content if isinstance(content, RunRecord) else None
        self._model = content.model if isinstance(content, RunRecord) else content
        self._make_learner = learner

    def __str__(self) -> str:
        return summarise(self._whole) if self._whole else list_rules(self._model)

    @property
    def classes(self) -> tuple[str, ...]:
        return self._model.classes

    @property
    def rules(self) -> list[str]:
        """One line for each rule, in the order in which they are tried, and `otherwise`."""
        return format_rules(self._model.rule_list, self._model.vocabulary)

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return self._record.metrics.model_dump(mode="json")

    @property
    def history(self) -> dict[str, Any]:
        """The content of `history.json`: rounds, sites and warnings."""
        return self._record.history.model_dump(mode="json")

    def at_size(self, max_literals: int) -> "Run":
        """Take another point of the score-against-size curve, without running again."""
        return Run(self._record.at_size(max_literals), self._make_learner)

    def predict(self, data: Source, **reading: Any) -> "DataFrame":
        """Return `prediction`, `probability` and `rule` for each row, in the rows' order.

        Keyword arguments are settings of the `[reading]` section.
        """
        from pandas import DataFrame

        labels, probabilities, reasons = self._predict(data, reading)
        numbers = [as_number(name) for name in self.classes]
        classes = np.array(self.classes, object)
        if None not in numbers:
            classes = np.array([int(n) if n and n.is_integer() else n or 0 for n in numbers])
        columns = {"prediction": classes[labels], "probability": probabilities, "rule": reasons}
        return DataFrame(columns, index=data.index if isinstance(data, DataFrame) else None)

    def evaluate(self, data: Source, **reading: Any) -> dict[str, Any]:
        """Return the figures of `metrics["test"]` for other labelled data."""
        return self._evaluate(data, reading).model_dump(mode="json")

    def save(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Write the run folder."""
        folder.check_free(Path(out), overwrite=overwrite)
        folder.save_run(self._record, Path(out))

    @property
    def _record(self) -> RunRecord:
        if self._whole is None:
            raise InputError("This needs the whole run folder, not only its model.json.")
        return self._whole

    @cached_property
    def _brief(self) -> Brief:
        model, whole = self._model, self._whole
        return Brief(
            settings=whole.settings if whole else Settings(learner=model.learner),
            vocabulary=model.vocabulary,
            details=model.details,
            arrays=whole.arrays if whole else {},
        )

    @cached_property
    def _learner(self) -> Learner:
        if self._lacks_learner:  # rules on a table apply without the learner that found them
            return make_learner(Settings())
        return self._make_learner(self._brief.settings)

    @property
    def _lacks_learner(self) -> bool:
        return self._make_learner is make_learner and self._model.learner not in LEARNERS

    def _read(self, data: Source, reading: dict[str, Any]) -> Table:
        """Read cells as they were read in training."""
        model = self._model
        columns = {
            name: ColumnSettings(missing=codes) for name, codes in model.missing_codes.items()
        }
        settings = override(Settings(reading=model.reading, columns=columns), reading=reading)
        return load_table(data, settings, [model.vocabulary.label], model.vocabulary.features)

    def _predict(self, data: Source, reading: dict[str, Any]) -> Predictions:
        return self._learner.predict(self._model, self._read(data, reading), self._brief)

    def _evaluate(self, data: Source, reading: dict[str, Any]) -> Figures:
        model, brief, learner = self._model, self._brief, self._learner
        rows = label_rows("", self._read(data, reading), Settings(label=model.vocabulary.label))
        class_positions(rows.train, rows.label, model.classes)
        weights = self._whole.weights if self._whole else {}
        has_model = learner.has_model(weights) and not self._lacks_learner
        if learner.reads_tables and not (
            has_model and all(map(rows.train.find, model.vocabulary.by_name))
        ):
            # Only the net needs the columns that the rules do not name.
            has_model = False
            brief = brief.model_copy(update={"vocabulary": model.vocabulary.only(model.columns)})
        measurement = Measurement(
            model.rule_list,
            len(model.classes),
            "train",
            model.class_formulas,
            weights if has_model else None,
        )
        totals = Site(rows, brief, learner).total(*measurement.tallies())
        return measurement.read(iter(totals), model.classes.index(model.majority))[1]


def load(run: str | Path) -> Run:
    """Open a run folder, or a `model.json`, which is enough to predict from a table."""
    path = Path(run)
    return Run(
        folder.load_run(path) if (path / "metrics.json").exists() else folder.load_model(path)
    )
