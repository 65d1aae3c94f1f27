"""Where a node finds its rows: in its own configuration, or in its share of a simulation."""

import json
from pathlib import Path

from flwr.app import Context, UserConfig

from rulemeld.clients import limits
from rulemeld.clients.terms import CELL_MEANINGS, check_invited
from rulemeld.data.dealing import Deal, load_holdings, name_sources
from rulemeld.data.holdout import SiteData, hold_out, label_rows
from rulemeld.data.sources import load_table
from rulemeld.errors import InputError
from rulemeld.learners.base import Learner
from rulemeld.logic.table import Table
from rulemeld.protocol.payloads import Brief
from rulemeld.settings.loading import from_run_config, validate
from rulemeld.settings.policy import Policy, load_policy
from rulemeld.settings.reading import ReadingSettings
from rulemeld.settings.run import Settings
from rulemeld.sites.simulated import deal_for_strategy

_deals: dict[tuple[int, str], Deal] = {}


def site_name(context: Context) -> str:
    """The name that a node has before it opens its data. A simulated one may have none yet."""
    config = context.node_config
    return str(config.get("name") or Path(str(config.get("data", ""))).stem)


def is_real(context: Context) -> bool:
    return "data" in context.node_config


def read_policy(context: Context) -> Policy:
    """A node that was started without a site folder has the default policy."""
    folder = context.node_config.get("folder")
    return load_policy(Path(str(folder))) if folder else Policy()


def read_own_table(config: UserConfig, settings: Settings) -> Table:
    """The server has no say in the file's layout: it could have a row taken for the header."""
    meanings = settings.reading.model_dump(include=CELL_MEANINGS, by_alias=True)
    reading = validate(ReadingSettings, meanings | json.loads(str(config.get("reading", "{}"))))
    own = settings.model_copy(update={"reading": reading, "label": config.get("label") or None})
    return load_table(str(config["data"]), own)


def open_own_data(context: Context, brief: Brief, learner: Learner, policy: Policy) -> SiteData:
    """A real site's data path comes from its own node config, never from the server."""
    check_invited(context.node_config, brief.settings)
    limits.check_backbone(brief.details.get("backbone"), brief)
    settings, table = brief.settings, read_own_table(context.node_config, brief.settings)
    label = settings.label or [*table.columns][-1]
    features = brief.vocabulary.by_name if brief.vocabulary and learner.reads_tables else {}
    limits.check_columns([*filter(None, [settings.label]), *features], policy)
    if settings.label and table.find(settings.label) is None:
        raise limits.Misfit(f"its data has no label column {settings.label!r}")
    table = limits.allowed_columns(table, policy)
    labelled = label_rows(site_name(context), table, settings.model_copy(update={"label": label}))
    data = hold_out(labelled, settings)
    if brief.vocabulary is None:
        return data
    return limits.without_unnamed_classes(data, brief.vocabulary.classes, policy)


def open_data(context: Context, brief: Brief, learner: Learner) -> SiteData:
    """Return a simulated node's share."""
    config = context.node_config
    if "partition-id" not in config:
        raise InputError("""This node has no data. Start it with --node-config 'data="FILE"'.""")
    return _simulated_deal(context, brief, learner).sites[int(config["partition-id"])]


def _simulated_deal(context: Context, brief: Brief, learner: Learner) -> Deal:
    """Nodes that share a process also share the work of reading and dealing."""
    key = context.run_id, brief.settings.model_dump_json()
    if key not in _deals:
        local = from_run_config(context.run_config)
        settings = brief.settings.model_copy(update={"test_data": local.test_data})
        holdings = load_holdings(name_sources(local.data), settings)
        _deals.clear()
        _deals[key] = deal_for_strategy(holdings, learner, settings)
    return _deals[key]
