"""The lead's study folder: settings, certificates, admitted keys and a thin Flower app."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import field_validator

from rulemeld.data.datasets import label_rows
from rulemeld.data.sources import load_table
from rulemeld.deployment import bundle, files, keys, tls
from rulemeld.deployment.invitation import Invitation, Terms, split_address
from rulemeld.errors import InputError, suggest
from rulemeld.logic.schema import names_in
from rulemeld.settings.loading import SETTINGS_VERSION, validate
from rulemeld.settings.policy import read_file
from rulemeld.settings.run import Settings
from rulemeld.strategies import find_strategy

STUDY_VERSION = 1


class StudyTerms(Terms):
    """`study.toml`."""

    listen: str

    @field_validator("listen")
    @classmethod
    def _check_listen(cls, listen: str) -> str:
        split_address(listen)
        return listen


class Study:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.terms_file = self.folder / "study.toml"
        self.settings_file = self.folder / "settings.toml"
        self.invitation_file = self.folder / "invitation.toml"
        self.authority = self.folder / "tls" / "ca.crt"
        self.certificate = self.folder / "tls" / "server.pem"
        self.app = self.folder / "app"
        self.home = self.folder / "flower"
        self.link_log = self.folder / "server.log"
        if not self.terms_file.is_file():
            raise InputError(f"{folder} is not a study folder. `rulemeld study create` makes one.")
        self.terms = read_file(StudyTerms, self.terms_file, STUDY_VERSION)

    @classmethod
    def create(
        cls,
        folder: Path,
        address: str,
        settings: Settings,
        like: Path | None = None,
        classes: Sequence[str] = (),
    ) -> "Study":
        """Of the sample `like`, only the names and kinds of columns and the classes are kept."""
        host, port = split_address(validate(Terms, {"address": address}).address)
        _check(settings)
        terms = {
            "address": address,
            "listen": _listen_address(host, port),
            "classes": list(classes),
            "columns": {},
        }
        if like is not None:
            sample = label_rows("", load_table(like, settings), settings)
            settings = settings.model_copy(update={"label": sample.label})
            columns = sample.train.without([sample.label]).columns
            terms["classes"] = list(classes or names_in(sample.train.columns[sample.label]))
            terms["columns"] = {name: column.kind for name, column in columns.items()}
        certificates = tls.issue(host)
        with files.new_folder(folder) as draft:
            files.write_versioned(draft / "study.toml", terms, STUDY_VERSION, _TERMS_HEADING)
            files.write_versioned(
                draft / "settings.toml", _as_toml(settings), SETTINGS_VERSION, _SETTINGS_HEADING
            )
            files.write(draft / "tls" / "ca.crt", certificates.authority)
            server = certificates.server + certificates.server_key
            files.write(draft / "tls" / "server.pem", server, secret=True)
        study = cls(folder)
        study.refresh()
        return study

    @property
    def settings(self) -> Settings:
        settings = read_file(Settings, self.settings_file, SETTINGS_VERSION)
        _check(settings)
        return settings

    def refresh(self) -> None:
        """Write again what follows from the settings and the list of sites."""
        invitation = Invitation(
            **self.terms.model_dump(exclude={"listen"}),
            rulemeld=version("rulemeld"),
            authority=self.authority.read_text(),
            settings=_as_toml(self.settings.for_sites()),
        )
        invitation.write(self.invitation_file)
        project = bundle.project(self.settings_file, len(self.sites()), self.folder / "run")
        files.write_toml(self.app / "pyproject.toml", project)

    def sites(self) -> list[keys.PublicKey]:
        return [keys.read_public(path) for path in sorted(self.folder.glob("sites/*.pub"))]

    def admit(self, key_files: Sequence[Path]) -> list[keys.PublicKey]:
        """Admit all of the keys, or none."""
        known = self.sites()
        new = [keys.read_public(path) for path in key_files]
        for path, site in zip(key_files, new, strict=True):
            for other in known:
                if (other.name.casefold() == site.name.casefold()) != (other.pem == site.pem):
                    shared = "key" if other.pem == site.pem else "name"
                    raise InputError(
                        f"{path}: the site {other.name!r} has the same {shared}. Each site needs "
                        "its own; `rulemeld study remove` takes the other one out."
                    )
            known.append(site)
        for site in new:
            files.write(self._key_file(site.name), site.line)
        self.refresh()
        return new

    def remove(self, name: str) -> None:
        names = [site.name for site in self.sites()]
        if name not in names:
            hint = suggest(name, names) if names else "No site is admitted."
            raise InputError(f"{self.folder} has no site {name!r}. {hint}")
        self._key_file(name).unlink()
        self.refresh()

    def serving(self) -> AbstractContextManager[None]:
        return files.locked(self.home / "serve.lock", f"{self.folder} is being served already.")

    def is_served(self) -> bool:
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
    return f"{loopback.get(host, '[::]' if ':' in host else '0.0.0.0')}:{port}"


def _as_toml(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude_none=True)


def _check(settings: Settings) -> None:
    find_strategy(settings.strategy).check_for_real_sites(settings)
    find_strategy(settings.strategy).check(settings)


_TERMS_HEADING = """\
Sites connect to `address`, for which the certificate was made; this machine listens on `listen`.
`rulemeld site check` holds a site's data against `classes` and `columns` (number, date or text).
After a change, `rulemeld study invite` writes the invitation again."""
_SETTINGS_HEADING = "The settings of this study's runs. Every key of a settings file works here."
