import json

import numpy as np
import pytest
from PIL import Image

import autoeval
from autoeval.io.readers import open_images
from tests.helpers import open_labelled

coco = pytest.importorskip("pycocotools.mask")

HEIGHT, WIDTH = 140, 200
BOX = [40, 20, 100, 100]

# A triangle, which shows a mask that is transposed or mirrored.
ROWS, COLUMNS = np.mgrid[:HEIGHT, :WIDTH] + 0.5
TRIANGLE = (COLUMNS > 40) & (ROWS < 120) & (ROWS - 20 > COLUMNS - 40)
EDGES = np.flatnonzero(np.diff(TRIANGLE.T.ravel(), prepend=False, append=True))
OUTLINES = {
    "polygon": [[40, 20, 140, 120, 40, 120], [1, 1, 5, 5]],
    "pairs": [[[40, 20], [140, 120], [40, 120]]],
    "bare polygon": [40, 20, 140, 120, 40, 120],
    "bare pairs": [[40, 20], [140, 120], [40, 120]],
    "runs": {"size": [HEIGHT, WIDTH], "counts": np.diff(EDGES, prepend=0).tolist()},
    "text": {"size": [HEIGHT, WIDTH], "counts": coco.encode(np.asfortranarray(TRIANGLE))["counts"].decode()},
}


def written(folder, *annotations, name="instances.json", photographs="images", encoding="utf-8"):
    """Each annotation has a photograph of its own, unless it names one."""
    records = [
        {"id": n, "image_id": n, "category_id": 7, "bbox": BOX, **a} for n, a in enumerate(annotations)
    ]
    images = [
        {"id": n, "file_name": f"{n}.png", "height": HEIGHT, "width": WIDTH} for n in range(len(records))
    ]
    (folder / photographs).mkdir(parents=True, exist_ok=True)
    for each in images:
        Image.fromarray(np.uint8(255 * TRIANGLE)).save(folder / photographs / each["file_name"])
    categories = [{"id": 7, "name": "vélo"}, {"id": 3, "name": "horse"}]
    content = {"images": images, "annotations": records, "categories": categories}
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(content, ensure_ascii=False), encoding)
    return folder / name


@pytest.mark.parametrize("kind", OUTLINES)
def test_a_mask_covers_its_object(kind, tmp_path):
    objects = autoeval.read_coco(written(tmp_path, {"segmentation": OUTLINES[kind]}), size=130)
    assert objects.images.shape == (1, 130, 130, 3) and objects.labels.tolist() == ["vélo"]
    assert np.mean(objects.masks != (objects.images[..., 0] > 127)) < 0.01
    assert objects.masks.mean() == pytest.approx(0.5 / 1.3**2, abs=0.01)


def test_a_box_serves_as_a_mask_only_beside_real_ones(tmp_path):
    assert autoeval.read_coco(written(tmp_path, {"segmentation": []}, {}), size=8).masks is None
    masks = autoeval.read_coco(written(tmp_path, {}, {"segmentation": OUTLINES["runs"]}), size=130).masks
    assert masks[0].mean() == pytest.approx(1 / 1.3**2, abs=0.01)


def test_crowds_empty_boxes_and_objects_that_another_class_outweighs_are_left_out(tmp_path):
    path = written(
        tmp_path,
        {"iscrowd": 1, "segmentation": OUTLINES["runs"]},
        {"bbox": [300, 0, 100, 100]},
        {"area": 1000},
        {"image_id": 2, "category_id": 3, "area": 2000},
        {"bbox": [150, 90, 100, 100]},
    )
    objects = autoeval.read_coco(path, size=8)
    assert (objects.labels.tolist(), objects.groups.tolist()) == (["horse", "vélo"], [2, 4])


def test_large_objects_come_first_and_a_limit_follows_the_seed(tmp_path):
    small = [{"bbox": [0, 0, 10 + n, 10]} for n in range(4)]
    path = written(tmp_path, *small, *[{}] * 17, {"bbox": [0, 0, 5, 5], "large": 1})
    assert autoeval.read_coco(path, size=4).groups.tolist() == list(range(2, 22))
    settings = {"size": 4, "classes": {"vélo": "bike"}, "most": {"bike": 5}}
    first, again, other = (autoeval.read_coco(path, **settings, seed=seed) for seed in (0, 0, 1))
    assert first.labels.tolist() == ["bike"] * 5
    assert first.groups.tolist() == again.groups.tolist() != other.groups.tolist()


