import numpy as np
import pytest

from rulemeld.clients.histograms import count_histograms
from rulemeld.logic.rows import pack


@pytest.mark.parametrize("sets", [0, 5, 900])
def test_large_small_empty_and_repeated_sets_are_counted_exactly(sets):
    rng = np.random.default_rng(0)
    located = rng.integers(0, 4, (300, 2)) + np.array([0, 4])  # bin 7 stands for none
    members = rng.random((sets, 300)) < rng.random((sets, 1)) ** 6
    members = np.concatenate([members, members[:2]])
    counted = count_histograms([pack(line) for line in members], located, 7)
    expected = [np.bincount(located[line].ravel(), minlength=8)[:7].tolist() for line in members]
    assert counted.tolist() == expected
