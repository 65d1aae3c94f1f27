import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.grounding.experiment import Experiment
from rulemeld.vision.grounding.fast_search import Forecast, lattice
from rulemeld.vision.grounding.findings import Box, whole_picture
from rulemeld.vision.grounding.locating import ground_predicate, random_boxes
from rulemeld.vision.grounding.paper_search import (
    central_box,
    first_boxes,
    random_shrink,
    segment_boxes,
)
from rulemeld.vision.predicates import Predicate
from tests.vision.grounding.planted import (
    ALWAYS,
    MUCH_RED,
    MUCH_RED_NEGATED,
    PATCH,
    PATCH_FRACTION,
    SIDE,
    RedSpotter,
    picture_with,
    redness,
)
from tests.vision.grounding.retest import retest

SIZE = (SIDE, SIDE)
SEARCHES = pytest.mark.parametrize("search", ["fast", "paper"])


def ground(picture, predicate=MUCH_RED, network=None, **settings):
    return ground_predicate(
        network or RedSpotter(),
        picture,
        predicate,
        redness(picture, predicate),
        GroundingSettings(**settings),
    )


def assert_on_patch(region, patch=PATCH):
    shared = (region.mask(SIZE) & patch.mask(SIZE)).sum()
    assert shared >= 0.75 * patch.area
    assert region.area <= 2 * patch.area


@SEARCHES
@pytest.mark.parametrize("fill", ["blur", "noise", "mean", "white", "black"])
def test_a_planted_patch_is_found_and_passes_when_tested_again(search, fill):
    picture = picture_with(PATCH)
    evidence = ground(picture, search=search, fill=fill).evidence
    box = evidence.region
    assert_on_patch(box)
    hidden, alone = retest(RedSpotter(), picture, 0, box.mask(SIZE), box, fill)
    assert hidden < MUCH_RED.threshold <= alone
    assert (evidence.hidden, evidence.alone) == pytest.approx((hidden, alone), abs=1e-3)
    assert evidence.area == box.area / SIDE**2
    assert evidence.passes_on_noise
    assert evidence.random_passed == 0


@SEARCHES
def test_a_negative_branch_is_grounded(search):
    assert_on_patch(ground(picture_with(PATCH), MUCH_RED_NEGATED, search=search).evidence.region)


@pytest.mark.parametrize("patch", [Box(0, 0, 20, 30), Box(80, 96, 112, 112), Box(9, 31, 70, 83)])
def test_the_default_search_follows_the_patch(patch):
    predicate = Predicate(0, 1, 0.2 * patch.area / SIDE**2)
    assert_on_patch(ground(picture_with(patch), predicate, fill="mean").evidence.region, patch)


def test_a_misleading_spatial_map_does_not_give_a_false_region():
    class Misleading(RedSpotter):
        def spatial_map(self, pictures):
            return super().spatial_map(pictures).flip(2, 3)

    box = ground(picture_with(PATCH), network=Misleading()).evidence.region
    assert box.mask(SIZE)[PATCH.slices].mean() >= 0.8


@SEARCHES
def test_what_no_region_turns_off_is_not_grounded(search):
    finding = ground(picture_with(PATCH), ALWAYS, search=search)
    assert (finding.activation, finding.evidence) == (1, None)


def test_a_predicate_that_is_off_is_not_searched_for():
    finding = ground(picture_with())
    assert (finding.search_passes, finding.evidence) == (0, None)


def test_the_whole_picture_is_not_a_region():
    everywhere = picture_with(whole_picture(SIZE))
    assert ground(everywhere, Predicate(0, 1, 1e-6), search="paper", fill="black").evidence is None


def test_reported_passes_are_those_the_network_saw():
    network, passes = RedSpotter(), {}
    for search in ("fast", "paper"):
        network.pictures_seen = 0
        finding = ground(picture_with(PATCH), network=network, search=search, random_boxes=1)
        after_the_search = network.pictures_seen - finding.search_passes
        assert after_the_search in (2, 3)  # pasting on noise, and one random box
        passes[search] = finding.search_passes
    assert 10 * passes["fast"] <= passes["paper"]


