"""Where a node finds its rows: in its own configuration, or in its share of a simulation."""

from pathlib import Path

from flwr.app import Context

from rulemeld.data.dealing import Deal, load_holdings, name_sources
from rulemeld.data.holdout import SiteData, hold_out, label_rows
from rulemeld.data.sources import load_table
from rulemeld.errors import InputError
from rulemeld.learners.base import Learner
from rulemeld.protocol.payloads import Brief
from rulemeld.settings.loading import from_run_config
from rulemeld.sites.simulated import deal_for_strategy

_deals: dict[tuple[int, str], Deal] = {}


def site_name(context: Context) -> str:
    """The name that a node has before it opens its data."""
    config = context.node_config
    return str(config.get("name") or Path(str(config.get("data", f"node {context.node_id}"))).stem)


def open_data(context: Context, brief: Brief, learner: Learner) -> SiteData:
    """A real site's data path comes from its own node config, never from the server."""
    config = context.node_config
    if "data" in config:
        table = load_table(str(config["data"]), brief.settings)
        return hold_out(label_rows(site_name(context), table, brief.settings), brief.settings)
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
