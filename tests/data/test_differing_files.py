"""Files that differ between sites, or from the training file, are reconciled or named."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.command_line import command

TRAIN = ["--label", "ill", "--strategy", "ddt", "--no-report"]


def patients(seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "blood pressure": random.integers(90, 180, 150),
            "dose": random.integers(1, 40, 150) / 4,
            "smoker": random.choice(["yes", "no"], 150),
            "ward": random.choice(["Heart unit", "Lung unit", "Other"], 150),
        }
    )
    risks = [
        rows["blood pressure"] > 140,
        rows.dose > 6,
        rows.smoker == "yes",
        rows.ward == "Other",
    ]
    return rows.assign(ill=np.where(sum(risks) > 1, "yes", "no"))


DIFFERENCES = {
    "order": lambda rows: rows.iloc[:, ::-1],
    "names": lambda rows: rows.rename(columns=lambda name: name.upper().replace(" ", "_") + " "),
    "case": lambda rows: rows.replace({"yes": "Yes", "no": "NO", "Other": " OTHER."}),
    "1.0": lambda rows: rows.astype({"blood pressure": float}),
    "digits": lambda rows: rows.replace({"yes": 1, "no": 0}),
    "booleans": lambda rows: rows.replace({"yes": True, "no": False}),
}
SAVERS = {
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "txt": lambda rows, path: rows.to_csv(
        path, sep=";", decimal=",", encoding="utf-16", index=False
    ),
    "xlsx": lambda rows, path: rows.to_excel(path, index=False, startrow=2),
    "parquet": lambda rows, path: rows.to_parquet(path),
}


@pytest.fixture
def train(tmp_path):
    """Train on a plain first site and the given second one."""

    def run(second, suffix="csv", code=0):
        files = tmp_path / "first.csv", tmp_path / f"second.{suffix}"
        SAVERS["csv"](patients(1), files[0])
        SAVERS[suffix](second, files[1])
        return command(
            "simulate", *files, *TRAIN, "--out", tmp_path / "run", "--overwrite", code=code
        )

    return run


@pytest.mark.parametrize(
    ("difference", "suffix"), list(zip(DIFFERENCES, [*SAVERS, "csv", "xlsx"], strict=True))
)
def test_what_is_unambiguous_changes_nothing(train, tmp_path, difference, suffix):
    def apply(name, suffix):
        return command(name, tmp_path / "run", tmp_path / f"second.{suffix}").out.lower()

    plain = train(patients(2)).out.lower(), apply("predict", "csv"), apply("evaluate", "csv")
    assert all(name in plain[0] for name in ("blood pressure", "dose", "smoker", "ward"))
    other = train(DIFFERENCES[difference](patients(2)), suffix).out.lower()
    assert (other, apply("predict", suffix), apply("evaluate", suffix)) == plain


@pytest.mark.parametrize(
    ("change", "at_sites", "at_prediction"),
    [
        (
            lambda rows: rows.drop(columns="dose"),
            "it is absent at second",
            "second.csv has no column 'dose'",
        ),
        (
            lambda rows: rows.rename(columns={"dose": "dosis"}),
            "Did you mean 'dosis'",
            "Did you mean 'dosis'",
        ),
        (
            lambda rows: rows.assign(dose=rows.ward),
            "'dose' holds numbers at first but text at second",
            "the column 'dose' should hold numbers",
        ),
    ],
)
def test_what_is_not_is_named(train, tmp_path, change, at_sites, at_prediction):
    train(patients(2))
    shutil.copytree(tmp_path / "run", tmp_path / "before")
    assert at_sites in train(change(patients(2)), code=2 * ("text" in at_sites)).err
    assert (
        at_prediction
        in command("predict", tmp_path / "before", tmp_path / "second.csv", code=2).err
    )


def test_flags_and_column_settings_reach_training_and_are_kept_for_predict(tmp_path):
    rows = [f"{['None', 'Mild'][i % 2]}~{[0, 150, 250][i % 3]}" for i in range(120)]
    labels = ["unsure" if i % 3 == 0 else ["low", "high"][i % 2] for i in range(120)]
    data, run = tmp_path / "rows.txt", tmp_path / "run"
    data.write_text(
        "\n".join(map("~".join, zip(["pain~chol", *rows], ["ill", *labels], strict=True)))
    )
    flags = ["--separator", "~", "--missing", "?", "--set", "columns.chol.missing=[0]"]
    flags += ["--set", "columns.chol.display-name=cholesterol"]
    assert "cholesterol is missing" in command("simulate", data, *TRAIN, *flags, "--out", run).out
    lines = command("predict", run, data, "--separator", "~").out.splitlines()[1:]
    assert [line.split(",")[0] for line in lines] == labels
    assert "must be one character" in command("predict", run, data, "--separator", "ab", code=2).err


def test_categories_that_look_like_numbers_survive_saving(tmp_path):
    data, run = tmp_path / "rows.csv", tmp_path / "run"
    data.write_text("zip,ill\n" + "01234,yes\n20500,no\n00501,no\n" * 40)
    command("simulate", data, *TRAIN, "--out", run)
    data.write_text("zip\n20500\n01234\n")
    lines = command("predict", run, data).out.splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == ["no", "yes"]


def test_more_classes_than_the_limit_are_refused(tmp_path):
    (tmp_path / "rows.csv").write_text("x,ill\n" + "".join(f"1,k{i}\n" for i in range(1001)))
    assert "at most 1,000" in command("simulate", tmp_path / "rows.csv", *TRAIN, code=2).err


def test_adult_test_is_scored_by_rules_from_adult_data(real_data, tmp_path):
    tables = real_data / "tables"
    command("simulate", tables / "adult.data", *TRAIN[2:], "--sites", 2, "--out", tmp_path)
    figures = json.loads(command("evaluate", tmp_path, tables / "adult.test", "--json").out)
    assert figures["rows"] == 16281
    assert figures["accuracy"] > figures["majority_accuracy"] + 0.03


def test_the_algerian_file_trains_and_predicts_every_row(real_data, tmp_path):
    data = real_data / "tables/Algerian_forest_fires_dataset_UPDATE.csv"
    assert (
        "line 171: cells are shifted"
        in command("simulate", data, *TRAIN[2:], "--out", tmp_path).err
    )
    assert len(command("predict", tmp_path, data).out.splitlines()) == 1 + 244 + 3  # a title inside
