"""Seeds, the head and threshold training on 900 random images, against other libraries."""

from dataclasses import replace

import numpy as np
import pytest

from rulemeld.learners.visionlogic.head import (
    Head,
    Moments,
    count_head_gradient,
    count_moments,
    fit_head,
    sum_by_class,
)
from rulemeld.learners.visionlogic.rank_score import RankScore, count_scores, score_metrics
from rulemeld.learners.visionlogic.seeds import (
    ChannelBins,
    ChannelHistograms,
    balanced_seeds,
    count_activations,
    quantile_seeds,
)
from rulemeld.learners.visionlogic.thresholds import (
    Student,
    count_gradients,
    train_thresholds,
    warm_start,
)
from rulemeld.logic.fixed_point import from_fixed
from rulemeld.settings.run import VisionSettings
from rulemeld.vision.predicates import Predicates

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=900)
CENTRES = RNG.normal(size=(3, 12))
FEATURES = (CENTRES[LABELS] + RNG.normal(size=(900, 12))).astype(np.float32)
HEAD = Head(CENTRES - CENTRES.mean(axis=0), np.zeros(3))
MOMENTS = Moments.of(count_moments(FEATURES, LABELS, 3))
BINS = ChannelBins.of(MOMENTS)
TOP = HEAD.top_contributors(FEATURES, LABELS, 3)
COUNTS = count_activations(BINS, FEATURES, TOP)
HISTOGRAMS = ChannelHistograms(BINS, COUNTS[0])


def test_sums_over_sites_of_one_class_each_equal_the_pooled_counts():
    sites = [label == LABELS for label in range(3)]
    moments = sum(count_moments(FEATURES[s], LABELS[s], 3) for s in sites)
    assert (moments == count_moments(FEATURES, LABELS, 3)).all()
    assert (sum(count_activations(BINS, FEATURES[s], TOP[s]) for s in sites) == COUNTS).all()
    np.testing.assert_allclose(MOMENTS.deviation, FEATURES.std(axis=0), rtol=1e-5)


def test_seeds_are_the_quantile_of_each_branch_over_its_influential_images():
    seeds = quantile_seeds(BINS, COUNTS[1:], 0.8)
    ranks = (-FEATURES * HEAD.weight[LABELS]).argsort(axis=1).argsort(axis=1) + 1
    checked = set()
    for channel, sign, threshold in zip(seeds.channels, seeds.signs, seeds.thresholds, strict=True):
        strengths = sign * FEATURES[ranks[:, channel] <= 3, channel]
        if len(strengths := strengths[strengths > 0]) >= 100:
            assert sign * threshold == pytest.approx(np.quantile(strengths, 0.8), rel=0.03)
            checked.add(sign)
    assert checked == {1, -1}


def test_balanced_seeds_spend_the_budget_and_relus_get_no_negative_branch():
    features = np.maximum(FEATURES, 0)
    moments = Moments.of(count_moments(features, LABELS, 3))
    bins = ChannelBins.of(moments)
    histograms = ChannelHistograms(bins, count_activations(bins, features, TOP)[0])
    seeds = balanced_seeds(HEAD, moments, histograms, per_class=2, budget=2)
    assert set(seeds.signs) == {1}
    assert seeds.active(features).sum(axis=1).mean() == pytest.approx(2, abs=0.1)
    tighter = histograms.tighten(seeds, 1)
    assert tighter.active(features).sum(axis=1).mean() == pytest.approx(1, abs=0.05)


def test_the_federated_head_is_scikit_learns_logistic_regression():
    from sklearn.linear_model import LogisticRegression

    def summed(head):
        return sum(
            count_head_gradient(head, FEATURES[c == LABELS], LABELS[c == LABELS]) for c in range(3)
        )

    scale = np.sqrt(FEATURES.var(axis=0).sum())
    oracle = LogisticRegression(C=100, tol=1e-8, max_iter=1000).fit(FEATURES / scale, LABELS)
    head = fit_head(MOMENTS, summed, steps=200)
    np.testing.assert_allclose(head.weight, oracle.coef_ / scale, atol=0.05)


