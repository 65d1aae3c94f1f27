"""The terms of a site's invitation, to which it holds every run.

They are what its operator saw and checked. A node without an invitation takes the server's word.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rulemeld.clients.limits import Policy, Refusal
from rulemeld.learners import LEARNERS, make_learner
from rulemeld.logic.spelling import name_key, yes_no_key
from rulemeld.protocol.columns import Description
from rulemeld.protocol.secure_sums import MIN_SITES
from rulemeld.settings.loading import read_file, read_versioned, validate
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import Section

INVITATION_VERSION = 2
SEEN_VERSION = 1
SEEN_FILE = "seen.toml"
CELL_MEANINGS = {"missing", "decimal", "date_order", "last_year", "malformed"}
NO_CONSENT = (
    "it sends exact counts only if its operator agrees. Either the operator puts `allow-exact = "
    "true` in the site's policy.toml, or the lead bounds the study with an `epsilon`"
)


class Seen(Section):
    """`seen.toml`: the names of columns and classes that `site check` has shown the operator."""

    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Terms:
    """`outcomes` are the settings of each. The first is the latest, and has the privacy terms."""

    outcomes: tuple[Settings, ...] = ()
    names: tuple[str, ...] = ()

    @classmethod
    def read(cls, node_config: Mapping[str, Any]) -> "Terms":
        """Those of the node's `invitation` as it is now."""
        if "invitation" not in node_config:
            return cls()
        invitation = read_versioned(file := Path(node_config["invitation"]), INVITATION_VERSION)
        given = [invitation.get("settings", {}), *invitation.get("earlier", ())]
        outcomes = tuple(validate(Settings, values) for values in given)
        names = [*invitation.get("columns", ()), *invitation.get("classes", ())]
        for outcome in outcomes:
            names += [outcome.label or "", outcome.group or "", *outcome.columns]
            names += (n for entry in outcome.columns.values() for n in entry.categories.values())
        if (seen := file.with_name(SEEN_FILE)).exists():
            names += read_file(Seen, seen, SEEN_VERSION).names
        return cls(outcomes, tuple(names))

    @property
    def invited(self) -> Settings:
        """Without an invitation, the default settings."""
        return self.outcomes[0] if self.outcomes else Settings()

    @property
    def sums_securely(self) -> bool:
        """Whether counts and weights may leave only in a secure sum."""
        return bool(self.outcomes) and self.invited.network.secure_sums is not False

    @property
    def sharers(self) -> int:
        """The most sites among which the noise may be divided."""
        return (self.invited.honest_sites or MIN_SITES) if self.sums_securely else 1

    @property
    def may_set_aside(self) -> bool:
        """A vocabulary that follows the sites' weights leaves some out under any strategy."""
        invited = self.invited
        follows_sites = invited.learner in LEARNERS and make_learner(invited).follows_sites
        return not invited.epsilon and (invited.may_set_aside or follows_sites)

    @property
    def has_quorum(self) -> bool:
        """Whether a secure sum may go on without a site of the roster."""
        return bool(self.invited.network.quorum or self.invited.fraction_train < 1)

    def quorum(self, sites: int) -> int:
        """The fewest of a roster's sites with which it sums."""
        return max(self.invited.network.quorum or self.invited.sample_size(sites), MIN_SITES)

    def budget(self, policy: Policy) -> float | None:
        """The epsilon of all runs together: by default, that of one."""
        return self.invited.epsilon if policy.max_epsilon is None else policy.max_epsilon

    def check_run(self, settings: Settings, policy: Policy) -> None:
        """Refuse a run on weaker terms, or one that would read the data in another way.

        A server that could vary how cells are read could probe them through the errors and row
        counts that follow, or have a file of its choice opened as a backbone.
        """
        if self.outcomes and (changed := next(iter(self._changes(settings)), None)):
            raise Refusal(f"the run's {changed!r} is not that of its invitation: send it a new one")
        if not (settings.epsilon or policy.allow_exact):
            raise Refusal(NO_CONSENT)

    def check_names(self, description: Description, settings: Settings) -> None:
        """In a file without a header, a patient's row could be taken for the columns' names."""
        table = description.table
        if not self.outcomes:
            if not (settings.label or description.images):  # finding it shows there is a header
                raise Refusal("it has no invitation, so the run must name the label")
            return
        columns = [table.label, *filter(None, [description.group]), *dict(table.columns)]
        for names, key in ((columns, name_key), (table.classes, yes_no_key)):
            if not set(map(key, names)) <= set(map(key, self.names)):
                raise Refusal(
                    "it has a column or class that neither its invitation names nor its operator "
                    "has seen. The operator must run `rulemeld site check`"
                )

    def _changes(self, settings: Settings) -> Iterable[str]:
        invited = self.invited
        if invited.epsilon and (settings.epsilon or float("inf")) > invited.epsilon:
            yield "epsilon"
        if invited.epsilon and settings.group != invited.group:  # for earlier outcomes too
            yield "group"
        if settings.site_evidence and not invited.site_evidence:
            yield "site-evidence"
        outcome = next((o for o in self.outcomes if o.label == settings.label), invited)
        agreed = _binding(outcome)
        yield from (key for key, value in _binding(settings).items() if value != agreed[key])
        if not _unread(outcome) <= _unread(settings):
            yield "drop"


def _unread(settings: Settings) -> set[str]:
    return set(map(name_key, settings.dropped)) - set(map(name_key, settings.subgroup))


def _binding(settings: Settings) -> dict[str, Any]:
    unbound = {"cuts", "display_name", "unit", "keep"}
    columns = {
        n: c.model_dump(exclude=unbound, exclude_defaults=True) for n, c in settings.columns.items()
    }
    return {
        "label": settings.label,
        "group": settings.group,
        "learner": settings.learner,
        "backbone": settings.backbone,
        "reading": settings.reading.model_dump(include=CELL_MEANINGS),
        "columns": {name: entry for name, entry in columns.items() if entry},
    }
