"""The one range of values that a run maps to black and white, for images deeper than 8 bits.

It is the setting `vision.intensity-range`, which the sites' tags fill in if it is not given.
Nothing is stretched by its own values: that would hide that one image is brighter than another.
"""

from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

from rulemeld.errors import InputError, PrivateInputError
from rulemeld.progress import log

Span = tuple[float, float]

SIXTEEN_BITS = 0, 65535
ADVICE = (
    "Say which values are black and white: learn the run with "
    "--set vision.intensity-range=LOW,HIGH."
)


class Depth(NamedTuple):
    """A deep image's tags (see `DeepImage`), and its least, 99th-percentile and greatest value."""

    tagged: Span | None
    assumed: bool
    least: float
    bright: float
    most: float


class DeepFile(str):
    """The path of a deep image, with the range in which a run reads it.

    `read_image` and `content_key` both heed it, so what is cached is of the picture that was seen.
    A run that release 0.1.0 stored has no range: None.
    """

    span: Span | None


def tagged_range(depths: Mapping[str, Depth]) -> Span | None:
    """Return the range on which these files' tags agree, or None if there are no files."""
    by_range = {depth.tagged: path for path, depth in reversed(list(depths.items()))}
    if None in by_range:
        raise _unsettled(f"{by_range[None]} has no tag that gives its range.", depths)
    if len(by_range) > 1:
        one, other, *_ = (f"{format_span(span)} in {p}" for span, p in by_range.items() if span)
        raise _unsettled(f"The images' tags give different ranges: {one}, but {other}.", depths)
    span = next(iter(by_range), None)
    if span and all(depth.assumed for depth in depths.values()):
        # Fourteen bits or fewer, kept in sixteen, fill a quarter of them at most.
        bright = median(depth.bright for depth in depths.values())
        if bright <= span[0] + (span[1] - span[0]) / 4:
            raise _unsettled(
                f"{by_range[span]} has 16 bits, but the images fill too little of them to show.",
                depths,
            )
    return span


def check_visible(depths: Mapping[str, Depth], span: Span) -> None:
    """Refuse images that are in another unit than the range, so that all would read as blank.

    If only some would, warn: a slice may well lie outside the range.
    """
    varied = {path: depth for path, depth in depths.items() if depth.least < depth.most}
    blank = [path for path, depth in varied.items() if _is_blank((depth.least, depth.most), span)]
    if not blank:
        return
    problem = f"In the run's range, {format_span(span)}, {blank[0]} is blank."
    if _is_blank(_seen(depths), span):
        raise _unsettled(problem, depths)
    log.warning("%s Check the unit of the %d image(s) like it.", problem, len(blank))


def _is_blank(values: Span, span: Span) -> bool:
    return min(values[1], span[1]) - max(values[0], span[0]) < (span[1] - span[0]) / 255


def common_range(tagged: Mapping[str, Span | None]) -> Span | None:
    """At the server: the range that the sites' tags give. None if no site has one."""
    by_range = {span: site for site, span in tagged.items() if span}
    if len(by_range) > 1:
        one, other, *_ = (f"{format_span(span)} at {site}" for span, site in by_range.items())
        problem = f"The images' tags give different ranges: {one}, but {other}. {ADVICE}"
        raise InputError(problem)
    return next(iter(by_range), None)


def format_span(span: Span) -> str:
    """Print a range for people."""
    return f"{span[0]:.10g} to {span[1]:.10g}"


def _seen(depths: Mapping[str, Depth]) -> Span:
    return min(d.least for d in depths.values()), max(d.most for d in depths.values())


def _unsettled(problem: str, depths: Mapping[str, Depth]) -> PrivateInputError:
    least, most = _seen(depths)
    return PrivateInputError(
        f"{problem} The values run from {least:g} to {most:g}. {ADVICE}",
        public="its images need a fitting range, by --set vision.intensity-range=LOW,HIGH",
    )
