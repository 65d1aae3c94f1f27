"""Models fitted to the pooled training rows of the split that `rulemeld simulate` makes."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from imodels import FIGSClassifier
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import compute_sample_weight
from wittgenstein import RIPPER

from benchmarks.tables import Task
from rulemeld.data.partitions import load_datasets, name_sources, pool_sites
from rulemeld.logic.table import Table
from rulemeld.settings.loading import load_settings

# Class weights, as powers of the inverse class frequency: none, halfway, and balanced.
WEIGHTINGS = (0, 0.5, 1)


class Fitted(NamedTuple):
    """`risk` is the probability of the second class."""

    predict: Callable[[pd.DataFrame], Any]
    literals: float | None
    risk: Callable[[pd.DataFrame], Any] | None = None

    @classmethod
    def of(cls, model: Any) -> "Fitted":
        return cls(model.predict, None, lambda rows: model.predict_proba(rows)[:, 1])


def _tree(x: pd.DataFrame, y: Any, weights: Any) -> Fitted:
    model = DecisionTreeClassifier(max_depth=4, random_state=0).fit(x, y, sample_weight=weights)
    return Fitted(model.predict, _deciding_splits(model.tree_, 0)[0])


def _deciding_splits(tree: Any, node: int) -> tuple[int, set[int]]:
    """Count only the splits under which the prediction differs."""
    if tree.children_left[node] < 0:
        return 0, {int(tree.value[node].argmax())}
    left, left_classes = _deciding_splits(tree, tree.children_left[node])
    right, right_classes = _deciding_splits(tree, tree.children_right[node])
    classes = left_classes | right_classes
    return (left + right + 1 if len(classes) > 1 else 0), classes


def _figs(x: pd.DataFrame, y: Any, weights: Any) -> Fitted:
    model = FIGSClassifier(max_rules=12, random_state=0).fit(x.to_numpy(), y, sample_weight=weights)
    return Fitted(lambda rows: model.predict(rows.to_numpy()), model.complexity_)


def _ripper(x: pd.DataFrame, y: Any, weights: Any) -> Fitted:
    """RIPPER takes no weights. It learns rules for the rarer class."""
    rare = int(y.mean() <= 0.5)
    model = RIPPER(random_state=0)
    model.fit(x, y, pos_class=rare)
    return Fitted(
        lambda rows: np.where(model.predict(rows), rare, 1 - rare), model.ruleset_.count_conds()
    )


def _logistic(x: pd.DataFrame, y: Any, weights: Any) -> Fitted:
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return Fitted.of(model.fit(x, y, logisticregression__sample_weight=weights))


def _boosting(x: pd.DataFrame, y: Any, weights: Any) -> Fitted:
    stops_early = "auto" if np.bincount(y).min() > 1 else False  # that needs a stratified split
    model = HistGradientBoostingClassifier(early_stopping=stops_early, random_state=0)
    return Fitted.of(model.fit(x, y, sample_weight=weights))


def _faster_risk(x: pd.DataFrame, y: Any, weights: Any) -> Fitted:
    """Twelve cuts at deciles, from up to 5,000 rows. The cut-off is the best for macro-F1."""
    from fasterrisk.fasterrisk import RiskScoreOptimizer

    cuts = [
        (name, cut)
        for name in x
        for cut in np.unique(x[name].quantile(np.arange(1, 10) / 10, "lower"))
    ]
    cuts += [(name, 0) for name in x if set(x[name]) == {0, 1}]
    cuts = [(name, cut) for name, cut in dict.fromkeys(cuts) if (x[name] > cut).any()]

    def flags(rows: pd.DataFrame) -> Any:
        return np.column_stack([rows[name] > cut for name, cut in cuts]).astype(float)

    drawn = np.random.default_rng(0).permutation(len(x))[:5000]
    search = RiskScoreOptimizer(
        flags(x)[drawn], 2.0 * y[drawn] - 1, k=12, select_top_m=5, parent_size=5
    )
    with redirect_stdout(None):
        search.optimize()
    points = search.get_models(0)[2]
    scores = flags(x) @ points
    cutoff = max(np.unique(scores), key=lambda own: f1_score(y, scores >= own, average="macro"))
    return Fitted(
        lambda rows: flags(rows) @ points >= cutoff,
        np.count_nonzero(points),
        lambda rows: flags(rows) @ points,
    )


def _majority(x: pd.DataFrame, y: Any, weights: Any) -> Fitted:
    return Fitted(DummyClassifier().fit(x, y).predict, 0)


REFERENCES = {
    "depth-4 tree": _tree,
    "FIGS": _figs,
    "RIPPER": _ripper,
    "logistic regression": _logistic,
    "gradient boosting": _boosting,
    "majority class": _majority,
}


def score_references(
    task: Task, seed: int, methods: Iterable[str] = REFERENCES
) -> Iterator[dict[str, object]]:
    """Each reference gets the class weights that do best on a quarter of its training rows."""
    warnings.simplefilter("ignore")
    settings = load_settings(**task.arguments(), seed=seed)
    pooled = pool_sites(load_datasets(name_sources(settings.data), settings), "pooled")
    both = pd.concat([_frame(pooled.train), _frame(pooled.test)], ignore_index=True)
    labels = pd.factorize(both.pop(pooled.label), sort=True)[0]
    is_train = np.arange(len(both)) < len(pooled.train)
    raw = _fill_missing(both, is_train)
    encoded = pd.get_dummies(raw, dtype=float)
    y = labels[is_train]
    for method in methods:
        fit = (REFERENCES | {"FasterRisk": _faster_risk})[method]
        if labels.max() > 1 and fit in (_figs, _ripper):
            continue  # they are for two classes
        x = raw if fit is _ripper else encoded
        power = (
            0 if fit in (_ripper, _faster_risk, _majority) else _best_weighting(fit, x[is_train], y)
        )
        predict, literals, risk = fit(x[is_train], y, _weights(y, power))
        predicted = predict(x[~is_train])
        yield {
            "method": method,
            "macro_f1": f1_score(labels[~is_train], predicted, average="macro"),
            "accuracy": accuracy_score(labels[~is_train], predicted),
            "auc": roc_auc_score(labels[~is_train], risk(x[~is_train]))
            if risk and labels.max() == 1
            else None,
            "literals": literals,
            "weighting": power,
        }


def logistic_left_out(task: Task, site: str) -> dict[str, float]:
    """The figures on all rows of a site, of logistic regression on all rows of the others."""
    settings = load_settings(**task.arguments(), test_fraction=0)
    sites = load_datasets(name_sources(settings.data), settings)
    both = pd.concat([_frame(own.train) for own in sites], ignore_index=True)
    is_train = np.concatenate([np.full(len(own.train), own.name != site) for own in sites])
    labels = both.pop(task.label).to_numpy(str)
    x = pd.get_dummies(_fill_missing(both, is_train), dtype=float)
    predict, _, risk = _logistic(x[is_train], labels[is_train], None)
    truth, rows = labels[~is_train], x[~is_train]
    return {
        "accuracy": accuracy_score(truth, predict(rows)),
        "auc": roc_auc_score(truth, risk(rows)),
    }


def _frame(table: Table) -> pd.DataFrame:
    return pd.DataFrame(
        {n: c.cells() if c.kind == "text" else c.values for n, c in table.columns.items()}
    )


def _fill_missing(frame: pd.DataFrame, is_train: Any) -> pd.DataFrame:
    """Numbers get the training median and a flag; text gets a category of its own."""
    numbers = frame.select_dtypes("number")
    flags = numbers.isna().loc[:, numbers.isna().any()].astype(float).add_suffix(" is missing")
    text = frame.drop(columns=numbers.columns).fillna("missing").astype(object)
    return pd.concat([numbers.fillna(numbers[is_train].median()), flags, text], axis=1)


def _weights(y: Any, power: float) -> Any:
    return compute_sample_weight("balanced", y) ** power


def _best_weighting(fit: Callable[..., Fitted], x: pd.DataFrame, y: Any) -> float:
    strata = y if np.bincount(y).min() > 1 else None
    fit_x, held_x, fit_y, held_y = train_test_split(x, y, stratify=strata, random_state=0)

    def score(power: float) -> float:
        predict, *_ = fit(fit_x, fit_y, _weights(fit_y, power))
        return f1_score(held_y, predict(held_x), average="macro")

    return max(WEIGHTINGS, key=score)
