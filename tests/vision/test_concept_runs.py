import shutil
from types import SimpleNamespace as Stub

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

pytest.importorskip("timm", reason="the vision extra is not installed")

import rulemeld
from rulemeld.data.image_folders import digits_parity, image_paths
from rulemeld.errors import InputError
from rulemeld.learners import concept_head, make_learner
from rulemeld.learners.backbone import HashBackbone
from rulemeld.logic.table import Column, Table
from rulemeld.protocol.queries import RunConfig
from rulemeld.settings.loading import load_settings
from rulemeld.vision import concept_net


def test_digits_become_concepts_and_then_parity(tmp_path):
    vision = {"concept_rounds": 3, "concept_epochs": 2, "concept_width": 8}
    run = rulemeld.simulate("digits-parity", sites=2, vision=vision, out=tmp_path / "run")
    assert run.metrics["test"]["accuracy"] > 0.93
    assert run.metrics["learner"]["concept_extractor"]["test_accuracy"] > 0.98
    odd = rulemeld.load(tmp_path / "run").predict(digits_parity().take(np.arange(-50, 0)))
    assert (odd["prediction"] == "odd").mean() > 0.9


def test_lr_xfl_on_a_users_folder_with_gaps_in_its_labels(tmp_path, paint, monkeypatch):
    train, test = paint(tmp_path / "train", 12), paint(tmp_path / "test", 3, seed=1)
    flags = {"red": "yes,no", "green": "no,yes", "blue": "no,no"}
    lines = [f"{c}/{n}.png,{flags[c] if n else ','}" for c in flags for n in range(12)]
    (train / "concepts.csv").write_text("\n".join(["image,warm,leafy", *lines]))
    vision = {"concept_rounds": 2, "concept_width": 4, "concept_rate": 0.01}
    run = rulemeld.simulate(train, test_data=test, sites=2, strategy="lr-xfl", vision=vision)
    assert run.metrics["test"]["accuracy"] == run.metrics["test"]["model_accuracy"] == 1
    assert run.metrics["learner"]["concept_extractor"]["test_accuracy"] is None
    assert run.predict(test / "green")["prediction"].tolist() == ["green"] * 3
    with pytest.raises(InputError, match="learned from a table"):
        rulemeld.simulate("iris", strategy="ddt").predict(test)

    monkeypatch.delattr(concept_net, "train")  # from here on, only the cache can answer
    again = rulemeld.simulate(train, test_data=test, sites=2, strategy="lr-xfl", vision=vision)
    assert again.metrics == run.metrics
    (train / "concepts.csv").write_text("\n".join(["image,warm,leafy", *lines[:-1]]))
    with pytest.raises(rulemeld.RunError, match="no attribute 'train'"):
        rulemeld.simulate(train, test_data=test, sites=2, strategy="lr-xfl", vision=vision)


@pytest.mark.parametrize("side", [8, 28, 128])
def test_the_extractor_has_ten_layers_at_every_picture_size(side):
    weights = concept_net.initial_weights(3, 4, side, seed=0)
    layers = [n for n, array in weights.items() if array.ndim > 1 and "downsample" not in n]
    assert len(layers) == 10
    (found,) = concept_net.probabilities(weights, side, image_paths(digits_parity())[:1])
    assert found.shape == (3,)
    assert ((found > 0) & (found < 1)).all()


FLAGS = {"red": "yes,no", "green": "no,yes", "blue": "no,no"}


def with_concepts(folder):
    rows = [f"{p.parent.name}/{p.name},{FLAGS[p.parent.name]}" for p in folder.glob("*/*.png")]
    (folder / "concepts.csv").write_text("\n".join(["image,warm,leafy", *sorted(rows)]))
    return folder


