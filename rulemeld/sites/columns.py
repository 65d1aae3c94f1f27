"""A site's answers while the vocabulary is agreed. Only training rows count."""

import numpy as np

from rulemeld.data.histograms import PUBLIC_GRID, count_values
from rulemeld.data.image_folders import holds_images
from rulemeld.data.sketches import SKETCH_LENGTH, count_categories, names_in_buckets
from rulemeld.learners.base import BriefedSite, Handlers
from rulemeld.logic.schema import describe
from rulemeld.logic.table import Column
from rulemeld.protocol.columns import (
    CategoryNames,
    CountCategories,
    CountValues,
    Describe,
    Description,
    NameCategories,
)
from rulemeld.protocol.payloads import Counted


def _describe(site: BriefedSite, question: Describe) -> Description:
    schema = describe(site.data.train, site.data.label)
    images = holds_images(site.data.train)
    return Description(table=schema, unlabelled=site.data.unlabelled, images=images)


def _count_values(site: BriefedSite, question: CountValues) -> Counted:
    counts = [np.zeros(0, np.int64)]
    for position, name in enumerate(question.columns):
        column = _column(site, name)
        values = np.full(len(column.values), np.nan) if column.kind == "text" else column.values
        counts.append(count_values(values, question.arrays.get(str(position), PUBLIC_GRID)))
    return Counted.of(np.concatenate(counts))


def _count_categories(site: BriefedSite, question: CountCategories) -> Counted:
    sketches = [count_categories(_column(site, name)) for name in question.columns]
    return Counted.of(np.array(sketches, np.int64).reshape(-1, SKETCH_LENGTH))


def _name_categories(site: BriefedSite, question: NameCategories) -> CategoryNames:
    wanted = question.buckets.items()
    return CategoryNames(names={n: names_in_buckets(_column(site, n), b) for n, b in wanted})


def _column(site: BriefedSite, name: str) -> Column:
    return site.data.train.columns[site.data.train.require(name)]


HANDLERS: Handlers = {
    Describe: _describe,
    CountValues: _count_values,
    CountCategories: _count_categories,
    NameCategories: _name_categories,
}
