import os
import struct
import zlib

import numpy as np
import pytest

Image = pytest.importorskip("PIL.Image", reason="the vision extra is not installed")

from rulemeld.data.image_folders import holds_images, image_paths, read_image_folder  # noqa: E402
from rulemeld.errors import InputError  # noqa: E402
from rulemeld.logic.table import Column, Table  # noqa: E402
from rulemeld.vision import checks  # noqa: E402
from rulemeld.vision.images import read_image  # noqa: E402


@pytest.mark.parametrize(
    ("mode", "colour", "name", "kind", "expected"),
    [
        ("L", 100, "a.png", "PNG", (100, 100, 100)),
        ("1", 1, "a.bmp", "BMP", (255, 255, 255)),
        ("RGBA", (200, 0, 0, 255), "a.png", "PNG", (200, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "a.png", "PNG", (255, 255, 255)),
        ("LA", (0, 128), "a.png", "PNG", (127, 127, 127)),
        ("CMYK", (0, 255, 255, 0), "a.jpg", "JPEG", (255, 0, 0)),
        ("I;16", 100 * 257, "a.png", "PNG", (100, 100, 100)),
        ("I;16", 100 * 257, "a.tif", "TIFF", (100, 100, 100)),
        ("RGB", (1, 2, 3), "really-a-png.jpg", "PNG", (1, 2, 3)),
    ],
)
def test_every_mode_reads_as_the_colour_that_a_person_sees(
    tmp_path, mode, colour, name, kind, expected
):
    Image.new(mode, (8, 8), colour).save(tmp_path / name, kind)
    assert read_image(tmp_path / name).getpixel((4, 4)) == expected


def test_exif_rotation_is_applied(tmp_path):
    image = Image.new("RGB", (64, 32))
    image.paste("white", (0, 0, 32, 32))
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned clockwise, so that the left half is on top
    image.save(tmp_path / "a.jpg", exif=exif)
    upright = read_image(tmp_path / "a.jpg")
    assert upright.size == (32, 64)
    assert (upright.getpixel((16, 8)), upright.getpixel((16, 56))) == ((255,) * 3, (0,) * 3)


def claim_size(file, side, height=None):
    Image.new("L", (1, 1)).save(file)
    data = bytearray(file.read_bytes())
    data[16:24] = struct.pack(">II", side, height or side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    file.write_bytes(data)


@pytest.mark.parametrize("size", [(1, 140_000_000), (70_000, 1000), (2, 401)])
def test_a_sliver_is_refused_before_it_is_decoded(tmp_path, size):
    claim_size(tmp_path / "sliver.png", *size)
    with pytest.raises(InputError, match="A side may have 65,535, and be 200 times"):
        read_image(tmp_path / "sliver.png")


def test_a_messy_folder_gives_its_images_and_names_the_bad_ones(tmp_path, paint):
    folder = paint(tmp_path / "photos", 1, names=["red", "blue"])
    red = folder / "red"
    Image.effect_noise((256, 256), 50).save(red / "no-suffix", "JPEG")
    (red / "cut.jpg").write_bytes((red / "no-suffix").read_bytes()[:5000])
    (red / "page.jpg").write_text("<html>")
    claim_size(red / "big.png", 13_000)
    claim_size(red / "bomb.png", 100_000)
    for stray in ("notes.txt", ".DS_Store", "._0.png", "Thumbs.db"):
        (red / stray).write_text("BMI")
    (red / "loop").symlink_to(folder)
    (folder / "all").symlink_to(red)
    os.mkfifo(red / "pipe.png")

    for _ in ("first run", "from the cache"):
        table = read_image_folder(folder)
        assert image_paths(table) == [
            str(folder / name) for name in ("blue/0.png", "red/0.png", "red/no-suffix")
        ]
        assert table.columns["class"].cells() == ["blue", "red", "red"]
        expected = "big.png has over", "bomb.png has over", "cut.jpg is trunc", "page.jpg is not"
        assert all(part in note for part, note in zip(expected, table.notes, strict=True))


def test_loose_images_have_no_class_and_an_empty_folder_is_refused(tmp_path, paint):
    with pytest.raises(InputError, match="holds no images"):
        read_image_folder(tmp_path)
    assert list(read_image_folder(paint(tmp_path, 2) / "red").columns) == ["image"]


def test_a_table_that_merely_lists_paths_stays_a_table(tmp_path, paint):
    folder = read_image_folder(paint(tmp_path, 1))
    assert holds_images(folder.take(np.arange(0)))
    assert not holds_images(Table("", {"image": Column.of_text([str(tmp_path / "red/0.png")])}))


def test_concept_labels_join_by_path_and_may_be_missing(tmp_path, paint):
    paint(tmp_path, 1)
    (tmp_path / "concepts.csv").write_text("image,warm,dark\nred/0.png,yes,\nblue\\0.png,no,1\n")
    table = read_image_folder(tmp_path)
    assert list(table.columns) == ["image", "warm", "dark", "class"]
    np.testing.assert_equal(table.columns["warm"].values, [0, np.nan, 1])
    np.testing.assert_equal(table.columns["dark"].values, [1, np.nan, np.nan])
    assert "green/0.png" in table.notes[-1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0.png,1", "fits several images"),
        ("red/0.png,1\nred/0.png,0", "twice"),
        ("red/0.png,7", "'warm' holds '7'"),
        ("other.png,1", "names none of the folder's images"),
    ],
)
def test_bad_concept_labels_are_refused(tmp_path, paint, rows, message):
    (paint(tmp_path, 1) / "concepts.csv").write_text(f"image,warm\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_image_folder(tmp_path)


def test_without_the_extra_the_message_says_how_to_get_it(tmp_path, paint, monkeypatch):
    monkeypatch.setattr(checks, "find_spec", lambda name: name != "timm")
    with pytest.raises(InputError, match=r"need timm.*pip install 'rulemeld\[vision\]'"):
        read_image_folder(paint(tmp_path, 1))