def test_smallest_asks_for_both_sides_as_a_share_of_the_photograph(tmp_path):
    side = max(HEIGHT, WIDTH) / 4
    square, thin = {"bbox": [0, 0, side + 1, side + 1]}, {"bbox": [0, 0, WIDTH, side], "large": 1}
    path = written(tmp_path, thin, *[square] * 21)
    assert autoeval.read_coco(path, size=4, smallest=0.25).groups.tolist() == list(range(1, 22))
    with pytest.raises(autoeval.InputError, match="share of a photograph's side"):
        autoeval.read_coco(path, smallest=120)


@pytest.mark.parametrize(
    "layout",
    [
        {"name": "annotations/instances_val2017.json", "photographs": "val2017"},
        {"name": "_annotations.coco.JSON", "photographs": "."},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
    ],
)
def test_a_file_serves_as_labelled_images(layout, tmp_path):
    source, _, labels = open_labelled(written(tmp_path, {}, {"category_id": 3}, **layout))
    assert labels.tolist() == ["vélo", "horse"] and source.decode(1).picture.size == (130, 130)


def test_a_targets_objects_do_not_depend_on_its_labels(tmp_path):
    boxes = [{"area": 1000}, {"image_id": 0, "area": 2000}, {"bbox": [0, 0, 9, 9]}]
    for categories in ([7, 7, 7], [7, 3, 3], [None] * 3):
        path = written(
            tmp_path, *(each | {"category_id": c} for each, c in zip(boxes, categories, strict=True))
        )
        assert open_images(path).names == ["0.png#0", "0.png#1"]


def test_a_labelling_tools_habits_change_nothing(tmp_path):
    path = written(tmp_path, {"segmentation": OUTLINES["text"]})
    clean, content = autoeval.read_coco(path, size=16), json.loads(path.read_bytes())
    content["images"][0] |= {"file_name": "\\data\\upload\\0.png", "width": float(WIDTH)}
    content["images"].append({"id": 1, "file_name": "unused.png", "width": None, "height": None})
    content["annotations"][0] |= {"image_id": "0", "iscrowd": None, "segmentation": [OUTLINES["text"]]}
    content["annotations"].append({"image_id": 1, "category_id": 7, "bbox": []})
    path.write_text(json.dumps(content))
    found = autoeval.read_coco(path, size=16)
    assert np.array_equal(found.images, clean.images) and np.array_equal(found.masks, clean.masks)


def test_the_engine_replaces_the_background_behind_the_real_mask(tmp_path):
    path = written(tmp_path, {"segmentation": OUTLINES["polygon"]})
    recipe, blue = (
        autoeval.Recipe("ground", [], background=autoeval.Background()),
        np.full((9, 9, 3), [0, 0, 255]),
    )
    # The grey square is in the picture but not in the mask, so a derived mask would keep it.
    picture = np.uint8(255 * TRIANGLE)
    picture[25:45, 110:130] = 200
    Image.fromarray(picture).save(tmp_path / "images" / "0.png")
    drawn = autoeval.draw_set(path, None, 0, set_size=1, recipe=recipe, backgrounds=[blue], size=32)
    mask = autoeval.read_coco(path, size=32).masks
    assert np.allclose(drawn.images[~mask], [0, 0, 1]) and drawn.images[mask].mean() > 0.9


def test_a_photograph_of_another_size_is_left_out(tmp_path, caplog):
    path = written(tmp_path, {}, {})
    Image.new("RGB", (HEIGHT, WIDTH)).save(tmp_path / "images" / "0.png")
    assert autoeval.read_coco(path, size=4).groups.tolist() == [1]
    assert "0.png is 140 x 200, but its annotations are for 200 x 140" in caplog.text


