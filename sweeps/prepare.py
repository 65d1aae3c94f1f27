"""Make the sweeps' data sets from the published files, in the folder `prepared`.

    python sweeps/prepare.py [FOLDER]

FOLDER, by default RULEMELD_DATA, holds the downloads as docs/data.md lays them out. Whatever is
not there is left out.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler

from rulemeld.data.image_folders import CONCEPTS_FILE, IMAGE, write_digit_folder

MIMIC_FLAGS = [
    *("aline_flg", "gender_num", "sepsis_flg", "chf_flg", "afib_flg", "renal_flg", "liver_flg"),
    *("copd_flg", "cad_flg", "stroke_flg", "mal_flg", "resp_flg"),
]
MIMIC_MEASURES = [
    *("abg_count", "age", "bmi", "bun_first", "chloride_first", "creatinine_first"),
    *("day_icu_intime_num", "hgb_first", "hour_icu_intime", "hr_1st", "icu_los_day", "iv_day_1"),
    *("map_1st", "pco2_first", "platelet_first", "po2_first", "potassium_first", "sapsi_first"),
    *("service_num", "sodium_first", "sofa_first", "spo2_1st", "tco2_first", "temp_1st"),
    *("wbc_first", "weight_first"),
]
VDEM_INDICES = [
    *("v2x_api", "v2x_mpi", "v2x_freexp_altinf", "v2x_frassoc_thick", "v2x_suffr"),
    *("v2xel_frefair", "v2x_elecoff", "v2xcl_rol", "v2x_cspart", "v2xdl_delib", "v2x_egal"),
    *("v2xeg_eqprotec", "v2xeg_eqaccess", "v2xeg_eqdr"),
]
CUB_ROWS, CUB_FLIPS = 11_788, 0.02
FEW_CLASSES, FEW_PHOTOS = 8, 60


def mimic(file: Path) -> pd.DataFrame:
    """12 flags, and 26 measures in three bins of equal width. Gaps are filled with the mean."""
    cohort = pd.read_csv(file, usecols=[*MIMIC_FLAGS, *MIMIC_MEASURES, "censor_flg"])
    filled = cohort.fillna(cohort.mean())
    # Scaling first, as Barbiero et al. do, decides the bin of a value that lies on an edge.
    scaled = MinMaxScaler().fit_transform(filled[MIMIC_MEASURES])
    bins = KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform").fit_transform(scaled)
    names = [f"{name}_{level}" for name in MIMIC_MEASURES for level in ("LOW", "NORMAL", "HIGH")]
    concepts = filled[MIMIC_FLAGS].join(pd.DataFrame(bins.astype(int), columns=names))
    return concepts.assign(died=1 - cohort["censor_flg"])


def vdem(file: Path) -> pd.DataFrame:
    """The country-years 2001 to 2021 that have every index, each cut at 0.5."""
    columns = [*VDEM_INDICES, "v2x_polyarchy"]
    years = pd.read_csv(file, usecols=[*columns, "year"])
    indices = years.loc[years["year"].between(2001, 2021), columns].dropna()
    return (indices > 0.5).astype(int).rename(columns={"v2x_polyarchy": "electoral_democracy"})


def cub_species(folder: Path) -> pd.DataFrame:
    """A species has an attribute that most saw in it. Those that 10 species have are kept."""
    listed = (place / "attributes.txt" for place in (folder / "attributes", folder, folder.parent))
    names = _numbered(next(filter(Path.exists, listed), folder.parent / "attributes.txt"))
    seen = np.loadtxt(folder / "attributes/class_attribute_labels_continuous.txt") > 50
    concepts = pd.DataFrame(seen.astype(int), columns=names).loc[:, seen.sum(axis=0) >= 10]
    return concepts.assign(species=_numbered(folder / "classes.txt"))


def cub_shaped(species: pd.DataFrame) -> pd.DataFrame:
    """CUB's shape, not its task: each species' concepts, repeated, with some bits flipped."""
    rows = species.iloc[np.arange(CUB_ROWS) % len(species)].reset_index(drop=True)
    concepts = rows.drop(columns="species")
    flips = np.random.default_rng(0).random(concepts.shape) < CUB_FLIPS
    return pd.concat([concepts ^ flips.astype(int), rows["species"]], axis=1)


def _numbered(file: Path) -> list[str]:
    return [line.split(maxsplit=1)[1] for line in file.read_text().splitlines() if line.strip()]


def _write_cub(folder: Path, out: Path) -> None:
    """Link to the photos, and label each with its species' concepts."""
    species = cub_species(folder).set_index("species")
    out.mkdir(exist_ok=True)
    for name in species.index:
        (out / name).unlink(missing_ok=True)
        (out / name).symlink_to((folder / "images" / name).resolve(), target_is_directory=True)
    images = _numbered(folder / "images.txt")
    labels = species.loc[[image.partition("/")[0] for image in images]]
    labels.set_axis(images).to_csv(out / CONCEPTS_FILE, index_label=IMAGE)


