import sqlite3
from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("timm", reason="the vision extra is not installed")

from rulemeld.data import image_folders
from rulemeld.vision.cache import Cache
from rulemeld.vision.features import backbone_card, image_features


def damage(file, statement):
    with closing(sqlite3.connect(file)) as database, database:
        database.execute(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE shelf SET value = zeroblob(length(value))",
        "UPDATE shelf SET value = substr(value, 1, length(value) - 1)",
        "UPDATE shelf SET value = NULL",
        "UPDATE shelf SET value = 7",
        "UPDATE shelf SET value = CAST(x'fffe' AS TEXT)",
        "UPDATE shelf SET value = (SELECT value FROM shelf WHERE key = 'b')",
        "ALTER TABLE shelf RENAME value TO other",
    ],
)
def test_a_damaged_value_is_missing_until_it_is_stored_again(empty_cache, statement, caplog):
    cache = Cache("test")
    cache.put({"a": b"one", "b": b"two"})
    damage(cache.file, statement)
    assert dict(cache.get(["a"])) == {}
    assert "damaged" in caplog.text
    cache.put({"a": b"one"})
    assert dict(cache.get(["a"])) == {"a": b"one"}


def test_zeroed_cards_and_activations_are_computed_again(untrained, paint, tmp_path, empty_cache):
    name, paths = untrained("test_resnet"), [str(paint(tmp_path / "a", 1) / "red/0.png")]
    expected = image_features(backbone_card(name), paths)
    for file in empty_cache.rglob("*.sqlite"):
        damage(file, "UPDATE shelf SET value = zeroblob(length(value))")
    np.testing.assert_array_equal(image_features(backbone_card(name), paths), expected)


def test_the_built_in_digits_are_mended(empty_cache, monkeypatch):
    from sklearn import datasets

    few = datasets.load_digits()
    few.images, few.target = few.images[:10], few.target[:10]
    monkeypatch.setattr(datasets, "load_digits", lambda: few)
    image_folders.digits_parity()
    folder = empty_cache / "digits-parity-v1"

    def content():
        return {file: file.read_bytes() for file in image_folders.files_in(folder)}

    sound, one = content(), folder / "odd/00001.png"
    for spoil in (
        lambda: one.write_bytes(sound[folder / "even/00000.png"]),
        lambda: one.rename(folder / "even/00001.png"),
        lambda: (folder / "concepts.csv").write_text("image,digit_0"),
    ):
        spoil()
        assert len(image_folders.digits_parity()) == 10
        assert content() == sound
