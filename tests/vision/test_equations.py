"""VisionLogic's equations, with numbers worked out by hand from the paper.

Where the method sums over images, two or three clients count theirs and the counts are added.
"""

from dataclasses import replace
from math import inf, log
from types import SimpleNamespace

import numpy as np
import pytest

from rulemeld.learners.visionlogic.head import Head, sum_by_class
from rulemeld.learners.visionlogic.images import Images
from rulemeld.learners.visionlogic.queries import CountActivations
from rulemeld.learners.visionlogic.rank_score import (
    RankScore,
    class_patterns,
    count_scores,
    satisfies,
    score_metrics,
)
from rulemeld.learners.visionlogic.seeds import ChannelBins, ChannelHistograms
from rulemeld.learners.visionlogic.thresholds import (
    Student,
    count_gradients,
    count_windows,
    objective_gradient,
    soft_top,
    train_thresholds,
    warm_start,
)
from rulemeld.logic.fixed_point import from_fixed
from rulemeld.settings.grounding import GroundingSettings
from rulemeld.settings.run import VisionSettings
from rulemeld.vision.grounding.findings import Box
from rulemeld.vision.predicates import Predicate, Predicates

A = np.array
# With T = 1 and s = 2, the activations 1 + H and 1 - H give soft predicates of 3/4 and 1/4.
H = log(3) / 2
# One image in every bin, so that thresholds may lie anywhere from -45 to 45.
WIDE = ChannelHistograms(
    ChannelBins(np.zeros(3), np.ones(3), np.full(3, -4.5)), np.ones((3, 64), int)
)


def at_least(*thresholds):
    """One predicate for each channel."""
    return Predicates(np.arange(len(thresholds)), np.ones(len(thresholds), int), A(thresholds))


def student_of(predicates, sharpness, windows=1):
    """A student whose rule head is all zeros, so that the KL loss moves no threshold."""
    size = len(predicates)
    return Student(
        predicates, np.ones(size), A(sharpness), np.zeros((2, size, windows)), np.zeros(2)
    )


def test_eq_1_ranks_channels_by_contribution_whatever_the_bias():
    head = Head(A([[9, 9, 9], [1, 2, -1.0]]), A([0, 100.0]))
    # The contributions to class 1 are (3, 2, -5) and (1, 4, 0), then (1, 2, 3).
    clients = A([[3, 1, 5.0], [1, 2, 0]]), A([[1, 1, -3.0]])
    assert head.top_contributors(np.vstack(clients), A([1, 1, 1]), 3).tolist() == [
        [0, 1, 2],
        [1, 0, 2],
        [2, 1, 0],
    ]
    always = at_least(-inf, -inf, -inf)
    within = sum(count_windows(always, head, z, np.ones(len(z), int), 3) for z in clients)[1]
    expected_rank = 4 - within.sum(axis=1) / 3
    assert expected_rank == pytest.approx([2, 5 / 3, 7 / 3])  # so j* is channel 1


def test_statistics_use_only_the_images_that_the_net_has_right():
    images = Images(A([[1.0], [2], [-3], [4]]), A([0, 0, 0, 1]), np.zeros(4, np.uint64))
    correct = images.correct(Head(A([[1.0], [-1]]), np.zeros(2)), validation_fraction=0)
    assert correct.features.tolist() == [[1], [2]]


def test_eq_2_is_a_sigmoid_in_training_and_a_comparison_afterwards():
    features = A([[1 + H], [1], [1 - H]])
    soft = student_of(at_least(1.0), [2.0]).soft_predicates(features)
    assert soft.ravel() == pytest.approx([3 / 4, 1 / 2, 1 / 4], abs=1e-6)
    assert at_least(1.0).active(features).ravel().tolist() == [True, True, False]


def test_eq_3_gives_each_branch_its_own_threshold_and_sharpness():
    branches = Predicates(A([0, 0]), A([1, -1]), A([1, -2.0]))
    hard = branches.active(A([[1.0], [0], [-2], [-3]]))
    assert hard.T.tolist() == [[True, False, False, False], [False, False, True, True]]
    assert [(c.op, c.value) for c in branches.conditions] == [(">=", 1), ("<=", -2)]
    soft = student_of(branches, [2.0, 1.0]).soft_predicates(A([[1 + H], [-2 - log(4)]]))
    assert soft.diagonal() == pytest.approx([3 / 4, 4 / 5], abs=1e-6)


