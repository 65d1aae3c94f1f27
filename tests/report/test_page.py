import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from flwr.serverapp.strategy import FedMedian

import rulemeld
from rulemeld.api.run import run_of
from rulemeld.learners import make_learner
from rulemeld.logic.formulas import Condition
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.protocol.training import ClassChoice
from rulemeld.runs.folder import refresh_page
from rulemeld.runs.model import SiteEvidence
from rulemeld.runs.record import SiteMetrics
from rulemeld.runs.report.charts import line_chart
from rulemeld.runs.report.page import percent, write_page
from rulemeld.runs.report.sections import phrase
from tests.command_line import command
from tests.deployment.sites import NAMES, write_table

QUICK = {"label": "ill", "meld": {"steps": 4}}
PHONE, DESKTOP = 360, 1200
MARKUP = "<img src=x onerror=alert(1)></style>{{7*7}}&amp;"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser):
    """Open a run's page, having checked what must hold of every page."""
    page = browser.new_page()
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def opened(folder):
        requests.clear()
        page.goto(address := (folder / "report.html").as_uri())
        assert (requests, complaints) == ([address], [])
        assert page.locator("script, img, iframe, object").count() == 0
        assert page.locator("main h2").first.inner_text() == "The rules"
        targets = page.eval_on_selector_all("a[href^='#']", "links => links.map(a => a.hash)")
        assert all(page.locator(target).count() == 1 for target in set(targets))
        page.eval_on_selector_all("details", "folds => folds.forEach(d => d.open = true)")
        for width in (PHONE, DESKTOP):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not {"None", "nan", "nan%"} & set(page.inner_text("body").split())
        page.eval_on_selector_all("details", "folds => folds.forEach(d => d.open = false)")
        return page

    yield opened
    page.close()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    return [write_table(root / f"{name}.csv", seed) for seed, name in enumerate(NAMES)]


@pytest.fixture(scope="module")
def run(files):
    return rulemeld.simulate(files, rounds=2, **QUICK)


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def test_rules_come_first_in_words_with_each_sites_evidence(show, run, files, tmp_path):
    pinned = run.review(["pin if age > 84 and ward != north then yes"])
    pinned.save(tmp_path / "run")
    page = show(tmp_path / "run")
    assert texts(page, "#rule-1 .sentence") == [
        "If age is above 84 and ward is not north then ill is yes pinned by an expert"
    ]
    assert page.locator(".rule").count() == len(pinned.rules)
    expected = [
        f"{site}hidden"
        if found.support is None
        else f"{site}{found.precision:.0%} of {found.support} rows"
        for site, found in pinned._model.rules[0].evidence.sites.items()
    ]
    assert texts(page, "#rule-1 .sites li") == expected
    assert 0 < sum("hidden" in text for text in expected) < len(NAMES)
    assert texts(page, "#editing li") == pinned.rules
    assert texts(page, "#reviews tbody th") == ["All sites", *NAMES]
    assert texts(page, "#reviews .lines .better") == ["+ if age > 84 and ward != north then yes"]


def test_figures_are_those_of_the_run(show, run, tmp_path):
    run.save(tmp_path / "run")
    page, test = show(tmp_path / "run"), run.metrics["test"]
    sections = page.eval_on_selector_all("section", "all => all.map(s => s.id)")
    assert sections[:10] == [
        "rules",
        "quality",
        "confusion",
        "figures",
        "participants",
        "size",
        "rounds",
        "votes",
        "sites",
        "warnings",
    ]
    fractions = [test[key] for key in ("accuracy", "model_accuracy", "majority_accuracy")]
    assert texts(page, "#quality td.measure") == [f"{fraction:.1%}" for fraction in fractions]
    assert texts(page, ".matrix td[style]") == [str(n) for line in test["confusion"] for n in line]
    assert page.locator("#size .series-1 circle").count() == len(run._record.curve.points)
    rounds = run.history["rounds"]
    means = [np.mean([played["weights"][site] for played in rounds]) for site in NAMES]
    assert texts(page, "#sites td.measure") == [f"{mean:.1%}" for mean in means]
    votes = rounds[-1]["classes"]["yes"]["votes"]
    assert texts(page, "#votes tbody:last-child td")[:2] == [str(votes["and"]), str(votes["or"])]
    bar, track = (page.locator(f"#quality .own {part}").bounding_box() for part in ("i", ".bar"))
    assert bar["width"] / track["width"] == pytest.approx(test["accuracy"], abs=0.01)


