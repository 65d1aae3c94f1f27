"""Hold a run to the invitation, which is what the operator saw and checked.

These settings decide what is read and how. A server that could vary them could probe single cells
through the errors and row counts that follow, or have a file of its choice opened as a backbone.
"""

from typing import Any

from flwr.app import UserConfig

from rulemeld.clients.limits import Refusal
from rulemeld.logic.table import name_key
from rulemeld.settings.loading import read_versioned, validate
from rulemeld.settings.run import Settings

INVITATION_VERSION = 1
CELL_MEANINGS = {"missing", "decimal", "date_order", "malformed"}


def check_invited(config: UserConfig, settings: Settings) -> None:
    """A node that was started without an invitation takes the server's word."""
    if "invitation" not in config:
        return
    invitation = read_versioned(str(config["invitation"]), INVITATION_VERSION)
    invited = validate(Settings, invitation.get("settings", {}))
    agreed = _binding(invited)
    changed = [key for key, value in _binding(settings).items() if value != agreed[key]]
    if not set(map(name_key, invited.drop)) <= set(map(name_key, settings.drop)):
        changed.append("drop")
    if changed:
        raise Refusal(f"the run's {changed[0]!r} is not that of its invitation: send it a new one")


def _binding(settings: Settings) -> dict[str, Any]:
    columns = settings.columns.items()
    return {
        "label": settings.label,
        "learner": settings.learner,
        "backbone": settings.backbone,
        "reading": settings.reading.model_dump(include=CELL_MEANINGS),
        "columns": {name: (c.type, c.missing) for name, c in columns if c.type or c.missing},
    }
