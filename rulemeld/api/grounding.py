"""Look into a finished image run, at a site: `ground`, `explain`, `probe`, `name_predicates`."""

from pathlib import Path
from typing import Any

from rulemeld.clients.explanation import explain_image, probe_images
from rulemeld.clients.gallery import make_gallery
from rulemeld.clients.image_run import store_names


def ground(
    run: str | Path,
    images: str | Path,
    *,
    out: str | Path | None = None,
    per_predicate: int = 5,
    **settings: Any,
) -> dict[str, Any]:
    """Write a gallery to `out` (`RUN/gallery`), and return the content of its `summary.json`.

    Further keywords are grounding settings, such as `search`, `fill` and `segmenter`.
    """
    return make_gallery(run, images, out, per_predicate, settings)


def explain(
    run: str | Path, image: str | Path, *, out: str | Path | None = None, **settings: Any
) -> dict[str, Any]:
    """Write a PNG file to `out` (in `RUN/explanations`), and return what it shows.

    Further keywords are grounding settings, such as `search`, `fill` and `segmenter`.
    """
    return explain_image(run, image, out, settings)


def probe(
    run: str | Path,
    images: str | Path,
    *,
    out: str | Path | None = None,
    limit: int = 100,
    seed: int = 0,
) -> dict[str, Any]:
    """Probe up to `limit` images, drawn at random, and return the counts by cause.

    Each changed prediction is listed in the CSV file `out` (`RUN/probes.csv`).
    """
    return probe_images(run, images, out, limit, seed)


def name_predicates(run: str | Path, names: str | Path) -> None:
    """Store the file's names in the run, whose rules then print with them.

    Channels that the file leaves out or blank keep their names, and `false` removes one.
    """
    store_names(run, names)