def by_rows(updates):
    return {update.site: update.rows for update in updates}


def nobody(updates):
    return {update.site: 0 for update in updates}


def first_proposal(sites):
    return sites.proposed[:1]


EQ_5 = "say in the shared net is its fraction of the rules that were selected"


@pytest.mark.parametrize(
    ("given", "said", "unsaid"),
    [
        ({"strategy": "lr-xfl"}, [EQ_5, "The sites vote"], ["not the average", "free to ignore"]),
        ({"strategy": "fedavg-logic"}, ["the same as every other", "not the vote"], ["fails the"]),
        ({"weighting": by_rows}, ["the weighting by_rows gave it", "· weighting by_rows"], [EQ_5]),
        ({"weighting": nobody}, ["every site got 0, it is its fraction"], ["selected none"]),
        ({"aggregator": "FedMedian"}, ["FedMedian made it, and was told only"], ["say in the"]),
        ({"aggregator": FedMedian(), "weighting": by_rows}, ["told the weights"], ["say in the"]),
        ({"strategy": "lr-xfl", "fraction_train": 0.5}, ["only a sample of the sites"], []),
        ({"strategy": first_proposal}, [EQ_5, "The sites vote", "first_proposal then found"], []),
    ],
)
def test_the_page_says_what_weighed_the_sites(show, files, tmp_path, given, said, unsaid):
    rulemeld.simulate(files, label="ill", rounds=1, out=tmp_path / "run", **given)
    (text,) = texts(show(tmp_path / "run"), "body")
    assert [words for words in said + unsaid if words in text] == said


def test_rules_that_only_guess_are_called_so(run, tmp_path):
    assert "no better" not in write_page(run._record, tmp_path).read_text()
    assert "no better" in write_page(run.at_size(0)._record, tmp_path).read_text()


def test_printing_unfolds_the_tables_and_fits_the_paper(show, run, tmp_path):
    run.save(tmp_path / "run")
    page, folded = show(tmp_path / "run"), "document.querySelector('#size table').checkVisibility()"
    assert not page.evaluate(folded)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 less its margins
    assert page.evaluate(folded)
    assert not page.locator("nav").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    assert 2 <= page.pdf(format="A4").count(b"/Type /Page\n") <= 6


def test_a_comparison_lists_every_strategy_and_each_site_alone(show, files, tmp_path):
    quick = "--rounds", 1, "--set", "meld.steps=4"
    printed = command("compare", *files[:2], *quick, "--out", tmp_path).out
    table = printed.split("\n\n")[0].splitlines()[2:]
    lines = {line[:23].strip(): float(line[23:].split()[0]) for line in table}
    page = show(tmp_path / "meld")
    shown = dict(
        zip(
            texts(page, "#quality .ranking tbody th > bdi"),
            texts(page, "#quality td.measure"),
            strict=True,
        )
    )
    for name in ("lr-xfl", "fedavg-logic", "ddt", "centralised", "ash alone", "birch alone"):
        assert float(shown[name][:-1]) == pytest.approx(100 * lines[name], abs=0.11)
    assert texts(show(tmp_path / "lr-xfl"), "#rounds .own th") == ["1 (kept)"]
    for strategy in ("fedavg-logic", "ddt", "centralised"):
        assert "meld" in texts(show(tmp_path / strategy), "#quality tbody th > bdi")


