import numpy as np
import pytest

import rulemeld
from rulemeld.data.features import PUBLIC_EDGES, ValueHistogram, count_values
from rulemeld.learners.entropy_net import net_inputs
from rulemeld.logic.formulas import Condition
from rulemeld.logic.rows import Rows
from rulemeld.logic.table import Table
from tests.builders import noisy_task, table

RNG = np.random.default_rng(0)
LABELS = ["a", "b"] * 200


def agree(source, **settings):
    run = rulemeld.simulate(source, strategy="ddt", test_fraction=0, **settings)
    return run._model.vocabulary, run.history["warnings"]


def test_a_histogram_counts_below_at_and_between_the_edges():
    counts = count_values(np.array([-5, 1, 1, 1.5, 2, np.nan]), np.array([1.0, 2.0]))
    assert counts.tolist() == [1, 2, 1, 1, 0, *(1, 1, 1)]


@pytest.mark.parametrize(
    "values",
    [RNG.normal(7.4, 0.05, 4000), RNG.lognormal(8, 2, 4000), RNG.normal(-3e-5, 1e-5, 4000)],
)
def test_cut_points_are_round_and_near_the_quantiles(values):
    histogram = ValueHistogram(PUBLIC_EDGES, count_values(values, PUBLIC_EDGES))
    grid = histogram.finer_edges(0.004)
    cuts = ValueHistogram(grid, count_values(values, grid)).cuts(4, with_tails=False)
    shares = [(values <= cut).mean() for cut in cuts]
    assert shares == pytest.approx([0.2, 0.4, 0.6, 0.8], abs=0.101)
    assert all(float(f"{cut:.3g}") == cut for cut in cuts)


def test_a_common_value_leaves_cut_points_for_the_tail():
    gains = np.where(RNG.random(400) < 0.85, 0, RNG.integers(1000, 9000, 400))
    vocabulary, _ = agree(table(gain=gains, y=LABELS))
    cuts = vocabulary.by_name["gain"].cuts
    assert cuts[0] == 0
    assert len(cuts) > 10


def test_the_vocabulary_does_not_depend_on_the_spread():
    rare_repeats, serial = RNG.permutation(5000)[:500], RNG.permutation(500)
    columns = {**noisy_task(500).columns, **table(sparse=rare_repeats, serial=serial).columns}
    data = Table("", {name: columns[name] for name in sorted(columns)})
    spread = agree(data, label="state", sites=100, partition="dirichlet:0.2")[0]
    assert spread == agree(Table("", columns), label="state", sites=1)[0]
    assert ("sparse" in spread.by_name, "serial" in spread.by_name) == (True, False)


def test_each_kind_of_column_gets_its_concepts():
    data = table(
        flag=[0, 1, 1, 0] * 100,
        code=[1, 2, 4, 4] * 100,
        word=["Yes", "no", None, "yes"] * 100,
        constant=[3] * 400,
        y=LABELS,
    )
    assert agree(data)[0].concepts == (
        *(Condition("code", "=", value) for value in (1, 2, 4)),
        Condition("flag", "=", 1),
        Condition("word", "=", "Yes"),
        Condition("word", "is missing"),
    )


def test_probabilities_reach_the_net_as_they_are():
    data = table(wings=RNG.random(400), beak=[0, 1] * 200, y=LABELS)
    vocabulary, _ = agree(data)
    assert vocabulary.concepts == (Condition("beak", "=", 1), Condition("wings", ">", 0.5))
    inputs = net_inputs(Rows(data), vocabulary)
    np.testing.assert_allclose(inputs[:, 1], data.columns["wings"].values, rtol=1e-6)


def test_identifiers_are_left_out_with_a_warning():
    data = table(
        name=[f"person {n}" for n in range(400)],
        serial=RNG.permutation(400) + 5000,
        patient_id=RNG.choice(10**9, 400, replace=False),
        income=RNG.choice(10**6, 400, replace=False),
        centroid_row=np.arange(400) % 90,
        y=LABELS,
    )
    vocabulary, warnings = agree(data)
    assert list(vocabulary.by_name) == ["centroid_row", "income"]
    assert sum("looks like an identifier" in warning for warning in warnings) == 3


def test_a_category_of_one_row_is_not_named():
    vocabulary, _ = agree(table(ward=["secret", *["east", "west", "icu"] * 133], y=LABELS))
    assert vocabulary.by_name["ward"].values == ("east", "icu", "west")
    assert vocabulary.by_name["ward"].has_others


def test_settings_fix_cut_points_and_display_names():
    columns = {"age": {"cuts": [55], "display-name": "Age in years"}}
    run = rulemeld.simulate(noisy_task(600, noise=0), columns=columns, meld={"steps": 6})
    assert run._model.vocabulary.by_name["age"].cuts == (55,)
    assert 'if "Age in years" > 55 and smoker = 1 then sick' in run.rules


def test_small_measurements_are_not_taken_for_probabilities():
    vocabulary, _ = agree(table(dose=RNG.random(400) / 10, y=LABELS))
    assert vocabulary.by_name["dose"].kind == "number"


def test_sites_that_each_count_from_one_still_have_an_identifier():
    site = table(case=range(1, 201), flag=[0, 0, 1, 1] * 50, y=LABELS[:200])
    assert list(agree({1: site, 2: site})[0].by_name) == ["flag"]
