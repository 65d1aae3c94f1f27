"""The commands and flags are public: add to `SURFACE`, but never rename or remove."""

import re
import subprocess
import sys

import click
import pytest
import typer

from rulemeld.cli.main import app
from rulemeld.learners import LEARNERS
from tests.command_line import command

READING = """--separator --encoding --sheet --header --no-header --skip-lines --decimal
    --date-order --missing --malformed"""
LEARNING = f"""DATA --label --drop --max-literals --out --overwrite --config --set --sites
    --site-column --test-fraction --test-data --strategy --learner --backbone --edits --seed
    --objective --cost --rounds --partition --noisy-sites --noise --noise-level --engine
    --resume --no-report {READING}"""
SURFACE = {
    "": "--version",
    "simulate": LEARNING,
    "compare": LEARNING,
    "sweep": "FILE --out --ray-address --workers --serial --only --set --overwrite",
    "show": "RUN --max-literals",
    "predict": f"RUN DATA --max-literals {READING}",
    "evaluate": f"RUN DATA --max-literals --json {READING}",
    "export": "RUN --to --table --max-literals",
    "review": "RUN --edits --out --max-literals --data --test-data --study --overwrite --no-report",
    "ground": "RUN IMAGES --names --per-predicate --search --fill --segmenter --seed --out",
    "explain": "RUN IMAGE --search --fill --segmenter --seed --out",
    "probe": "RUN IMAGES --limit --seed --out",
    "study": "",
    "study create": """STUDY --address --label --drop --like --class --strategy --learner
        --backbone --config --set""",
    "study invite": "STUDY",
    "study admit": "STUDY KEY.pub...",
    "study remove": "STUDY NAME",
    "study serve": "STUDY",
    "study status": "STUDY",
    "study run": """STUDY --out --strategy --rounds --seed --max-literals --edits --set --resume
        --overwrite""",
    "site": "",
    "site create": f"SITE --invitation --data --name {READING}",
    "site check": "SITE",
    "site run": "SITE",
    "site log": "SITE",
}


def surface(found, path=()):
    words = []
    for parameter in found.params:
        is_argument = isinstance(parameter, click.Argument)
        flags = [*parameter.opts, *parameter.secondary_opts]
        words += [parameter.human_readable_name] if is_argument else flags
    yield " ".join(path), words
    for name, inner in getattr(found, "commands", {}).items():
        yield from surface(inner, (*path, name))


def test_the_commands_and_flags_are_those_that_were_released():
    found = dict(surface(typer.main.get_command(app)))
    assert found == {name: words.split() for name, words in SURFACE.items()}


@pytest.mark.parametrize("name", SURFACE)
def test_help_fits_a_screen_and_explains_every_flag(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    pages = [command(*name.split(), "--help").out]
    if "--help-more" in pages[0]:
        pages.append(command(*name.split(), "--help-more").out)
    for page in pages:
        assert len(page.splitlines()) <= 36
        assert max(map(len, page.splitlines())) <= 80
    flags = {word for word in SURFACE[name].split() if word.startswith("--")} - {"--no-header"}
    assert flags <= set(re.findall(r"--[\w-]+", pages[0]))
    assert flags <= set(re.findall(r"^  (--[\w-]+)[^\n]*  \w", "".join(pages), re.MULTILINE))


def test_help_lists_whatever_is_registered(monkeypatch):
    monkeypatch.setitem(LEARNERS, "mine", "")
    page = command("simulate", "--help").out
    assert "entropy, visionlogic or mine." in page
    assert "meld, lr-xfl, fedavg-logic" in page


def test_a_misspelt_command_gets_one_suggestion():
    assert command("simulat", code=2).err.count("Did you mean") == 1


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "rulemeld", "simulate", "--help"]
    imported = subprocess.run(line, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imported
    assert not {"flwr", "numpy", "pydantic"} & set(imported)
