"""`rulemeld study`, for the lead of a study at real sites."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rulemeld.cli.options import (
    EpsilonOption,
    LeaveSiteOutOption,
    SubgroupOption,
    one_of,
    option,
    read_settings,
)
from rulemeld.errors import InputError
from rulemeld.learners import LEARNERS

if TYPE_CHECKING:
    from rulemeld.deployment.study import Study

commands = typer.Typer(name="study", help="Lead a study at real sites.")

Folder = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.")]


Assignments = Annotated[
    list[str] | None, option("KEY=VALUE", "Any setting, such as network.quorum=3.", "--set")
]
Strategy = Annotated[str | None, option("NAME", "As for simulate, but none that pools rows.")]


@commands.command()
def create(
    folder: Folder,
    address: Annotated[str, option("HOST:PORT", "Where the sites will reach this machine.")],
    label: Annotated[str | None, option("COL", "The column to predict (the last).")] = None,
    drop: Annotated[list[str] | None, option("COL", "A column to leave out; repeatable.")] = None,
    like: Annotated[
        Path | None, option("DATA", "A sample whose columns and classes sites must have.")
    ] = None,
    codebook: Annotated[
        Path | None, option("FILE", "The columns' kinds, units and labels.")
    ] = None,
    group: Annotated[str | None, option("COL", "Whose a row is: a person is never split.")] = None,
    classes: Annotated[
        list[str] | None, option("NAME", "How a class is spelled; repeatable.", "--class")
    ] = None,
    strategy: Strategy = None,
    learner: Annotated[str | None, option("NAME", one_of(LEARNERS))] = None,
    backbone: Annotated[
        str | None, option("NAME", "The net for images, its file, or MODULE:FUNCTION (resnet18).")
    ] = None,
    epsilon: EpsilonOption = None,
    config: Annotated[Path | None, option("FILE", "A TOML file of settings.")] = None,
    assignments: Assignments = None,
) -> None:
    """Make a study folder with its settings, certificates and invitation."""
    from rulemeld.deployment.study import Study

    flags = {"label": label, "strategy": strategy, "learner": learner, "backbone": backbone}
    settings = read_settings(
        config,
        assignments,
        drop=drop or None,
        codebook=codebook,
        group=group,
        epsilon=epsilon,
        **flags,
    )
    _show_invitation(Study.create(folder, address, settings, like, classes or ()))


@commands.command()
def invite(
    folder: Folder,
    label: Annotated[
        str | None, option("COL", "Add an outcome, and keep the earlier ones.")
    ] = None,
    classes: Annotated[
        list[str] | None, option("NAME", "How a class of it is spelled; repeatable.", "--class")
    ] = None,
) -> None:
    """Write the invitation again, after a change to the study's files or for another outcome."""
    study = _open(folder)
    if classes and label is None:
        raise InputError("--class spells the classes of a new --label.")
    if study.certificate.exists():  # an invitation can be made without the secret key
        study.check_certificate()
    if label is not None:
        study.add_outcome(label, classes or ())
    study.refresh()
    _show_invitation(study)


@commands.command()
def renew(
    folder: Folder,
    address: Annotated[str | None, option("HOST:PORT", "A new address for the server.")] = None,
) -> None:
    """Issue the certificate again, when it expires or the server moves."""
    (study := _open(folder)).renew(address)
    _show_invitation(study)


@commands.command()
def admit(
    folder: Folder,
    key_files: Annotated[list[Path], typer.Argument(metavar="KEY.pub...", help="From the sites.")],
) -> None:
    """Let sites in by their public keys."""
    for site in (study := _open(folder)).admit(key_files):
        print(f"Admitted {site.name}, whose key has the fingerprint {site.fingerprint}")
    _show_roster(study)


@commands.command()
def remove(folder: Folder, name: Annotated[str, typer.Argument(help="The site's name.")]) -> None:
    """Shut a site out again."""
    (study := _open(folder)).remove(name)
    print(f"Removed {name}")
    _show_roster(study)


@commands.command()
def serve(folder: Folder) -> None:
    """Keep the server running, so that sites can connect and stay connected between runs."""
    from rulemeld.deployment import link

    link.serve(_open(folder))


@commands.command()
def status(folder: Folder) -> None:
    """Say whether the server is up, and which sites are connected."""
    from rulemeld.deployment import link

    study = _open(folder)
    is_up = link.is_up(study)
    online = link.online_sites(study) if is_up else set()
    print(f"The server is {'up' if is_up else 'not running'} at {study.spec.address}.")
    for site in study.sites():
        state = "connected" if site.name in online else "not connected"
        print(f"{site.name}: {state}, key {site.fingerprint}")
    print(f"The roster has the fingerprint {study.roster.fingerprint}")


@commands.command()
def run(
    folder: Folder,
    out: Annotated[Path | None, option("RUN", "The run folder (STUDY/run).")] = None,
    strategy: Strategy = None,
    rounds: Annotated[int | None, option("N", "Rounds of training the net.")] = None,
    seed: Annotated[int | None, option("N", "The source of all randomness (0).")] = None,
    max_literals: Annotated[int | None, option("N", "Most conditions in all rules.")] = None,
    edits: Annotated[Path | None, option("FILE", "An expert's edits to respect.")] = None,
    label: Annotated[str | None, option("COL", "One of the study's outcomes (the latest).")] = None,
    subgroup: SubgroupOption = None,
    leave_site_out: LeaveSiteOutOption = None,
    epsilon: EpsilonOption = None,
    assignments: Assignments = None,
    resume: Annotated[bool, option("", "Continue the unfinished run.", "--resume")] = False,
    overwrite: Annotated[bool, option("", "Replace the run.", "--overwrite")] = False,
) -> None:
    """Learn rules at the admitted sites. Starts the server too, unless it is up."""
    study = _open(folder)

    from rulemeld.cli.learning import announce
    from rulemeld.deployment.submission import run_study

    out = out or folder / (study.settings.out or "run")
    flags = {"strategy": strategy, "rounds": rounds, "seed": seed, "max_literals": max_literals}
    switches = {"resume": resume, "overwrite": overwrite, "leave_site_out": leave_site_out}
    settings = read_settings(
        study.settings_file_for(label),
        assignments,
        subgroup=subgroup or None,
        epsilon=epsilon,
        out=out,
        edits=edits,
        **flags,
        **switches,
    )
    announce(run_study(study, settings), Path(str(settings.out)), report=settings.report)


def _open(folder: Path) -> "Study":
    from rulemeld.deployment.study import Study

    return Study(folder)


def _show_roster(study: "Study") -> None:
    print(f"The roster now has the fingerprint {study.roster.fingerprint}")
    print(f"Sites that hold an earlier one need {study.roster_file}")


def _show_invitation(study: "Study") -> None:
    print(f"Send each site {study.invitation_file}")
    print(f"Its certificate has the fingerprint {study.invitation.fingerprint}")
