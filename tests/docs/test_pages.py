"""The manual's commands and Python on tables run as they are printed."""

import re
import runpy
import shlex
from glob import glob
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.command_line import command

DOCS = Path(__file__).parents[2] / "docs"
README = DOCS.parent / "README.md"
PAGES = [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md"), DOCS.parent / "examples/README.md"]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
STATEMENT = re.compile(r"cat > (\S+) <<'END'\n(.*?)^END\n|([^\n]+)\n", re.MULTILINE | re.DOTALL)


def run_shell(block):
    for file, content, line in STATEMENT.findall(block):
        if file:
            Path(file).write_text(content)
        elif "my-" not in line:  # such paths are the reader's own
            program, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
            assert program == "rulemeld"
            assert command(*arguments).out


@pytest.mark.parametrize(
    "page", ["settings", "codebook", "review", "export", "report", "meld", "sweeps", "python"]
)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    text = text.partition("## In your own Flower app")[0]  # needs a Grid: see tests/api
    names = {}
    for language, block in BLOCK.findall(text):
        if language == "sh":
            run_shell(block)
        else:
            exec(block, names)
    assert list(tmp_path.glob("runs/*/report.html"))


def test_the_readme_shows_the_rules_that_its_first_command_prints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rules = re.compile(r"^(?:if|otherwise) .*", re.MULTILINE)
    printed = rules.findall(command("simulate", "--no-report").out)
    assert printed and rules.findall(README.read_text("utf-8")) == printed


def test_the_readme_learns_from_the_sample_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (block,) = [b for _, b in BLOCK.findall(README.read_text("utf-8")) if "sample_sites" in b]
    script, *commands = (shlex.split(line, comments=True) for line in block.splitlines())
    runpy.run_path(DOCS.parent / script[1])
    for _, *words in commands:
        words = words[: words.index(">")] if ">" in words else words
        expanded = [path for word in words for path in sorted(glob(word)) or [word]]  # noqa: PTH207
        assert command(*expanded).out
    assert (tmp_path / "runs/mine/report.html").exists()


def test_the_readme_sweep_runs_each_strategy(tmp_path):
    sweep = DOCS.parent / re.search(r"rulemeld sweep (\S+)", README.read_text("utf-8"))[1]
    cells = "--only", "seed=0", "--only", "noisy-sites=0.4"
    printed = command("sweep", sweep, *cells, "--serial", "--out", tmp_path).out
    assert all(strategy in printed for strategy in ("lr-xfl", "fedavg-logic", "ddt"))


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
        for file, anchor in links:
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.+)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page.name, file, anchor)


def test_the_architecture_page_names_files_and_functions_that_exist():
    text = (DOCS / "architecture.md").read_text(encoding="utf-8")
    for file in re.findall(r"`([\w/]+\.py)`", text):
        assert (DOCS.parent / file).is_file() or (DOCS.parent / "rulemeld" / file).is_file(), file
    equations = re.findall(r"^\| [^|]+ \| `([\w/]+)\.py` \| (.+) \|$", text, re.MULTILINE)
    assert len(equations) > 20
    for module, functions in equations:
        for function in re.findall("`(.+?)`", functions):
            resolve_name(f"rulemeld.{module.replace('/', '.')}:{function}")


def test_every_flwr_command_in_the_manual_keeps_flower_offline():
    blocks = [block for page in PAGES for _, block in BLOCK.findall(page.read_text("utf-8"))]
    commands = [block for block in blocks if "flwr run" in block]
    assert len(commands) > 3
    for block in commands:
        assert "FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1" in block
