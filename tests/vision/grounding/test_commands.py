"""The three commands on a real run of a small untrained network."""

import csv
import json
import logging
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import rulemeld
from rulemeld import explain, ground
from rulemeld.cli.main import main
from rulemeld.clients.image_run import ImageRun
from rulemeld.logic.formulas import Condition
from rulemeld.vision.backbones import load_backbone
from rulemeld.vision.grounding import locating
from rulemeld.vision.grounding.findings import (
    Box,
    Finding,
    GroundedRegion,
    Segment,
    from_record,
    to_record,
)
from rulemeld.vision.predicates import format_activation
from tests.vision.grounding.retest import retest

MARKUP = "<img src=x onerror=alert(1)>"
COLOURS = {"red": (255, 0, 0), "=green": (0, 255, 0), MARKUP: (0, 0, 255)}


@pytest.fixture(scope="module")
def study(tmp_path_factory, untrained):
    """Grey pictures, each with one square of its class's colour, and a run on them."""
    root, rng = tmp_path_factory.mktemp("grounding"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (root / "images" / name).mkdir(parents=True)
        for number in range(16):
            pixels = rng.integers(120, 136, (64, 64, 3), np.uint8)
            top, left = rng.integers(6, 34, 2)
            pixels[top : top + 24, left : left + 24] = colour
            Image.fromarray(pixels).save(root / "images" / name / f"{number}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RULEMELD_CACHE", str(root / "cache"))
        rulemeld.simulate(
            root / "images",
            learner="visionlogic",
            backbone=untrained("test_resnet"),
            strategy="lr-xfl",
            sites=2,
            out=root / "run",
        )
        yield root


@pytest.fixture
def run(study, tmp_path):
    return shutil.copytree(study / "run", tmp_path / "run")


@pytest.fixture
def command(capsys):
    def call(*arguments, code=0):
        with pytest.raises(SystemExit) as stopped:
            main([*map(str, arguments)])
        out, err = capsys.readouterr()
        assert stopped.value.code == code, err
        return err if code else out

    return call


def read(file):
    return json.loads(file.read_text())


def set_rules(run, *rules):
    model = read(run / "model.json")
    evidence = model["otherwise"]["evidence"]
    model["rules"] = [{"when": when, "then": then, "evidence": evidence} for when, then in rules]
    (run / "model.json").write_text(json.dumps(model))


def typical_of(run, label):
    opened = ImageRun.open(run)
    best = opened.score.ranks[opened.model.classes.index(label)].argmin()
    return opened.score.predicates.conditions[best]


def test_every_reported_region_passes_when_tested_again(study, run, command):
    out = command("ground", run, study / "images", "--per-predicate", 2, "--fill", "mean")
    backbone = load_backbone(ImageRun.open(run).details.backbone)
    regions = read(run / "gallery" / "regions.json")
    size, found = (regions["picture_side"],) * 2, [f for f in regions["findings"] if f["evidence"]]
    assert {finding["class"] for finding in found} == set(COLOURS)
    for finding in found:
        box, picture = Box(*finding["evidence"]["region"]["box"]), backbone.read(finding["image"])
        hidden, alone = retest(backbone, picture, finding["channel"], box.mask(size), box, "mean")
        sign, threshold = finding["sign"], finding["threshold"]
        assert sign * hidden < sign * threshold <= sign * alone
    assert f"{len(found)} of {len(regions['findings'])}" in out.splitlines()[-1]


def test_the_summary_holds_only_names_and_counts(study, run):
    summary = ground(run, study / "images", per_predicate=2, fill="mean")
    assert summary == read(run / "gallery" / "summary.json")
    assert summary["total"]["tried"] == 2 * len(summary["predicates"])
    for concept in summary["predicates"]:
        words = {key for key, value in concept.items() if not isinstance(value, int)}
        assert words == {"class", "predicate", "name", "role"}


def test_the_report_and_the_gallery_link_to_each_other(study, run):
    assert "gallery/index.html" not in (run / "report.html").read_text()
    ground(run, study / "images", per_predicate=1, fill="mean")
    assert 'href="gallery/index.html"' in (run / "report.html").read_text()
    assert 'href="../report.html"' in (run / "gallery" / "index.html").read_text()


def test_interrupted_work_resumes_and_shows_progress(study, run, monkeypatch, caplog):
    done, work = [], locating.ground_predicate

    def interrupted_once(*arguments):
        done.append(arguments)
        if len(done) == 3:
            raise KeyboardInterrupt
        return work(*arguments)

    monkeypatch.setattr(locating, "ground_predicate", interrupted_once)
    caplog.set_level(logging.INFO, "rulemeld")
    options = {"per_predicate": 1, "fill": "black"}
    with pytest.raises(KeyboardInterrupt):
        ground(run, study / "images", **options)
    caplog.clear()
    summary = ground(run, study / "images", **options)
    pairs = summary["total"]["tried"]
    assert len(done) == pairs + 1
    steps = [r.progress for r in caplog.records if "Grounding" in getattr(r, "progress", ())]
    assert (steps[0], steps[-1]) == (("Grounding", 2, pairs), ("Grounding", pairs, pairs))
    assert ground(run, study / "images", **options) == summary
    assert len(done) == pairs + 1


def test_names_print_in_rules_and_are_not_lost(study, run, command):
    ground(run, study / "images", per_predicate=1, fill="mean")
    names, channel = run / "gallery" / "names.toml", typical_of(run, "red").column
    set_rules(run, ([typical_of(run, "red")], "red"))
    before = rulemeld.load(run).predict(study / "images")["prediction"].tolist()
    names.write_text(f'{channel} = "größe square"  # mine\n')
    assert 'if "größe square" ' in command("ground", run, "--names", names)
    assert '"größe square"' in command("show", run)
    assert '"größe square"' in (run / "rules.txt").read_text()
    assert rulemeld.load(run).predict(study / "images")["prediction"].tolist() == before

    assert "größe square" in command("ground", run, study / "images", "--per-predicate", 1)
    first, *added = names.read_text().splitlines()
    assert first.endswith("# mine") and added
    names.write_text(f'{channel} = ""')  # as in another site's file
    assert "größe square" in command("ground", run, "--names", names)
    names.write_text(f"{channel} = false")
    assert f"if {channel} " in command("ground", run, "--names", names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('ch99999 = "x"', "names 'ch99999', which the run lacks"),
        ("{0} = 3", "not one line"),
        ('{0} = "a\\nb"', "not one line"),
        ('{0} = "x"\n{1} = "x"', "'x' would mean both"),
        ('{0} = "{1}"', "would mean both"),
        ("{0} x", "line 1"),
    ],
)
def test_a_bad_names_file_changes_nothing(run, command, text, message):
    model = read(run / "model.json")
    (run / "n.toml").write_text(text.format(*(f["name"] for f in model["vocabulary"]["features"])))
    error = command("ground", run, "--names", run / "n.toml", code=2)
    assert message in error and "n.toml" in error
    assert read(run / "model.json") == model


