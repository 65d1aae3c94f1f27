"""A finished run, as Python users hold it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rulemeld.clients.answers import Site
from rulemeld.data.conform import class_positions, warn_of_new_categories
from rulemeld.data.datasets import label_rows
from rulemeld.data.image_folders import holds_images, image_paths
from rulemeld.data.sources import Source, load_table
from rulemeld.errors import InputError
from rulemeld.learners import LEARNERS, LearnerFactory, make_learner
from rulemeld.learners.base import Learner, Predictions
from rulemeld.learners.entropy.learner import EntropyLearner
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.printing import format_rules
from rulemeld.logic.spellings import as_labels
from rulemeld.logic.table import Table
from rulemeld.protocol.queries import RunConfig
from rulemeld.runs import folder
from rulemeld.runs.measurement import Measurement
from rulemeld.runs.model import RuleModel
from rulemeld.runs.record import Metrics, RunRecord
from rulemeld.runs.summary import list_rules, summarise
from rulemeld.settings.loading import override
from rulemeld.settings.run import ColumnSettings, Settings

if TYPE_CHECKING:
    from flwr.serverapp import Grid
    from pandas import DataFrame


class Run:
    """Rules with their evidence and figures. Get one from `simulate` or `load`."""

    def __init__(
        self, content: RunRecord | RuleModel, *, learner: LearnerFactory = make_learner
    ) -> None:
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
        return Run(self._record.at_size(max_literals), learner=self._make_learner)

    def predict(self, data: Source, **reading: Any) -> "DataFrame":
        """Return `prediction`, `probability` and `rule` for each row, in the rows' order.

        Images also get their path, as `image`. Keyword arguments are settings of the
        `[reading]` section.
        """
        from pandas import DataFrame

        (labels, probabilities, reasons), images = self._predict(data, reading)
        predictions = as_labels(self.classes)[labels]
        columns = {"prediction": predictions, "probability": probabilities, "rule": reasons}
        columns |= {"image": images} if images else {}
        return DataFrame(columns, index=data.index if isinstance(data, DataFrame) else None)

    def evaluate(self, data: Source, **reading: Any) -> dict[str, Any]:
        """Return the figures of `metrics["test"]` for other labelled data."""
        return self._evaluate(data, reading).model_dump(mode="json")

    def export(self, to: str, *, table: str | None = None) -> str:
        """Return the rules as `sql` (a query on `table`), `csv` or `latex`."""
        from rulemeld.runs import exports

        return exports.export(self._model, to, table)

    def to_sympy(self) -> dict[str, Any]:
        """Return for each class a SymPy expression that is true where it is predicted."""
        from rulemeld.runs.exports.symbolic import to_sympy

        return to_sympy(self._model.rule_list, self._model.vocabulary)

    def review(
        self,
        edits: str | Path | Sequence[str],
        *,
        data: "Source | list[Source] | Mapping[str, Source] | None" = None,
        test_data: "Source | None" = None,
        grid: "Grid | None" = None,
    ) -> "Run":
        """Score an expert's edits at the sites, and return the next version.

        `edits` is a file, or a list of its lines. A simulated run finds its files again; if they
        have moved, or were DataFrames, give `data` and `test_data` as they were given to
        `simulate`. In a ServerApp, give its `grid`. The comparison is `history["reviews"][-1]`.
        """
        from rulemeld.data.edits_file import read_edits
        from rulemeld.data.partitions import name_sources
        from rulemeld.server.reviewing import Draft, review
        from rulemeld.simulations.review import review_simulated

        record = self._record
        draft = Draft.of(record, read_edits(edits))
        learner = self._factory(draft.settings)
        if grid is not None:
            reviewed = review(grid, draft, learner, record.metrics.sites)
        elif data is None and not record.history.checksums:
            raise InputError("This run was made at real sites, so a review needs their `grid`.")
        else:
            if data is not None and not isinstance(data, Mapping):
                data = name_sources(data if isinstance(data, list | tuple) else [data])
            reviewed = review_simulated(draft, learner, data, test_data)
        return Run(reviewed, learner=self._make_learner)

    def save(self, out: str | Path, *, overwrite: bool = False, report: bool = True) -> None:
        """Write the run folder. `report` says whether it gets a `report.html`."""
        from rulemeld.server.running import save

        folder.check_free(Path(out), overwrite=overwrite)
        save(self._record, Path(out), report=report)

    @property
    def _record(self) -> RunRecord:
        if self._whole is None:
            raise InputError("This needs the whole run folder, not only its model.json.")
        return self._whole

    @cached_property
    def _config(self) -> RunConfig:
        model, whole = self._model, self._whole
        return RunConfig(
            settings=whole.settings if whole else Settings(learner=model.learner),
            vocabulary=model.vocabulary,
            details=model.details,
            arrays=whole.arrays if whole else {},
        )

    @cached_property
    def _learner(self) -> Learner:
        return self._factory(self._config.settings)

    @property
    def _factory(self) -> LearnerFactory:
        is_unknown = self._make_learner is make_learner and self._model.learner not in LEARNERS
        return _RulesOnly if is_unknown else self._make_learner

    def _read(self, data: Source, reading: dict[str, Any]) -> Table:
        """Read cells as they were read in training."""
        model = self._model
        columns = {
            name: ColumnSettings(missing=codes) for name, codes in model.missing_codes.items()
        }
        settings = override(Settings(reading=model.reading, columns=columns), reading=reading)
        table = load_table(data, settings, [model.vocabulary.label], model.vocabulary.features)
        warn_of_new_categories(table, model.vocabulary.only(model.columns).features)
        return table

    def _predict(self, data: Source, reading: dict[str, Any]) -> tuple[Predictions, list[str]]:
        """Also return the paths of images, since damaged ones are skipped."""
        table = self._read(data, reading)
        images = image_paths(table) if holds_images(table) else []
        return self._learner.predict(self._model, table, self._config), images

    def _evaluate(self, data: Source, reading: dict[str, Any]) -> Metrics:
        model, config, learner = self._model, self._config, self._learner
        rows = label_rows("", self._read(data, reading), Settings(label=model.vocabulary.label))
        class_positions(rows.train, rows.label, model.classes)
        weights = self._whole.weights if self._whole else {}
        has_model = learner.has_model(weights)
        if learner.reads_tables and not (
            has_model and all(map(rows.train.find, model.vocabulary.by_name))
        ):
            # Only the net needs the columns that the rules do not name.
            has_model = False
            config = config.model_copy(update={"vocabulary": model.vocabulary.only(model.columns)})
        if has_model and learner.reads_tables:
            _check_shapes(weights, learner.initial_weights(config))
        measurement = Measurement(
            model.rule_list,
            len(model.classes),
            "train",
            model.class_formulas,
            weights if has_model else None,
        )
        totals = Site(rows, config, learner).total(*measurement.queries())
        return measurement.read(iter(totals), model.classes.index(model.majority))[1]


class _RulesOnly(EntropyLearner):
    """Stands in for a learner that is not at hand: rules on a table apply without it."""

    def has_model(self, weights: Weights) -> bool:
        return False


def _check_shapes(found: Weights, expected: Weights) -> None:
    if {n: a.shape for n, a in found.items()} != {n: a.shape for n, a in expected.items()}:
        raise InputError("weights.safetensors does not fit model.json: they are of different runs.")


def load(run: str | Path) -> Run:
    """Open a run folder, or a `model.json`, which is enough to predict from a table."""
    path = Path(run)
    return Run(
        folder.load_run(path) if (path / "metrics.json").exists() else folder.load_model(path)
    )
