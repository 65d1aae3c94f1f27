import numpy as np
import pytest

from rulemeld.data.partitions import load_datasets, partition
from rulemeld.errors import InputError
from rulemeld.settings.run import Settings
from tests.builders import table

DATA = table(row=range(1000), region=list("nsew") * 250, y=["a"] * 800 + ["b"] * 200)


def partitioned(validation=0.0, **options):
    settings = Settings(label="y", **options)
    return partition(load_datasets({"all": DATA}, settings), settings, validation)


def cells(tables, name="row"):
    return sorted(cell for part in tables for cell in part.columns[name].cells())


def test_the_papers_split():
    result = partitioned(0.1, test_fraction=0.1)
    tests, validation = [site.test for site in result.sites], result.validation().train
    assert np.ptp([len(site.train) for site in result.sites]) <= 1
    assert 95 <= len(cells(tests)) <= 105
    assert 70 <= len(validation) <= 130
    trains = [site.train for site in result.sites]
    assert cells([*trains, *tests, validation]) == cells([DATA])


def test_the_test_rows_depend_on_the_seed_alone():
    def test_rows(*validation, **options):
        return cells(site.test for site in partitioned(*validation, **options).sites)

    assert test_rows() == test_rows(0.1, sites=3, partition="dirichlet:0.3", noisy_sites=0.5)
    assert test_rows() != test_rows(seed=1)


def test_dirichlet_skews_the_classes_and_leaves_no_site_empty():
    def fractions(partition):
        sites = partitioned(partition=partition, sites=20).sites
        return [cells([site.train], "y").count("b") / len(site.train) for site in sites]

    assert np.std(fractions("dirichlet:0.05")) > 3 * np.std(fractions("iid"))


def test_a_column_names_the_sites_and_is_no_feature():
    sites = partitioned(site_column="region").sites
    assert [(site.name, len(site.train) + len(site.test)) for site in sites] == [
        (name, 250) for name in "ensw"
    ]
    assert list(sites[0].train.columns) == ["row", "y"]


def test_noise_shuffles_training_labels_at_a_fraction_of_the_sites():
    pairs = list(zip(partitioned().sites, partitioned(noisy_sites=0.4).sites, strict=True))
    assert sum(a.train.columns["y"].cells() != b.train.columns["y"].cells() for a, b in pairs) == 4
    for clean, noisy in pairs:
        assert cells([clean.train], "y") == cells([noisy.train], "y")
        assert clean.test.columns["y"].cells() == noisy.test.columns["y"].cells()


def test_more_sites_than_rows_is_refused():
    with pytest.raises(InputError, match=r"\d+ training rows cannot be spread over 900 sites"):
        partitioned(sites=900)
