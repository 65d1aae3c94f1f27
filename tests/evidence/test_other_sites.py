"""Sites left out in turn, external validation, and what joining gives a site."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rulemeld
from rulemeld.deployment.site import SiteFolder
from tests.command_line import command
from tests.deployment.sites import NAMES, Link, learn, make_sites, write_policy, write_table

QUICK = {"meld": {"steps": 4}}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [write_table(Path(f"{name}.csv"), seed, 200) for seed, name in enumerate(NAMES)]


@pytest.mark.parametrize(
    "options", [QUICK, {"strategy": "lr-xfl", "rounds": 2}, {"strategy": "ddt"}]
)
def test_a_site_left_out_gets_what_a_run_without_its_file_gives(files, options):
    options = options | {"validation_fraction": 0}  # or the server would hold some of its rows
    run = rulemeld.simulate(files[:3], leave_site_out=True, **options)
    assert run.rules == rulemeld.simulate(files[:3], **options).rules
    left_out = run.metrics["site_left_out"]
    for file in files[:3]:
        expected = rulemeld.simulate([own for own in files[:3] if own != file], **options).evaluate(
            file
        )
        found = left_out["sites"][file.stem]
        assert (found["rows"], found["accuracy"], found["auc"]) == (
            200,
            expected["accuracy"],
            expected["auc"],
        )
    assert left_out["accuracy"] == pytest.approx(
        np.mean([own["accuracy"] for own in left_out["sites"].values()])
    )


def test_the_headline_is_the_site_left_out_or_else_says_that_it_is_not(files):
    assert "these sites only" in command("simulate", *files, "--out", "plain").out
    assert "speak of these sites only" in Path("plain/report.html").read_text()
    assert (
        "rules learned at the others"
        in command("simulate", *files, "--leave-site-out", "--out", "run").out
    )
    mean = json.loads(Path("run/metrics.json").read_text())["site_left_out"]["accuracy"]
    assert (
        f"<dd>{mean:.0%}</dd><dt>get the right answer at a site left out"
        in Path("run/report.html").read_text()
    )
    assert (
        "at least two sites"
        in command("simulate", files[0], "--sites", 1, "--leave-site-out", code=2).err
    )


def test_real_sites_are_left_out_under_secure_sums_as_simulated_ones_are(tmp_path):
    sites = make_sites(tmp_path)
    real = learn(Link(sites), leave_site_out=True, network={"secure_sums": True})
    simulated = rulemeld.simulate(
        [own["data"] for own in sites.values()], leave_site_out=True, **QUICK
    )
    assert real.metrics.site_left_out == simulated._record.metrics.site_left_out
    assert list(real.metrics.site_left_out.sites) == list(NAMES)


def test_validation_scores_all_rows_and_changes_nothing_else(files):
    command("simulate", *files[:2], "--out", "run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    printed = json.loads(command("validate", "run", *files[2:], "--json").out)
    changed = {path.name for path, old in before.items() if path.read_bytes() != old}
    assert changed == {"metrics.json", "report.html"}
    run = rulemeld.load("run")
    assert run.metrics | {"validations": []} == json.loads(before[Path("run/metrics.json")])
    assert printed == run.metrics["validations"][0]["metrics"]
    assert printed["rows"] == 400
    assert printed["sites"]["elm"]["accuracy"] == run.evaluate(files[3])["accuracy"]
    page = Path("run/report.html").read_text()
    assert "External validation" in page and "at 2 simulated sites." in page
    command("validate", "run", *files[2:])
    command("validate", "run", files[3], "--max-literals", 1)
    assert len(rulemeld.load("run").metrics["validations"]) == 2
    assert set(rulemeld.load("run").view("performance").scored_on) == {"test rows", "validation 1"}


def test_training_data_is_no_external_validation_under_any_name(files):
    command("simulate", *files[:2], "--out", "run")
    assert "named ash took part" in command("validate", "run", files[0], code=2).err
    shutil.copy(files[0], "oak.csv")
    assert "oak holds the rows of ash" in command("validate", "run", "oak.csv", code=2).err
    assert "Name a file for each new site" in command("validate", "run", code=2).err


def test_a_real_site_validates_unless_its_columns_are_unlike(tmp_path):
    sites = make_sites(tmp_path)
    learn(Link({name: sites[name] for name in NAMES[:3]}), out=tmp_path / "run")
    run, file = rulemeld.load(tmp_path / "run"), Path(sites["elm"]["data"])
    write_policy(tmp_path / "elm", "require-secure-sums = true")
    (found,) = run.validate(grid=Link({"elm": sites["elm"]}), sites=1).metrics["validations"]
    assert (found["sites"], found["metrics"]["auc"]) == (["elm"], run.evaluate(file)["auc"])
    header, *lines = file.read_text().splitlines()
    file.write_text("\n".join([header, *(line.replace(",", "0,", 1) for line in lines)]))
    with pytest.raises(rulemeld.InputError, match="At elm, 'age' is absent, or cannot be"):
        run.validate(grid=Link({"elm": sites["elm"]}), sites=1)
    unchecked = run.validate(grid=Link({"elm": sites["elm"]}), sites=1, check=False)
    assert unchecked.metrics["validations"][0]["doubted"] == {"elm": ["age"]}


def test_a_review_leaves_out_a_site_that_has_joined_since(files, tmp_path):
    run = rulemeld.simulate(files[:3], **QUICK)
    simulated = run.review(["ban rule 1"], data=files)
    sites = make_sites(tmp_path)
    learn(Link({name: sites[name] for name in NAMES[:3]}), out="real")
    real = rulemeld.load("real").review(["ban rule 1"], grid=Link(sites))
    for before, after in ((run, simulated), (rulemeld.load("real"), real)):
        assert after.history["site_rows"] == before.history["site_rows"]
        assert (after.metrics["sites"], after.metrics["test"]["rows"]) == (
            3,
            before.metrics["test"]["rows"],
        )
        assert list(after.metrics["site_tests"]) == list(NAMES[:3])


def test_compare_scores_own_and_shared_rules_on_each_sites_own_rows(files):
    assert (
        "Each site on its own test rows"
        in command("compare", *files[:2], "--rounds", 1, "--out", "cmp").out
    )
    run = rulemeld.load("cmp/meld")
    table = run.view("comparison").set_index("site")
    alone = rulemeld.simulate(files[0], sites=1, rounds=1).metrics["test"]
    assert list(table.loc["ash", ["test_rows", "accuracy_alone"]]) == [
        alone["rows"],
        alone["accuracy"],
    ]
    assert table.accuracy_shared["all sites"] == run.metrics["test"]["accuracy"]
    assert table.accuracy_shared["birch"] == run.metrics["test"]["sites"]["birch"]["accuracy"]
    assert "What joining gives a site" in Path("cmp/meld/report.html").read_text()


def test_participants_and_their_flow_add_up(files):
    write_table(
        files[0], 0, 200, ["50,north,20,"] * 3 + [f"{age},north,,yes" for age in range(30, 37)]
    )
    run = rulemeld.simulate(files[:2], strategy="lr-xfl", rounds=1)
    flow = dict(run.view("flow").to_numpy())
    assert (flow.pop("read"), flow["without a label"]) == (410, 3)
    assert sum(flow.values()) == 410 and min(flow.values()) > 0
    table = (
        rulemeld.simulate(files[:2], **QUICK)
        .view("participants")
        .set_index(["site", "characteristic"])["count"]
    )
    assert [
        table["ash", "rows"],
        table["ash", "missing income"],
        table["birch", "missing income"],
    ] == [207, 7, 0]
    assert table["all", "class yes"] == sum(own.read_text().count(",yes") for own in files[:2])


def test_the_tables_come_as_csv_and_as_latex_that_compiles(files):
    command("simulate", *files[:3], "--leave-site-out", "--subgroup", "ward", "--out", "run")
    command("validate", "run", files[3])
    views = (
        "participants",
        "flow",
        "performance",
        "diagnostics",
        "spread",
        "calibration",
        "net-benefit",
    )
    header = command("export", "run", "--to", "csv", "--view", "diagnostics").out.splitlines()[0]
    assert header.startswith(
        "class,scored_on,group,rows,sensitivity,sensitivity_low,sensitivity_high,"
    )
    if not shutil.which("pdflatex"):
        pytest.skip("LaTeX is not installed")
    tables = "".join(
        command("export", "run", "--to", "latex", "--view", name).out for name in views
    )
    start = r"\documentclass{article}\usepackage{longtable}\begin{document}"
    Path("paper.tex").write_text(f"{start}\n{tables}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)


def test_a_study_keeps_its_earlier_outcomes(files):
    command(
        "study",
        "create",
        "study",
        "--address",
        "a:1",
        "--label",
        "ill",
        "--like",
        files[0],
        "--set",
        "network.secure-sums=false",
    )
    command("study", "invite", "study", "--label", "ward")
    command(
        "site",
        "create",
        "ash",
        "--invitation",
        "study/invitation.toml",
        "--data",
        files[0],
        "--allow-exact",
    )
    assert "rules for 'ill'" in command("site", "check", "ash").err

    link = {"ash": SiteFolder(Path("ash")).node_config}
    assert learn(Link(link), label="ill").model.classes == ("no", "yes")
    assert len(learn(Link(link), label="ward", drop="ill").model.classes) == 4
    with pytest.raises(rulemeld.RunError, match="'label' is not that of its invitation"):
        learn(Link(link), label="income", drop="ill")
    assert "no outcome 'age'" in command("study", "run", "study", "--label", "age", code=2).err


def graded(seed, rows, **counts):
    """`x` gives the classes `a` and `b`, but so many rows have others."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows).round(3), "z": rng.normal(size=rows).round(3)})
    given = [name for name, count in counts.items() for _ in range(count)]
    return frame.assign(y=[*given, *np.where(frame.x > 0, "a", "b")[len(given) :]])