def test_no_rounds_no_test_rows_and_sites_set_aside(show, tmp_path):
    data = write_table(tmp_path / "ill.csv", 0, rows=900)
    settings = {"sites": 6, "noisy_sites": 0.17, "test_fraction": 0, "meld": {"steps": 7}}
    run = rulemeld.simulate(data, label="ill", out=tmp_path / "run", **settings)
    page, (aside,) = show(tmp_path / "run"), run.history["set_aside"]
    assert "No rows were kept for testing" in page.inner_text(".lede")
    assert page.locator("#rounds, .matrix").count() == 0
    assert texts(page, "#sites tr.aside > *")[:2] == [f"{aside}set aside", "0.0%"]
    assert aside in page.inner_text("#warnings")


def test_hostile_names_stay_text(show, files, tmp_path):
    names = {"age": f"`{MARKUP}`" + "W" * 200, "ward": "a\u202eb", "ill": f"</title>{MARKUP}"}
    frames = [pd.read_csv(file).replace({"yes": f'"{MARKUP}'}) for file in files[:2]]
    sites = {f"{MARKUP}{i}": frame.rename(columns=names) for i, frame in enumerate(frames)}
    run = rulemeld.simulate(sites, rounds=1, meld={"steps": 4})
    record = run.review([f"pin rule 1 # {MARKUP}"], data=sites)._record
    write_page(record.with_history(warnings=(f"`{MARKUP}` < 1 & `",)), tmp_path)
    page = show(tmp_path)
    assert page.title() == f"Rules for {names['ill']}"
    assert {names["age"], r'"a\u202eb"'} <= set(texts(page, ".condition b"))
    assert texts(page, "#warnings li") == [f"{MARKUP} < 1 & `"]
    assert texts(page, "#warnings code") == [MARKUP]
    assert texts(page, "#sites tbody th") == list(sites)


def enlarged(record, classes, sites, rules):
    """The run as it might be with many more of everything."""
    names = tuple(f"{n:03}.Chestnut_sided_Warbler" for n in range(classes))
    places = [f"hospital-{n}" for n in range(sites)]
    seen = {site: SiteEvidence(support=9, precision=n / sites) for n, site in enumerate(places)}
    rule = record.model.rules[0]
    rule = rule.model_copy(update={"evidence": rule.evidence.model_copy(update={"sites": seen})})
    lines = [rule.model_copy(update={"then": names[n % classes]}) for n in range(rules)]
    otherwise = lines[0].model_copy(update={"when": ()})
    model = {"classes": names, "majority": names[0], "rules": lines, "otherwise": otherwise}
    model["vocabulary"] = replace(record.model.vocabulary, classes=names)
    confusion = 9 * np.eye(classes, dtype=int)
    confusion[7, 3] = 4
    test = record.metrics.test.model_copy(update={"confusion": confusion.tolist()})
    tests = dict.fromkeys(places, SiteMetrics(rows=9, accuracy=0.5, macro_f1=0.5))
    choice = ClassChoice(votes={"or": sites}, connector="or", selected={"age > 1": places})
    played = record.history.rounds[0].model_copy(update={"classes": dict.fromkeys(names, choice)})
    return replace(
        record,
        model=record.model.model_copy(update=model),
        metrics=record.metrics.model_copy(
            update={"test": test, "sites": sites, "site_tests": tests}
        ),
    ).with_history(site_rows=dict.fromkeys(places, 50), rounds=(played,))


def test_many_classes_sites_and_rules_stay_readable(show, run, tmp_path):
    assert write_page(enlarged(run._record, 200, 100, 40), tmp_path).stat().st_size < 1e6
    page = show(tmp_path)
    assert page.locator(".rule").count() == 41
    assert page.evaluate("document.documentElement.scrollHeight") < 9000
    assert texts(page, "#rule-1 summary") == [
        "In training, by site: right for 0% to 99%, at the 100 sites with enough rows"
    ]
    assert texts(page, ".pair tbody tr > *") == [
        *("007.Chestnut_sided_Warbler", "003.Chestnut_sided_Warbler", "4 (31%)")
    ]
    write_page(enlarged(run._record, 12, 2, 2), tmp_path)
    assert show(tmp_path).locator(".matrix td[style]").count() == 144


