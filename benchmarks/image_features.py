"""Feature extraction beside a plain timm loop on the same threads, and its peak memory.

    python benchmarks/image_features.py [BACKBONE] [IMAGES]

RULEMELD_DATA must hold pets/images/BREED/.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from PIL import Image

from rulemeld.vision.features import backbone_card, image_features

PEAK = """
import sys
from rulemeld.vision.features import backbone_card, image_features
image_features(backbone_card(sys.argv[1]), sys.argv[2:])
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def plain_loop(model, paths, batch):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        for start in range(0, len(paths), batch):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + batch]]
            model(torch.stack([transform(image) for image in images]))


def seconds(work):
    """CPU time on one thread, where it is fair and steady; else the time on the clock."""
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    start = clock()
    work()
    return clock() - start


def speed(name, paths):
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    card = backbone_card(name)
    image_features(card, paths[:1])  # the first call prepares the network
    plain_loop(model, paths[:1], 1)
    paths = paths[1:]
    ours = seconds(lambda: image_features(card, paths))
    print(f"rulemeld: {len(paths) / ours:.1f} images/s on {torch.get_num_threads()} thread(s)")
    print(f"again, from the cache: {len(paths) / seconds(lambda: image_features(card, paths)):.0f}")
    for batch in (1, 8, 32):
        theirs = seconds(lambda batch=batch: plain_loop(model, paths, batch))
        print(f"timm, batches of {batch}: {len(paths) / theirs:.1f}; ratio {theirs / ours:.2f}")


def memory(name, photo, folder):
    """Each file is a 12-megapixel JPEG with other trailing bytes, and so new to the cache."""
    Image.open(photo).resize((4000, 3000)).save(folder / "large.jpg")
    for count in (24, 240):
        paths = [folder / f"{count}-{number}.jpg" for number in range(count)]
        for path in paths:
            path.write_bytes((folder / "large.jpg").read_bytes() + path.name.encode())
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK, name, *paths]))
        print(f"{12 * count:,} megapixels: {peak / 1024:.0f} MiB at peak")


def main(name="resnet18", images="97"):
    photos = sorted(map(str, Path(os.environ["RULEMELD_DATA"]).glob("pets/images/*/*.jpg")))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RULEMELD_CACHE"] = folder
        speed(name, photos[: int(images)])
        memory(name, photos[0], Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
