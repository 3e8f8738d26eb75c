"""A file's pixels mean what a viewer shows, and a mask's values stay as they are stored."""

import json
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

import autoeval
from autoeval import InputError
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.decoding import open_rgb
from autoeval.io.masks.files import read_mask
from autoeval.io.masks.pairs import open_annotated
from tests.helpers import read_images
from tests.io.raw_files import pgm, png, tiff

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 256, (6, 10, 3))
GREY, MASK = COLOUR[..., 0], np.pad(RANDOM.integers(0, 3, (5, 8)), [(1, 0), (1, 1)])


def read(folder, bit_depth=None, assume=()):
    found = read_images(
        autoeval.Files(folder, assume=assume) if assume else folder,
        Preprocessing(6, 10, 3, bit_depth=bit_depth),
    )
    return np.rint(255 * found.images), {each.code: each.message for each in found.source.notices}


def deep(values, bits):
    return np.rint(values * (2**bits - 1) / 255).astype(int)


def in_rgb(values):
    return np.broadcast_to(np.atleast_3d(values), COLOUR.shape)


@pytest.mark.parametrize(
    ("name", "content", "shown"),
    [
        ("packed.tif", tiff(deep(GREY, 12), 12), GREY),
        ("largest value.tif", tiff(deep(GREY, 12), 16, largest=4095), GREY),
        ("brightest pixel.tif", tiff(deep(GREY // 2, 16), 16, largest=127 * 257), GREY // 2),
        ("colour.tif", tiff(deep(COLOUR, 12), 16, largest=4095), COLOUR),
        ("deflated colour.tif", tiff(deep(COLOUR, 10), 16, largest=1023, deflate=True), COLOUR),
        ("inverted.tif", tiff(deep(255 - GREY, 16), 16, white_is_zero=True), GREY),
        ("inverted and deflated.tif", tiff(deep(255 - GREY, 16), 16, True, deflate=True), GREY),
        ("inverted bytes.tif", tiff(255 - GREY, 8, white_is_zero=True), GREY),
        ("stated.png", png(deep(GREY, 10), 16, significant=10), GREY),
        ("stated and scaled.png", png(deep(GREY, 16), 16, significant=10), GREY),
        ("stated, scaled and dark.png", png(GREY // 16 * 256, 16, significant=12), GREY // 16),
        ("stated colour.png", png(deep(COLOUR, 10), 16, significant=10), COLOUR),
        ("full colour.png", png(deep(COLOUR, 16), 16), COLOUR),
        ("four bits.png", png(GREY // 17, 4), GREY // 17 * 17),
        ("ten bits.pgm", pgm(deep(GREY, 10), 1023), GREY),
        ("full.pgm", pgm(deep(GREY, 16), 65535), GREY),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_states_its_depth_has_its_full_range(tmp_path, name, content, shown):
    (tmp_path / name).write_bytes(content)
    images, warnings = read(tmp_path)
    assert np.array_equal(images[0], in_rgb(shown)) and not warnings


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize("values", [GREY, COLOUR], ids=["grey", "colour"])
def test_an_unstated_depth_is_asked_for(tmp_path, values, bits):
    (tmp_path / "a.png").write_bytes(png(deep(values, bits), 16))
    with pytest.raises(InputError, match=f"--bit-depth {bits}"):
        read(tmp_path)
    images, warnings = read(tmp_path, bits)
    assert np.array_equal(images[0], in_rgb(values)) and not warnings
    assert read(tmp_path, 16)[0].max() <= 2 ** (bits - 8)


def test_a_hot_pixel_does_not_hide_the_depth(tmp_path):
    values = deep(GREY, 12).repeat(10, 0).repeat(10, 1)
    values[3, 4] = 65535
    (tmp_path / "a.png").write_bytes(png(values, 16))
    with pytest.raises(InputError, match="--bit-depth 12"):
        read(tmp_path)
    assert read(tmp_path, 12)[0].mean() == pytest.approx(GREY.mean(), abs=2)


def test_one_dark_file_says_nothing_of_the_depth(tmp_path):
    (tmp_path / "dark.png").write_bytes(png(GREY, 16))
    (tmp_path / "light.png").write_bytes(png(deep(GREY, 16), 16))
    assert not read(tmp_path)[1]
    with pytest.raises(InputError, match=r"light\.png has values outside 0\.\.1023.*--bit-depth"):
        read(tmp_path, 10)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("ink", [0, 255])
def test_ink_on_nothing_is_read_on_a_ground_that_shows_it(tmp_path, ink, mode):
    Image.fromarray(np.uint8(np.dstack([np.full_like(COLOUR, ink), GREY]))).convert(mode).save(
        tmp_path / "a.png"
    )
    images, warnings = read(tmp_path)
    assert np.array_equal(images[0], in_rgb(GREY if ink else 255 - GREY)) and not warnings


@pytest.mark.parametrize("colour", [(255, 0, 0), (0, 255, 0), (0, 0, 128), (100, 100, 100)])
def test_a_coloured_shape_is_on_black_whatever_its_colour(tmp_path, colour):
    Image.fromarray(np.uint8(np.dstack([np.broadcast_to(colour, COLOUR.shape), 255 * (MASK > 0)]))).save(
        tmp_path / "a.png"
    )
    assert not read(tmp_path)[0][0, MASK == 0].any()


def test_a_palettes_transparency_counts(tmp_path):
    picture = Image.fromarray(np.uint8(MASK > 0))
    picture.putpalette([0, 0, 0, 0, 0, 0])
    picture.save(tmp_path / "a.png", transparency=0)
    assert np.array_equal(read(tmp_path)[0][0], in_rgb(255 * (MASK == 0)))


def test_a_dark_outline_that_black_would_hide_needs_a_background(tmp_path):
    Image.fromarray(np.uint8(np.dstack([255 * (MASK == 1), 255 * (MASK > 0)]))).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"a\.png is partly transparent.*--assume on-black or on-white"):
        read(tmp_path)
    assert np.array_equal(read(tmp_path, assume="on-black")[0][0], in_rgb(255 * (MASK == 1)))
    assert np.array_equal(read(tmp_path, assume="on-white")[0][0], in_rgb(255 * (MASK != 2)))


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_an_animation_is_its_first_frame_and_a_stack_is_refused(tmp_path, suffix):
    first, second = (Image.fromarray(np.uint8(each)) for each in (GREY, 255 - GREY))
    first.save(tmp_path / f"stack.{suffix}", save_all=True, append_images=[second], lossless=True)
    if suffix == "tif":
        with pytest.raises(InputError, match=r"stack\.tif has 2 pages.*--assume first-page"):
            read(tmp_path)
    images, warnings = read(tmp_path, assume=["first-page"] * (suffix == "tif"))
    assert np.array_equal(images[0], in_rgb(GREY)) and not warnings


def test_a_phones_preview_is_no_page(tmp_path):
    picture = Image.fromarray(np.uint8(COLOUR))
    picture.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[picture])
    assert not read(tmp_path)[1]


@pytest.mark.parametrize(
    ("name", "content", "values"),
    [
        ("two bits.png", png(MASK, 2), MASK),
        ("four bits.png", png(MASK, 4), MASK),
        ("stated.png", png(MASK, 16, significant=2), MASK),
        ("two.pgm", pgm(MASK, 2), MASK),
        ("many.pgm", pgm(500 * MASK, 1000), 500 * MASK),
        ("text.pgm", f"P2 10 6 2 {' '.join(map(str, MASK.ravel()))}\n".encode(), MASK),
        ("four bits.tif", tiff(MASK, 4), MASK),
        ("twelve bits.tif", tiff(MASK, 12), MASK),
        ("marked inverted.tif", tiff(MASK, 8, white_is_zero=True), MASK),
        ("marked inverted, four bits.tif", tiff(MASK, 4, white_is_zero=True), MASK),
        ("marked inverted, deep.tif", tiff(MASK, 16, white_is_zero=True), MASK),
        ("really inverted.tif", tiff(255 - MASK, 8, white_is_zero=True), MASK),
        ("really inverted greys.tif", tiff(255 - 100 * MASK, 8, white_is_zero=True), 100 * MASK),
        ("really inverted binary.tif", tiff(255 * (MASK == 0), 8, white_is_zero=True), 255 * (MASK > 0)),
        ("truth values.tif", tiff(np.minimum(MASK, 1), 1, white_is_zero=True), np.minimum(MASK, 1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_masks_values_are_never_rescaled(tmp_path, name, content, values, caplog):
    (tmp_path / name).write_bytes(content)
    assert np.array_equal(read_mask(tmp_path / name, name).values, values) and not caplog.text


def test_a_binary_mask_that_may_be_inverted_is_refused(tmp_path):
    (tmp_path / "a.tif").write_bytes(tiff(np.pad(np.ones((8, 8), int), 1), 1, white_is_zero=True))
    with pytest.raises(InputError, match="WhiteIsZero"):
        read_mask(tmp_path / "a.tif", "a.tif")


def save_turned(path, stored, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(np.uint8(stored)).save(path, exif=exif)


UPRIGHT = {5: np.transpose, 6: lambda each: np.rot90(each, -1), 8: np.rot90}


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize("drawn_upright", [False, True])
def test_a_mask_fits_its_turned_photograph(tmp_path, orientation, drawn_upright):
    save_turned(tmp_path / "images" / "a.png", 100 * MASK, orientation)
    upright = UPRIGHT[orientation](MASK)
    annotated = open_annotated(tmp_path / "images", {"a": upright if drawn_upright else MASK})
    masks_of, _ = annotated.reader(Preprocessing(10, 6, 1), 3, None, None)
    assert np.array_equal(masks_of(np.array([0]))[0], upright)
    assert np.array_equal(np.asarray(annotated.source.decode(0).picture)[..., 0], 100 * upright)


@pytest.mark.parametrize(("orientation", "drawn_upright"), [(5, 0), (6, 0), (8, 0), (6, 1), (3, 1), (3, 0)])
def test_a_coco_box_fits_the_frame_that_the_file_describes(tmp_path, orientation, drawn_upright):
    stored = np.zeros((40, 60))
    stored[4:14, 6:16] = 255
    save_turned(tmp_path / "a.png", stored, orientation)
    frame = UPRIGHT.get(orientation, np.flip)(stored) if drawn_upright else stored
    top, left = np.argwhere(frame)[0].tolist()
    photograph = {"id": 1, "file_name": "a.png", "height": frame.shape[0], "width": frame.shape[1]}
    box = {"image_id": 1, "category_id": 1, "bbox": [left, top, 10, 10]}
    content = {"images": [photograph], "annotations": [box], "categories": [{"id": 1, "name": "square"}]}
    (tmp_path / "a.json").write_text(json.dumps(content))
    if orientation == 3:
        with pytest.raises(InputError, match="--assume upright or unturned"):
            autoeval.read_coco(tmp_path / "a.json")
    given = autoeval.Files(
        tmp_path / "a.json", assume=[["unturned", "upright"][drawn_upright]] * (orientation == 3)
    )
    assert autoeval.read_coco(given, size=14).images[0, 2:12, 2:12].min() == 255


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_pillow_turns_it(tmp_path, suffix, orientation):
    save_turned(path := tmp_path / f"a.{suffix}", COLOUR, orientation)
    with Image.open(path) as opened:
        assert np.array_equal(open_rgb(path), ImageOps.exif_transpose(opened))


@pytest.mark.parametrize(("tags", "turns"), [("odd", -1), ("cut", 0)])
def test_a_sound_photograph_is_read_whatever_its_other_tags(tmp_path, tags, turns):
    entries = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0" + (b"II*\0\x08\0\0\0\x02\0" + entries + bytes(4) if tags == "odd" else b"nonsense")
    for name, extra in {"plain.jpg": {}, "tagged.jpg": {"exif": exif}}.items():
        Image.fromarray(np.uint8(COLOUR)).save(tmp_path / name, **extra)
    assert np.array_equal(
        open_rgb(tmp_path / "tagged.jpg"), np.rot90(open_rgb(tmp_path / "plain.jpg"), turns)
    )


@pytest.mark.parametrize(
    ("images", "word"),
    [
        (np.zeros((20, 6, 10, 3)), "blank"),
        (np.broadcast_to([200, 0, 0], (20, 6, 10, 3)), "blank"),
        (RANDOM.integers(0, 2, (20, 6, 10, 3)), "blank"),
        (np.full((20, 6, 10, 3), 255), "saturated"),
        (np.stack([COLOUR] * 19 + [255 - COLOUR]), "identical"),
        (RANDOM.integers(0, 256, (20, 6, 10, 3)), None),
        (RANDOM.integers(0, 256, (20, 6, 10, 3)) * (np.arange(20) % 2)[:, None, None, None], None),
        (COLOUR[None], None),
    ],
)
@pytest.mark.parametrize("as_files", [False, True])
def test_images_that_show_nothing_get_a_warning(tmp_path, images, word, as_files):
    for index, image in enumerate(images if as_files else ()):
        Image.fromarray(np.uint8(image)).save(tmp_path / f"{index}.png")
    warnings = read(tmp_path if as_files else np.uint8(images))[1]
    assert word in warnings["blank_images"] if word else not warnings
