"""A site's rows, for a ClientApp that loads its own."""

from rulemeld.data.holdout import SiteData, hold_out, label_rows
from rulemeld.data.sources import Source, load_table
from rulemeld.settings.run import Settings


def site_data(name: str, data: Source, settings: Settings) -> SiteData:
    """Read a file or DataFrame as the site `name`, and hold out its test rows.

    Return this from the `data` function of `make_client_app`, with the brief's settings.
    """
    return hold_out(label_rows(name, load_table(data, settings), settings), settings)