@pytest.mark.parametrize(
    ("annotation", "settings", "message"),
    [
        ({"image_id": 9}, {}, "in annotation 0 or its image: no image has the id 9"),
        ({"bbox": [1, 2]}, {}, "annotation 0.*four numbers"),
        ({"bbox": [1, 2, 90, float("nan")]}, {}, "annotation 0.*four numbers"),
        ({"category_id": 5}, {}, "no listed category: 0"),
        ({"segmentation": [[1, 1, 50, float("nan"), 50, 50]]}, {}, "a point is NaN"),
        ({"segmentation": [[1, 1, 50, 1e12, 50, 50]]}, {}, "far outside"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": "0<"}}, {}, "do not add up"),
        ({"iscrowd": 1}, {}, "no single objects"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": [5, 10**6]}}, {}, "do not add up"),
        ({"segmentation": {"size": [3, 3], "counts": "09"}}, {}, r"its size is \[3, 3\]"),
        ({}, {"classes": ["dog"]}, "no objects of dog. It has vélo"),
        ({}, {"most": {"dog": 3}}, "most must be a dict from some of vélo"),
        ({}, {"images": "nowhere"}, "are not in any of: nowhere"),
    ],
)
def test_a_faulty_file_names_the_cause(annotation, settings, message, tmp_path):
    with pytest.raises(autoeval.InputError, match=message):
        autoeval.read_coco(written(tmp_path, annotation), size=4, **settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "not in COCO's format"),
        ("{}", "'images' is missing"),
        ('{"images": [{"id": 1}, {"id": "1"}]}', "the same id"),
    ],
)
def test_other_json_is_refused(text, message, tmp_path):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(autoeval.InputError, match=message):
        autoeval.read_coco(tmp_path / "other.json")


def test_photographs_that_are_elsewhere_are_asked_for(tmp_path):
    with pytest.raises(autoeval.InputError, match=r"such as 0\.png, are not in any of"):
        autoeval.read_coco(written(tmp_path, {}, photographs="elsewhere"))


def test_a_file_of_crowds_names_them(tmp_path):
    with pytest.raises(autoeval.InputError, match="1 of its annotations are crowds"):
        autoeval.read_coco(written(tmp_path, {"iscrowd": 1}))


def with_categories(path, *categories):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"categories": categories}))
    return path


@pytest.mark.parametrize("value", [7, 255])
def test_a_parent_category_is_no_label(tmp_path, value):
    path = written(tmp_path, {"segmentation": OUTLINES["runs"]})
    with_categories(path, {"id": 0, "name": "vehicle"}, {"id": 7, "name": "bike", "supercategory": "vehicle"})
    totals = autoeval.score_masks({"0": value * TRIANGLE}, path).totals
    assert {label: row.dice for label, row in totals.items()} == {"bike": 1}


def test_an_unused_category_leaves_masks_binary(tmp_path):
    path = written(tmp_path, {"segmentation": OUTLINES["runs"]})
    assert autoeval.score_masks({"0": 255 * TRIANGLE}, path).totals["vélo"].dice == 1


def test_objects_with_the_id_0_are_named(tmp_path, caplog):
    path = written(tmp_path, *({"segmentation": OUTLINES["runs"], "category_id": n} for n in (0, 1)))
    with_categories(path, {"id": 0, "name": "cat"}, {"id": 1, "name": "dog"})
    predicted = {"0": TRIANGLE, "1": 2 * TRIANGLE}
    totals = autoeval.score_masks(predicted, path, labels=["cat", "dog"]).totals
    assert [row.dice for row in totals.values()] == [1, 1] and not caplog.text
    with pytest.raises(autoeval.InputError, match=r"The category cat has the id 0.*--labels"):
        autoeval.score_masks({"0": TRIANGLE, "1": TRIANGLE}, path)


def test_a_list_of_results_is_scored_against_the_annotations_ids(tmp_path, caplog):
    path = written(tmp_path, *[{"segmentation": OUTLINES["runs"]}] * 2)
    everything = [[0, 0, WIDTH, 0, WIDTH, HEIGHT, 0, HEIGHT]]
    results = [
        {"image_id": 1, "category_id": 7, "segmentation": outline, "score": score}
        for outline, score in [(OUTLINES["text"], 0.9), (everything, 0.05), ([], 0.7)]
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))
    total = autoeval.score_masks(tmp_path / "results.json", path, min_score=0.5).totals["vélo"]
    assert (total.precision, total.recall, caplog.text) == (1, 0.5, "")
    total = autoeval.score_masks(tmp_path / "results.json", path, min_score=0).totals["vélo"]
    assert total.predicted_area == HEIGHT * WIDTH
    with pytest.raises(autoeval.InputError, match="--min-score"):
        autoeval.score_masks(tmp_path / "results.json", path)
    with pytest.raises(autoeval.InputError, match="against the annotation file whose ids it uses"):
        autoeval.score_masks(tmp_path / "results.json", tmp_path / "images")
