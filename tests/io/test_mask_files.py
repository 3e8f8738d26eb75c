import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

import autoeval
from autoeval import InputError

PREDICTED, ANNOTATED = np.random.default_rng(0).integers(0, 3, (2, 2, 12, 16), np.uint8)
ANNOTATED[1][ANNOTATED[1] == 1] = 0
COLOURS = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0]], np.uint8)
NAMES = {1: "artery", 2: "vein", "#800000": "artery", (0, 128, 0): "vein"}


def with_palette(mask, colours=COLOURS):
    picture = Image.fromarray(mask)
    picture.putpalette(colours.ravel().tolist())
    return picture


def renumbered(mask, colours=COLOURS):
    """As a PNG optimiser does."""
    used, indices = np.unique(mask, return_inverse=True)
    return with_palette(indices.astype(np.uint8), colours[used])


NUMBERED = {
    "grey.png": Image.fromarray,
    "palette.png": with_palette,
    "deep.png": lambda mask: Image.fromarray(mask.astype(np.uint16)),
    "grey in rgb.bmp": lambda mask: Image.fromarray(mask).convert("RGB"),
    "wide.tif": lambda mask: Image.fromarray(mask.astype(np.int32)),
    "float.tiff": lambda mask: Image.fromarray(mask.astype(np.float32)),
    "array.npy": lambda mask: mask[None].astype(np.int64),
}
COLOURED = {
    "rgb.png": lambda mask: Image.fromarray(COLOURS[mask]),
    "transparent.png": lambda mask: Image.fromarray(
        np.dstack([COLOURS[mask] | (mask == 0)[..., None], 255 * (mask > 0)]).astype(np.uint8)
    ),
    "optimised.png": renumbered,
}
BINARY = {
    "255.png": lambda mask: Image.fromarray(255 * mask),
    "bits.png": lambda mask: Image.fromarray(mask > 0),
    "65535.png": lambda mask: Image.fromarray(65535 * mask.astype(np.uint16)),
    "white first.png": lambda mask: with_palette(1 - mask, np.array([[255] * 3, [0] * 3])),
    "red.png": COLOURED["rgb.png"],
    "black on nothing.png": lambda mask: Image.fromarray(np.dstack([0 * mask, 255 * mask])),
    "bool.npy": lambda mask: mask > 0,
}


def saved(folder, masks, form="grey.png", forms=NUMBERED | COLOURED | BINARY, name="case {}"):
    folder.mkdir(exist_ok=True)
    for index, mask in enumerate(masks):
        path, stored = folder / f"{name.format(index)}.{form.rpartition('.')[2]}", forms[form](mask)
        np.save(path, stored) if isinstance(stored, np.ndarray) else stored.save(path)
    return folder


def areas(result):
    return [
        (row.label, row.true_positive_area, row.predicted_area, row.annotated_area, row.true_negative_area)
        for row in result
    ]


def expected(**given):
    return areas(autoeval.score_masks(PREDICTED, ANNOTATED, **given))


@pytest.mark.parametrize("form", NUMBERED)
def test_numbered_masks(form, tmp_path):
    assert (
        areas(autoeval.score_masks(saved(tmp_path / "p", PREDICTED), saved(tmp_path / "a", ANNOTATED, form)))
        == expected()
    )


@pytest.mark.parametrize("form", COLOURED)
def test_coloured_masks(form, tmp_path):
    annotated, due = saved(tmp_path / "a", ANNOTATED, form), expected(labels=NAMES)
    assert areas(autoeval.score_masks(saved(tmp_path / "n", PREDICTED), annotated, labels=NAMES)) == due
    unnamed = areas(autoeval.score_masks(saved(tmp_path / "p", PREDICTED, "palette.png"), annotated))
    assert [each[1:] for each in unnamed if each[0] == "#800000"] == [
        each[1:] for each in due if each[0] == "artery"
    ]
    with pytest.raises(InputError, match="write the same labels in two ways"):
        autoeval.score_masks(tmp_path / "n", annotated)


