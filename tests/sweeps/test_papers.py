"""The committed sweep files, their results, and the step that prepares their data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rulemeld.data.image_folders import read_image_folder
from rulemeld.simulations.sweeps.plan import read_sweep
from sweeps import prepare
from tests.command_line import command

SWEEPS = Path(__file__).parents[2] / "sweeps"


@pytest.mark.parametrize("file", sorted(SWEEPS.glob("*.toml")), ids=lambda file: file.stem)
def test_each_sweep_has_a_committed_result_for_every_cell(file, monkeypatch):
    monkeypatch.setenv("RULEMELD_DATA", "downloads")
    sweep, committed = read_sweep(file), pd.read_csv(SWEEPS / "results" / f"{file.stem}.csv")
    places = committed[[*sweep.axes, "seed"]].to_numpy().tolist()
    assert places == [list(cell.labels.values()) for cell in sweep.cells]
    assert committed["error"].isna().all()


def test_the_papers_concepts_come_from_the_published_files(real_data):
    for made, reference in (
        (prepare.mimic(real_data / "mimic/full_cohort_data.csv"), "mimic/mimic_paper90.csv"),
        (prepare.vdem(real_data / "vdem/vdem_2001_2023.csv"), "vdem/vdem_paper14.csv"),
    ):
        expected = pd.read_csv(real_data / reference)
        pd.testing.assert_frame_equal(made.reset_index(drop=True), expected, check_dtype=False)


def test_a_committed_result_comes_out_again(real_data):
    Path("downloads").mkdir()
    Path("downloads/vdem").symlink_to(real_data / "vdem")
    prepare.main(Path("downloads"), Path("prepared"))
    only = "--only=data=V-Dem", "--only=strategy=meld", "--only=seed=5000"
    command("sweep", SWEEPS / "lr-xfl-table-1.toml", "--serial", "--out", "again", *only)
    again = pd.read_csv("again/results.csv").iloc[0]
    committed = pd.read_csv(SWEEPS / "results/lr-xfl-table-1.csv").set_index("cell")
    figures = ["accuracy", "macro_f1", "literals"]
    assert list(committed.loc[again["cell"], figures]) == list(again[figures])


def test_a_download_in_cubs_layout_becomes_photos_with_concepts():
    folder, species = Path("cub/CUB_200_2011"), [f"{n:03}.Bird" for n in range(1, 13)]
    (folder / "attributes").mkdir(parents=True)
    Path("cub/attributes.txt").write_text("1 has_wing::red\n2 has_wing::rare\n")
    seen = [[80 if n else 50, 90 if n < 9 else 0] for n in range(12)]
    np.savetxt(folder / "attributes/class_attribute_labels_continuous.txt", seen)
    for name in species:
        (folder / "images" / name).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(folder / "images" / name / "a.jpg")
    (folder / "classes.txt").write_text("".join(f"{n} {s}\n" for n, s in enumerate(species, 1)))
    (folder / "images.txt").write_text(
        "".join(f"{n} {s}/a.jpg\n" for n, s in enumerate(species, 1))
    )
    prepare.main(Path(), Path("prepared"))
    photos = read_image_folder("prepared/cub")
    assert list(photos.columns) == ["image", "has_wing::red", "class"]
    assert photos.columns["has_wing::red"].values.tolist() == [0, *[1] * 11]
    assert pd.read_csv("prepared/cub-shaped.csv").shape == (11_788, 2)
