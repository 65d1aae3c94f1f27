"""Rules follow the outcome, and neither a site's class mix nor its way of recording."""

import numpy as np
import pandas as pd
import pytest

import rulemeld
from rulemeld.logic.sampling import Draw
from tests.next_site.clinics import TRUTH, clinic, warnings_of, with_three_others

ODD = clinic(3)
MISFITS = {
    "a smaller unit": (ODD.assign(urea=ODD.urea * 6), "'urea' is on another scale"),
    "a larger unit": (ODD.assign(urea=ODD.urea / 10), "'urea' is on another scale"),
    "pounds": (ODD.assign(weight=ODD.weight * 2.2), "'weight' is on another scale"),
    "one and two": (ODD.assign(anaemic=ODD.anaemic + 1), "'anaemic' is coded in another way"),
    "minus 99": (ODD.assign(urea=ODD.urea.mask(ODD.index % 12 == 0, -99)), "'urea' has a number"),
    "nine": (ODD.assign(anaemic=ODD.anaemic.mask(ODD.index % 9 == 0, 9)), "'anaemic' has a number"),
}


@pytest.mark.parametrize("case", MISFITS)
def test_a_misfit_is_named_and_its_values_shape_nothing(case):
    odd, words = MISFITS[case]
    run = with_three_others(odd)
    assert words in warnings_of(run) and "at odd," in warnings_of(run)
    assert run.rules == TRUTH
    assert run.metrics["test"]["accuracy"] == run.metrics["train"]["accuracy"] == 1
    assert min(run._model.vocabulary.by_name["urea"].cuts) > 2


def test_the_servers_validation_table_holds_no_such_values_either():
    run = with_three_others(MISFITS["a smaller unit"][0], strategy="lr-xfl", rounds=1)
    assert "urea is missing" not in str(run._model.vocabulary.concepts)
    assert max(run._model.vocabulary.by_name["urea"].cuts) < 20


def test_two_of_five_sites_may_share_a_misfit():
    sites = {name: clinic(seed) for seed, name in enumerate("abcde")}
    for name in "de":
        sites[name] = sites[name].assign(
            urea=lambda own: own.urea * 6, anaemic=lambda own: own.anaemic + 1
        )
    found = warnings_of(rulemeld.simulate(sites))
    assert "'urea' is on another scale at d, e," in found
    assert "'anaemic' is coded in another way at d, e," in found


def test_other_words_for_categories_are_another_coding():
    sites = {n: clinic(s).assign(sex=["male", "female"] * 150) for s, n in enumerate("abc")}
    sites["c"] = sites["c"].assign(sex=["M", "W"] * 150)
    run = rulemeld.simulate(sites, label="state")
    assert "'sex' is coded in another way at c," in warnings_of(run)
    assert run._model.vocabulary.by_name["sex"].values == ("female", "male")


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (ODD.drop(columns="years"), "is absent at odd"),
        (ODD.assign(years=0), "has one value in every row at odd"),
        (ODD.assign(years=ODD.years.mask(ODD.index % 10 > 1)), "is missing far more often at odd"),
    ],
)
def test_a_column_that_marks_a_site_is_left_out_unless_it_is_kept(odd, words):
    run = with_three_others(odd)
    assert "Left out the column 'years'" in warnings_of(run) and words in warnings_of(run)
    assert run.rules == TRUTH and "years" not in run._model.vocabulary.by_name
    kept = with_three_others(odd, columns={"years": {"keep": True}})
    assert "years" in kept._model.vocabulary.by_name and not warnings_of(kept)


def test_a_small_site_does_not_cost_everybody_a_column():
    run = with_three_others(ODD[:40].drop(columns="urea"))
    assert run.rules == TRUTH
    assert "'urea' is absent at odd, so no rule uses its values" in warnings_of(run)


def test_a_site_with_another_table_stops_the_run():
    with pytest.raises(rulemeld.InputError, match="odd has no column 'years', 'urea', 'anaemic'"):
        with_three_others(ODD.rename(columns={"years": "a", "urea": "b", "anaemic": "c"}))


@pytest.mark.parametrize(
    "odd",
    [
        ODD.assign(years=ODD.years + 25),
        ODD.assign(anaemic=np.where(ODD.anaemic, "Checked", "Unchecked")),
        clinic(3, 1500).query("state == 'ill'"),
    ],
    ids=["older", "ticked boxes", "one class"],
)
def test_an_honest_difference_is_no_misfit(odd):
    run = with_three_others(odd)
    assert not warnings_of(run)
    assert run.evaluate(clinic(9))["accuracy"] == 1


