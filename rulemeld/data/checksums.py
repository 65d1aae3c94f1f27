"""Tell later whether simulated sites still hold the rows that a run was made from."""

from collections.abc import Iterable
from zlib import crc32

import numpy as np

from rulemeld.data.holdout import SiteData
from rulemeld.logic.vocabulary import Vocabulary


def checksums(sites: Iterable[SiteData], vocabulary: Vocabulary) -> dict[str, str]:
    """One for each site, over the label and the columns that the run used."""
    return {site.name: f"{_checksum(site, vocabulary):08x}" for site in sites}


def _checksum(site: SiteData, vocabulary: Vocabulary) -> int:
    total = 0
    for table in (site.train, site.test):
        used = [name for name in map(table.find, vocabulary.by_name) if name]
        for name in filter(None, [table.find(site.label), *used] if used else table.columns):
            column = table.columns[name]
            values = column.values
            if column.kind != "text" and (missing := column.missing).any():
                values = np.where(missing, np.inf, values)  # NaN has many bit patterns
            total = crc32(np.ascontiguousarray(values).data, total)
            total = crc32("\0".join(column.names).encode(errors="replace"), total)
    return total
