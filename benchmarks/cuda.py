"""The image path on CUDA beside the CPU. It exits with 1 if they differ, or if there is no GPU.

    python benchmarks/cuda.py FOLDER [BACKBONE]

FOLDER holds a few hundred images, in a subfolder for each class.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from reporting import print_table

MOST_ERROR = 1e-3  # of an activation, as a part of the largest
MOST_GAP = 0.02  # in accuracy: an image at a threshold may fall on either side
ACTIVATIONS = """
import sys, numpy
from rulemeld.data.image_folders import image_files, read_image_folder
from rulemeld.settings.run import Settings
from rulemeld.vision.features import backbone_card, image_features
paths = image_files(read_image_folder(sys.argv[1]), Settings())
numpy.save(sys.argv[3], image_features(backbone_card(sys.argv[2]), paths))
"""


def measure(folder, backbone, engine, **environment):
    """Return the activations and the rules' accuracy, from processes with a cache of their own."""
    with TemporaryDirectory() as scratch:
        own = os.environ | environment | {"RULEMELD_CACHE": f"{scratch}/cache"}
        simulate = [
            "-m",
            "rulemeld",
            "simulate",
            folder,
            "--learner",
            "visionlogic",
            "--sites",
            "3",
        ]
        simulate += ["--backbone", backbone, "--engine", engine, "--out", f"{scratch}/run"]
        for command in (simulate, ["-c", ACTIVATIONS, folder, backbone, f"{scratch}/found.npy"]):
            subprocess.run([sys.executable, *command], env=own, check=True, stdout=sys.stderr)
        metrics = json.loads(Path(scratch, "run/metrics.json").read_text())
        return np.load(f"{scratch}/found.npy"), metrics["test"]["accuracy"]


def main(folder, backbone="resnet18"):
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU.")
    expected, on_cpu = measure(folder, backbone, "local", CUDA_VISIBLE_DEVICES="")
    rows = [["CPU", 0.0, on_cpu]]
    for engine in ("local", "flower"):
        found, accuracy = measure(folder, backbone, engine)
        error = float(np.abs(found - expected).max() / np.abs(expected).max())
        rows.append([f"CUDA, --engine {engine}", error, accuracy])
    shown = [[name, f"{error:.1e}", accuracy] for name, error, accuracy in rows]
    print_table(["", "Activations' error", "Rules' accuracy"], shown)
    sys.exit(any(error > MOST_ERROR or abs(own - on_cpu) > MOST_GAP for _, error, own in rows))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