def _write_mnist(file: Path, out: Path) -> None:
    mnist = np.load(file)
    for part in ("train", "test"):
        if not (out / part / "concepts.csv").exists():  # it is written last
            write_digit_folder(out / part, mnist[f"x_{part}"], mnist[f"y_{part}"])


def _write_few_photos(folder: Path, out: Path) -> None:
    """Link to a few photos, under names that are not ImageNet's, so that the sites train a head."""
    for number, kind in enumerate(sorted(folder.glob("*/"))[:FEW_CLASSES], start=1):
        (out / f"kind-{number}").mkdir(parents=True, exist_ok=True)
        for photo in sorted(kind.iterdir())[:FEW_PHOTOS]:
            (link := out / f"kind-{number}" / photo.name).unlink(missing_ok=True)
            link.symlink_to(photo.resolve())


def _table(make: Callable[[Path], pd.DataFrame]) -> Callable[[Path, Path], object]:
    return lambda source, out: make(source).to_csv(out, index=False)


# What is made, from the first of these patterns that matches, and how.
RECIPES: list[tuple[str, list[str], Callable[[Path, Path], object]]] = [
    ("mimic.csv", ["mimic/full_cohort_data.csv"], _table(mimic)),
    ("vdem.csv", ["vdem/V-Dem-CY-*.csv", "vdem/vdem_2001_2023.csv"], _table(vdem)),
    ("cub-shaped.csv", ["cub/cub108_per_class.csv"], _table(lambda f: cub_shaped(pd.read_csv(f)))),
    ("cub-shaped.csv", ["cub/CUB_200_2011"], _table(lambda f: cub_shaped(cub_species(f)))),
    ("cub", ["cub/CUB_200_2011"], _write_cub),
    ("mnist", ["mnist/mnist.npz"], _write_mnist),
    ("few-photos", ["imagenette/train"], _write_few_photos),
]


def main(downloads: Path, out: Path) -> None:
    """Make in `out` whatever the downloads allow, and say what was left out."""
    out.mkdir(exist_ok=True)
    made = set()
    for name, patterns, write in RECIPES:
        found = [path for pattern in patterns for path in sorted(downloads.glob(pattern))]
        if found and name not in made:
            try:
                write(found[0], out / name)
            except (OSError, ValueError, KeyError) as error:
                sys.exit(f"Cannot make {name} from {found[0]}: {error}")
            made.add(name)
            print(f"Made {out / name} from {found[0]}.")
    for name, patterns, _ in RECIPES:
        if name not in made:
            print(f"Left out {name}: there is no {downloads / patterns[0]}.")


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) == 2 else os.environ.get("RULEMELD_DATA")
    if not folder or not Path(folder).is_dir():
        sys.exit(__doc__)
    main(Path(folder), Path("prepared"))
