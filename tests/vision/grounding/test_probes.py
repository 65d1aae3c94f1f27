import numpy as np
import pytest
import torch

from rulemeld.vision.grounding.probes import (
    Subject,
    cause_of,
    gaussian_noise,
    pgd,
    pixelation,
    probe_picture,
)

# Predicates a and b speak for class 0, and x and y for class 1.
VOTES = {"a": -3, "b": -2, "x": 4, "y": 6}


def rng():
    return np.random.default_rng(0)


def on(letters):
    return np.array([letter in letters for letter in VOTES])


def vote(active):
    return int(active @ list(VOTES.values()) > 0) if active.any() else -1


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("abx", "ax", "A"),
        ("ab", "", "A"),
        ("ab", "y", "A"),
        ("ab", "aby", "B"),
        ("ab", "ay", "B"),
        ("ab", "ax", "B with A"),
        ("ab", "abx", "unexplained"),
    ],
)
def test_causes(before, after, cause):
    assert cause_of(on(before), on(after), vote) == cause


def test_noise_has_the_stated_deviation_and_repeats():
    grey = torch.full((3, 64, 64), 0.5)
    deviation, noisy = next(gaussian_noise(grey, rng()))
    assert float((noisy - grey).std()) == pytest.approx(deviation, rel=0.05)
    assert noisy.equal(next(gaussian_noise(grey, rng()))[1])
    assert all(noisy.min() >= 0 and noisy.max() <= 1 for _, noisy in gaussian_noise(grey, rng()))


def test_pixelation_gives_each_block_its_mean():
    block, coarse = next(pixelation(torch.tensor([[[0.0, 1, 1, 1], [0, 0, 1, 0]]])))
    assert (block, coarse.tolist()) == (2, [[[0.25, 0.25, 0.75, 0.75]] * 2])


def test_pgd_walks_to_the_edge_of_its_ball_even_when_the_network_is_sure():
    def scores(picture):
        return torch.stack([1000 + picture[0, 0, 0], picture[0, 0, 1:].sum()])

    *_, (strength, attacked) = pgd(torch.tensor([[[0.5, 0.5, 1.0]]]), scores, 0)
    assert attacked.flatten().tolist() == pytest.approx([0.5 - 8 / 255, 0.5 + 8 / 255, 1])
    assert strength == pytest.approx(8 / 255)


class Roughness:
    """One channel: how much neighbouring pixels differ."""

    def activations(self, pictures):
        return pictures.diff().abs().mean(dim=(1, 2, 3))[:, None]


def subject(decide):
    """The class is 1 above a roughness of 0.1. One predicate is always on, and one when rough."""
    weight, bias = torch.tensor([[0.0], [1.0]]), torch.tensor([0.1, 0.0])
    return Subject(Roughness(), weight, bias, lambda z: np.array([True, z[0] > 0.1]), decide)


def stripes(contrast):
    return (0.5 + contrast * (torch.arange(32) % 2)).expand(3, 32, 32)


def test_noise_adds_a_predicate_and_pixelation_removes_it():
    follows = subject(lambda active: int(active[1]))
    label, changes = probe_picture(follows, stripes(0.06), rng())
    assert (label, changes["pixelate"]) == (0, None)
    for name in ("gaussian", "pgd"):
        assert (changes[name].label, changes[name].cause, changes[name].gained) == (1, "B", [1])
    assert changes["pgd"].strength == pytest.approx(6 / 255, abs=1e-6)

    label, changes = probe_picture(follows, stripes(0.3), rng())
    change = changes["pixelate"]
    assert (label, change.label, change.strength, change.cause, change.lost) == (1, 0, 2, "A", [1])


def test_predicates_that_do_not_follow_the_network_explain_nothing():
    stuck = subject(lambda active: 1)
    assert probe_picture(stuck, stripes(0.3), rng())[1]["pixelate"].cause == "unexplained"
    assert probe_picture(stuck, stripes(0.06), rng()) == (0, {})
