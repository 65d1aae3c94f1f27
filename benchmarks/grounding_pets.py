"""How much of a predicate's region lies on the animal, by the Oxford-IIIT Pet trimaps.

    python benchmarks/grounding_pets.py RUN [--images N] [--segmenter NAME]

RUN is a VisionLogic run on the pets. Each image is grounded for up to four predicates that are on,
those most typical of its breed. The trimaps' border band counts for neither side.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from PIL import Image

from rulemeld.clients.image_run import ImageRun, read_images
from rulemeld.data.image_folders import image_paths
from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.grounding.findings import Box, whole_picture
from rulemeld.vision.grounding.locating import ground_pairs, random_boxes

PETS = Path(os.environ["RULEMELD_DATA"], "pets")
ANIMAL, BACKGROUND = 1, 2
PREDICATES_PER_IMAGE = 4


def pairs(run, count):
    images = read_images(PETS / "images", seed=0).take(np.arange(count))
    conditions, active = (
        run.score.predicates.conditions,
        run.score.predicates.active(run.features(images)),
    )
    for path, is_on in zip(image_paths(images), active, strict=True):
        ranks = run.score.ranks[run.model.classes.index(Path(path).parent.name)]
        typical = [i for i in np.argsort(ranks, kind="stable") if is_on[i]]
        for position in typical[:PREDICATES_PER_IMAGE]:
            yield path, run.predicate(conditions[position])


def trimap(path, backbone):
    with Image.open(PETS / "trimaps" / f"{Path(path).stem}.png") as image:
        size, crop = (backbone.size, backbone.size), backbone.preprocessing.crop_box(image.size)
        return np.array(image.resize(size, Image.Resampling.NEAREST, crop))


def centred(box, whole):
    """Pets are photographed in the middle, so this is a harder baseline than a random place."""
    left, top = (whole.width - box.width) // 2, (whole.height - box.height) // 2
    return Box(left, top, left + box.width, top + box.height)


def on_animal(regions, labels):
    """Return the regions' mean fraction. One that lies wholly on the border has none."""
    inside = [labels[region.mask(labels.shape)] for region in regions]
    counts = [((part == ANIMAL).sum(), (part == BACKGROUND).sum()) for part in inside]
    return np.mean([animal / (animal + rest) for animal, rest in counts if animal + rest])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--images", type=int, default=12)
    parser.add_argument("--segmenter", default="sam")
    options = parser.parse_args()
    run = ImageRun.open(options.run)
    backbone = run.backbone()
    settings = GroundingSettings(segmenter=options.segmenter)
    findings = ground_pairs(backbone, pairs(run, options.images), settings)

    rows, outlined = [], []
    for (path, _), finding in findings.items():
        if evidence := finding.evidence:
            labels, box = trimap(path, backbone), evidence.region.frame
            whole = whole_picture(labels.shape)
            anywhere = random_boxes(box, whole, GroundingSettings(random_boxes=200))
            kinds = [box], [evidence.region], anywhere, [centred(box, whole)], [whole]
            areas = box.area / whole.area, evidence.area
            rows.append([*(on_animal(regions, labels) for regions in kinds), *areas])
            outlined.append(evidence.is_outlined)
    print(f"{len(rows)} of {len(findings)} pairs grounded, on {options.images} images")
    names = (
        "boxes",
        "refined",
        "random boxes",
        "centred boxes",
        "whole picture",
        "box area",
        "refined area",
    )
    for title, chosen in (("All", np.array(rows)), ("Outline passed", np.array(rows)[outlined])):
        means = zip(names, chosen.mean(axis=0), strict=True)
        print(f"{title} ({len(chosen)}):", ", ".join(f"{name} {mean:.1%}" for name, mean in means))


if __name__ == "__main__":
    main()
