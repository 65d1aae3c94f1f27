"""A row's side hangs on that row alone, and a person is never on both."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulemeld
from rulemeld.data.partitions import load_datasets, partition
from rulemeld.errors import InputError
from rulemeld.settings.run import Settings
from tests.next_site.clinics import TRUTH, clinic, warnings_of


def sides(frame, column, **options):
    (site,) = load_datasets({"all": frame}, Settings(label="state", **options))
    return [Counter(part.columns[column].cells()) for part in (site.train, site.test)]


def visits(jitter, name="pt"):
    """60 people with 12 rows each, whose class is the toss of a coin."""
    rng = np.random.default_rng(2)
    people = pd.DataFrame(rng.normal(size=(60, 5)), columns=list("uvwxz"))
    rows = people.loc[people.index.repeat(12)]
    rows = (rows + rng.normal(0, jitter, rows.shape)).round(2)
    return rows.assign(
        **{name: rows.index + 100}, state=rng.choice(["ill", "well"], 60)[rows.index]
    )


def few_kinds(seed):
    frame = pd.DataFrame(np.random.default_rng(seed).integers(0, 2, (250, 3)), columns=list("pqr"))
    is_ill = (frame.p & frame.q).astype(bool) ^ (frame.index % 11 == 0)
    return frame.assign(state=np.where(is_ill, "ill", "well"))


@settings(max_examples=8)
@given(
    st.integers(0, 99),
    st.sampled_from([clinic, few_kinds]),
    st.sampled_from(["meld", "lr-xfl"]),
    st.sampled_from([1, 3]),
)
def test_sorting_every_file_changes_neither_rules_nor_figures(seed, make, strategy, files):
    frames = [
        make(seed + number).assign(ward=list("xy") * (len(make(0)) // 2)) for number in range(files)
    ]
    by = np.random.default_rng(seed).permutation(frames[0].columns).tolist()
    reordered = [frame.sort_values(by, ascending=False) for frame in frames]
    options = {"label": "state", "seed": seed, "strategy": strategy, "rounds": 2}
    before, after = (rulemeld.simulate(own, **options) for own in (frames, reordered))
    assert (before.rules, before.metrics) == (after.rules, after.metrics)


def test_labels_other_rows_and_row_numbers_move_nobody():
    frame = clinic(0).assign(weight=np.arange(300) + 0.5)
    _, test = sides(frame, "weight")
    assert 40 < len(test) < 80
    assert sides(frame.assign(state=frame.state.to_numpy()[::-1]), "weight")[1] == test
    assert sides(frame[::-1].assign(line=range(300)), "weight")[1] == test
    assert sides(frame, "weight", drop=["years"])[1] == test
    assert sides(frame[:150], "weight")[1].keys() == {own for own in test if float(own) < 150}
    assert sides(frame, "weight", seed=1)[1] != test


def test_each_of_a_few_kinds_of_row_gives_its_share_to_the_test():
    frame = few_kinds(0).assign(kind=lambda own: own.p + 2 * own.q + 4 * own.r)
    train, test = sides(frame, "kind")
    assert all(abs(test[kind] - 0.2 * (train + test)[kind]) < 3 for kind in train)
    corrected = frame.assign(
        state=["ill" if frame.state[0] == "well" else "well", *frame.state[1:]]
    )
    changed = sides(corrected, "kind")[1]
    assert ((changed - test) + (test - changed)).total() <= 1


@pytest.mark.parametrize(
    ("frame", "options", "word"),
    [
        (visits(0.1, "k"), {"group": "k"}, "No rule"),
        (visits(0.1), {}, "'pt' look like one person's"),
        (visits(0.1), {"drop": ["pt"]}, "'pt' look like one person's"),
        (visits(0.1, "chart"), {}, "'chart' look like one person's"),
        (visits(0).drop(columns="pt"), {}, "Whole rows repeat"),
        (visits(0).assign(pt=range(720)), {}, "Whole rows repeat"),
    ],
)
def test_a_person_is_on_one_side_and_at_one_site_and_flatters_nothing(frame, options, word):
    frame = frame.assign(own=frame.index + 0.5)
    chosen = Settings(label="state", **options)
    spread = partition(load_datasets({"all": frame}, chosen), chosen, 0.1)
    parts = [spread.validation().train, *(t for s in spread.sites for t in (s.train, s.test))]
    assert sum(len(set(part.columns["own"].cells())) for part in parts) == 60
    run = rulemeld.simulate(frame, label="state", **options)
    assert len(run.rules) == 1
    assert word in warnings_of(run)


def test_a_group_column_must_exist():
    with pytest.raises(rulemeld.InputError, match="no group column 'person'"):
        rulemeld.simulate(clinic(0), group="person")


def test_measurements_and_categories_are_not_taken_for_people():
    frame = clinic(0, 900)
    frame.insert(0, "size", (frame.weight * 2).round())
    frame.insert(0, "town", [f"t{number % 45}" for number in range(900)])
    assert not warnings_of(rulemeld.simulate(frame))


def test_row_numbers_that_pandas_saved_are_no_feature(tmp_path):
    by_class = clinic(0, 3000).sort_values("state").reset_index(drop=True)
    by_class.sample(500, random_state=1).to_csv(tmp_path / "saved.csv")
    run = rulemeld.simulate(tmp_path / "saved.csv")
    assert run.rules == TRUTH
    assert "Left out the column 'c1'" in warnings_of(run)


@pytest.mark.parametrize("strategy", ["meld", "lr-xfl", "ddt"])
def test_a_class_that_only_a_test_row_has_counts_as_a_mistake(strategy):
    frame = clinic(0).assign(weight=np.arange(300) + 0.5)
    frame.loc[int(float(min(sides(frame, "weight")[1]))), "state"] = "rare"
    run = rulemeld.simulate(frame, strategy=strategy, rounds=1)
    assert (
        run.metrics["test"]["confusion"][run.classes.index("rare")][run.classes.index("rare")] == 0
    )
    assert run.metrics["test"]["classes"]["rare"]["rows"] == 1


def test_a_dozen_animals_with_many_rows_each_give_no_flattering_score():
    rng, animal = np.random.default_rng(0), np.repeat(np.arange(16), 40)
    cells = rng.normal(size=(16, 5))[animal] + 0.05 * rng.normal(size=(640, 5))
    frame = pd.DataFrame(cells.round(2), columns=list("abcde"))
    frame = frame.assign(
        animal=[f"m{n}" for n in animal], y=rng.choice(["ill", "well"], 16)[animal]
    )
    run = rulemeld.simulate(frame, sites=3)
    assert "'animal' look like one person's" in " ".join(run.history["warnings"])
    assert run.metrics["test"]["rows"] % 40 == 0


def test_test_data_may_share_neither_rows_nor_people_with_the_training_data():
    def load(train, test, **options):
        return load_datasets({"all": train}, Settings(label="state", **options), test)

    rows = visits(0.3)
    apart = rows.drop(columns="pt").sample(frac=1, random_state=0)
    with pytest.raises(InputError, match="holds 100 of the training rows"):
        load(apart[:500], apart[400:])
    with pytest.raises(InputError, match="The test data is the training data"):
        load(apart, apart)
    with pytest.raises(InputError, match="share values of 'pt'"):
        load(rows[::2], rows[1::2], group="pt")
    assert len(load(rows[:360], rows[360:], group="pt")[0].test) == 360
    assert len(load(few_kinds(0), few_kinds(1))[0].test) == 250  # equal by chance


def test_shared_rows_are_told_from_chance_in_a_table_of_codes(tmp_path):
    def coded(seed):
        cells = np.random.default_rng(seed).integers(0, 3, (300, 8))
        return pd.DataFrame(cells, columns=[*"abcdefg", "y"])

    settings = Settings(label="y")
    assert coded(0).drop(columns="y").duplicated().mean() > 0.05
    for seed in range(1, 20):
        load_datasets({"all": coded(0)}, settings, coded(seed))
    with pytest.raises(InputError, match="of the training rows"):
        load_datasets({"all": coded(0)}, settings, pd.concat([coded(0)[:150], coded(1)[:150]]))
    coded(0)[["a", "y"]].to_csv(file := tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="The test data is the training data"):
        load_datasets({"all": file}, settings, f"{tmp_path}/./t.csv")