def test_the_page_shows_failures_and_absences_and_keeps_text_as_text(study, run, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    red, blue = typical_of(run, "red"), typical_of(run, MARKUP)
    always, never = Condition(red.column, ">=", 0.0), Condition(red.column, ">=", 1e6)
    set_rules(run, ([red, blue.negated()], "red"), ([blue, always], MARKUP), ([never], "red"))
    summary = ground(run, study / "images", out=tmp_path / "page", per_predicate=2, fill="mean")
    assert {c["role"] for c in summary["predicates"] if c["class"] == "=green"} == {"profile"}

    with playwright.sync_playwright() as driver:
        page, requests = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(address := (tmp_path / "page" / "index.html").as_uri())
        assert set(page.locator("h2").all_inner_texts()) == set(COLOURS)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        failed = page.locator("article", has_text="could not be grounded")
        assert failed.locator("h3 code").all_inner_texts() == [f"{red.column} >= 0"]
        assert failed.locator("figure.failed").count() == 2
        assert page.locator("article", has_text="never on in these images").count() == 1
        page.locator(".elsewhere a").click()
        assert page.locator("article:target h3 code").inner_text().startswith(blue.column)


@pytest.mark.parametrize("subfolder", ["", "2024"])
def test_images_without_known_classes_take_the_networks(study, run, caplog, subfolder):
    shutil.copytree(study / "images" / "red", run / "loose" / subfolder)
    summary = ground(run, run / "loose", per_predicate=1, fill="mean")
    assert {concept["class"] for concept in summary["predicates"]} == {"red"}
    assert "16 image(s) are in no class's subfolder" in caplog.text


def test_explain_agrees_with_predict_and_draws_each_active_predicate(study, run, command):
    image, opened = study / "images" / "red" / "0.png", ImageRun.open(run)
    result = explain(run, image, fill="mean")
    predicted = rulemeld.load(run).predict(image.parent).iloc[0]
    assert (result["prediction"], result["probability"]) == tuple(predicted[:2])
    assert result["rule"] in rulemeld.load(run).rules
    backbone, predicates = load_backbone(opened.details.backbone), opened.score.predicates
    (active,) = predicates.active(backbone.activations(backbone.read(image)[None]).numpy())
    on = {opened.text(c) for c, is_on in zip(predicates.conditions, active, strict=True) if is_on}
    assert {entry["predicate"] for entry in result["predicates"]} == on != set()

    pixels = np.array(Image.open(run / "explanations" / "0.png.png"))
    assert (abs(pixels - (255, 214, 10)) < 30).all(axis=2).sum() > 500  # the outlines
    out = command("explain", run, image, "--fill", "mean", "--out", run / "why.png")
    assert out.startswith("red (probability") and all(text in out for text in on)


def test_probe_counts_what_it_lists(study, run, command):
    out = command("probe", run, study / "images", "--limit", 8)
    assert "Drew 8 of 48 images" in out
    changes = list(csv.DictReader((run / "probes.csv").read_text().splitlines()))
    assert changes and all(change["before"] != change["after"] for change in changes)
    assert not any(cell.startswith("=") for change in changes for cell in change.values())
    same = sum(change["after"] == change["rank_score_after"] for change in changes)
    assert f"In {same} changes" in out
    for name in ("gaussian", "pixelate", "pgd"):
        causes = [change["cause"] for change in changes if change["perturbation"] == name]
        a, b, b_with_a, unexplained = map(causes.count, ("A", "B", "B with A", "unexplained"))
        expected = [len(causes), a, b + b_with_a, b, unexplained]
        (line,) = (line for line in out.splitlines() if line.startswith(name))
        assert [*map(int, line.split()[1:])] == expected


def test_bad_input_gets_one_message(study, run, command, tmp_path):
    images, image = study / "images", study / "images" / "red" / "0.png"
    (tmp_path / "index.html").write_text("mine")
    for arguments, message in [
        (["ground", run], "Give a folder of IMAGES"),
        (["ground", run, image], "There is no folder"),
        (["ground", run, images, "--fill", "grey"], "'blur', 'noise', 'mean'"),
        (["ground", run, images, "--segmenter", "sum"], "Did you mean 'sam'"),
        (["ground", run, images, "--out", tmp_path], "index.html that is no gallery's"),
        (["ground", run, images, "--out", image], "Cannot write to"),
        (["explain", run, run / "rules.txt"], "rules.txt is not an image"),
        (["explain", run, image, "--out", image], "is the image itself"),
        (["explain", run, image, "--out", "why.pdf"], "ending in .png"),
        (["probe", run, images, "--out", run / "model.json"], "ending in .csv"),
        (["probe", run / "model.json", images], "whole run folder"),
    ]:
        assert message in command(*arguments, code=2)

    model = read(run / "model.json")
    other_weights = {"details": model["details"] | {"backbone_hash": "0" * 64}}
    for change, message in [(other_weights, "same weights"), ({"learner": "entropy"}, "no image")]:
        (run / "model.json").write_text(json.dumps(model | change))
        for name, data in (("ground", images), ("explain", image), ("probe", images)):
            assert message in command(name, run, data, code=2)


def test_naming_needs_no_torch(run):
    (run / "names.toml").write_text("")
    code = (
        "import sys, rulemeld; rulemeld.name_predicates(*sys.argv[1:]);"
        " assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, run, run / "names.toml"], check=True)


def test_an_outline_survives_storage():
    inside = np.random.default_rng(0).random((5, 7)) < 0.5
    evidence = GroundedRegion(Segment(Box(1, 2, 8, 7), inside), 0.1, 0.2, 0.9, True, 5, 1)
    stored = from_record(json.loads(json.dumps(to_record(Finding(1.0, 20, evidence))))).evidence
    assert (stored.region.mask((9, 9)) == evidence.region.mask((9, 9))).all()
    assert vars(stored) | {"region": None} == vars(evidence) | {"region": None}


def test_an_activation_never_prints_on_the_wrong_side_of_its_threshold():
    assert [format_activation(z, 0.6) for z in (1.234, 0.5996, 0.6)] == ["1.23", "0.5996", "0.6"]
    assert format_activation(0.6726, 0.672) == "0.673"