def test_eq_4_needs_both_the_rank_and_the_threshold():
    head = Head(A([[1, 1, 10.0], [3, 2, 1]]), np.zeros(2))
    clients = [
        (A([[3, 2, 0.5]]), A([0])),  # ranks 2, 3, 1, but the first is below its threshold
        (A([[2, 1, 0.0], [1, 2, 9]]), A([0, 1])),  # ranks 1, 2, 3 and, for class 1, 3, 2, 1
    ]
    total = sum(count_windows(at_least(1.0, 1, 1), head, *client, 3) for client in clients)
    assert total.tolist() == [[[1, 2, 2], [0, 1, 2], [0, 0, 0]], [[0, 0, 1], [0, 1, 1], [1, 1, 1]]]


def test_eq_4s_soft_windows_are_softsort_and_harden_as_it_cools():
    # SoftSort's rows are softmax(-|sorted - u| / temperature): (3/4, 1/4), then (1/4, 3/4).
    soft = soft_top(A([[2 * log(3), 0]]), 2, temperature=2)
    np.testing.assert_allclose(soft[0], [[3 / 4, 1], [1 / 4, 1]])
    hard = [[0, 0, 1], [1, 1, 1], [0, 0, 0], [0, 1, 1]]
    np.testing.assert_allclose(soft_top(A([[0.2, 3, -1, 1]]), 3, 0.01)[0], hard, atol=1e-9)


# Eq. 5. Each of two clients has one image. The net gives class 0 the probabilities 3/4 and 1/4,
# and the rule head of STUDENT gives it 9/10 and 1/2.
CLIENTS = A([[1 + H, 1, 0]]), A([[1 - H, 1, 0]])
TEACHER = Head(A([[2, 0, 0.0], [0, 0, 0]]), A([-2, 0.0]))
STUDENT = Student(at_least(1.0), np.ones(1), A([2.0]), A([[[4 * log(3)]], [[0]]]), A([-log(3), 0]))


def summed(student, head=TEACHER, temperature=None):
    return sum(count_gradients(student, head, features, temperature) for features in CLIENTS)


def gradient(student, total, seeds=None, **lambdas):
    """Eq. 5's gradient by tightness, sharpness, weight and bias. Other lambdas are zero."""
    zeros = {"lambda_threshold": 0, "lambda_sharpness": 0, "lambda_use": 0}
    settings = VisionSettings(**zeros | lambdas)
    return objective_gradient(student, total, seeds or student.predicates, settings)


def test_eq_5s_kl_loss_runs_from_the_net_to_the_rule_head():
    # 3/4 ln(5/6) + 1/4 ln(5/2) = 0.092332, and 1/4 ln(1/2) + 3/4 ln(3/2) = 0.130812.
    assert from_fixed(summed(STUDENT)[-2:]) == pytest.approx([0.223144, 2], abs=1e-5)


def test_eq_5s_kl_loss_has_the_mean_gradient_of_the_clients():
    # Class 0's errors are 0.15 and 0.25, its weight is 4 ln 3, and p (1 - p) is 3/16 on both.
    by_threshold = -0.329584  # -s * 3/16 * 4 ln 3 * (0.15 + 0.25) / 2
    by_sharpness = -0.022630  # 3/16 * 4 ln 3 * (0.15 H - 0.25 H) / 2
    by_weight = 0.0875  # (0.15 * 3/4 + 0.25 * 1/4) / 2
    assert gradient(STUDENT, summed(STUDENT)) == pytest.approx(
        [by_threshold, by_sharpness, by_weight, -by_weight, 0.2, -0.2], abs=1e-5
    )


def test_eq_5s_kl_loss_sees_a_predicate_only_through_eq_4s_windows():
    # The net gives 1/2. Channel 0 ranks first only at the first client, and the rule head weighs
    # only that window, so class 0's errors are 0.4 and -0.25.
    head = Head(np.ones((2, 3)), np.zeros(2))
    student = replace(STUDENT, weight=A([[[4 * log(3), 0]], [[0, 0]]]))
    found = gradient(student, summed(student, head, 0.01))
    assert found[0] == pytest.approx(-0.329584, abs=1e-5)  # -s * 3/16 * 4 ln 3 * 0.4 / 2
    # 0.4 * 3/4 / 2 in the first window, and (0.4 * 3/4 - 0.25 * 1/4) / 2 in the second.
    assert found[2:4] == pytest.approx([0.15, 0.11875], abs=1e-5)


def test_c_2_seeds_a_channel_from_the_images_on_which_it_is_among_the_first_three():
    images = SimpleNamespace(features=A([[4, 3, 2, 1.0], [1, 3, 2, 4]]), labels=A([0, 0]))
    site = SimpleNamespace(correct=images, head=Head(np.ones((1, 4)), np.zeros(1)))
    bins = {"mean": np.zeros(4), "deviation": np.ones(4), "start": np.zeros(4)}
    assert CountActivations(arrays=bins)._count(site)[1].sum(axis=1).tolist() == [1, 2, 2, 1]