def test_concepts_are_learned_over_a_backbone_and_need_its_weights(tmp_path, paint, untrained):
    train = with_concepts(paint(tmp_path / "train", 12))
    test = with_concepts(paint(tmp_path / "test", 3, seed=1))
    file = shutil.copy(untrained("test_resnet").partition("@")[2], tmp_path)
    given = {"backbone": f"test_resnet@{file}", "strategy": "ddt", "sites": 2, "report": False}
    run = rulemeld.simulate(train, test_data=test, out=tmp_path / "run", **given)
    assert run.metrics["learner"]["concept_extractor"]["test_accuracy"] == 1
    assert run.metrics["test"]["accuracy"] == 1
    assert set(rulemeld.load(tmp_path / "run").predict(test / "green")["prediction"]) == {"green"}

    with pytest.raises(InputError, match="concept-rounds has no effect with --backbone"):
        rulemeld.simulate(train, vision={"concept_rounds": 9}, **given)
    with pytest.raises(InputError, match="concept-steps has no effect without --backbone"):
        rulemeld.simulate(train, vision={"concept_steps": 9})
    with pytest.raises(InputError, match="concept-steps has no effect with --learner visionlogic"):
        rulemeld.simulate(train, learner="visionlogic", vision={"concept_steps": 9}, **given)
    with pytest.raises(InputError, match="epochs has no effect without --learner visionlogic"):
        rulemeld.simulate(train, vision={"epochs": 9}, **given)
    with pytest.raises(InputError, match="--backbone is for folders of images"):
        rulemeld.simulate("iris", **given)
    shutil.copy(untrained("test_resnet", seed=1).partition("@")[2], file)
    with pytest.raises(InputError, match="Use the same weights"):
        rulemeld.load(tmp_path / "run").predict(test)


def test_a_concept_without_any_label_is_named_and_in_no_rule(tmp_path, paint, untrained):
    file = with_concepts(paint(tmp_path / "train", 12)) / "concepts.csv"
    header, *rows = file.read_text().splitlines()
    file.write_text("\n".join([f"{header},unseen", *(f"{row}," for row in rows)]))
    given = {"backbone": untrained("test_resnet"), "strategy": "lr-xfl", "rounds": 3, "sites": 2}
    run = rulemeld.simulate(file.parent, **given)
    assert run.metrics["test"]["accuracy"] == 1
    assert "unseen" not in " ".join(run.rules)
    assert any("'unseen'" in warning for warning in run.history["warnings"])


def test_a_site_opens_no_backbone_for_a_study_without_one():
    assert HashBackbone not in make_learner(load_settings(learner="entropy")).handlers()


def fitted(monkeypatch, features, labels, *sites):
    """Fit the head where each site holds some rows of these activations and concept labels."""
    monkeypatch.setattr(
        concept_head, "_activations", lambda table, _: features[table.columns["row"].values]
    )
    details = {"concepts": ["a", "b"], "backbone": "", "backbone_hash": "", "channels": 3}
    config = RunConfig(settings=load_settings(), details=details)
    columns = dict(zip("ab", map(Column.of_numbers, labels.T), strict=True))
    table = Table("", {"row": Column("number", np.arange(len(labels))), **columns})
    heads = [
        concept_head.SiteHead(Stub(config=config, data=Stub(train=table.take(rows))))
        for rows in sites
    ]

    def total(query):
        answers = (h.gradient(query.arrays) if query.arrays else h.moments() for h in heads)
        return [sum(answer.arrays["counts"].astype(np.int64) for answer in answers)]

    return concept_head.fit(Stub(config=config, total=total))[0]


def test_skewed_sites_fit_scikit_learns_regression_on_the_labels_that_are_known(monkeypatch):
    monkeypatch.setattr(concept_head, "_PENALTY", 1)  # large enough to show
    rng = np.random.default_rng(0)
    features = rng.normal(50, 2, (80, 3))
    labels = (features[:, :2] + rng.normal(0, 2, (80, 2)) > 50).astype(float)
    labels[::4, 1] = np.nan
    is_true = labels[:, 0] == 1
    head = fitted(monkeypatch, features, labels, is_true, ~is_true)
    for concept, truth in enumerate(labels.T):
        known = ~np.isnan(truth)
        oracle = LogisticRegression(
            C=1 / features.var(axis=0).sum(), solver="newton-cholesky", tol=1e-8
        )
        oracle.fit(features[known], truth[known])
        np.testing.assert_allclose(head["weight"][concept], oracle.coef_[0], atol=0.005)
        np.testing.assert_allclose(head["bias"][concept], oracle.intercept_[0], atol=0.05)


def test_a_sites_only_yes_is_kept_back(monkeypatch, caplog):
    features = np.random.default_rng(0).normal(size=(8, 3))
    labels = np.array([[1, 1, 1, 1, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0, 0, 0]], float).T
    head = fitted(monkeypatch, features, labels, np.arange(8))
    assert head["weight"][0].all() and not head["weight"][1].any()
    assert "'b' cannot be learned" in caplog.text
    with pytest.raises(InputError, match="use fewer sites"):
        fitted(monkeypatch, features, labels, *np.arange(8)[:, None])
