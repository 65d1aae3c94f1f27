"""The limits that a site sets for itself. They never travel, so no server can change them."""

from pydantic import Field

from rulemeld.settings.base import Section


class Policy(Section):
    """A site's `policy.toml`. docs/privacy.md explains each key."""

    columns: tuple[str, ...] | None = None
    min_rows: int = Field(default=5, ge=1)
    max_clause_length: int | None = Field(default=None, ge=1)
    max_questions: int | None = Field(default=None, ge=0)
    require_secure_sums: bool = False
    site_evidence: bool = True
