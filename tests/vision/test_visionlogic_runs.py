import json
import shutil
from dataclasses import replace
from types import SimpleNamespace as Stub

import numpy as np
import pytest

import rulemeld
from rulemeld.data.image_folders import image_paths, read_image_folder
from rulemeld.errors import InputError
from rulemeld.learners import backbone
from rulemeld.learners.visionlogic import fitting, queries
from rulemeld.learners.visionlogic.images import Images
from rulemeld.learners.visionlogic.queries import read_head, read_rank_score
from rulemeld.learners.visionlogic.rank_score import count_scores, score_metrics
from rulemeld.protocol.codec import HEADER
from rulemeld.vision.features import backbone_card, image_features
from tests.deployment.sites import MARKER, Link, learn, write_policy


@pytest.fixture(scope="module")
def colours(tmp_path_factory, paint):
    folder = tmp_path_factory.mktemp("colours")
    return paint(folder / "train", 30), paint(folder / "test", 6, seed=1)


@pytest.fixture(scope="module")
def simulate(colours, untrained):
    def run(data=colours[0], architecture="test_resnet", **given):
        settings = {
            "learner": "visionlogic",
            "backbone": untrained(architecture),
            "test_data": colours[1],
            "strategy": "lr-xfl",
            "sites": None if isinstance(data, dict) else 3,
            "report": False,
        }
        return rulemeld.simulate(data, **settings | given)

    return run


def test_the_seeds_stay_if_no_trained_predicate_is_ever_true(simulate, monkeypatch):
    def train(_, seeds, *__):
        return Stub(student=Stub(predicates=replace(seeds, thresholds=seeds.signs * 1e6)))

    monkeypatch.setattr(fitting, "_train", train)
    assert simulate(strategy="ddt").metrics["learner"]["thresholds"]["kept"] == "seeds"


@pytest.mark.parametrize("strategy", ["meld", "lr-xfl", "fedavg-logic", "ddt", "centralised"])
def test_every_strategy_finds_rules_over_the_predicates(simulate, strategy):
    run = simulate(strategy=strategy)
    assert run.metrics["test"]["model_accuracy"] == 1
    assert run.metrics["test"]["accuracy"] > 0.8
    assert run.metrics["learner"]["rank_score"]["fidelity"] > 0.8  # one image is 0.056
    assert {c for rule in run._model.rules for c in rule.when} <= run._model.vocabulary.literals
    lines = run.view("sites")
    assert lines.accuracy.count() >= lines.rule.count() >= (3 if strategy == "meld" else 6)


def test_signed_activations_get_both_branches(simulate, colours, untrained):
    run = simulate(architecture="test_vit")
    lines = run.view("predicates")
    card, paths = backbone_card(untrained("test_vit")), image_paths(read_image_folder(colours[1]))
    true = read_rank_score(run._record.arrays).predicates.active(image_features(card, paths))
    assert lines.valid.tolist() == (true.any(axis=0) & ~true.all(axis=0)).tolist()
    assert run.view("thresholds").at_most.sum() == lines.valid[lines.branch == "at_most"].sum() > 0
    assert {concept.op for concept in run._model.vocabulary.concepts} == {">=", "<="}
    assert run.metrics["learner"]["rank_score"]["fidelity"] > 0.9


@pytest.mark.parametrize("vision", [{}, {"preset": "paper", "profile": "images", "epochs": 3}])
def test_sites_of_one_class_each_learn_what_a_single_site_does(simulate, colours, vision):
    table = read_image_folder(colours[0])
    skewed = {f"site-{c}": table.take(table.columns["class"].values == c) for c in range(3)}
    alone, together = (
        simulate(strategy="ddt", vision=vision, **given)._record.arrays
        for given in ({"sites": 1}, {"data": skewed})
    )
    for name in ("channels", "thresholds", "ranks"):
        np.testing.assert_array_equal(alone[name], together[name])


