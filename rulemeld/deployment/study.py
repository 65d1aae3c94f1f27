"""The lead's study folder: settings, certificates, admitted keys and a thin Flower app."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rulemeld.data.datasets import arrange, label_rows
from rulemeld.data.declared import declared_vocabulary
from rulemeld.data.image_folders import holds_images
from rulemeld.data.plausibility import sample_facts
from rulemeld.data.sources import load_table
from rulemeld.deployment import credentials, files
from rulemeld.deployment.invitation import Address, Invitation, StudySpec, split_address
from rulemeld.errors import InputError, suggest
from rulemeld.logic.schema import names_in
from rulemeld.protocol.roster import ROSTER, ROSTER_KEY, PublicKey, Roster
from rulemeld.runtime.superlink import write_thin_app
from rulemeld.settings.loading import SETTINGS_VERSION, read_file, validate
from rulemeld.settings.run import Settings
from rulemeld.storage import write_atomically
from rulemeld.strategies.own import choose_strategy

STUDY_VERSION = 2
# What else `flwr run --run-config` may set.
_UNSET_KEYS = (
    *("strategy", "rounds", "seed", "max-literals", "edits", "review"),
    *("resume", "overwrite", "report", "validate", "at", "check", "subgroup", "group"),
)


class StudyFile(StudySpec):
    """`study.toml`. `listen` is where the proxy binds, which sites need not know."""

    listen: Address


class Study:
    """An existing study folder, and the places of its files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.spec_file = self.folder / "study.toml"
        self.settings_file = self.folder / "settings.toml"
        self.invitation_file = self.folder / "invitation.toml"
        self.roster_file = self.folder / ROSTER
        self.authority = self.folder / "tls" / "ca.crt"
        self.certificate = self.folder / "tls" / "server.pem"
        self.app = self.folder / "app"
        self.home = self.folder / "flower"
        self.link_log = self.folder / "server.log"
        if not self.spec_file.is_file():
            raise InputError(f"{folder} is not a study folder. `rulemeld study create` makes one.")
        self.spec = read_file(StudyFile, self.spec_file, STUDY_VERSION)

    @classmethod
    def create(
        cls,
        folder: Path,
        address: str,
        settings: Settings,
        like: Path | None = None,
        classes: Sequence[str] = (),
    ) -> "Study":
        """Make the folder. Of the sample `like`, it keeps nothing of any single row."""
        host, port = split_address(validate(StudySpec, {"address": address}).address)
        check_settings(settings)
        spec: dict[str, Any] = {
            "address": address,
            "listen": _listen_address(host, port),
            "classes": list(classes),
            "columns": {},
        }
        if like is not None:
            sample = arrange(label_rows("", load_table(like, settings), settings), settings)
            settings = settings.model_copy(update={"label": sample.label})
            columns = sample.train.without([sample.label]).columns
            spec["classes"] = list(classes or names_in(sample.train.columns[sample.label]))
            spec["columns"] = {name: column.kind for name, column in columns.items()}
            facts = {name: sample_facts(own, settings.min_count) for name, own in columns.items()}
            if not holds_images(sample.train) and any(facts.values()):
                spec["sample"] = {name: own for name, own in facts.items() if own}
        with files.new_folder(folder) as draft:
            files.write_versioned(draft / "study.toml", spec, STUDY_VERSION, _SPEC_HEADING)
            files.write_versioned(
                draft / "settings.toml", _as_toml(settings), SETTINGS_VERSION, _SETTINGS_HEADING
            )
            credentials.issue_certificates(host).write(draft / "tls")
        study = cls(folder)
        study.refresh()
        return study

    @property
    def settings(self) -> Settings:
        """`settings.toml` as it is now, checked."""
        settings = read_file(Settings, self.settings_file, SETTINGS_VERSION)
        check_settings(settings)
        return settings

    @property
    def invitation(self) -> Invitation:
        """What follows for the sites from the study's files as they are now."""
        return Invitation(
            **self.spec.model_dump(exclude={"listen"}),
            rulemeld=version("rulemeld"),
            authority=self.authority.read_text(),
            settings=_as_toml(self.settings.for_sites()),
            earlier=[_as_toml(own.for_sites()) for own in self._other_outcomes().values()],
        )

    @property
    def roster(self) -> Roster:
        """The admitted keys, to which the sites hold every secure sum."""
        return Roster(self.sites())

    def refresh(self) -> None:
        """Write the invitation, the roster and the app again, from the settings and the sites."""
        self._keep_last_outcome()
        self.invitation.write(self.invitation_file)
        write_atomically(self.roster_file, self.roster.text)
        run_config: dict[str, str | int] = {
            "config": str(self.settings_file),
            "sites": len(self.sites()),
            ROSTER_KEY: self.roster.text,
            "out": str(self.folder / "run"),
        }
        write_thin_app(self.app, "rulemeld-study", run_config | dict.fromkeys(_UNSET_KEYS, ""))

    def settings_file_for(self, label: str | None) -> Path:
        """That of one of the study's outcomes: by default the latest."""
        files = {self.settings.label: self.settings_file}
        files |= {own.label: file for file, own in self._other_outcomes().items()}
        if label is not None and label not in files:
            raise InputError(
                f"The study has no outcome {label!r}. `rulemeld study invite --label` adds one."
            )
        return self.settings_file if label is None else files[label]

    def add_outcome(self, label: str, classes: Sequence[str]) -> None:
        """Make another column the label. The last one is dropped, as it is no predictor either."""
        settings = self.settings
        if settings.label is None:
            raise InputError(f"Name the study's present label in {self.settings_file} first.")
        self.refresh()
        drop = [name for name in dict.fromkeys([*settings.drop, settings.label]) if name != label]
        changed = settings.model_copy(update={"label": label, "drop": tuple(drop), "costs": {}})
        self._change_spec({"classes": tuple(classes)})
        files.write_versioned(
            self.settings_file, _as_toml(changed), SETTINGS_VERSION, _SETTINGS_HEADING
        )

    def _change_spec(self, changes: Mapping[str, Any]) -> None:
        self.spec = self.spec.model_copy(update=changes)
        spec = self.spec.model_dump(exclude_defaults=True)
        files.write_versioned(self.spec_file, spec, STUDY_VERSION, _SPEC_HEADING)

    def _other_outcomes(self) -> dict[Path, Settings]:
        label, stored = self.settings.label, sorted(self.folder.glob("outcomes/*.toml"))
        outcomes = {file: read_file(Settings, file, SETTINGS_VERSION) for file in stored}
        return {file: own for file, own in outcomes.items() if own.label != label}

    def _keep_last_outcome(self) -> None:
        """When the label has changed, keep the terms under which the earlier runs were made."""
        if not self.invitation_file.exists():
            return
        last = Invitation.read(self.invitation_file).run_settings
        if last.label != self.settings.label:
            (self.folder / "outcomes").mkdir(exist_ok=True)
            name = quote(last.label or "", safe="") or "last-column"
            file = self.folder / "outcomes" / f"{name}.toml"
            files.write_versioned(file, _as_toml(last), SETTINGS_VERSION, _OUTCOME_HEADING)

    def renew(self, address: str | None = None) -> None:
        """Issue the certificate again, under a new authority, and perhaps for a new address."""
        old, new = self.spec, {"address": address or self.spec.address}
        host, port = split_address(validate(StudySpec, new).address)
        if self.is_served():
            raise InputError(f"{self.folder} is being served. Stop its server first.")
        if old.listen == _listen_address(*split_address(old.address)):  # else the lead chose it
            new["listen"] = _listen_address(host, port)
        credentials.issue_certificates(host).write(self.authority.parent)
        self._change_spec(new)
        self.refresh()

    def check_certificate(self) -> None:
        """Refuse one that has expired, or is for another address."""
        host, _ = split_address(self.spec.address)
        advice = f"`rulemeld study renew {self.folder}` issues a new one."
        credentials.check_certificate(self.certificate, host, advice)

    def sites(self) -> list[PublicKey]:
        """Return the admitted keys, in the order of their names."""
        return [
            credentials.read_public_key(path) for path in sorted(self.folder.glob("sites/*.pub"))
        ]

    def admit(self, key_files: Sequence[Path]) -> list[PublicKey]:
        """Admit all of the keys, or none."""
        known = self.sites()
        new = [credentials.read_public_key(path) for path in key_files]
        for path, site in zip(key_files, new, strict=True):
            for other in known:
                if (other.name.casefold() == site.name.casefold()) != (other.pem == site.pem):
                    shared = "key" if other.pem == site.pem else "name"
                    raise InputError(
                        f"{path}: the site {other.name!r} has the same {shared}. Each site needs "
                        "its own; `rulemeld study remove` takes the other one out."
                    )
            known.append(site)
        (self.folder / "sites").mkdir(exist_ok=True)
        for site in new:
            write_atomically(self._key_file(site.name), site.line)
        self.refresh()
        return new

    def remove(self, name: str) -> None:
        """Delete a site's key. A running server notices within seconds."""
        names = [site.name for site in self.sites()]
        if name not in names:
            hint = suggest(name, names) if names else "No site is admitted."
            raise InputError(f"{self.folder} has no site {name!r}. {hint}")
        self._key_file(name).unlink()
        self.refresh()

    def serving(self) -> AbstractContextManager[None]:
        """Hold the lock that lets only one server run."""
        return files.locked(self.home / "serve.lock", f"{self.folder} is being served already.")

    def is_served(self) -> bool:
        """Say whether a process holds that lock, though its server may not be up yet."""
        try:
            with self.serving():
                return False
        except InputError:
            return True

    def _key_file(self, name: str) -> Path:
        return self.folder / "sites" / f"{name.casefold()}.pub"


def _listen_address(host: str, port: int) -> str:
    """A trial on one machine stays on loopback."""
    loopback = {"localhost": "127.0.0.1", "127.0.0.1": "127.0.0.1", "::1": "[::1]"}
    everywhere = "[::]" if ":" in host else "0.0.0.0"
    return f"{loopback.get(host, everywhere)}:{port}"


def _as_toml(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude_none=True)


def check_settings(settings: Settings) -> None:
    """Refuse settings that real sites, or the strategy, cannot run."""
    strategy = choose_strategy(settings)
    strategy.check_for_real_sites(settings)
    strategy.check(settings)
    if settings.epsilon:
        declared_vocabulary(settings)


_SPEC_HEADING = """\
Sites connect to `address`, for which the certificate was made; this machine listens on `listen`.
`rulemeld site check` holds a site's data against `classes`, `columns` (number, date or text) and
what they were like in the `sample`.
After a change, `rulemeld study invite` writes the invitation again."""
_SETTINGS_HEADING = "The settings of this study's runs. Every key of a settings file works here."
_OUTCOME_HEADING = (
    "An earlier outcome. To withdraw it, delete this file and invite the sites again."
)