@pytest.mark.parametrize(("chosen", "event"), [(None, "b"), ("A", "a")])
def test_every_site_left_out_speaks_of_the_same_class(chosen, event):
    sites = {"ash": graded(0, 200, a=120), "elm": graded(1, 200, b=30), "oak": graded(2, 200, b=30)}
    run = rulemeld.simulate(sites, leave_site_out=True, event=chosen, **QUICK)
    left_out = run.metrics["site_left_out"]
    assert {own["event"] for own in [run.metrics["test"], *left_out["sites"].values()]} == {event}
    found = [own["classes"][event]["sensitivity"]["value"] for own in left_out["sites"].values()]
    assert left_out["spread"]["sensitivity"]["mean"] == pytest.approx(np.mean(found))


def test_figures_on_all_rows_hide_what_the_participants_hide():
    sites = {name: graded(n, 100, rare=n) for name, n in (("ash", 2), ("elm", 20), ("oak", 25))}
    run = rulemeld.simulate(sites, leave_site_out=True, **QUICK)
    for site, own in run.metrics["site_left_out"]["sites"].items():
        shown = run.metrics["participants"]["sites"][site]["classes"]
        assert set(own["classes"]) == {name for name, count in shown.items() if count is not None}
    (tiny,) = run.validate({"fir": graded(9, 1)}).metrics["validations"]
    assert (tiny["metrics"]["accuracy"], tiny["metrics"]["classes"]) == (None, {})


def test_part_of_the_training_rows_is_no_external_validation(tmp_path):
    graded(0, 200).to_csv(file := tmp_path / "all.csv", index=False)
    run = rulemeld.simulate(file, sites=2, **QUICK)
    with pytest.raises(rulemeld.InputError, match=r"mixed holds \d\d of the rows that"):
        run.validate({"mixed": pd.concat([graded(1, 200), graded(0, 200)[:50]])})