def test_more_trials_keep_the_smallest_box_and_a_seed_repeats():
    def box(**settings):
        return ground(picture_with(PATCH), search="paper", **settings).evidence.region

    assert box(trials=5).area < box(trials=1).area
    assert box(seed=1) == box(seed=1) != box(seed=2)


def test_the_first_box_falls_back_to_all_segments():
    small = Box(8, 80, 28, 100)
    picture = picture_with(PATCH, small)
    experiment = Experiment(RedSpotter(), picture, MUCH_RED, redness(picture), GroundingSettings())
    largest, around_all, _ = first_boxes(experiment)
    assert not experiment.run_both_tests(largest)
    assert experiment.run_both_tests(around_all)
    inside = ground(picture, search="paper").evidence.region.mask(SIZE)
    assert inside[PATCH.slices].any() and inside[small.slices].any()


def test_a_transformer_starts_from_the_patch_grid():
    experiment = Experiment(RedSpotter(8), picture_with(PATCH), MUCH_RED, 1, GroundingSettings())
    assert first_boxes(experiment) == [Box(0, 0, 112, 104)]
    assert central_box((224, 224), 16) == Box(0, 0, 224, 208)
    assert central_box((224, 224), None) == Box(6, 5, 218, 218)


def test_a_transformers_heat_comes_from_its_gradient():
    class Blind(RedSpotter):
        def activations(self, pictures):
            return pictures[:, :, 20:44, 64:88].mean(dim=(2, 3))

    experiment = Experiment(Blind(8), picture_with(PATCH), MUCH_RED, 1, GroundingSettings())
    assert experiment.heat[PATCH.slices].sum() > 0.6 * experiment.heat.sum() > 0
    assert experiment.passes == 2


def test_segments_are_cut_at_15_percent_of_the_peak():
    heat = np.array([[1.0, 0.15, 0.2, 0.2], [0.0, 0.0, 0.16, 0.0], [0.0, 0.0, 0.1, 0.0]])
    assert segment_boxes(heat) == [Box(2, 0, 4, 2), Box(0, 0, 4, 2)]
    assert segment_boxes(heat * 0) == []


@given(st.integers(30, 200), st.integers(30, 200), st.integers(0, 99))
def test_a_shrink_stays_inside_and_keeps_nine_tenths(width, height, seed):
    box = Box(5, 7, 5 + width, 7 + height)
    inner = random_shrink(box, 0.9, np.random.default_rng(seed))
    assert not (inner.mask((220, 220)) & ~box.mask((220, 220))).any()
    assert inner.area / box.area == pytest.approx(0.9, abs=0.035)


def test_random_boxes_have_the_regions_shape_and_pass_when_anywhere_will_do():
    boxes = random_boxes(PATCH, whole_picture(SIZE), GroundingSettings(random_boxes=20))
    assert len(set(boxes)) == 20
    assert {(box.width, box.height, box.mask(SIZE).sum()) for box in boxes} == {(24, 24, 576)}
    all_red, nearly_all = picture_with(whole_picture(SIZE)), Predicate(0, 1, 1 - PATCH_FRACTION)
    assert ground(all_red, nearly_all, fill="black").evidence.random_passed == 5


def test_the_lattice_agrees_with_counting_pixels():
    size, heat = (50, 75), np.random.default_rng(0).random((50, 75))
    heat_inside, overlaps = lattice().heat_inside(heat), lattice().overlaps(4321)
    one = lattice().box(4321, (28, 28)).mask((28, 28))
    for index in range(0, len(heat_inside), 2999):
        inside = lattice().box(index, size).mask(size)
        assert heat_inside[index] == pytest.approx(heat[inside].sum() / heat.sum())
        other = lattice().box(index, (28, 28)).mask((28, 28))
        assert overlaps[index] == pytest.approx((one & other).sum() / (one | other).sum())


def test_a_forecast_is_sure_of_what_it_saw_and_leans_that_way_nearby():
    forecast = Forecast(np.zeros_like(lattice().area), 0.2)
    forecast.learn(5000, 0.1)
    forecast.learn(90000, -0.1)
    chances = forecast.chances()
    assert chances[[5000, 90000]] == pytest.approx([1, 0])
    assert 0 < chances[90001] < 0.5 < chances[5001] < 1
