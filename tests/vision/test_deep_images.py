import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

pydicom = pytest.importorskip("pydicom", reason="the vision extra is not installed")

from PIL import Image  # noqa: E402

import rulemeld  # noqa: E402
from rulemeld.data.image_folders import (  # noqa: E402
    image_files,
    own_range,
    read_image_folder,
    table_of_images,
)
from rulemeld.errors import InputError  # noqa: E402
from rulemeld.settings.loading import load_settings  # noqa: E402
from rulemeld.vision.images import read_image  # noqa: E402
from tests.command_line import command  # noqa: E402
from tests.deployment.sites import Link, learn, write_policy  # noqa: E402

FIFTHS = np.array([[0, 1, 2, 3, 4, 5]]) / 5
GREYS = [0, 51, 102, 153, 204, 255]
TWELVE = (FIFTHS * 4095).round().astype(np.uint16)
SIXTEEN = (FIFTHS * 65535).round().astype(np.uint16)
SIGNED = (FIFTHS * 2000 - 1000).round().astype(np.int16)
COLOUR = np.dstack([TWELVE, TWELVE * 0, TWELVE * 0])


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def png(values, significant=None, file="a.png"):
    height, width, *colours = values.shape
    chunks = [(b"IHDR", struct.pack(">IIBBxxx", width, height, 16, 2 if colours else 0))]
    chunks += [(b"sBIT", bytes([significant]))] if significant else []
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    content = b"\x89PNG\r\n\x1a\n"
    for kind, body in [*chunks, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]:
        content += struct.pack(">I", len(body)) + kind + body
        content += struct.pack(">I", zlib.crc32(kind + body))
    Path(file).write_bytes(content)
    return file


def tiff(values, own=None, packed=False):
    """Pillow writes neither signed 16 bits nor deep colour. Each tag here is one integer."""
    height, width, *colours = values.shape
    data = zlib.compress(values.tobytes()) if packed else values.tobytes()
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if packed else 1}
    tags |= {262: 2 if colours else 1, 273: 8, 277: 3 if colours else 1, 278: height}
    tags |= {279: len(data), 339: 1 + "uif".index(values.dtype.kind), **(own or {})}
    entries = [struct.pack("<HHIi", tag, 9, 1, tags[tag]) for tag in sorted(tags)]
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    Path("a.tif").write_bytes(b"".join([header, data, bytes([len(tags), 0]), *entries, bytes(4)]))
    return "a.tif"


