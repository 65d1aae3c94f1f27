"""The default search against VisionLogic's Algorithm 1, on Imagenette's test photos.

    python benchmarks/grounding_search.py RESULTS.jsonl [--backbone NAME | --run RUN]
        [--pairs N] [--paper-pairs N]

Without a run, predicates are seeds as in the paper's section C.2, which need no training:
each class's four most influential channels, cut at the 0.2 quantile of the training photos that
they influence. Results are kept in RESULTS.jsonl, and a second call goes on from there.
"""

import argparse
import json
import os
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from rulemeld.clients.gallery import class_predicates
from rulemeld.clients.image_run import ImageRun
from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.backbones import load_backbone
from rulemeld.vision.features import backbone_card, image_features
from rulemeld.vision.grounding.experiment import Experiment
from rulemeld.vision.grounding.findings import FORMAT_VERSION
from rulemeld.vision.grounding.locating import find_box, ground_predicate
from rulemeld.vision.predicates import Predicate

IMAGENET_ROWS = {
    "tench": 0,
    "english_springer": 217,
    "cassette_player": 482,
    "chain_saw": 491,
    "church": 497,
    "french_horn": 566,
    "garbage_truck": 569,
    "gas_pump": 571,
    "golf_ball": 574,
    "parachute": 701,
}
PREDICATES_PER_CLASS = 4
TRAINING_PHOTOS_PER_CLASS = 80


def photos(part, label):
    return sorted(map(str, Path(os.environ["RULEMELD_DATA"], "imagenette", part, label).iterdir()))


def seed_predicates(card):
    """Return each class's predicates. A channel influences a photo if it is among its top three."""
    strengths, leaders = defaultdict(list), {}
    for label, row in IMAGENET_ROWS.items():
        influences = Counter()
        for features in image_features(card, photos("train", label)[:TRAINING_PHOTOS_PER_CLASS]):
            for channel in np.argsort(-features * card.head_weight[row])[:3].tolist():
                branch = channel, 1 if features[channel] > 0 else -1
                strengths[branch].append(abs(features[channel]))
                influences[branch] += 1
        leaders[label] = [branch for branch, _ in influences.most_common(PREDICATES_PER_CLASS)]
    return {
        label: [
            Predicate(channel, sign, sign * float(np.quantile(strengths[channel, sign], 0.2)))
            for channel, sign in branches
        ]
        for label, branches in leaders.items()
    }


def rule_predicates(run):
    return {
        name: [
            run.predicate(c) for c, role in class_predicates(run, label).items() if role != "off"
        ]
        for label, name in enumerate(run.model.classes)
    }


def pairs(card, predicates, count):
    """Yield photos with a predicate that is on, taking classes and their predicates in turn."""
    labels = list(IMAGENET_ROWS)
    unused = {label: photos("test", label) for label in labels}
    for turn in range(count):
        lap, place = divmod(turn, len(labels))
        label = labels[place]
        predicate = predicates[label][lap % len(predicates[label])]
        for photo in unused[label]:
            original = float(image_features(card, [photo])[0, predicate.channel])
            if predicate.holds(original):
                unused[label].remove(photo)
                yield photo, predicate, original
                break


class Thrifty(Experiment):
    """Counts a test whose answer cannot matter instead of running it. The boxes are the same."""

    def run_both_tests(self, box):
        as_written = self.passes + 2
        passed = self.passes_tests(box)
        self.passes = as_written
        return passed


def measure_paper(backbone, picture, predicate, original):
    settings = GroundingSettings(search="paper")
    experiment = Thrifty(backbone, picture, predicate, original, settings)
    box = find_box(experiment, settings)
    return {"passes": experiment.passes, "area": box and box.area / backbone.size**2}


def measure_fast(backbone, picture, predicate, original):
    finding = ground_predicate(backbone, picture, predicate, original, GroundingSettings())
    if not (evidence := finding.evidence):
        return {"passes": finding.search_passes, "area": None}
    return {
        "passes": finding.search_passes,
        "area": evidence.area,
        "random": evidence.random_passed / evidence.random_boxes,
        "on_noise": evidence.passes_on_noise,
    }


def measure(search, count, card, predicates, results):
    """Return one row per pair, measuring only those that the results file lacks."""
    results.touch()
    known = {row["key"]: row for row in map(json.loads, results.read_text().splitlines())}
    run, rows = {"paper": measure_paper, "fast": measure_fast}[search], []
    for photo, predicate, original in pairs(card, predicates, count):
        key = f"{FORMAT_VERSION} {card.hash} {search} {Path(photo).name} {predicate}"
        if key not in known:
            backbone = load_backbone(card.name)
            known[key] = {"key": key, **run(backbone, backbone.read(photo), predicate, original)}
            with results.open("a") as file:
                print(json.dumps(known[key]), file=file)
        rows.append(known[key])
    return rows


def mean(rows, name):
    return float(np.mean([row[name] for row in rows]))


def report(fast, paper):
    for name, rows in (("Algorithm 1", paper), ("Default", fast)):
        grounded = [row for row in rows if row["area"]]
        print(
            f"{name}: {len(grounded)} of {len(rows)} pairs grounded,"
            f" {mean(rows, 'passes'):.1f} passes a pair, mean area {mean(grounded, 'area'):.1%}"
        )
    print(
        f"Default: random boxes pass {mean(grounded, 'random'):.1%};"
        f" regions pass on noise {mean(grounded, 'on_noise'):.1%}"
    )
    both = [pair for pair in zip(fast, paper, strict=False) if pair[0]["area"] and pair[1]["area"]]
    ours, theirs = zip(*both, strict=True)
    gaps = [one["area"] - other["area"] for one, other in both]
    print(
        f"On the {len(both)} pairs that both ground:"
        f" passes {mean(ours, 'passes'):.1f} against {mean(theirs, 'passes'):.1f}"
        f" ({mean(ours, 'passes') / mean(theirs, 'passes'):.3f} of them),"
        f" area {mean(ours, 'area'):.1%} against {mean(theirs, 'area'):.1%}"
        f" (standard error of the gap {np.std(gaps, ddof=1) / len(gaps) ** 0.5:.1%})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--run", help="take the backbone and the predicates from this run")
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--paper-pairs", type=int, help="run Algorithm 1 on the first few only")
    options = parser.parse_args()
    run = options.run and ImageRun.open(options.run)
    card = backbone_card(run.details.backbone if run else options.backbone)
    setup = card, rule_predicates(run) if run else seed_predicates(card), options.results
    fast = measure("fast", options.pairs, *setup)
    report(fast, measure("paper", options.paper_pairs or options.pairs, *setup))


if __name__ == "__main__":
    main()
