"""Invented clinics at which `ill` is `urea > 9 and anaemic = 1`."""

import numpy as np
import pandas as pd

import rulemeld

TRUTH = ["if anaemic = 1 and urea > 9 then ill", "otherwise well"]


def clinic(seed, rows=300):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "years": rng.integers(18, 75, rows),
            "urea": rng.gamma(12, 0.7, rows).round(1),
            "anaemic": rng.integers(0, 2, rows),
            "weight": rng.normal(76, 13, rows).round(1),
        }
    )
    return frame.assign(state=np.where((frame.urea > 9) & (frame.anaemic == 1), "ill", "well"))


def with_three_others(odd, **settings):
    sites = {name: clinic(seed) for seed, name in enumerate("abc")}
    return rulemeld.simulate(sites | {"odd": odd}, **settings)


def warnings_of(run):
    """All but that of a leak, which `urea` nearly is."""
    return " ".join(text for text in run.history["warnings"] if "it is a leak" not in text)