def dicom(values, bits=16, colours="MONOCHROME2", file="IM0001", **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.SOPInstanceUID = "1.2.3"  # an image's bytes decide its split, so none may be random
    dataset.set_pixel_data(values, colours, bits, generate_instance_uid=False)
    dataset.update(tags)
    dataset.save_as(file, enforce_file_format=True)
    return str(file)


def enhanced(values):
    group, window = pydicom.Dataset(), pydicom.Dataset()
    window.update({"WindowCenter": 0, "WindowWidth": 2000, "VOILUTFunction": "LINEAR_EXACT"})
    group.FrameVOILUTSequence = [window]
    return dicom(values, SharedFunctionalGroupsSequence=[group])


def pgm(values):
    Path("a.pgm").write_bytes(b"P5 6 1 4095\n" + values.astype(">u2").tobytes())
    return "a.pgm"


def reds(file, span="tags"):
    settings = load_settings(vision={"intensity_range": span})
    (path,) = image_files(table_of_images([file]), settings)
    return np.asarray(read_image(path))[0, :, 0].tolist()


TAGGED = {
    "16 bits that are filled": lambda: png(SIXTEEN),
    "sBIT, scaled up": lambda: png(SIXTEEN, significant=12),
    "sBIT, not scaled": lambda: png(TWELVE, significant=12),
    "maxval": lambda: pgm(TWELVE),
    "MaxSampleValue": lambda: tiff(TWELVE, {281: 4095}),
    "SMinSampleValue": lambda: tiff(SIGNED, {340: -1000, 341: 1000}),
    "WhiteIsZero": lambda: tiff(4095 - TWELVE, {281: 4095, 262: 0}),
    "bits stored": lambda: dicom(TWELVE, 12),
    "signed bits stored": lambda: dicom(TWELVE.astype(np.int16) - 2048, 12),
    "MONOCHROME1": lambda: dicom(4095 - TWELVE, 12, "MONOCHROME1"),
    "8-bit MONOCHROME1": lambda: dicom(255 - np.array([GREYS], np.uint8), 8, "MONOCHROME1"),
    "rescale and windows": lambda: dicom(
        (FIFTHS * 500 + 100).round().astype(np.uint16),
        RescaleSlope=2,
        RescaleIntercept=-1000,
        WindowCenter=[-299.5, 40],
        WindowWidth=[1001, 80],
    ),
    "enhanced": lambda: enhanced(SIGNED),
}
UNTAGGED = {
    "12 bits in 16": (lambda: png(TWELVE), "0,4095"),
    "colour PNG": (lambda: png(COLOUR), [0, 4095]),
    "colour TIFF": (lambda: tiff(COLOUR), [0, 4095]),
    "packed colour TIFF": (lambda: tiff(COLOUR, packed=True), [0, 4095]),
    "signed": (lambda: tiff(SIGNED), "-1000,1000"),
    "signed bytes": (lambda: tiff((SIGNED // 10).astype(np.int8)), "-100,100"),
    "32 bits": (lambda: tiff((FIFTHS * 4e9).astype(np.uint32)), "0,4e9"),
    "float": (lambda: tiff(FIFTHS.astype(np.float32) / 100), "0,0.01"),
    "DICOM without a window": (lambda: dicom(SIGNED), "-1000,1000"),
}


@pytest.mark.parametrize("kind", TAGGED)
def test_a_files_tags_give_its_range(kind):
    assert reds(TAGGED[kind]()) == GREYS


@pytest.mark.parametrize("kind", UNTAGGED)
def test_without_tags_the_range_must_be_set(kind):
    write, span = UNTAGGED[kind]
    with pytest.raises(InputError, match=r"values run from .* --set vision\.intensity-range"):
        reds(write())
    assert reds(write(), span) == GREYS


def test_the_setting_wins_over_tags_and_clips_but_leaves_8_bits_alone():
    assert reds(dicom(TWELVE, 12), "819,2457") == [0, 0, 128, 255, 255, 255]
    assert reds(pgm(TWELVE), "0,4095") == GREYS
    assert reds(tiff(np.array([[np.nan, np.inf, -np.inf]], np.float32)), "0,1") == [0, 255, 0]
    assert reds(tiff(np.array([GREYS], np.uint8)), "0,4095") == GREYS


@pytest.mark.parametrize("span", ["4095", "5,5", "0,inf", 4095, [1, 2, 3]])
def test_a_range_is_two_numbers(span):
    with pytest.raises(InputError, match="two numbers, the lower first"):
        load_settings(vision={"intensity_range": span})


def test_a_stack_is_named_and_skipped_but_a_preview_is_no_second_page():
    Path("scans").mkdir()
    full, other, small = (Image.new("L", (n, n), grey) for n, grey in ((8, 9), (8, 99), (2, 0)))
    full.save("scans/pages.tif", save_all=True, append_images=[other])
    full.save("scans/moving.gif", save_all=True, append_images=[other])
    dicom(np.stack([TWELVE] * 3), 12, file="scans/frames")
    full.save("scans/phone.jpg", "MPO", save_all=True, append_images=[other])
    full.save("scans/preview-last.tif", save_all=True, append_images=[small])
    small.save("scans/preview-first.tif", save_all=True, append_images=[full])
    table = read_image_folder("scans")
    expected = "frames holds 3", "moving.gif holds 2", "pages.tif holds 2"
    assert all(part in note for part, note in zip(expected, table.notes, strict=True))
    assert [reds(path) for path in table.columns["image"].cells()] == [[9] * 8] * 3


def scans(folder, write, each=8):
    """Two classes that differ only in brightness, which a stretch of each image would lose."""
    rng = np.random.default_rng(0)
    for name, level in (("dark", 60), ("light", 180)):
        Path(folder, name).mkdir(parents=True)
        for number in range(each):
            write(
                (level + rng.integers(-30, 30, (8, 8))).astype(np.uint16),
                f"{folder}/{name}/{number}",
            )
    return folder


def windowed(centre):
    tags = {"WindowCenter": centre, "WindowWidth": 4081}
    return lambda greys, file: dicom(greys * 16, 12, file=file, **tags)


@pytest.fixture
def quick(untrained):
    return {
        "learner": "visionlogic",
        "backbone": untrained("test_resnet"),
        "strategy": "ddt",
        "report": False,
        "vision": {"epochs": 0, "head_steps": 3, "max_active": 1},
    }


def test_a_run_keeps_its_range_and_sees_what_8_bits_would_show(quick, empty_cache):
    scans("flat", lambda greys, file: Image.fromarray(greys.astype(np.uint8)).save(file, "PNG"))
    scans("deep", windowed(2040.5))
    scans("later", windowed(9000))  # by its own tags, all black
    rulemeld.simulate("deep", sites=1, out="run", **quick)
    run = rulemeld.load("run")
    assert load_settings("run/settings.json").vision.intensity_range == (0, 4080)
    flat = run.predict("flat").drop(columns="image")
    assert (flat["prediction"] == ["dark"] * 8 + ["light"] * 8).mean() > 0.7
    assert run.predict("later").drop(columns="image").equals(flat)

    Path("one").mkdir()
    for name in ("flat", "later"):
        rulemeld.explain("run", f"{name}/light/0", out=f"one/{name}.png", random_boxes=1)
    assert Path("one/flat.png").read_bytes() == Path("one/later.png").read_bytes()
    with pytest.raises(InputError, match=r"range, 0 to 4080, .*a\.tif is blank"):
        run.predict(tiff(FIFTHS.astype(np.float32)))


def test_blank_images_are_named_whether_some_or_all(caplog):
    some = table_of_images([png(TWELVE), tiff(FIFTHS.astype(np.float32))])
    own_range([some], load_settings(vision={"intensity_range": "0,4095"}))
    assert "a.tif is blank. Check the unit of the 1 image(s)" in caplog.text
    outside = table_of_images([dicom(TWELVE, 12, WindowCenter=9000, WindowWidth=100)])
    with pytest.raises(InputError, match="IM0001 is blank"):
        own_range([outside], load_settings())


def test_activations_are_cached_for_each_range(untrained):
    from rulemeld.vision.features import backbone_card, image_features

    card, table = backbone_card(untrained("test_resnet")), table_of_images([png(TWELVE)])
    narrow, wide = (
        image_features(card, image_files(table, load_settings(vision={"intensity_range": span})))
        for span in ("0,4095", "0,8190")
    )
    assert not np.allclose(narrow, wide)


def test_a_run_without_a_range_reads_deep_images_as_it_did(quick):
    scans("flat", lambda greys, file: Image.fromarray(greys.astype(np.uint8)).save(file, "PNG"))
    rulemeld.simulate("flat", sites=1, out="run", **quick)
    file = tiff(np.full((8, 8), 0.7, np.float32))
    assert "vision.intensity-range" in command("predict", "run", file, code=2).err
    settings = Path("run/settings.json")
    settings.write_text(settings.read_text().replace('"intensity-range": "tags",', ""))
    assert rulemeld.load("run").predict(file)["prediction"].tolist() == ["light"]


def test_real_sites_must_agree_and_keep_their_values_to_themselves(quick):
    sites = {}
    for name, centre in (("ash", 2040.5), ("birch", 2050.5)):
        scans(f"{name}/scans", windowed(centre))
        write_policy(name)
        sites[name] = {"name": name, "data": f"{name}/scans", "folder": name}
    with pytest.raises(InputError, match="0 to 4080 at ash, but 10 to 4090 at birch"):
        learn(Link(sites), label=None, **quick)

    dicom(np.full((8, 8), 3777, np.uint16), 12, file="birch/scans/dark/odd")
    with pytest.raises(InputError, match=r"At birch: .*vision\.intensity-range") as caught:
        learn(Link(sites), label=None, **quick)
    assert not any(private in str(caught.value) for private in ("3777", "odd"))
    assert "to 3777" in Path("birch/sent.jsonl").read_text()

    quick["vision"]["intensity_range"] = "0,4095"
    record = learn(Link(sites), label=None, **quick | {"strategy": "fedavg-logic"})
    assert record.metrics.test.model_accuracy == 1
