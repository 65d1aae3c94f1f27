"""An operator's site folder: the key, the place of the data, the policy and the audit log."""

import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pydantic import Field

from rulemeld.clients.limits import POLICY_FILE, POLICY_VERSION, Policy, load_policy
from rulemeld.clients.terms import CELL_MEANINGS, SEEN_FILE, SEEN_VERSION
from rulemeld.deployment import credentials, files
from rulemeld.deployment.invitation import Invitation
from rulemeld.errors import InputError
from rulemeld.protocol.roster import is_site_name
from rulemeld.settings.loading import load_mapping, read_file, validate
from rulemeld.settings.tables import ReadingSettings, Section
from rulemeld.storage import TOML_KEY, write_atomically

SITE_VERSION = 1
MAPPING_FILE = "mapping.toml"


class SiteFile(Section):
    """`site.toml`. A relative `data` starts at the site's folder.

    `backbone` and `learner` are the only code that the site imports.
    """

    name: str
    data: str
    backbone: str | None = None
    learner: str | None = None
    reading: ReadingSettings = Field(default_factory=ReadingSettings)


class SiteFolder:
    """An existing site folder, and the places of its files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        if not (self.folder / "site.toml").is_file():
            raise InputError(f"{folder} is not a site folder. `rulemeld site create` makes one.")
        stored = read_file(SiteFile, self.folder / "site.toml", SITE_VERSION)
        self.name = stored.name
        self.reading = stored.reading
        self.backbone, self.learner = stored.backbone, stored.learner
        self.data = self.folder / Path(stored.data).expanduser()
        self.private_key = self.folder / "private.key"
        self.public_key = self.folder / f"{self.name}.pub"
        self.policy_file = self.folder / POLICY_FILE
        self.mapping_file = self.folder / MAPPING_FILE
        self.invitation_file = self.folder / "invitation.toml"
        self.home = self.folder / "flower"
        self.node_log = self.folder / "node.log"
        self.invitation = Invitation.read(self.invitation_file)

    @classmethod
    def create(
        cls,
        folder: Path,
        invitation: Path,
        data: Path,
        name: str | None = None,
        reading: Mapping[str, Any] | None = None,
        backbone: str | None = None,
        mapping: Path | None = None,
        *,
        allow_exact: bool = False,
    ) -> "SiteFolder":
        """Make the folder, with a new key. `reading` overrides the invitation's file layout."""
        invited = Invitation.read(invitation)
        if not data.exists():
            raise InputError(f"{data} does not exist. Name this site's table or folder of images.")
        name = re.sub(r"[^\w.-]+", "-", folder.resolve().name) if name is None else name
        if not is_site_name(name):
            raise InputError(
                f"{name!r} cannot name a site. Give --name up to 64 letters, digits, '.', '-', '_'."
            )
        suggested = invited.run_settings.reading.model_dump(
            exclude=CELL_MEANINGS, exclude_defaults=True
        )
        own = validate(ReadingSettings, {**suggested, **(reading or {})})
        if mapping is not None:
            load_mapping(mapping)
        private_key, public_key = credentials.generate_key(name)
        with files.new_folder(folder) as draft:
            stored = SiteFile(name=name, data=str(data.absolute()), backbone=backbone, reading=own)
            files.write_versioned(
                draft / "site.toml",
                stored.model_dump(by_alias=True, exclude_unset=True, exclude_none=True),
                SITE_VERSION,
                _SITE_HEADING,
            )
            invited.write(draft / "invitation.toml")
            if mapping is not None:
                write_atomically(draft / MAPPING_FILE, mapping.read_bytes())
            write_atomically(draft / POLICY_FILE, _POLICY % str(allow_exact).lower())
            write_atomically(draft / "private.key", private_key, secret=True)
            write_atomically(draft / f"{name}.pub", public_key.line)
        return cls(folder)

    @property
    def fingerprint(self) -> str:
        """That of the site's key, for both ends to compare."""
        return credentials.read_public_key(self.public_key).fingerprint

    @property
    def policy(self) -> Policy:
        """`policy.toml` as it is now."""
        return load_policy(self.folder)

    @property
    def node_config(self) -> dict[str, str]:
        """All that the ClientApp knows of its site."""
        return {
            "name": self.name,
            "data": str(self.data),
            "folder": str(self.folder),
            "key": str(self.private_key),
            "invitation": str(self.invitation_file),
            "reading": self.reading.model_dump_json(by_alias=True, exclude_unset=True),
            "mapping": str(self.mapping_file) if self.mapping_file.exists() else "",
            "label": self.invitation.run_settings.label or "",
            "backbone": self.backbone or "",
            "learner": self.learner or "",
        }

    def note_seen(self, names: Iterable[str]) -> None:
        """Keep the names that the operator has just been shown. Only those may leave."""
        seen = {"names": list(names)}
        files.write_versioned(self.folder / SEEN_FILE, seen, SEEN_VERSION, _SEEN_HEADING)

    def running(self) -> AbstractContextManager[None]:
        """Hold the lock that lets only one node run."""
        return files.locked(self.home / "run.lock", f"{self.folder} is running already.")


_SITE_HEADING = "Where this site's data is, and under [reading] how the file is laid out."
_SEEN_HEADING = "The columns and classes that `rulemeld site check` last showed."
_POLICY = f"""\
# This site's own limits. No server can loosen them. A change holds from the next message on.
{TOML_KEY} = {POLICY_VERSION}

# Send exact counts, weights and this site's own figures, which can tell of single people.
# Without it, the site takes part only in studies with an epsilon.
allow-exact = %s

# The epsilon of all runs together. Unset: that of the invitation, which allows one run.
# max-epsilon = 4

# The only columns that may be used, the label among them. Unset: all of them.
# columns = ["age", "sex", "outcome"]

# The fewest rows behind a rule, tree leaf or category name that this site sends.
min-rows = 5

# The most conditions in a rule that this site counts rows for, or sends. Unset: no limit.
# max-rule-length = 8

# How many questions this site answers, over all runs and restarts. Unset: no limit.
# max-questions = 500

# Send counts and weights only inside a secure sum of three or more sites.
require-secure-sums = false

# Let the lead see, in rounded figures, how the final rules do at this site.
site-evidence = true
"""
