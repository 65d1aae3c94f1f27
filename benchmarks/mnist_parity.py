"""LR-XFL's MNIST task over ten sites: image, digit, parity.

    python benchmarks/mnist_parity.py [STRATEGY]...

RULEMELD_DATA must hold mnist/mnist.npz, which is laid out as image folders in the cache.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import rulemeld
from rulemeld.data.image_folders import write_digit_folder
from rulemeld.vision.cache import cache_folder


def main(strategies):
    mnist = np.load(Path(os.environ["RULEMELD_DATA"], "mnist/mnist.npz"))
    folders = {part: cache_folder() / "mnist" / part for part in ("train", "test")}
    for part, folder in folders.items():
        if not folder.exists():
            write_digit_folder(folder, mnist[f"x_{part}"], mnist[f"y_{part}"])
    for strategy in strategies:
        start = time.process_time()
        print(rulemeld.simulate(folders["train"], test_data=folders["test"], strategy=strategy))
        print(f"{time.process_time() - start:.0f} s of CPU\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["meld"])
