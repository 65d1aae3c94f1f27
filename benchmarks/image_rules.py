"""VisionLogic across sites on Imagenette and on three pet breeds, as means over seeds.

    python -m benchmarks.image_rules [fidelity|paper|sites|rules|pets]... [--backbone NAME]...

RULEMELD_DATA must hold imagenette/{train,test}/CLASS/ and pets/images/BREED/.
"""

import argparse
import os
from pathlib import Path

import numpy as np

import rulemeld
from benchmarks.tables import seeds
from rulemeld.data.image_folders import read_image_folder

DATA = Path(os.environ["RULEMELD_DATA"])
CHEAPEST = {"strategy": "fedavg-logic", "rounds": 1}  # the rank score is the same under any
KEYS = "fidelity", "predicates_per_image", "coverage", "fidelity_covered", "predicates"
FIDELITY = [*(f"learner.rank_score.{key}" for key in KEYS), "test.model_accuracy", "exchanges"]


def report(name, keys, data, count, **settings):
    """Print the mean and range of figures, each given by its dotted path in metrics.json."""
    runs = [
        rulemeld.simulate(data, learner="visionlogic", seed=seed, **settings).metrics
        for seed in seeds(count)
    ]
    print(f"  {name}:", flush=True)
    for path in keys:
        values = runs
        for key in path.split("."):
            values = [value[key] for value in values]
        print(f"    {path:<42}{np.mean(values):.3f}  ({min(values):.3f} to {max(values):.3f})")


def fidelity(train, count, **common):
    for name, vision in {
        "default": {},
        "without threshold training": {"epochs": 0},
        "quantile 0.2 without training": {"seed_quantile": 0.2, "epochs": 0},
    }.items():
        report(name, FIDELITY, train, count, vision=vision, **common, **CHEAPEST)


def paper(train, _, **common):
    for name, vision in {"paper": {}, "paper without training": {"epochs": 0}}.items():
        vision = {"preset": "paper", **vision}
        report(
            f"{name}, one site", FIDELITY, train, 1, sites=1, vision=vision, **common, **CHEAPEST
        )


def sites(train, count, **common):
    """Ten sites, of which each holds half the images of two classes."""
    classes = train.columns["class"].values
    site = (classes + np.arange(len(train)) % 2) % 10
    skewed = {f"site-{number}": train.take(site == number) for number in range(10)}
    keys = ["learner.rank_score.fidelity"]
    report("one site", keys, train, count, sites=1, **common, **CHEAPEST)
    report("two classes a site", keys, skewed, count, **common, **CHEAPEST)


def rules(train, count, **common):
    for strategy in ("meld", "lr-xfl", "fedavg-logic", "ddt"):
        keys = ["test.accuracy", "literals", "exchanges"]
        limit = {"max_literals": 60} if strategy == "meld" else {}
        report(strategy, keys, train, count, strategy=strategy, **limit, **common)


def pets(*_, backbone, **__):
    """Each of 20 seeds holds out another fifth of the 180 photos."""
    keys = "test.model_accuracy", "learner.rank_score.accuracy"
    report("pets", keys, DATA / "pets/images", 20, backbone=backbone, **CHEAPEST)


def main():
    parts = {part.__name__: part for part in (fidelity, paper, sites, rules, pets)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--backbone", action="append")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    train = read_image_folder(DATA / "imagenette/train")
    test = read_image_folder(DATA / "imagenette/test")
    for backbone in given.backbone or ["resnet18", "resnet50"]:
        for name in given.parts:
            print(f"{backbone}, {name}")
            parts[name](train, given.seeds, backbone=backbone, test_data=test)


if __name__ == "__main__":
    main()
