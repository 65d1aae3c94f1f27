"""A rule's precision allows for its having been chosen."""

import numpy as np
import pytest

import rulemeld
from benchmarks.probabilities import held_out_rules, summarise
from rulemeld.logic.estimates import wilson
from tests.builders import noisy_task


def test_rules_from_500_rows_keep_their_word_on_the_others(real_data):
    rules = held_out_rules(["MIMIC", "bank", "Adult", "cmc"], range(3), sites=1)
    gap, raw_gap, held = summarise(rules)
    assert abs(gap) < 0.02 < raw_gap
    assert held > 0.85


def test_exact_rules_and_an_experts_are_taken_at_their_word(tmp_path):
    exact = rulemeld.simulate(noisy_task(400, noise=0), sites=1)
    assert {line.evidence.precision for line in exact._model.lines} == {1}
    (tmp_path / "edits.txt").write_text("pin if age > 50 then sick")
    pinned, chosen, *_ = (
        line.evidence
        for line in rulemeld.simulate(
            noisy_task(400, noise=0.1), edits=tmp_path / "edits.txt", test_fraction=0
        )._model.lines
    )
    assert pinned.precision == pinned.observed
    assert pinned.interval == pytest.approx(
        np.array(wilson(pinned.observed, pinned.support)), abs=2e-4
    )
    assert chosen.interval[0] < chosen.precision < chosen.observed - 0.01
