"""Rules as a scikit-learn classifier."""

from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from rulemeld.api.run import Run, load, remembering
from rulemeld.api.simulation import choose, simulate
from rulemeld.data.codebook import apply_codebook
from rulemeld.data.conform import recode
from rulemeld.data.partitions import DEFAULT_SITES
from rulemeld.data.reading.cells import name_places
from rulemeld.data.sources import load_table
from rulemeld.errors import InputError
from rulemeld.logic.table import Column, Table
from rulemeld.runs.forms import writer_of
from rulemeld.strategies.own import FindRules

_FEWEST_ROWS_PER_SITE = 20


class RuleClassifier(ClassifierMixin, BaseEstimator):
    """Learn a rule list through a simulated federation, or load a run's with `load`.

    The parameters are settings of docs/settings.md, and `settings` holds any others. `sites`
    is 10 unless that leaves a site with fewer than 20 rows. Every row is trained on. With `check`,
    predicting is refused for a table that cannot be of the kind that was trained on.

    A fitted classifier has `classes_`, `rules_` (a DataFrame with one row for each rule) and
    `run_` (the `Run`, which can be saved or exported).
    """

    def __init__(
        self,
        *,
        strategy: str | FindRules | None = None,
        sites: int | None = None,
        max_literals: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        settings: Mapping[str, Any] | None = None,
        check: bool = True,
    ) -> None:
        self.strategy = strategy
        self.sites = sites
        self.max_literals = max_literals
        self.random_state = random_state
        self.settings = settings
        self.check = check

    @classmethod
    def load(cls, run: str | Path | Run) -> Self:
        """Return a classifier that is fitted already, from a run on tables."""
        opened = run if isinstance(run, Run) else load(run)
        if not opened._opened.learner.reads_tables:
            raise InputError("These rules are about images. Use rulemeld.load(RUN).predict.")
        classifier = cls()
        classifier.classes_ = np.sort(opened._model.labels)
        classifier._columns = [*(opened._model.frame_columns or opened._model.vocabulary.by_name)]
        classifier.n_features_in_ = len(classifier._columns)
        if classifier._columns != [*map(_name, range(classifier.n_features_in_))]:
            classifier.feature_names_in_ = np.array(classifier._columns, dtype=object)
        return classifier._adopt(opened)

    def fit(self, X: ArrayLike, y: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Learn the rules. `groups` names each row's site; else rows are spread at random."""
        label = y.name if isinstance(y, pd.Series) and isinstance(y.name, str) else "label"
        validate_data(self, X, y, skip_check_array=True)
        frame = self._frame(X, reset=True)
        targets = column_or_1d(y, warn=True)
        if len(missing := np.flatnonzero(pd.isna(targets))):
            raise InputError(
                "Input y contains NaN or None: the label is missing in "
                f"{name_places(missing, 'row')}, counted from 0. Leave those rows out."
            )
        check_classification_targets(targets)
        self._columns = list(frame.columns)
        check_consistent_length(frame, targets, groups)
        self.classes_, positions = np.unique(targets, return_inverse=True)
        settings = self._settings(len(frame), is_grouped=groups is not None)
        chosen = choose(**settings).settings
        table = load_table(frame, chosen)
        while table.find(label):
            label += "'"
        labels = Column("text", positions.astype(np.int32), self._class_names())
        whole = Table("X", {**table.columns, label: labels})
        sites = whole if groups is None else _split(whole, groups)
        run = simulate(sites, **settings | {"label": label})
        return self._adopt(remembering(run, self._columns, self.classes_, chosen.out))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the class of the first rule that matches each row."""
        deciding = self.apply(X) - self._first_line
        return self.classes_[self._outcomes[deciding]]

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the smoothed shares of `classes_` among the training rows of each row's rule."""
        deciding = self.apply(X) - self._first_line
        return self._probabilities[deciding]

    def apply(self, X: ArrayLike) -> NDArray[np.intp]:
        """Return the position in `rules_` of the rule, or the score, that decides each row."""
        check_is_fitted(self, "run_")
        opened, frame = self.run_._opened, self._frame(X, reset=False)
        return self._first_line + opened.lines_of(opened.read(frame, {}, check=self.check, keys=()))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Named columns are matched by name, as in a file. Others are matched by position."""
        known = [] if reset else self._columns
        if isinstance(X, pd.DataFrame):
            names = [str(own) if str(own) in known else _name(own) for own in X.columns]
            is_numbered = X.columns.equals(pd.RangeIndex(X.shape[1]))
            if reset or not is_numbered or not set(names).isdisjoint(known):
                return X.set_axis(names, axis=1)
        array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite="allow-nan")
        numbered = [*map(_name, range(array.shape[1]))]
        return pd.DataFrame(array, columns=known or getattr(self, "feature_names_in_", numbered))

    def _settings(self, rows: int, *, is_grouped: bool) -> dict[str, Any]:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        sites = None if is_grouped else max(1, min(DEFAULT_SITES, rows // _FEWEST_ROWS_PER_SITE))
        own = {"strategy": self.strategy, "sites": self.sites, "max_literals": self.max_literals}
        defaults = {"sites": sites, "test_fraction": 0, "seed": int(seed)}
        others = {key.replace("-", "_"): value for key, value in (self.settings or {}).items()}
        return defaults | others | {key: value for key, value in own.items() if value is not None}

    def _class_names(self) -> tuple[str, ...]:
        is_numeric = self.classes_.dtype.kind == "f"
        names = Column.of_numbers(self.classes_).as_text().names if is_numeric else self.classes_
        return tuple(map(str, names))

    def _adopt(self, run: Run) -> Self:
        """Keep the run, and its outcomes in the order of `classes_`."""
        model = run._model
        label = model.vocabulary.label
        names = Table("", {label: Column.of_text(self._class_names())})
        in_run = recode(
            apply_codebook(names, model.codebook, label).columns[label], model.classes
        ).values
        _, in_classes = np.unique(in_run, return_index=True)
        self._outcomes = in_classes[model.form.outcomes]
        self._probabilities = np.zeros((len(model.lines), len(self.classes_)))
        self._probabilities[:, in_classes] = model.class_probabilities()
        headings, rows = writer_of(model).table(model)
        self.rules_ = pd.DataFrame(rows, columns=headings).drop(columns="order")
        self._first_line = len(rows) - len(model.lines)  # a card's rules come before its scores
        lines = self.rules_.index[self._first_line :]
        self.rules_["prediction"] = pd.Series(self.classes_[self._outcomes], lines)
        self.run_ = run
        return self


def _name(column: Any) -> str:
    """The column 3 is `x3`, as an array's is, and the levels of a MultiIndex are joined by `_`."""
    if isinstance(column, tuple):
        return "_".join(map(str, column)).strip("_")
    return f"x{column}" if isinstance(column, Integral) else str(column)


def _split(table: Table, groups: ArrayLike) -> dict[str, Table]:
    codes, names = pd.factorize(column_or_1d(groups))
    if (codes < 0).any():
        raise InputError("`groups` must name a site for every row.")
    return {str(name): table.take(codes == code) for code, name in enumerate(names)}
