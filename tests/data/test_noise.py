import numpy as np
import pytest

import rulemeld
from rulemeld.data.datasets import ClientDataset
from rulemeld.data.noise import add_noise
from rulemeld.errors import InputError
from rulemeld.settings.run import Settings
from tests.builders import table


def noisy(rows, **settings):
    (site,) = add_noise([ClientDataset("a", "y", rows, rows)], Settings(noisy_sites=1, **settings))
    assert site.test is rows
    return {name: column.cells() for name, column in site.train.columns.items()}


def test_each_class_becomes_the_next_unless_the_flips_are_given():
    rows = table(x=[1, 2, 3], y=["b", "a", "c"])
    assert noisy(rows, noise="class-flip") == {"x": ["1", "2", "3"], "y": ["c", "b", "a"]}
    assert noisy(rows, noise="class-flip", flips={"C": "a", "a": "c"})["y"] == ["b", "c", "a"]
    with pytest.raises(InputError, match="leave no row of 'c'"):
        noisy(rows, noise="class-flip", flips={"c": "a"})
    with pytest.raises(InputError, match="'flips' names a class 'd'"):
        noisy(rows, noise="class-flip", flips={"a": "d"})


def test_a_site_can_flip_to_a_class_that_only_another_site_holds():
    sites = [ClientDataset(y, "y", rows := table(x=[1], y=[y]), rows) for y in "ab"]
    flipped = add_noise(sites, Settings(noisy_sites=1, noise="class-flip"))
    assert [site.train.columns["y"].cells() for site in flipped] == [["b"], ["a"]]


def test_flipped_concepts_are_opposites_and_missing_cells_stay_missing():
    rows = table(
        flag=[0, 1, 1, None],
        p=[0.25, 1, 0.5, 0],
        age=[20, 35, 90, None],
        smokes=["no", "yes", None, "no"],
        ward=["n", "e", "s", "n"],
        y=list("aabb"),
    )
    flipped = noisy(rows, noise="concept-flip")
    assert all(old != new for old, new in zip("nesn", flipped.pop("ward"), strict=True))
    assert flipped == {
        "flag": ["1", "0", "0", None],
        "p": ["0.75", "0", "0.5", "1"],
        "age": ["90", "35", "20", None],
        "smokes": ["yes", "no", None, "yes"],
        "y": list("aabb"),
    }


def test_the_level_is_the_fraction_that_flips_and_columns_flip_independently():
    rows = table(u=np.zeros(100), v=np.zeros(100), y=["a"] * 99 + ["b"])
    flipped = noisy(rows, noise="concept-flip", noise_level=0.3)
    assert flipped["u"].count("1") == flipped["v"].count("1") == 30
    assert flipped["u"] != flipped["v"]
    labels = noisy(rows, noise="class-flip", noise_level=0.3)["y"]
    assert sum(a != b for a, b in zip(labels, rows.columns["y"].cells(), strict=True)) == 30


@pytest.mark.parametrize("noise", ["class-flip", "concept-flip"])
def test_rules_from_wholly_flipped_sites_are_wrong_on_clean_test_rows(noise):
    rows = table(x=[0, 1] * 100, y=[0, 1] * 100)
    run = rulemeld.simulate(rows, strategy="ddt", sites=2, noisy_sites=1, noise=noise)
    assert (run.metrics["train"]["accuracy"], run.metrics["test"]["accuracy"]) == (1, 0)


def test_noise_that_would_not_be_added_is_refused():
    rows = table(x=[1, 2], y=["a", "b"])
    with pytest.raises(InputError, match="'flips' needs noise to be class-flip"):
        noisy(rows, flips={"a": "b"})
    with pytest.raises(InputError, match=r"0\.2 of 2 rounds to 0"):
        add_noise([ClientDataset(n, "y", rows, rows) for n in "ab"], Settings(noisy_sites=0.2))
