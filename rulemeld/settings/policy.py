"""The limits that a site sets for itself. They never travel, so no server can change them."""

from pathlib import Path

from pydantic import Field

from rulemeld.errors import InputError
from rulemeld.settings.loading import Parsed, read_versioned, validate
from rulemeld.settings.run import Section

POLICY_VERSION = 1
POLICY_FILE = "policy.toml"


class Policy(Section):
    """A site's `policy.toml`. docs/privacy.md explains each key."""

    columns: tuple[str, ...] | None = None
    min_rows: int = Field(default=5, ge=1)
    max_rule_length: int | None = Field(default=None, ge=1)
    max_questions: int | None = Field(default=None, ge=0)
    require_secure_sums: bool = False
    site_evidence: bool = True


def load_policy(folder: Path) -> Policy:
    """Read the policy in a site's folder."""
    return read_file(Policy, folder / POLICY_FILE, POLICY_VERSION)


def read_file(model: type[Parsed], path: Path, newest: int) -> Parsed:
    """Read a policy, or another small TOML file, with errors that name the file."""
    values = read_versioned(path, newest)
    try:
        return validate(model, values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