def test_secure_sums_change_nothing(simulate):
    short = {"epochs": 1, "head_steps": 2}
    plain, masked = (simulate(vision=short, network={"secure_sums": on}) for on in (False, True))
    assert masked.metrics["learner"] == plain.metrics["learner"]
    assert masked.metrics["exchanges"] > plain.metrics["exchanges"]  # weights have their own sums


def test_the_paper_preset_follows_the_papers_schedule(simulate):
    run = simulate(sites=1, vision={"preset": "paper"})
    training = run.metrics["learner"]["thresholds"]
    assert (training["seeds"], training["kept"]) == ("quantile 0.8", "trained")
    assert set(training["rank_windows"]) <= {"top 1", "top 2", "top 3"}
    assert training["least_divergence"] < training["first_divergence"]


def test_predict_names_the_predicates_and_heeds_edited_rules(simulate, colours, tmp_path):
    simulate(out=tmp_path / "run")
    predicted = rulemeld.load(tmp_path / "run").predict(colours[1] / "red")
    assert predicted["prediction"].tolist() == ["red"] * 6
    assert predicted["rule"].str.fullmatch(r"rank score: (ch\d+ >= [\d.e-]+(; )?)+").all()

    one = rulemeld.load(tmp_path / "run").predict(colours[1] / "blue/0.png")
    assert one["prediction"].tolist() == ["blue"]

    model = json.loads((tmp_path / "run/model.json").read_text())
    model["rules"], model["otherwise"]["then"] = [], "blue"
    (tmp_path / "run/model.json").write_text(json.dumps(model))
    edited = rulemeld.load(tmp_path / "run").predict(colours[1] / "red")
    assert edited["prediction"].tolist() == ["blue"] * 6
    with pytest.raises(InputError, match="whole run folder"):
        rulemeld.load(tmp_path / "run/model.json").predict(colours[1])


def test_rules_predict_where_they_clearly_beat_the_rank_score(simulate, colours, monkeypatch):
    of = queries.RankScore.of
    monkeypatch.setattr(queries.RankScore, "of", lambda p, counts: of(p, counts[::-1]))
    run = simulate(strategy="meld")
    assert run.metrics["learner"]["predict_with"] == "rules"
    assert not run.predict(colours[1])["rule"].str.startswith("rank score").any()


def test_other_weights_at_a_site_or_at_prediction_are_refused(
    simulate, colours, untrained, tmp_path, monkeypatch
):
    file, other = tmp_path / "test_resnet.safetensors", untrained("test_resnet", seed=1)
    shutil.copy(untrained("test_resnet").partition("@")[2], file)
    run = simulate(backbone=str(file))
    shutil.copy(other.partition("@")[2], tmp_path / "other")
    (tmp_path / "other").replace(file)
    with pytest.raises(InputError, match="Use the same weights"):
        run.predict(colours[1])
    cards = iter([backbone_card(untrained("test_resnet"))])  # the server asks first
    monkeypatch.setattr(
        backbone, "backbone_card", lambda *_, **__: next(cards, backbone_card(other))
    )
    with pytest.raises(InputError, match="at site-1 is not the server's: it has other weights"):
        simulate()


def test_real_sites_take_part_and_send_no_path_or_rare_class(paint, untrained, tmp_path):
    configs = {}
    for seed, name in enumerate(["ash", "birch"]):
        folder = paint(tmp_path / name / MARKER, 12, seed, names=["red", "blue"])
        write_policy(folder.parent)
        configs[name] = {"name": name, "data": str(folder), "folder": str(folder.parent)}
    paint(folder, 2, names=["green"])
    link = Link(configs)
    given = {"learner": "visionlogic", "backbone": untrained("test_resnet"), "label": None}
    record = learn(link, strategy="lr-xfl", **given)
    assert record.model.classes == ("blue", "red")
    assert record.metrics.learner["rank_score"]["fidelity"] == 1
    sent = repr([dict(reply.content[HEADER]) for reply in link.replies])
    assert "blue" in sent and MARKER not in sent and "green" not in sent


