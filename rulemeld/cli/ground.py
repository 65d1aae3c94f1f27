"""`rulemeld ground`, `explain` and `probe`: see, at a site, what an image run responds to."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rulemeld.cli.apply import BackboneOption, RunArgument, open_run
from rulemeld.cli.options import option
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
    str | None, option("NAME", "Trim boxes to outlines (slow): sam, mask-rcnn or NAME@FILE.")
]
SeedOption = Annotated[int, typer.Option(min=0, metavar="N", help="The source of all randomness.")]


def register(app: typer.Typer) -> None:
    """Add the three commands."""
    for command in (ground, explain, probe):
        app.command()(command)


def ground(
    run: RunArgument,
    images: Annotated[Path | None, _IMAGES] = None,
    names: Annotated[
        Path | None, option("FILE", "Name predicates in the run. This needs no IMAGES.")
    ] = None,
    per_predicate: Annotated[
        int, typer.Option(min=1, metavar="N", help="Images for each predicate of each class.")
    ] = 5,
    search: SearchOption = "fast",
    fill: FillOption = "blur",
    segmenter: SegmenterOption = None,
    seed: SeedOption = 0,
    out: Annotated[Path | None, option("FOLDER", "The gallery's folder (RUN/gallery).")] = None,
    backbone: BackboneOption = None,
) -> None:
    """Make a gallery of what each predicate responds to."""
    from rulemeld.clients import channel_names, gallery
    from rulemeld.runs.gallery.tables import list_concepts

    if images is None and names is None:
        raise InputError("Give a folder of IMAGES to ground, or --names FILE, or both.")
    if names is not None:
        channel_names.name_predicates(run, names)
    if images is None:
        print("\n".join(open_run(run).rules))
        return
    method: dict[str, Any] = {"search": search, "fill": fill, "segmenter": segmenter, "seed": seed}
    summary = gallery.ground(
        run, images, out=out, per_predicate=per_predicate, backbone=backbone, **method
    )
    print(list_concepts(summary))
    log.info("Saved the gallery in %s", (out or run / gallery.GALLERY) / gallery.PAGE)


def explain(
    run: RunArgument,
    image: Annotated[Path, typer.Argument(help="An image file.", show_default=False)],
    search: SearchOption = "fast",
    fill: FillOption = "blur",
    segmenter: SegmenterOption = None,
    seed: SeedOption = 0,
    out: Annotated[Path | None, option("FILE", "The PNG file (in RUN/explanations).")] = None,
    backbone: BackboneOption = None,
) -> None:
    """Draw one image's prediction, and the regions behind it."""
    from rulemeld.clients import explanation
    from rulemeld.runs.gallery.tables import list_explanation

    method: dict[str, Any] = {"search": search, "fill": fill, "segmenter": segmenter, "seed": seed}
    result = explanation.explain(run, image, out=out, backbone=backbone, **method)
    print(list_explanation(result))
    log.info("Saved the picture in %s", result["picture"])


def probe(
    run: RunArgument,
    images: Annotated[Path, typer.Argument(help="A folder of images.", show_default=False)],
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Images to draw at random.")] = 100,
    seed: SeedOption = 0,
    out: Annotated[Path | None, option("FILE", "The list of changes (RUN/probes.csv).")] = None,
    backbone: BackboneOption = None,
) -> None:
    """Perturb images, and trace changed predictions to predicates."""
    from rulemeld.clients import explanation
    from rulemeld.runs.gallery.tables import list_causes

    result = explanation.probe(run, images, out=out, limit=limit, seed=seed, backbone=backbone)
    print(list_causes(result))
    log.info("Listed each change in %s", result["file"])
