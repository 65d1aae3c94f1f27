"""Who holds which rows in a simulation. Every engine and process works this out alike."""

from collections.abc import Sequence
from dataclasses import replace

from rulemeld.data.datasets import ClientDataset
from rulemeld.data.image_folders import holds_images
from rulemeld.data.partitions import Partition, partition, pool_sites
from rulemeld.errors import InputError
from rulemeld.learners.base import Learner
from rulemeld.settings.run import Settings
from rulemeld.strategies import STRATEGIES, strategy_type

PAPER_VALIDATION_FRACTION = 0.1


def partition_for_strategy(
    datasets: Sequence[ClientDataset], learner: Learner, settings: Settings
) -> Partition:
    """A user's own strategy gets the plain deal, so that its run can be reviewed without it."""
    strategy = strategy_type(settings.strategy) if settings.strategy in STRATEGIES else None
    fraction = settings.validation_fraction
    on_tables = learner.reads_tables and not holds_images(datasets[0].train)
    if fraction and not on_tables:
        raise InputError("Images stay at the sites, so validation-fraction must be 0.")
    if not (strategy and strategy.uses_server_table and on_tables):
        fraction = 0
    elif fraction is None:
        fraction = PAPER_VALIDATION_FRACTION if settings.test_fraction else 0
    partitioned = partition(datasets, settings, fraction)
    if strategy and strategy.pools_rows:
        return replace(partitioned, sites=(pool_sites(partitioned.sites, "pooled"),))
    return partitioned