@pytest.mark.parametrize("form", BINARY)
@pytest.mark.parametrize("labels", [None, ["vessel"]])
def test_binary_masks_against_zeros_and_ones(form, labels, tmp_path):
    predicted, annotated = (np.uint8(each == 1) for each in (PREDICTED, ANNOTATED))
    folders = saved(tmp_path / "p", predicted), saved(tmp_path / "a", annotated, form)
    (total,) = autoeval.score_masks(*folders, labels=labels).totals.values()
    assert (total.true_positive_area, total.annotated_area) == (
        (predicted & annotated).sum(),
        annotated.sum(),
    )
    assert total.label == (labels or ["foreground"])[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "background\r\nartery\r\nvein\r\n"),
        ("labels.csv", "Our classes;;\n\nID;Name;Colour\n1,0;artery;#800000\n2;vein;0, 128, 0\n"),
        ("labels.csv", "name,value,r,g,b\nartery,1E+00,128,0,0\nvein,2,0,128,0\n"),
        ("labels.json", '{"background": 0, "artery": 1, "vein": 2}'),
    ],
)
def test_files_of_names(name, text, tmp_path):
    (tmp_path / name).write_text(text, newline="")
    assert expected(labels=tmp_path / name) == expected(labels=NAMES)


def test_coco_files_with_overlapping_labels_and_an_empty_image(tmp_path):
    runs = coco.encode(np.asfortranarray(np.uint8(ANNOTATED[0] == 1)))
    content = {
        "images": [{"id": n, "file_name": f"images/case {n}.jpg", "width": 16, "height": 12} for n in (0, 1)],
        "categories": [{"id": 1, "name": "artery"}, {"id": 2, "name": "vein"}],
        "annotations": [
            {"image_id": 0, "category_id": 1, "segmentation": runs | {"counts": runs["counts"].decode()}},
            {"image_id": 0, "category_id": 2, "segmentation": [[0, 0, 8, 0, 8, 6, 0, 6]]},
        ],
    }
    (tmp_path / "a.json").write_text(json.dumps(content))
    result = autoeval.score_masks(saved(tmp_path / "p", PREDICTED), tmp_path / "a.json")
    assert areas(result)[:3] == expected(labels=NAMES)[:3]
    vein = result.totals["vein"]
    assert (vein.annotated_area, vein.true_positive_area) == (48, np.sum(PREDICTED[0, :6, :8] == 2))
    assert [
        row.dice for row in autoeval.score_masks(tmp_path / "a.json", tmp_path / "a.json").totals.values()
    ] == [1, 1]
    boxed = autoeval.score_masks(
        tmp_path / "p", saved(tmp_path / "a", ANNOTATED), regions=tmp_path / "a.json"
    )
    assert [row.predicted_area for row in boxed if row.roi == "vein 1"] == [
        np.sum(PREDICTED[0, :6, :8] == n) for n in (1, 2)
    ]


def test_names_pair_without_their_endings_and_shared_words(tmp_path):
    predicted = saved(tmp_path / "p", PREDICTED, "array.npy", name="pred_Case{}")
    assert (
        areas(autoeval.score_masks(predicted, saved(tmp_path / "a", ANNOTATED, name="case{}_mask")))
        == expected()
    )


@pytest.mark.parametrize(
    ("name", "mask", "message"),
    [
        ("case 7.png", ANNOTATED[0], "predicted masks lack a partner .*case 7.png"),
        ("case 1.png", ANNOTATED[0, :5], "sizes differ: .*case 1.png is 16 x 12, and .*case 1.png is 16 x 5"),
        ("case 1.jpg", ANNOTATED[0], "case 1.jpg is stored as JPEG, which is lossy"),
        ("case 1.webp", ANNOTATED[0], "case 1.webp is stored as WEBP, which is lossy"),
        ("case 0.bmp", ANNOTATED[0], "have one name"),
        ("case 1.png", np.arange(64, 256, dtype=np.uint8).reshape(12, 16), "case 1.png has 192 shades"),
        ("case 1.png", ANNOTATED[0] | 255 * np.eye(12, 16, dtype=np.uint8), "value 255, .* --ignore"),
        ("case 1.tif", ANNOTATED[0] / np.float32(3), "case 1.tif has fractions"),
    ],
)
def test_bad_masks_name_the_file_and_the_cause(name, mask, message, tmp_path):
    annotated = saved(tmp_path / "a", ANNOTATED[: 1 if name.startswith("case 1") else 2])
    Image.fromarray(mask).save(annotated / name)
    with pytest.raises(InputError, match=message):
        autoeval.score_masks(saved(tmp_path / "p", PREDICTED), annotated)
