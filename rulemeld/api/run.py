"""A finished run, as Python users hold it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rulemeld.clients.inference import OpenedRun
from rulemeld.data.edits_file import read_edits
from rulemeld.data.partitions import name_sources
from rulemeld.data.sources import Source
from rulemeld.errors import InputError, suggest
from rulemeld.learners import LearnerFactory
from rulemeld.locking import locked
from rulemeld.runs import folder, views
from rulemeld.runs.folder import save_run
from rulemeld.runs.forms import writer_of
from rulemeld.runs.learning_curves import COLUMNS, curve_lines
from rulemeld.runs.record import RunRecord
from rulemeld.server.reviewing import Draft, review
from rulemeld.server.validation import validate, validation_settings
from rulemeld.simulations.review import review_simulated
from rulemeld.simulations.validation import validate_simulated
from rulemeld.vision.own_models import BackboneSource, own_model

if TYPE_CHECKING:
    from flwr.serverapp import Grid
    from pandas import DataFrame


class Run:
    """Rules with their evidence and figures. Get one from `simulate` or `load`."""

    def __init__(self, opened: OpenedRun) -> None:
        self._opened = opened
        self._model = opened.model

    def __str__(self) -> str:
        return str(self._opened)

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes' names."""
        return self._model.classes

    @property
    def rules(self) -> list[str]:
        """One line for each rule, in the order in which they are tried, and `otherwise`."""
        return self._opened.rules

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return self._record.metrics.model_dump(mode="json")

    @property
    def history(self) -> dict[str, Any]:
        """The content of `history.json`: rounds, sites and warnings."""
        return self._record.history.model_dump(mode="json")

    def learning_curves(self, by: str = "rounds") -> "DataFrame":
        """Return a line for each round; by `sites`, for each site in it; by `rules`, each class."""
        from pandas import DataFrame

        if by not in COLUMNS:
            raise InputError(f"There are no learning curves by {by!r}. {suggest(by, COLUMNS)}")
        history = self._record.history
        lines = curve_lines(by, history.rounds, history.noisy_sites)
        table = DataFrame(lines, columns=list(COLUMNS[by]))
        # A figure that was never measured would be a column of objects, which cannot be plotted.
        return table.astype({name: float for name in table if lines and table[name].isna().all()})

    def at_size(self, max_literals: int) -> "Run":
        """Take another point of the score-against-size curve, without running again."""
        return Run(self._opened.at_size(max_literals))

    def predict(
        self,
        data: Source,
        *,
        mapping: Any = None,
        check: bool = True,
        keys: str | Sequence[str] = (),
        **reading: Any,
    ) -> "DataFrame":
        """Return `prediction`, `probability` and `rule` for each row, in the rows' order.

        The `keys` are columns to carry through, and images get their path, as `image`. `mapping`
        is a mapping's file, or a dict of that form. Without `check`, data unlike the training rows
        is no error. Other keyword arguments are settings of the `[reading]` section.
        """
        from pandas import DataFrame

        table = self._opened.read(data, reading, mapping, check=check, keys=_listed(keys))
        (labels, probabilities, reasons), images = self._opened.predict(table)
        predictions = self._model.labels[labels]
        given = data if isinstance(data, DataFrame) else DataFrame()
        columns: dict[str, Any] = {
            name: given[name].array if name in given else own.cells()
            for name, own in table.carried.items()
        }
        columns |= {"prediction": predictions, "probability": probabilities, "rule": reasons}
        columns |= {"image": images} if images else {}
        return DataFrame(columns, index=data.index if isinstance(data, DataFrame) else None)

    def evaluate(
        self,
        data: Source,
        *,
        mapping: Any = None,
        check: bool = True,
        group: str | None = None,
        subgroup: str | Sequence[str] = (),
        **reading: Any,
    ) -> dict[str, Any]:
        """Return the figures of `metrics["test"]` for other labelled data."""
        table = self._opened.read(data, reading, mapping, check=check)
        return self._opened.evaluate(table, group, _listed(subgroup)).model_dump(mode="json")

    def validate(
        self,
        data: "Source | list[Source] | Mapping[str, Source] | None" = None,
        *,
        grid: "Grid | None" = None,
        sites: int | None = None,
        site_column: str | None = None,
        mappings: Mapping[str, Any] | None = None,
        check: bool = True,
        group: str | None = None,
        subgroup: str | Sequence[str] = (),
        **reading: Any,
    ) -> "Run":
        """Score the rules on all rows of sites that took no part, and return the run with that.

        Give a table for each site, or in a ServerApp its `grid` and the number of `sites` on it.
        The result is `metrics["validations"][-1]`, and `save` puts it in the report.
        """
        opened, record, subgroup = self._opened, self._record, _listed(subgroup)
        if data is not None and grid is None and sites is None:
            options: dict[str, Any] = {
                "site_column": site_column,
                "mappings": mappings,
                "group": group,
            }
            found = validate_simulated(
                opened, _named(data, "new"), reading, subgroup=subgroup, check=check, **options
            )
        elif (
            data is None and grid is not None and sites and not (site_column or mappings or reading)
        ):
            settings = validation_settings(record, group=group, subgroup=subgroup)
            found = validate(
                grid, record, settings, opened.learner_for(settings), sites, check=check
            )
        else:
            raise InputError("Give either the new sites' data, or their `grid` and `sites`.")
        return Run(replace(opened, whole=record.with_validation(found)))

    def view(self, name: str, *, class_name: str | None = None) -> "DataFrame":
        """Return one of the tables of docs/export.md, such as `performance` or `classes`."""
        from pandas import DataFrame

        found = views.view_of(self._record, name, class_name).flat()
        found.warn()
        return DataFrame(found.lines, columns=list(found.columns))

    def export(
        self,
        to: str,
        *,
        table: str | None = None,
        dialect: str | None = None,
        keys: str | Sequence[str] = (),
        explain: bool = False,
        view: str | None = None,
        class_name: str | None = None,
    ) -> str:
        """Return the rules as `sql` (a query on `table`), `csv` or `latex`.

        The query may be in one engine's `dialect`, carry `keys` through, and `explain` each row.
        With `view`, return that table as `text`, `csv` or `latex`, or the thresholds as `svg`.
        """
        sql = {"table": table, "dialect": dialect, "keys": _listed(keys), "explain": explain}
        return self._opened.export(to, view, class_name, **sql)

    def to_sympy(self) -> dict[str, Any]:
        """Return for each class a SymPy expression that is true where it is predicted."""
        return writer_of(self._model).expressions(self._model)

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
        opened, record, file = self._opened, self._record, read_edits(edits)
        if grid is not None:
            draft = Draft.of(record, file)
            reviewed = review(grid, draft, opened.learner_for(draft.settings), record.metrics.sites)
        elif data is None and not record.history.checksums:
            raise InputError("This run was made at real sites, so a review needs their `grid`.")
        else:
            reviewed = review_simulated(
                opened, file, None if data is None else _named(data, "site"), test_data
            )
        return Run(replace(opened, model=reviewed.model, whole=reviewed))

    def save(self, out: str | Path, *, overwrite: bool = False, report: bool = True) -> None:
        """Write the run folder. `report` says whether it gets a `report.html`."""
        with locked(Path(out)):
            folder.check_free(Path(out), overwrite=overwrite)
            save_run(self._record, Path(out), report=report)

    @property
    def _record(self) -> RunRecord:
        return self._opened.record