def test_the_largest_runs_give_a_bounded_page(run, tmp_path):
    page = write_page(enlarged(run._record, 200, 100, 2100), tmp_path).read_text()
    assert len(page) < 6e6
    assert "100 more rules come here" in page
    assert page.count("by site: right for") == 2001


def test_an_image_run_shows_its_own_figures_and_links_to_its_gallery(show, run, tmp_path):
    figures = {"backbone": "resnet18", "rank_score": {"accuracy": 0.625, "top_5_covered": None}}
    record = run._record
    run_of(
        replace(
            record,
            model=record.model.model_copy(update={"learner": "visionlogic"}),
            metrics=record.metrics.model_copy(update={"learner": figures}),
        ),
        make_learner,
    ).save(tmp_path)
    page = show(tmp_path)
    assert texts(page, "#learner dd") == ["resnet18", "0.625"]
    assert "rulemeld ground" in page.inner_text("#rules")
    (tmp_path / "gallery").mkdir()
    (tmp_path / "gallery" / "index.html").write_text("<title>Gallery</title>")
    refresh_page(tmp_path)
    show(tmp_path).get_by_text("The gallery").click()
    page.wait_for_url("**/gallery/index.html")
    assert page.title() == "Gallery"
    os.utime(tmp_path / "gallery" / "index.html", (0, 0))  # as if left by a replaced run
    refresh_page(tmp_path)
    assert "gallery/index.html" not in (tmp_path / "report.html").read_text()


def test_the_rules_are_printed_before_the_page_is_made_or_without_it(files, tmp_path):
    watcher = (
        "import sys; from rulemeld.cli.main import main\n"
        "sys.addaudithook(lambda e, a: e == 'import' and a[0] in ('jinja2', 'matplotlib') "
        "and print('imported', a[0]))\nmain(sys.argv[1:])"
    )
    arguments = ["simulate", files[0], "--sites=2", "--set=meld.steps=4", "--out", tmp_path]
    done = subprocess.run(
        [sys.executable, "-c", watcher, *arguments], capture_output=True, text=True
    )
    assert done.stdout.count("imported") == 1
    assert done.stdout.endswith("\nimported jinja2\n")
    assert (tmp_path / "report.html").exists()
    command(*arguments, "--overwrite", "--no-report")
    refresh_page(tmp_path)
    assert not (tmp_path / "report.html").exists()


def test_conditions_are_said_in_the_datas_own_units():
    features = Feature("seen", "date"), Feature("bp", "number", display_name="pressure (mmHg)")
    vocabulary = Vocabulary("ill", ("no", "yes"), features, ())
    conditions = ("seen", "<=", 19753.0), ("bp", ">=", 140.0), ("bp", "is missing", None)
    assert [phrase(Condition(*c), vocabulary) for c in conditions] == [
        ("seen", "is on or before", "2024-01-31"),
        ("pressure (mmHg)", "is at least", "140"),
        ("pressure (mmHg)", "is missing", None),
    ]


def test_rounding_never_claims_certainty():
    fractions = 0, 0.004, 0.01, 0.99, 0.996, 1
    assert list(map(percent, fractions)) == ["0%", "<1%", "1%", "99%", ">99%", "100%"]


def test_a_chart_places_its_points():
    chart = line_chart({"a": [(0, 0.5), (5, None), (10, 0.75), (20, 1.0)], "b": [(3, None)]}, 10)
    assert chart.series == {"a": [(0, 100), (50, 50), (100, 0)]}
    assert (chart.mark, chart.y_ticks[0], chart.x_ticks[-1]) == (50, (100, "0.50"), (100, "20"))
    assert line_chart({"a": [(1, 1.0), (2, 1.0)]}).y_ticks[-1] == (0, "1.00")
    assert line_chart({"a": [(1, 0.5)]}) is None
