"""The commands and flags are public: add to `SURFACE`, but never rename or remove."""

import re
import subprocess
import sys

import click
import pytest
import typer

from rulemeld.cli.main import app
from tests.command_line import command

READING = """--separator --encoding --sheet --header --no-header --skip-lines --decimal
    --date-order --last-year --missing --malformed --help-more"""
LEARNING = f"""DATA --label --drop --max-literals --out --overwrite --config --set --codebook
    --mapping --group --sites
    --site-column --test-fraction --test-data --subgroup --leave-site-out --epsilon
    --strategy --learner --backbone --edits --seed
    --objective --cost --rounds --fraction-train --weighting --aggregator --partition
    --noisy-sites --noise --noise-level --engine --resume --no-report {READING}"""
SURFACE = {
    "": "--version",
    "simulate": LEARNING,
    "compare": LEARNING,
    "sweep": "FILE --out --ray-address --workers --serial --only --set --overwrite",
    "codebook": f"DATA --label --out {READING}",
    "show": "RUN --max-literals --view --class",
    "predict": f"RUN DATA --max-literals --backbone --mapping --no-check --key {READING}",
    "evaluate": f"""RUN DATA --max-literals --json --backbone --mapping --no-check --group
        --subgroup {READING}""",
    "validate": f"""RUN DATA --study --site --site-column --mapping --max-literals --json --backbone
        --no-check --group --subgroup {READING}""",
    "export": "RUN --to --table --dialect --key --explain --max-literals --view --class",
    "review": """RUN --edits --out --max-literals --data --test-data --study --backbone --overwrite
        --no-report""",
    "ground": """RUN IMAGES --names --per-predicate --search --fill --segmenter --seed --out
        --backbone""",
    "explain": "RUN IMAGE --search --fill --segmenter --seed --out --backbone",
    "probe": "RUN IMAGES --limit --seed --out --backbone",
    "study": "",
    "study create": """STUDY --address --label --drop --like --codebook --group --class
        --strategy --learner
        --backbone --epsilon --config --set""",
    "study invite": "STUDY --label --class",
    "study renew": "STUDY --address",
    "study admit": "STUDY KEY.pub...",
    "study remove": "STUDY NAME",
    "study serve": "STUDY",
    "study status": "STUDY",
    "study run": """STUDY --out --strategy --rounds --seed --max-literals --edits --label
        --subgroup --leave-site-out --epsilon --set --resume --overwrite""",
    "site": "",
    "site create": f"SITE --invitation --data --name --backbone --mapping --allow-exact {READING}",
    "site check": "SITE",
    "site run": "SITE",
    "site log": "SITE",
}


def all_commands(found, path=()):
    yield " ".join(path), found
    for name, inner in getattr(found, "commands", {}).items():
        yield from all_commands(inner, (*path, name))


COMMANDS = dict(all_commands(typer.main.get_command(app)))


def surface(found):
    for parameter in found.params:
        if isinstance(parameter, click.Argument):
            yield parameter.human_readable_name
        else:
            yield from [*parameter.opts, *parameter.secondary_opts]


def help_page(*arguments):
    """Without the colours that some CI systems force."""
    return click.unstyle(command(*arguments).out)


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_the_commands_and_flags_are_those_that_were_released():
    found = {name: list(surface(each)) for name, each in COMMANDS.items()}
    assert found == {name: words.split() for name, words in SURFACE.items()}


@pytest.mark.parametrize("name", SURFACE)
def test_help_shows_every_flag_and_text_whole_in_80_columns(name):
    page, found = help_page(*name.split(), "--help"), COMMANDS[name]
    assert max(map(len, page.splitlines())) <= 80
    words = page.replace("│", " ").split()
    assert set(re.findall(r"--[\w-]+", SURFACE[name])) - {"--help-more"} <= set(words)
    for entry in [found, *found.params, *getattr(found, "commands", {}).values()]:
        assert entry.hidden or entry.help in " ".join(words)


@pytest.mark.parametrize("name", [name for name in SURFACE if "--help-more" in SURFACE[name]])
def test_help_more_lists_the_reading_flags(name):
    assert "Lines above the table." in help_page(*name.split(), "--help-more")


def test_help_lists_the_strategies_and_learners():
    page = help_page("simulate", "--help")
    assert "entropy or visionlogic." in page
    assert "meld, scorecard, lr-xfl" in page


def test_a_usage_error_is_one_plain_line():
    assert command("show", code=2).err.endswith("\nError: Missing argument 'RUN'.\n")


def test_a_misspelt_command_gets_one_suggestion():
    assert command("simulat", code=2).err.count("Did you mean") == 1


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "rulemeld", "simulate", "--help"]
    imported = subprocess.run(line, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imported
    assert not {"flwr", "numpy", "pydantic"} & set(imported)