@pytest.mark.parametrize(
    ("usual", "own"),
    [(("ill", "well"), (2, 1)), (("ill", "well"), ("sick", "fine")), ((1, 0), (2, 1))],
)
def test_other_names_for_the_classes_stop_the_run_unless_they_are_declared(usual, own):
    def named(frame, names):
        return frame.assign(state=np.where(frame.state == "ill", *names))

    sites = {"a": named(clinic(0), usual), "b": named(clinic(1), usual), "odd": named(ODD, own)}
    with pytest.raises(rulemeld.InputError, match=f"'{own[1]}'.* at odd, but"):
        rulemeld.simulate(sites)
    run = rulemeld.simulate(sites, columns={"state": {"categories": [*usual, *own]}})
    assert len(run.classes) == len({*usual, *own})


def referral_sites():
    """The scanner says where a patient was seen, and within a site nothing about the class."""
    rng, sites = np.random.default_rng(0), {}
    for name, ill, new in (
        ("a", 0.12, 0.1),
        ("b", 0.15, 0.15),
        ("c", 0.88, 0.9),
        ("d", 0.85, 0.85),
    ):
        is_ill = rng.random(900) < ill
        marker = rng.normal(10 + 1.1 * is_ill, 1).round(1)
        scanner = np.where(rng.random(900) < new, "new", "old")
        sites[name] = pd.DataFrame({"marker": marker, "scanner": scanner, "ill": is_ill})
    return sites


def test_rules_do_not_profit_by_a_sites_class_mix():
    assert rulemeld.simulate(referral_sites())._model.columns == ("marker",)
    assert (
        "scanner"
        in rulemeld.simulate(referral_sites(), meld={"balance_sites": False})._model.columns
    )


def test_sites_that_differ_only_in_their_classes_get_the_rules_of_the_pooled_rows():
    frame = clinic(0, 1500)
    frame.loc[::9, "state"] = "ill"
    frame.loc[frame.state == "ill", "weight"] = np.nan  # which is no habit, but a sign
    frame.loc[::7, "weight"] = np.nan
    pooled = rulemeld.simulate(frame, sites=1)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        owners = frame.groupby("state").state.transform(
            lambda own, rng=rng: rng.choice(6, len(own), p=rng.dirichlet([0.2] * 6))
        )
        skewed = rulemeld.simulate([own for _, own in frame.groupby(owners) if len(own) > 0])
        assert skewed.rules == pooled.rules


def test_weights_give_a_site_the_aimed_mix_and_count_its_overlap():
    weights = Draw(mix=(0.5, 0.5)).weights(np.array([90, 10])) / 16
    assert weights == pytest.approx([0.2, 1.8])
    assert Draw(mix=(0.2, 0.3, 0.5)).weights(np.array([20, 30, 50])) == pytest.approx([16] * 3)


def test_the_rules_of_three_hospitals_hold_at_the_fourth(real_data):
    files = sorted(real_data.glob("heart/*.csv"))
    scores = [
        rulemeld.simulate([own for own in files if own != file]).evaluate(file)["accuracy"]
        for file in files
    ]
    assert np.mean(scores) > 0.73 and min(scores) > 0.65


def test_the_largest_site_may_be_the_one_with_another_coding():
    big = pd.concat([clinic(seed) for seed in range(3, 7)])
    run = with_three_others(big.assign(anaemic=big.anaemic + 1))
    assert "'anaemic'" in warnings_of(run) and "anaemic" not in run._model.vocabulary.by_name


def skewed(seed, rows=300):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"age": rng.normal(60, 12, rows).round(), "crp": rng.lognormal(2.5, 1, rows)}
    )
    return frame.assign(state=np.where((frame.crp > 30) & (frame.age > 50), "ill", "well"))


def test_ten_times_a_skewed_value_is_another_unit_and_its_tail_is_not():
    sites = {name: skewed(seed) for seed, name in enumerate("abc")}
    tenfold, tail = skewed(3).eval("crp = 10 * crp"), skewed(4, 2500).query("crp > 40")
    assert "another scale at d" in warnings_of(rulemeld.simulate(sites | {"d": tenfold}))
    assert "another scale" not in warnings_of(rulemeld.simulate(sites | {"d": tail}))
    run = rulemeld.simulate(sites)
    assert run.evaluate(tail)["accuracy"] > 0.9
    with pytest.raises(rulemeld.InputError, match="'crp' runs from"):
        run.evaluate(tenfold)
