"""Real sites' files and folders behind an in-process Grid that can lose them."""

from itertools import count
from pathlib import Path

import numpy as np
from flwr.app import RecordDict
from flwr.proto.node_pb2 import NodeInfo

from rulemeld.clients.app import make_client_app
from rulemeld.deployment.site import SiteFolder
from rulemeld.deployment.study import Study
from rulemeld.learners import make_learner
from rulemeld.learners.agreement import common_schema
from rulemeld.protocol.scoring import CountMatches
from rulemeld.runtime.local_grid import LocalGrid
from rulemeld.server.federation import GridFederation
from rulemeld.server.strategy import run_strategy
from rulemeld.settings.loading import layered, load_settings
from rulemeld.strategies import find_strategy

NAMES = ("ash", "birch", "cedar", "elm")
IN_THE_OPEN = {"secure_sums": False}  # unless a test asks
CODEBOOK = {
    "age": {"min": 0, "max": 120},
    "ward": {"categories": ["north", "south", "east", "west"]},
    "income": {"type": "number"},
    "ill": {"categories": ["no", "yes"]},
}
MARKER = "Zq7marker"


def write_table(path, seed, rows=120, extra=()):
    """`ill` is mostly `age > 60 or ward = north`."""
    rng = np.random.default_rng(seed)
    lines = ["age,ward,income,ill"]
    for _ in range(rows):
        age, ward = rng.integers(20, 90), rng.choice(["north", "south", "east", "west"])
        ill = (age > 60 or ward == "north") != (rng.random() < 0.08)
        lines.append(f"{age},{ward},{rng.integers(10, 60)},{'yes' if ill else 'no'}")
    path.write_text("\n".join([*lines, *extra, ""]))
    return path


def write_policy(folder, text=""):
    Path(folder, "policy.toml").write_text(f"allow-exact = true\n{text}")


def make_sites(root, names=NAMES, policy=""):
    configs = {}
    for seed, name in enumerate(names):
        (root / name).mkdir()
        write_policy(root / name, policy)
        data = write_table(root / f"{name}.csv", seed)
        configs[name] = {"name": name, "data": str(data), "folder": str(root / name)}
    return configs


class Killed(BaseException):
    """Ends the server as abruptly as a signal would."""


class Link(LocalGrid):
    """Reports connections as a SuperLink does. `events[n](link)` runs before round trip n.

    A site that is `away` is not connected, a `silent` one never replies, and a `doomed` one
    restarts once it has taken its next message. `lost[site]` says whether its next "message" goes
    missing, or its next "reply".
    """

    def __init__(self, configs, events=None, run_config=None):
        super().__init__(make_client_app(), list(configs.values()), run_config)
        self.nodes = dict(zip(configs, self.get_node_ids(), strict=True))
        self.events = dict(events or {})
        self.away, self.silent, self.doomed = set(), set(), set()
        self.lost = {}
        self.trips = 0
        self.replies = []
        self._starts = count()
        self._started = {name: next(self._starts) for name in configs}

    def restart(self, name):
        self._started[name] = next(self._starts)
        self._contexts[self.nodes[name]].state = RecordDict()

    def get_nodes(self):
        return [
            NodeInfo(node_id=node, name=name, last_activated_at=str(self._started[name]))
            for name, node in self.nodes.items()
            if name not in self.away
        ]

    def push_messages(self, messages):
        if messages:
            self.trips += 1
            self.events.pop(self.trips, lambda link: None)(self)
        names = {node: name for name, node in self.nodes.items()}
        ids = []
        for message in messages:
            name = names[message.metadata.dst_node_id]
            loss = self.lost.pop(name, None)
            if loss == "reply":
                super().pull_messages(super().push_messages([message]))
            if loss or name in self.away | self.silent | self.doomed:
                ids.append(f"lost {self.trips} {name}")
                if name in self.doomed:
                    self.doomed.remove(name)
                    self.restart(name)
            else:
                ids += super().push_messages([message])
        return ids

    def pull_messages(self, message_ids):
        replies = super().pull_messages(message_ids)
        self.replies += replies
        return replies


class Folders:
    """A study with four admitted site folders, as the commands make them."""

    def __init__(self, root, allow_exact=True, **settings):
        self.root, self.allow_exact = root, allow_exact
        invited = load_settings(label="ill", **settings)
        self.study = Study.create(root / "study", "localhost:9443", invited)
        self.sites = {name: self.new_site(name) for name in NAMES}
        self.study.admit([site.public_key for site in self.sites.values()])

    def new_site(self, name, folder=None):
        data = write_table(self.root / f"{name}.csv", sum(name.encode()))
        site = SiteFolder.create(
            self.root / (folder or name),
            self.study.invitation_file,
            data,
            name,
            allow_exact=self.allow_exact,
        )
        site.note_seen(["ill", "age", "ward", "income", "yes", "no"])
        return site

    def link(self, events=None):
        configs = {name: site.node_config for name, site in self.sites.items()}
        return Link(configs, events, {"roster": self.study.roster.text})


def kill(link):
    raise Killed


def learn(link, **settings):
    quick = {"label": "ill", "sites": len(link.nodes), "meld": {"steps": 4}, "report": False}
    resolved = load_settings(**layered(quick, {"network": IN_THE_OPEN}, settings))
    return run_strategy(link, resolved, find_strategy(resolved.strategy), make_learner(resolved))


def same_result(one, other):
    weights = [{name: array.tobytes() for name, array in r.weights.items()} for r in (one, other)]
    return one.model == other.model and weights[0] == weights[1]


def agreed(link, **options):
    settings = load_settings(label="ill", test_fraction=0, network=IN_THE_OPEN | options)
    federation = GridFederation(link, settings, len(link.nodes))
    schema, on_images = common_schema(federation.describe(), settings)
    return federation.under(make_learner(settings).agree(federation, schema, on_images))


def rows_counted(federation):
    return int(federation.total(CountMatches())[0].sum())
