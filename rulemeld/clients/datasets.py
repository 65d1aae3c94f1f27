"""Where a node finds its rows and its model: in its own config, or in a simulation's."""

import json
from functools import lru_cache
from pathlib import Path

import numpy as np
from flwr.app import Context, UserConfig

from rulemeld.clients import limits
from rulemeld.clients.limits import Policy
from rulemeld.clients.terms import CELL_MEANINGS
from rulemeld.data.codebook import refuse
from rulemeld.data.datasets import ClientDataset, OnBreaches, hold_out, label_rows
from rulemeld.data.declared import within_codebook, without_guesses
from rulemeld.data.partitions import Partition, load_datasets, name_sources
from rulemeld.data.sources import load_table
from rulemeld.errors import InputError
from rulemeld.importing import is_reference
from rulemeld.learners import LearnerFactory, make_learner
from rulemeld.learners.base import BaseLearner
from rulemeld.learners.own import choose_learner
from rulemeld.logic.table import Table
from rulemeld.protocol.queries import RunConfig
from rulemeld.settings.loading import from_run_config, load_mapping, validate
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import ReadingSettings
from rulemeld.strategies.base import partition_for_strategy
from rulemeld.vision.own_models import OwnModel, is_own

_partitions: dict[tuple[int, str], Partition] = {}


def site_name(context: Context) -> str:
    """The name that a node has before it opens its data. A simulated one may have none yet."""
    node_config = context.node_config
    return str(node_config.get("name") or Path(str(node_config.get("data", ""))).stem)


def site_folder(context: Context) -> Path | None:
    """The folder with a node's policy, logs and keys, if its own config names one."""
    folder = context.node_config.get("folder")
    return Path(str(folder)) if folder else None


def read_own_table(node_config: UserConfig, settings: Settings) -> Table:
    """The server has no say in the file's layout: it could have a row taken for the header."""
    meanings = settings.reading.model_dump(include=CELL_MEANINGS, by_alias=True)
    reading = validate(
        ReadingSettings, meanings | json.loads(str(node_config.get("reading", "{}")))
    )
    own = settings.model_copy(
        update={"reading": reading, "label": node_config.get("label") or None}
    )
    mapping = node_config.get("mapping")
    return load_table(
        str(node_config["data"]), own, mapping=load_mapping(mapping) if mapping else None
    )


def open_own_data(
    context: Context,
    config: RunConfig,
    learner: BaseLearner,
    policy: Policy,
    on_breaches: OnBreaches = refuse,
) -> ClientDataset:
    """A real site's data path comes from its own node config, never from the server."""
    limits.check_backbone(config.details.get("backbone"), config)
    settings = without_guesses(config.settings) if config.settings.epsilon else config.settings
    table = read_own_table(context.node_config, settings)
    label = settings.label or [*table.columns][-1]
    limits.check_columns(filter(None, [settings.label, *settings.subgroup]), policy)
    for what, name in (("label", settings.label), ("group", settings.group)):
        if name and table.find(name) is None:
            raise limits.Misfit(f"its data has no {what} column {name!r}")
    features = config.vocabulary.by_name if config.vocabulary and learner.reads_tables else {}
    limits.check_columns(features, policy)
    drop = (*settings.drop, *limits.forbidden_columns(table, policy))
    own = settings.model_copy(update={"label": label, "drop": drop})
    if label in drop[len(settings.drop) :]:
        raise limits.Refusal("its policy does not allow its last column")
    if settings.epsilon:
        table = within_codebook(table, config.settings)
        return hold_out(
            ClientDataset(site_name(context), label, table, table.take(np.arange(0))), own
        )
    data = hold_out(label_rows(site_name(context), table, own, on_breaches), own)
    if config.vocabulary is None:
        return data
    return limits.without_unnamed_classes(data, config.vocabulary.classes, policy)


def open_data(context: Context, config: RunConfig, learner: BaseLearner) -> ClientDataset:
    """Return a simulated node's client dataset."""
    node_config = context.node_config
    if "partition-id" not in node_config:
        raise InputError("""This node has no data. Start it with --node-config 'data="FILE"'.""")
    return _simulated_partition(context, config, learner).sites[int(node_config["partition-id"])]


def ready_backbone(context: Context, settings: Settings, model: OwnModel | None = None) -> None:
    """Where a run's backbone is code, let the node's own stand for it. The hashes must then agree.

    The server's name for it is never imported. A simulated node's own config is the simulation's.
    """
    if not is_own(settings.backbone):
        return
    if context.node_config.get("backbone") or model is None:
        model = _model_for_run(_own_reference(context, "backbone"), context.run_id)
    model.use_as(str(settings.backbone))


def open_learner(context: Context, settings: Settings, given: LearnerFactory) -> BaseLearner:
    """Where a run's learner is code, the node's own stands for it, as with a backbone."""
    if given is make_learner and is_reference(settings.learner):
        given = choose_learner(settings.learner, _own_reference(context, "learner"))
    return given(settings)


def _own_reference(context: Context, key: str) -> str:
    node_config = context.node_config
    reference = node_config.get(key)
    if not reference and "partition-id" in node_config and "data" not in node_config:
        reference = getattr(from_run_config(context.run_config), key)
    if not is_reference(str(reference)):
        raise limits.Refusal(
            f"the run's {key} is code, and it imports only the `{key}` of its own "
            "configuration, which names none"
        )
    return str(reference)


@lru_cache(maxsize=1)
def _model_for_run(reference: str, _run_id: int) -> OwnModel:
    return OwnModel(reference)


def _simulated_partition(context: Context, config: RunConfig, learner: BaseLearner) -> Partition:
    """Nodes that share a process also share the work of reading and partitioning."""
    key = context.run_id, config.settings.model_dump_json()
    if key not in _partitions:
        local = from_run_config(context.run_config)
        settings = config.settings.model_copy(
            update={"test_data": local.test_data, "mappings": local.mappings}
        )
        datasets = load_datasets(name_sources(local.data), settings)
        _partitions.clear()
        _partitions[key] = partition_for_strategy(datasets, settings, learner.reads_tables)
    return _partitions[key]
