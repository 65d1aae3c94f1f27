"""Who holds which rows in a simulation. Every engine and process works this out alike."""

from collections.abc import Sequence
from dataclasses import replace

from rulemeld.data.dealing import Deal, deal, pool_sites
from rulemeld.data.holdout import SiteData
from rulemeld.data.image_folders import holds_images
from rulemeld.errors import InputError
from rulemeld.learners.base import Learner
from rulemeld.settings.run import Settings
from rulemeld.strategies.registry import STRATEGIES, strategy_type

PAPER_VALIDATION_FRACTION = 0.1


def deal_for_strategy(holdings: Sequence[SiteData], learner: Learner, settings: Settings) -> Deal:
    """A user's own strategy gets the plain deal, so that its run can be reviewed without it."""
    strategy = strategy_type(settings.strategy) if settings.strategy in STRATEGIES else None
    fraction = settings.validation_fraction
    on_tables = learner.reads_tables and not holds_images(holdings[0].train)
    if fraction and not on_tables:
        raise InputError("Images stay at the sites, so validation-fraction must be 0.")
    if not (strategy and strategy.uses_server_table and on_tables):
        fraction = 0
    elif fraction is None:
        fraction = PAPER_VALIDATION_FRACTION if settings.test_fraction else 0
    dealt = deal(holdings, settings, fraction)
    if strategy and strategy.pools_rows:
        return replace(dealt, sites=(pool_sites(dealt.sites, "pooled"),))
    return dealt
