import numpy as np

from rulemeld.server.exchange import RunningTotal


def test_a_thousand_full_bytes_and_a_negative_count_add_up_exactly():
    total = RunningTotal((2,))
    for _ in range(1000):
        total.add(np.array([255, 1], np.uint8))
    total.add(np.array([2**40, -3000]))
    assert total.result().tolist() == [255_000 + 2**40, -2000]
