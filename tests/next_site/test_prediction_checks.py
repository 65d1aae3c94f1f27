"""`predict` and `evaluate` stop on a column that cannot be the one that was trained on."""

import numpy as np
import pandas as pd
import pytest

import rulemeld
from benchmarks.tables import MANY_CLASSES, TASKS
from rulemeld.data.partitions import load_datasets, name_sources, pool_sites
from rulemeld.data.plausibility import doubt
from rulemeld.settings.loading import load_settings
from tests.command_line import command
from tests.next_site.clinics import clinic

NEW = clinic(5, 100)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    frame = clinic(0, 900)
    frame.loc[0, "urea"] = 987.6
    frame.loc[frame.years > 70, "state"] = "ill"
    rulemeld.simulate(frame, test_fraction=0, out=(out := tmp_path_factory.mktemp("run")))
    return out


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (NEW.assign(urea=NEW.urea * 6), "'urea' runs from .* here, but runs from about 3 to 16"),
        (NEW.assign(urea=NEW.urea / 10)[:4], "'urea' runs from"),
        (NEW.assign(years=NEW.years * 12), "'years' runs from"),
        (NEW.assign(anaemic=NEW.anaemic + 1), "'anaemic' has '2' .* only '0', '1' in training"),
        (NEW.assign(anaemic=[2] * 5 + [1] * 95), "'anaemic' has '2' in 5 row"),
        (NEW.assign(urea=NEW.urea.mask(NEW.index < 6, -999)), "'urea' is -999 in 6 row"),
        (NEW.assign(years=0), "'years' is 0 in 100 row"),
        (NEW.assign(urea=np.nan), "'urea' is empty in every row"),
    ],
)
def test_an_unlike_column_stops_both_unless_told_to_go_on(folder, tmp_path, frame, words):
    frame.to_csv(tmp_path / "new.csv", index=False)
    for name in ("predict", "evaluate"):
        with pytest.raises(rulemeld.InputError, match=words):
            getattr(rulemeld.load(folder / "model.json"), name)(frame)
        assert "--no-check" in command(name, folder, tmp_path / "new.csv", code=2).err
        assert command(name, folder, tmp_path / "new.csv", "--no-check").out


@pytest.mark.parametrize(
    "frame",
    [
        NEW.assign(years=NEW.years + 35),
        NEW.assign(years=np.arange(100) % 20 + 80),
        NEW.assign(urea=NEW.urea.mask(NEW.index < 5, 400)),
        NEW.assign(weight=NEW.weight * 1000),
        NEW.assign(anaemic=1),
        NEW[:1].assign(urea=60),
    ],
    ids=["older", "very old", "a few extremes", "unused", "one group", "one row"],
)
def test_other_people_are_no_reason_to_stop(folder, frame):
    assert len(rulemeld.load(folder).predict(frame)) == len(frame)


def test_the_model_shows_nothing_of_an_extreme_row(folder):
    urea = rulemeld.load(folder)._model.vocabulary.by_name["urea"]
    assert max(*urea.range, *urea.cuts) < 25


def test_the_classifier_checks_too(folder):
    classifier = rulemeld.RuleClassifier.load(folder)
    with pytest.raises(rulemeld.InputError, match="'urea' runs from"):
        classifier.predict(pd.concat([NEW.drop(columns="urea"), NEW.urea * 6], axis=1))
    assert len(classifier.set_params(check=False).predict(NEW.assign(urea=NEW.urea * 6))) == 100


@pytest.mark.usefixtures("real_data")
@pytest.mark.parametrize("name", TASKS | MANY_CLASSES)
def test_no_column_of_a_benchmarks_test_rows_is_doubted(name):
    arguments = (TASKS | MANY_CLASSES)[name].arguments()
    run = rulemeld.simulate(**arguments, strategy="ddt", ddt={"max_depth": 1})
    settings = load_settings(**arguments)
    test = pool_sites(load_datasets(name_sources(settings.data), settings), "").test
    for feature in run._model.vocabulary.features:
        for rows in (len(test), 12, 4, 1):
            assert doubt(test.columns[feature.name].take(np.arange(rows)), feature, "") is None
