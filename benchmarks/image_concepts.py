"""Image, concepts, class from a few hundred photos: pretrained weights beside random ones.

    python -m benchmarks.image_concepts [imagenette|pets]...

RULEMELD_DATA must hold imagenette/{train,test}/CLASS/ and pets/images/BREED/. Neither comes with
concept labels. Each photo takes those of its class, from the model-labelled tables below.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from safetensors.torch import save_file

import rulemeld
from benchmarks.reporting import print_table, run_parts, save_rows
from benchmarks.tables import seeds

DATA = Path(os.environ["RULEMELD_DATA"])
SEEDS, SITES = 3, 3
IMAGENETTE = {
    "animal": ["tench", "english_springer"],
    "fur": ["english_springer"],
    "engine": ["chain_saw", "garbage_truck"],
    "music": ["cassette_player", "french_horn"],
    "buttons": ["cassette_player", "gas_pump"],
    "round": ["french_horn", "golf_ball", "parachute"],
    "large": ["church", "garbage_truck", "gas_pump", "parachute"],
}
PETS = {"cat": ["abyssinian", "bengal"], "spotted": ["bengal"]}


def labelled(source, concepts, folder, each=None):
    """Link to the first photos of each class, and write their concepts.csv."""
    lines = [",".join(["image", *concepts])]
    for name in sorted(path.name for path in source.iterdir()):
        (folder / name).mkdir(parents=True)
        flags = [str(int(name in classes)) for classes in concepts.values()]
        for photo in sorted((source / name).iterdir())[:each]:
            (folder / name / photo.name).symlink_to(photo.resolve())
            lines.append(",".join([f"{name}/{photo.name}", *flags]))
    (folder / "concepts.csv").write_text("\n".join(lines))
    return folder


def measure(name, scratch, data, test_data=None):
    torch.manual_seed(0)
    save_file(timm.create_model("resnet18").state_dict(), scratch / "random.safetensors")
    extractors = {
        "ResNet-18, pretrained": "resnet18",
        "ResNet-18, random and frozen": f"resnet18@{scratch}/random.safetensors",
        "ResNet-10, trained from random weights": None,
    }
    rows, table = [], []
    for extractor, backbone in extractors.items():
        for seed in seeds(SEEDS):
            metrics = rulemeld.simulate(
                data, test_data=test_data, sites=SITES, backbone=backbone, seed=seed
            ).metrics
            concepts = metrics["learner"]["concept_extractor"]
            rows.append(
                {
                    "extractor": extractor,
                    "seed": seed,
                    "concepts": concepts["test_accuracy"],
                    "rules": metrics["test"]["accuracy"],
                    "majority_concepts": concepts["majority_accuracy"],
                    "majority_class": metrics["test"]["majority_accuracy"],
                }
            )
            print(rows[-1], flush=True)
        table.append([extractor, *(spread(rows[-SEEDS:], key) for key in ("concepts", "rules"))])
    baselines = (spread(rows, key) for key in ("majority_concepts", "majority_class"))
    print_table([name, "Concepts", "Rules"], [*table, ["The majority", *baselines]])
    save_rows(f"concepts-{name}", rows)


def spread(rows, key):
    values = [row[key] for row in rows]
    return f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def imagenette():
    """30 training photos of each class, and all 500 test photos."""
    with TemporaryDirectory() as scratch:
        train = labelled(DATA / "imagenette/train", IMAGENETTE, Path(scratch, "train"), each=30)
        test = labelled(DATA / "imagenette/test", IMAGENETTE, Path(scratch, "test"))
        measure("imagenette", Path(scratch), train, test)


def pets():
    """Each seed holds out another fifth of the 180 photos."""
    with TemporaryDirectory() as scratch:
        measure("pets", Path(scratch), labelled(DATA / "pets/images", PETS, Path(scratch, "pets")))


if __name__ == "__main__":
    run_parts(__doc__, imagenette, pets)
