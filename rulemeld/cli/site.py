"""`rulemeld site`, for the operator of one real site."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rulemeld.cli.options import option, with_reading_options

if TYPE_CHECKING:
    from rulemeld.deployment.site import SiteFolder

commands = typer.Typer(name="site", help="Take part in a study with this machine's data.")

Folder = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")]


@commands.command()
@with_reading_options
def create(
    folder: Folder,
    invitation: Annotated[Path, typer.Option(metavar="FILE", help="From the study's lead.")],
    data: Annotated[Path, typer.Option(metavar="PATH", help="A table or a folder of images.")],
    name: Annotated[str | None, typer.Option(help="The site's name (the folder's).")] = None,
    backbone: Annotated[
        str | None, option("MODULE:FUNCTION", "This site's copy of the study's own image model.")
    ] = None,
    mapping: Annotated[
        Path | None, option("FILE", "Renames, recodes and converts this site's columns.")
    ] = None,
    allow_exact: Annotated[
        bool, option("", "Agree to send exact counts, with no bound.", "--allow-exact")
    ] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Make a site folder with its key and its policy."""
    from rulemeld.deployment.site import SiteFolder

    site = SiteFolder.create(
        folder, invitation, data, name, reading, backbone, mapping, allow_exact=allow_exact
    )
    print(f"Send the lead {site.public_key}")
    print(f"This site's key has the fingerprint {site.fingerprint}")
    print(f"The study's certificate has the fingerprint {site.invitation.fingerprint}")
    print(f"Set this site's limits in {site.policy_file}")


@commands.command()
def check(folder: Folder) -> None:
    """Hold the data against the study, and say what a run would send. Nothing is sent."""
    from rulemeld.deployment.inspection import inspect
    from rulemeld.deployment.promises import enforced

    inspection = inspect(site := _open(folder))
    print("A run would send:", *inspection.outgoing, sep="\n- ")
    print("This site enforces:", *enforced(site), sep="\n- ")
    site.note_seen(inspection.names)
    inspection.require_fit()
    print(f"{inspection.data} fits the study.")


@commands.command()
def run(folder: Folder) -> None:
    """Connect to the study and answer its runs, until stopped."""
    from rulemeld.deployment import node

    node.serve(_open(folder))


@commands.command("log")
def show_log(folder: Folder) -> None:
    """Summarise what has left this site."""
    from rulemeld.deployment.log_summary import summarise

    print(summarise(_open(folder)))


def _open(folder: Path) -> "SiteFolder":
    from rulemeld.deployment.site import SiteFolder

    return SiteFolder(folder)