@pytest.mark.parametrize("temperature", [None, 0.5])
def test_gradients_match_autograd(temperature):
    torch = pytest.importorskip("torch", reason="the vision extra is not installed")
    rng = np.random.default_rng(1)
    predicates = Predicates(np.array([0, 3, 3, 7]), np.array([1, 1, -1, -1]), rng.normal(size=4))
    weight = rng.normal(size=(3, 4, 3 if temperature else 1))
    student = Student(predicates, *rng.uniform(0.5, 2, (2, 4)), weight, rng.normal(size=3))

    z = torch.tensor(FEATURES, dtype=torch.float64)
    units, signs = torch.tensor(student.units), torch.tensor(predicates.signs)
    start = predicates.thresholds * predicates.signs / student.units
    tight, sharp, w, b = (
        torch.tensor(x, requires_grad=True)
        for x in (start, student.sharpness, weight, student.bias)
    )
    logits = z @ torch.tensor(HEAD.weight).T
    p = torch.sigmoid(sharp * (z[:, predicates.channels] * signs / units - tight) + 1e-6)[..., None]
    if temperature:
        u = z * torch.tensor(HEAD.weight)[logits.argmax(1)]
        sort = (-(u.sort(descending=True)[0][..., None] - u[:, None]).abs() / temperature).softmax(
            2
        )
        p = (
            p
            * torch.stack([sort[:, :k].sum(1) for k in (1, 2, 3)], 2).clamp(max=1)[:, [0, 3, 3, 7]]
        )
    ours = (torch.einsum("njk,cjk->nc", p, w) + b).log_softmax(1)
    kl_loss = torch.nn.functional.kl_div(ours, logits.softmax(1), reduction="sum")
    by_kl = torch.autograd.grad(kl_loss, [tight, sharp, w, b], retain_graph=True)
    by_lasso = torch.autograd.grad(p.norm(dim=2).sum(), [tight, sharp])
    expected = torch.cat([x.flatten() for x in (*by_kl[:2], *by_lasso, *by_kl[2:], kl_loss)])

    total = from_fixed(count_gradients(student, HEAD, FEATURES, temperature))
    np.testing.assert_allclose(total, [*expected.tolist(), 900], atol=1e-5)


def train(seeds, settings, budget=np.inf, validation=FEATURES):
    appearances = sum_by_class(seeds.active(FEATURES), LABELS, 3)[:, :, None]
    start = warm_start(seeds, appearances, MOMENTS.images, HISTOGRAMS, settings.gate_width)
    asked = []

    def ask(student, batch):
        asked.append(batch)
        rows = FEATURES[batch.number :: batch.batches]
        return tuple(count_gradients(student, HEAD, part, None) for part in (rows, validation))

    return train_thresholds(start, ask, HISTOGRAMS, budget, settings), asked


def fidelity(predicates):
    score = RankScore.of(predicates, sum_by_class(predicates.active(FEATURES), LABELS, 3))
    return score_metrics(count_scores(score, FEATURES, LABELS, HEAD.predict(FEATURES)))["fidelity"]


def test_training_repairs_bad_thresholds_within_the_budget_unless_they_are_held():
    good = balanced_seeds(HEAD, MOMENTS, HISTOGRAMS, per_class=3, budget=3)
    bad = replace(good, thresholds=good.thresholds + 2 * good.signs)
    trained = train(bad, VisionSettings(epochs=40), budget=2.5)[0].student.predicates
    assert fidelity(bad) < 0.4 and fidelity(trained) > 0.85
    assert trained.active(FEATURES).sum(axis=1).mean() < 2.55
    held = train(bad, VisionSettings(epochs=40, lambda_threshold=100))[0].student.predicates
    np.testing.assert_allclose(held.thresholds, bad.thresholds, atol=0.1)


def test_the_schedule_takes_batches_and_stops_when_validation_gets_worse():
    seeds = balanced_seeds(HEAD, MOMENTS, HISTOGRAMS, per_class=3, budget=3)
    _, asked = train(seeds, VisionSettings(epochs=1, batch_size=512))
    assert asked == [(0, 0, 2), (0, 1, 2), (1, 0, 2)]
    trained, _ = train(seeds, VisionSettings(epochs=30, patience=2, lambda_use=50))
    assert len(trained.divergences) == np.argmin(trained.divergences) + 3 < 30


def test_the_paper_preset_yields_to_keys_that_are_given():
    settings = VisionSettings.model_validate({"preset": "paper", "seed-quantile": 0.2})
    assert (settings.seed_quantile, settings.batch_size, settings.rank_windows) == (0.2, 512, 3)