def test_class_sums_are_asked_once_and_an_unlearnable_class_is_named(
    simulate, colours, monkeypatch, caplog
):
    """Two sums over sets that differ by one image would give that image's activations away."""
    sums, count = [], queries.count_moments
    monkeypatch.setattr(
        queries, "count_moments", lambda *given: sums.append(given) or count(*given)
    )
    simulate(read_image_folder(colours[0]).take(np.arange(61)), sites=2, strategy="ddt")
    assert len(sums) == 2
    assert "cannot learn 'red'" in caplog.text


def test_the_only_image_of_a_class_enters_no_sum():
    images = Images(np.arange(4.0)[:, None], np.array([0, 2, 0, 1]), np.zeros(4, np.uint64))
    assert images.without_loners().features.ravel().tolist() == [0, 2]


def test_misuse_is_explained(simulate, colours):
    for message, given in {
        "needs folders of images": {"data": "iris", "test_data": None},
        "has no classes": {"data": colours[0] / "red"},
        "has 5 outputs, for 3 classes": {"vision": {"head": "pretrained"}},
        "use fewer sites": {"sites": 90},
        "Images stay at the sites": {"validation_fraction": 0.1},
        "needs concept labels": {"learner": "entropy", "backbone": None},
    }.items():
        with pytest.raises(InputError, match=message):
            simulate(**given)


@pytest.fixture(scope="module")
def resnet18():
    try:
        return backbone_card("resnet18")
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def photos(real_data, resnet18):
    """A run on a fifth of Imagenette's training photos, and 170 of its test photos."""
    train, test = (read_image_folder(real_data / "imagenette" / part) for part in ("train", "test"))
    train, test = train.take(np.arange(0, 2000, 5)), test.take(np.arange(0, 500, 3))
    run = rulemeld.simulate(train, test_data=test, learner="visionlogic", strategy="lr-xfl")
    return run, test, train


def test_real_photos_are_explained_faithfully_by_few_predicates(photos):
    metrics = photos[0].metrics["learner"]
    assert metrics["head"] == "pretrained"
    assert metrics["rank_score"]["fidelity"] >= 0.87
    assert metrics["rank_score"]["predicates_per_image"] <= 10


def test_rounds_leave_a_pretrained_head_exactly_as_it_is(photos, resnet18):
    tench = photos[0].classes.index("tench")
    assert (photos[0]._record.weights["weight"][tench] == resnet18.head_weight[0]).all()


def test_one_clean_site_in_five_is_enough_under_eq_5(photos):
    _, test, train = photos
    given = {
        "learner": "visionlogic",
        "vision": {"head": "trained"},
        "sites": 5,
        "noisy_sites": 0.8,
    }
    judged, alike = (
        rulemeld.simulate(train, test_data=test, strategy=name, **given).metrics["test"]
        for name in ("lr-xfl", "fedavg-logic")
    )
    assert judged["model_accuracy"] >= 0.88 and alike["model_accuracy"] < 0.6
    assert judged["accuracy"] >= 0.55  # of ten classes, from eight clean photos of each


def test_scrambled_features_bring_fidelity_down_to_chance(photos, resnet18):
    run, test, _ = photos
    features, score = (
        image_features(resnet18, image_paths(test)),
        read_rank_score(run._record.arrays),
    )
    network = read_head(run._record.arrays).predict(features)

    def fidelity(values):
        return score_metrics(count_scores(score, values, network, network))["fidelity"]

    assert fidelity(features) == run.metrics["learner"]["rank_score"]["fidelity"]
    rng = np.random.default_rng(0)
    assert fidelity(rng.permutation(features)) < 0.17
    assert fidelity(rng.permuted(features, axis=0)) < 0.17  # each channel on its own


def test_a_head_for_the_pet_breeds_is_trained_across_sites(real_data, resnet18):
    metrics = rulemeld.simulate(
        real_data / "pets/images", learner="visionlogic", strategy="lr-xfl"
    ).metrics
    assert metrics["learner"]["head"] == "trained"
    assert metrics["test"]["model_accuracy"] >= 0.9
    assert metrics["learner"]["rank_score"]["accuracy"] >= metrics["test"]["model_accuracy"] - 0.05