def _listed(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _named(data: Any, stem: str) -> Mapping[str, Source]:
    if isinstance(data, Mapping):
        return {str(name): source for name, source in data.items()}
    return name_sources(data if isinstance(data, list | tuple) else [data], stem)


def remembering(run: Run, columns: Iterable[str], labels: Any, out: str | Path | None) -> Run:
    """Keep with a run, also where it was saved, the columns and labels that Python gave it."""
    from pandas import Series
    from pandas.api.types import infer_dtype

    found = infer_dtype(Series(labels).astype(object).dropna())
    kind = {"string": "str", "floating": "float"}.get(found)
    model = run._model.model_copy(update={"frame_columns": tuple(columns), "label_type": kind})
    if out is not None:
        folder.save_model(model, Path(out))
    return Run(replace(run._opened, model=model, whole=replace(run._record, model=model)))


def run_of(record: RunRecord, learner: LearnerFactory) -> Run:
    """Present a finished run, whose learner and backbone may be the user's own."""
    return Run(OpenedRun(record.model, record, learner, own_model(record.settings.backbone)))


def load(run: str | Path, *, backbone: BackboneSource | None = None) -> Run:
    """Open a run folder, or a `model.json`, which is enough to predict from a table.

    A run stores only the name of your own image model. To use it on images, give it again as
    `backbone`, in any form that `simulate` takes.
    """
    return Run(OpenedRun.open(run, backbone=backbone))