def test_eq_5_pulls_thresholds_towards_their_seeds_on_both_branches():
    seeds = Predicates(A([0, 0]), A([1, -1]), A([0.25, -1]))
    student = student_of(replace(seeds, thresholds=A([1, -0.5])), [1.0, 1.0])
    by_tightness = gradient(student, summed(student), seeds, lambda_threshold=3)[:2]
    assert by_tightness * seeds.signs == pytest.approx([4.5, 3])  # 2 * 3 * (T - T0)


def test_eq_5_pulls_sharpness_towards_one_from_both_sides():
    student = student_of(at_least(1.0, 1), [2, 0.5])
    by_sharpness = gradient(student, summed(student), lambda_sharpness=0.1)[2:4]
    assert by_sharpness == pytest.approx([0.2, -0.1])  # 2 * 0.1 * (s - 1)


def test_eq_5s_group_lasso_is_the_norm_of_a_predicate_across_its_windows():
    # Channel 0 ranks first at one client and second at the other, so that its windows are
    # (1, 1, 1) and (0, 1, 1), and Omega = (sqrt 3 * p + sqrt 2 * p') / 2.
    head = Head(A([[1, 1, 1.0], [0, 0, 0]]), np.zeros(2))
    student = student_of(at_least(1.0), [2.0], windows=3)
    by_threshold = -1.179849  # 2 * -s * 3/16 * (sqrt 3 + sqrt 2) / 2
    by_sharpness = 0.032736  # 2 * 3/16 * H * (sqrt 3 - sqrt 2) / 2
    assert gradient(student, summed(student, head, 0.01), lambda_use=2)[:2] == pytest.approx(
        [by_threshold, by_sharpness], abs=1e-5
    )


def after_one_step(**changes):
    def ask(student, batch):
        total = summed(student)
        return total, A([1 - batch.epoch, 1])  # The validation loss falls, so the step is kept.

    settings = VisionSettings.model_validate({"preset": "paper", "epochs": 1} | changes)
    return train_thresholds(STUDENT, ask, WIDE, inf, settings).student


def test_eq_5_is_minimised_by_adam_at_the_papers_rates():
    # Adam's first step is the rate, against the gradient's sign. For the sharpness, the penalty
    # of 0.2 outweighs the KL loss's -0.02.
    moved = after_one_step()
    assert [*moved.predicates.thresholds, *moved.sharpness] == pytest.approx([1.001, 1.999])
    assert (moved.weight - STUDENT.weight).ravel() == pytest.approx([-0.0005, 0.0005])
    assert moved.bias - STUDENT.bias == pytest.approx([-0.0005, 0.0005])


def test_sharpness_keeps_to_the_papers_range_and_thresholds_to_the_datas():
    assert after_one_step(threshold_rate=50, lambda_sharpness=0).sharpness.tolist() == [5]
    moved = after_one_step(threshold_rate=50)
    assert moved.sharpness.tolist() == [0.5]
    assert moved.predicates.thresholds == pytest.approx([45.003], abs=1e-3)  # sinh 4.5


def test_the_rule_head_starts_from_centred_frequencies_and_class_priors():
    appearances = A([[[2]], [[0]]]) + A([[[1]], [[2]]])  # on 3 of 4 images, and on 2 of 6
    start = warm_start(at_least(1.0), appearances, A([4, 6]), WIDE, width=0)
    assert start.weight.ravel() == pytest.approx([3 / 4 - 1 / 2, 1 / 3 - 1 / 2])
    assert np.exp(start.bias) == pytest.approx([0.4, 0.6])
    assert (start.sharpness.tolist(), start.units.tolist()) == ([1], [1])


def test_eq_6_holds_exactly_the_patterns_of_a_class():
    seen = A([[1, 0], [1, 0], [1, 1], [1, 0]], bool)
    clauses = class_patterns(seen, A([0, 0, 0, 1]))
    assert clauses[0].tolist() == [[1, 0], [1, 1], [1, 0]]
    assert clauses[1].tolist() == [0, 0, 1]
    new = A([[1, 1], [1, 1], [0, 1], [1, 0]], bool)
    assert satisfies(clauses, new, A([0, 1, 0, 1])).tolist() == [True, False, False, True]


