"""`rulemeld ground`, `explain` and `probe`: see, at a site, what an image run responds to."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rulemeld.cli.apply import RunArgument, open_run
from rulemeld.errors import InputError
from rulemeld.progress import log

_IMAGES = typer.Argument(
    help="A folder of images, with one subfolder per class.", show_default=False
)
SearchOption = Annotated[
    str, typer.Option(metavar="NAME", help="fast, or paper for VisionLogic's Algorithm 1.")
]
FillOption = Annotated[
    str,
    typer.Option(metavar="NAME", help="What hides a region: blur, noise, mean, white or black."),
]
SegmenterOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Trim boxes to outlines (slow): sam, mask-rcnn or NAME@FILE."
    ),
]
SeedOption = Annotated[int, typer.Option(min=0, metavar="N", help="The source of all randomness.")]


def register(app: typer.Typer) -> None:
    """Add the three commands."""
    for command in (ground, explain, probe):
        app.command()(command)


def _out(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


def ground(
    run: RunArgument,
    images: Annotated[Path | None, _IMAGES] = None,
    names: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Name predicates in the run. This needs no IMAGES."),
    ] = None,
    per_predicate: Annotated[
        int, typer.Option(min=1, metavar="N", help="Images for each predicate of each class.")
    ] = 5,
    search: SearchOption = "fast",
    fill: FillOption = "blur",
    segmenter: SegmenterOption = None,
    seed: SeedOption = 0,
    out: Annotated[Path | None, _out("FOLDER", "The gallery's folder (RUN/gallery).")] = None,
) -> None:
    """Make a gallery of what each predicate responds to."""
    from rulemeld.clients.gallery import GALLERY, PAGE, make_gallery
    from rulemeld.clients.image_run import store_names
    from rulemeld.runs.gallery.tables import list_concepts

    if images is None and names is None:
        raise InputError("Give a folder of IMAGES to ground, or --names FILE, or both.")
    if names is not None:
        store_names(run, names)
    if images is None:
        print("\n".join(open_run(run).rules))
        return
    method = {"search": search, "fill": fill, "segmenter": segmenter, "seed": seed}
    print(list_concepts(make_gallery(run, images, out, per_predicate, method)))
    log.info("Saved the gallery in %s", (out or run / GALLERY) / PAGE)


def explain(
    run: RunArgument,
    image: Annotated[Path, typer.Argument(help="An image file.", show_default=False)],
    search: SearchOption = "fast",
    fill: FillOption = "blur",
    segmenter: SegmenterOption = None,
    seed: SeedOption = 0,
    out: Annotated[Path | None, _out("FILE", "The PNG file (in RUN/explanations).")] = None,
) -> None:
    """Draw one image's prediction, and the regions behind it."""
    from rulemeld.clients.explanation import explain_image
    from rulemeld.runs.gallery.tables import list_explanation

    method = {"search": search, "fill": fill, "segmenter": segmenter, "seed": seed}
    result = explain_image(run, image, out, method)
    print(list_explanation(result))
    log.info("Saved the picture in %s", result["picture"])


def probe(
    run: RunArgument,
    images: Annotated[Path, typer.Argument(help="A folder of images.", show_default=False)],
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Images to draw at random.")] = 100,
    seed: SeedOption = 0,
    out: Annotated[Path | None, _out("FILE", "The list of changes (RUN/probes.csv).")] = None,
) -> None:
    """Perturb images, and trace changed predictions to predicates."""
    from rulemeld.clients.explanation import probe_images
    from rulemeld.runs.gallery.tables import list_causes

    result = probe_images(run, images, out, limit, seed)
    print(list_causes(result))
    log.info("Listed each change in %s", result["file"])