def rank_score():
    """Three clients' counts add up to (3, 2, 2, 0, 0) for class 0 and (0, 0, 1, 2, 0) for 1."""
    clients = [
        (A([[1, 1, 0, 0, 0], [1, 1, 1, 0, 0]]), A([0, 0])),
        (A([[1, 0, 1, 0, 0], [0, 0, 0, 1, 0]]), A([0, 1])),
        (A([[0, 0, 1, 1, 0]]), A([1])),
    ]
    predicates = at_least(1.0, 1, 1, 1, 1)
    total = sum(sum_by_class(predicates.active(z), labels, 2) for z, labels in clients)
    return RankScore.of(predicates, total)


NEW = A([[1, 0, 1, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 0, 1.0]])


def test_profiles_share_tied_ranks_and_give_the_worst_to_what_a_class_never_showed():
    assert rank_score().ranks.tolist() == [[1, 2.5, 2.5, 4], [4, 4, 2, 1]]


def test_eq_7_is_the_mean_rank_of_the_active_predicates_and_the_lowest_wins():
    score = rank_score()
    active = score.predicates.active(NEW)
    assert score.scores(active)[:2].tolist() == [[1.75, 3], [2.5, 2]]
    assert score.predict(active).tolist() == [0, 1, -1]


def test_the_metrics_of_d_1_add_over_clients():
    score, labels, network = rank_score(), A([0, 0, 0]), A([0, 1, 0])
    total = sum(
        count_scores(score, NEW[rows], labels[rows], network[rows]) for rows in ([0], [1, 2])
    )
    assert score_metrics(total) == {
        "images": 3,
        "predicates": 4,
        "valid_predicates": 2,
        "predicates_per_image": 1,
        "coverage": 2 / 3,
        "fidelity": 2 / 3,
        "accuracy": 1 / 3,
        "fidelity_covered": 1,
        "top_1_covered": 0.5,
        "top_5_covered": 1,
    }


def test_d_1_takes_five_classes_as_the_top_and_no_constant_predicate_as_valid():
    score = RankScore(at_least(1.0), np.arange(1.0, 7)[:, None])  # It ranks 6 classes in order.
    metrics = score_metrics(count_scores(score, np.ones((2, 1)), A([4, 5]), A([0, 0])))
    assert (metrics["top_5_covered"], metrics["valid_predicates"]) == (0.5, 0)


def test_algorithm_1_gives_each_smaller_region_all_its_attempts():
    pytest.importorskip("torch", reason="the vision extra is not installed")
    from rulemeld.vision.grounding.paper_search import paper_search

    results, tried = [True, False, True, False, True, False, False], []
    experiment = SimpleNamespace(
        network=SimpleNamespace(patch_size=1),
        size=(100, 100),
        run_both_tests=lambda box: tried.append(box) or results[len(tried) - 1],
    )
    assert paper_search(experiment, GroundingSettings(attempts=2, trials=1)) == tried[4]
    assert len(tried) == len(results)


@pytest.mark.parametrize(
    ("box", "threshold", "hidden", "alone", "necessary", "sufficient"),
    [
        (Box(0, 0, 2, 2), 1 / 8, 0, 1, True, True),
        (Box(0, 0, 1, 2), 1 / 8, 1 / 8, 1, False, True),  # Line 17 asks for less than tau,
        (Box(1, 0, 3, 4), 1 / 4, 1 / 8, 1 / 4, True, True),  # and then for at least tau.
        (Box(1, 1, 4, 4), 1 / 4, 3 / 16, (11 / 32) ** 2, True, False),  # Bilinear: (1 + 3/8) / 4.
        (Box(2, 2, 4, 4), 1 / 8, 1 / 4, 0, False, False),
    ],
)
def test_algorithm_1_hides_a_region_and_then_shows_its_crop(
    box, threshold, hidden, alone, necessary, sufficient
):
    torch = pytest.importorskip("torch", reason="the vision extra is not installed")
    from rulemeld.vision.grounding.experiment import Experiment

    picture = torch.zeros(3, 4, 4)
    picture[:, :2, :2] = 1  # A quarter of it is white, and the net measures brightness.
    network = SimpleNamespace(activations=lambda pictures: pictures.mean(dim=(2, 3)))
    predicate, settings = Predicate(0, 1, threshold), GroundingSettings(fill="black")
    experiment = Experiment(network, picture, predicate, 1 / 4, settings)
    assert (experiment.is_necessary(box), experiment.is_sufficient(box)) == (necessary, sufficient)
    assert (experiment.when_hidden[box], experiment.when_alone[box]) == (hidden, alone)
    both = necessary and sufficient
    assert (experiment.run_both_tests(box), experiment.passes_tests(box)) == (both, both)
