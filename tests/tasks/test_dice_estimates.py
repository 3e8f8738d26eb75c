import json
import shlex
import sys

import jax
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from pypdf import PdfReader
from scipy.special import expit, logit, softmax
from sklearn.metrics import f1_score

import autoeval
from autoeval import InputError, Recipe, Step
from autoeval.cli import main
from autoeval.io.dataset import Dataset
from autoeval.io.readers import open_images
from autoeval.metrics.metric import measure
from autoeval.models.inspection import GivenModel
from autoeval.models.outputs import ClassMaps
from autoeval.tasks.segmentation import SEGMENTATION
from autoeval.tasks.task import GivenData
from tests.helpers import DIMMING, checked_model, outputs_on

NAMES = ["disc", "box"]
WEIGHTS = np.array([[0, 16, -8], [0, -8, 16], [0, -8, -8]], np.float32)
BIAS = np.array([0, -2.5, -2.5], np.float32)

STEPS = [("noise", 0.02, 0.5), ("fade", 0.1, 0.8), ("tilt", -30, 30)] * 4
RECIPE = Recipe(
    "light",
    [Step(*each, probability=0.12, spread=0.3, family=str(n)) for n, each in enumerate(STEPS)],
    choose=2,
    validation_images=0.25,
)


def model(images):
    """Red is a disc, and green a box."""
    return images @ WEIGHTS + BIAS


def shapes(count, seed, noise=0.05):
    rng, (y, x) = np.random.default_rng(seed), np.indices((20, 24))
    centres = rng.uniform([5, 5, 5, 16], [15, 8, 15, 19], (count, 4)).T[..., None, None]
    masks = (np.hypot(y - centres[0], x - centres[1]) < 4.5).astype(np.uint8)
    masks[np.maximum(abs(y - centres[2]), abs(x - centres[3])) < 3] = 2
    images = 0.4 + 0.3 * np.eye(4)[masks][..., 1:] + noise * rng.normal(size=(*masks.shape, 3))
    return np.rint(255 * images.clip(0, 1)).astype(np.uint8), masks


def true_dice(images, masks):
    predicted = model(images / 255 if images.dtype == np.uint8 else images).argmax(axis=3)
    return f1_score(masks.ravel(), predicted.ravel(), labels=[1, 2], average=None)


def read_seed(model, images, labels=None, size=None, **data):
    return SEGMENTATION.read_seed_set(GivenModel(model, size=size), GivenData(images, labels, **data))


def save_folder(folder, images, masks):
    for kind, arrays in {"images": images, "masks": masks}.items():
        (folder / kind).mkdir(parents=True)
        for number, array in enumerate(arrays):
            Image.fromarray(array).save(folder / kind / f"{number:02}{'_mask' * (kind == 'masks')}.png")
    return folder


@pytest.fixture(scope="module")
def annotated():
    return shapes(16, 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dice")


@pytest.fixture(scope="module")
def fitted(annotated, folder):
    return autoeval.fit(
        model, *annotated, classes=NAMES, recipe=RECIPE, sets=120, set_size=4, metaset=folder / "sets"
    )


@pytest.fixture(scope="module")
def target():
    return shapes(16, 1, noise=0.12)


@pytest.fixture(scope="module")
def result(fitted, target):
    return fitted.estimate(target[0])


def test_a_segmenters_slices_are_named_but_not_found(fitted, annotated):
    clean, noisy = shapes(8, 1)[0], shapes(8, 2, noise=0.25)[0]
    slices = fitted.estimate([*clean, *noisy], by=["clean"] * 8 + ["noisy"] * 8).slices
    assert list(slices) == ["noisy", "clean"] and slices["noisy"].has_dropped
    assert slices["noisy"].by_label == pytest.approx(fitted.estimate(noisy).by_label, abs=1e-3)
    with pytest.raises(InputError, match="needs a classifier"):
        fitted.estimate(clean, by="auto")


def test_a_sets_dice_is_scikit_learns_on_its_pixels(fitted, annotated):
    for number in (0, 3, 17):
        drawn = autoeval.draw_set(*annotated, number, **fitted.settings)
        assert fitted.metaset.accuracy[number] == pytest.approx(
            true_dice(drawn.images, drawn.labels), abs=0.005
        )
    assert fitted.seed_accuracy == pytest.approx(true_dice(*annotated).mean(), abs=0.002)


def test_each_labels_dice_is_estimated_under_a_shift(fitted, result, target):
    truth = true_dice(*target)
    drop, errors = fitted.seed_accuracy - truth, np.abs(list(result.by_label.values()) - truth)
    assert list(result.by_label) == NAMES and drop.min() > 0.3 and np.all(errors < drop / 3)
    assert result.value == pytest.approx(np.mean(list(result.by_label.values())))
    assert (result.metric, fitted.metric, result.warnings) == ("dice", "dice", []) and np.isnan(
        result.accuracy
    )
    assert str(result).startswith(f"Estimated Dice {result.value:.3f}") and "box: " in result._repr_html_()
    assert autoeval.compare(fitted, {"noisy": target}).truth == {
        "noisy": pytest.approx(truth.mean(), abs=0.002)
    }


def test_the_intervals_cover_sets_of_other_images(fitted):
    others, covered = shapes(16, 2), []
    for number in range(200, 230):
        drawn = autoeval.draw_set(*others, number, **fitted.settings)
        intervals = fitted.estimate(drawn.images).interval_by_label.values()
        for (low, high), dice in zip(intervals, true_dice(drawn.images, drawn.labels), strict=True):
            covered.append(low <= dice <= high < low + 0.3)
    assert np.mean(covered) > 0.7


def test_soft_dice_follows_its_formula_and_calibration_meets_the_seed_sets_dice(
    fitted, annotated, result, target
):
    chances = softmax(model(target[0] / 255), axis=3)
    claimed = chances.argmax(axis=3)[..., None] == np.arange(3)

    def soft_dice(p):
        return (2 * (p * claimed).sum(axis=(0, 1, 2)) / (p + claimed).sum(axis=(0, 1, 2)))[1:].mean()

    temperatures = [1, *fitted._state.representation_states["calibrated_soft_dice"]["temperatures"]]
    assert result.by_method["soft_dice"] == pytest.approx(soft_dice(chances), abs=1e-3)
    calibrated = soft_dice(expit(logit(chances) / temperatures))
    assert result.by_method["calibrated_soft_dice"] == pytest.approx(calibrated, abs=1e-3)
    clean = fitted.estimate(annotated[0]).by_method
    assert clean["calibrated_soft_dice"] == pytest.approx(fitted.seed_accuracy, abs=1e-3)
    assert abs(clean["soft_dice"] - fitted.seed_accuracy) > 0.05


def test_the_ranking_starts_with_the_spoilt_images(fitted):
    images = shapes(16, 2)[0]
    images[[3, 11]] = shapes(2, 3, noise=0.2)[0]
    images[7] = 100 + (images[7].astype(int) - 100) // 3
    ranking = fitted.estimate(images).ranking
    assert {each.number for each in ranking[:3]} == {3, 7, 11} and ranking[
        0
    ].image == f"image {ranking[0].number}"
    assert [each.dice for each in ranking] == sorted(each.dice for each in ranking) and len(ranking) == 16


def test_subjects_widen_the_interval_and_odd_targets_get_warnings(fitted, result, target):
    assert np.ptp(fitted.estimate(target[0], groups=[0] * 16).interval) > np.ptp(result.interval)
    assert "small_target" in [each.code for each in fitted.estimate(target[0][:1]).warnings]
    blank = fitted.estimate(np.zeros_like(target[0]))
    assert "class_mix" in [each.code for each in blank.warnings] and blank.by_method["soft_dice"] == 0
    with pytest.raises(InputError, match="masks lack box"):
        autoeval.compare(fitted, {"discs": (target[0], target[1] % 2)})
    with pytest.raises(InputError, match="for classifiers"):
        fitted.estimate(target[0], labels={0: "disc"})


def test_a_stored_evaluator_and_metaset_open_again(fitted, result, target, folder):
    fitted.save(folder / "evaluator")
    assert autoeval.load(folder / "evaluator", model=model).estimate(target[0]) == result
    with pytest.raises(InputError, match="another model"):
        autoeval.load(folder / "evaluator", model=lambda images: model(images[:, ::-1]))
    own = autoeval.Estimator("own", lambda columns, state: columns["soft_dice"][:, 0])
    errors = autoeval.load_metaset(folder / "sets").validation_rmse([own])
    assert errors["own"] == pytest.approx(fitted.validation_rmse["soft_dice"])


def test_the_report_speaks_of_dice(fitted, result, tmp_path):
    autoeval.write_report(tmp_path / "r.pdf", fitted, {"noisy": result})
    text = " ".join(page.extract_text() for page in PdfReader(tmp_path / "r.pdf").pages)
    assert f"{result.by_label['box']:.3f}" in text and result.ranking[0].image in text
    assert "Estimated Dice" in text and "accuracy" not in text.lower()


@pytest.mark.parametrize(
    "form",
    [
        lambda logits: logits.transpose(0, 3, 1, 2),
        lambda logits: jax.nn.softmax(logits),
        lambda logits: (logits, logits[:, ::4, ::4]),
        lambda logits: softmax(np.asarray(logits), axis=3).transpose(0, 3, 1, 2),
    ],
    ids=["channels first", "probabilities", "with features", "NumPy"],
)
def test_every_form_of_output_gives_the_same_probabilities(annotated, form):
    images = annotated[0][:4]
    found = outputs_on(checked_model(lambda x: form(model(x)), images, ClassMaps()), images).pixels
    assert np.exp(found) == pytest.approx(softmax(model(images / 255), axis=3), abs=5e-3)


@pytest.mark.parametrize("form", [lambda z: z, jax.nn.sigmoid, lambda z: z[:, None], lambda z: z[..., None]])
def test_one_map_is_one_label(annotated, form):
    images = annotated[0][:4]
    found = outputs_on(checked_model(lambda x: form(model(x)[..., 1]), images, ClassMaps()), images).pixels
    assert np.exp(found[..., 1]) == pytest.approx(expit(model(images / 255)[..., 1]), abs=5e-3)


def test_masks_are_read_as_users_keep_them(annotated, tmp_path):
    images, masks = annotated
    colours = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255]], np.uint8)
    plain, coloured = (
        save_folder(tmp_path / "a", images, masks),
        save_folder(tmp_path / "b", images, colours[masks]),
    )
    np.savez(tmp_path / "both.npz", images=images, masks=masks)
    seed_sets = [
        read_seed(model, plain),
        read_seed(model, plain / "images", plain / "masks"),
        read_seed(model, coloured, classes={"#ff0000": "disc", "#0000ff": "box"}),
        read_seed(model, tmp_path / "both.npz"),
        read_seed(model, images, masks=masks[..., None]),
        read_seed(model, images, list(masks * 100), classes={100: "disc", 200: "box"}),
        read_seed(model, *(each.repeat(2, 1).repeat(2, 2) for each in annotated), size=(20, 24)),
    ]
    for seed_set in seed_sets:
        assert np.array_equal(seed_set.images.labels, masks)
    binary = read_seed(lambda x: model(x)[..., 1], images, np.uint8(255) * (masks == 1))
    assert np.array_equal(binary.images.labels, masks == 1)


def test_outputs_without_a_background_need_masks_without_one(annotated):
    images, masks = annotated
    with pytest.raises(InputError, match="map of zeros in front"):
        (read_seed(lambda x: model(x)[..., 1:], images, masks, classes={1: "disc", 2: "box"}))
    found = read_seed(lambda x: model(x)[..., 1:], images, masks, classes={1: "disc", 2: "box"}, ignore=0)
    assert np.array_equal(found.images.labels, np.array([2, 0, 1])[masks])


@pytest.mark.parametrize(
    ("settings", "names", "places"),
    [
        ({"classes": {2: "box", 1: "disc"}}, "background box disc", [0, 2, 1]),
        ({"classes": {1: "disc", 2: "box", 0: "background"}}, "disc box background", [2, 0, 1]),
        ({"classes": ["disc", "box", "background"]}, "disc box background", [0, 1, 2]),
        ({"classes": {1: "disc", 2: "background", 3: "star"}}, "background disc star", [0, 1, 0]),
        ({"classes": {1: "disc", 2: "box", 255: "void"}, "ignore": 255}, "background disc box", [0, 1, 2]),
        ({"ignore": 2}, "background 1 2", [0, 1, 3]),
    ],
)
def test_classes_give_the_outputs_order_and_the_masks_values(annotated, settings, names, places):
    found = read_seed(model, *annotated, **settings)
    assert found.model.class_names == tuple(names.split())
    assert np.array_equal(found.images.labels, np.array(places)[annotated[1]])


@pytest.mark.parametrize(
    ("outputs", "settings", "names", "places"),
    [
        (3, {}, "background disc box", [1, 2]),
        (3, {"classes": ["box", "disc"]}, "background box disc", [2, 1]),
        (3, {"classes": {4: "round", 7: "square"}}, "background round square", [1, 2]),
        (2, {"classes": ["box"]}, "background box", [0, 1]),
        (2, {"ignore": 4}, "background box", [2, 1]),
    ],
)
def test_coco_categories_become_classes(annotated, tmp_path, outputs, settings, names, places):
    folder = save_folder(tmp_path, annotated[0][:2], annotated[1][:2]) / "images"
    polygons = {4: [0, 0, 8, 0, 8, 8, 0, 8], 7: [12, 12, 20, 12, 20, 20, 12, 20]}
    content = {
        "images": [{"id": n, "file_name": f"0{n}.png", "height": 20, "width": 24} for n in range(2)],
        "categories": [{"id": 7, "name": "box"}, {"id": 0, "name": "shapes"}, {"id": 4, "name": "disc"}],
        "annotations": [
            {"id": n, "image_id": 0, "category_id": n, "segmentation": [p]} for n, p in polygons.items()
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(content))
    found = read_seed(lambda x: model(x)[..., :outputs], folder, tmp_path / "coco.json", **settings)
    assert found.model.class_names == tuple(names.split())
    assert (
        found.images.labels[0, [4, 16, 4], [4, 16, 16]].tolist() == [*places, 0]
        and not found.images.labels[1].any()
    )


def test_a_split_of_images_and_masks_is_a_seed_set(annotated, tmp_path):
    split = autoeval.split(save_folder(tmp_path, *annotated), shares=(1, 1, 0), duplicates=False)
    found = read_seed(model, split.save(tmp_path / "parts")[1], masks=tmp_path / "masks")
    assert (
        np.array_equal(found.images.labels, annotated[1][split.validation]) and len(found.images.labels) == 8
    )


def test_images_with_nothing_to_find_are_not_ranked_as_wrong():
    def half_empty(seed):
        images, masks = shapes(16, seed)
        images[::2], masks[::2] = images[::2].clip(90, 114), 0
        return images, masks == 1

    recipe = Recipe(
        "light",
        [Step("brightness", 0.3, 1, probability=0.1, family=str(n)) for n in range(12)],
        choose=1,
        validation_images=0.25,
    )
    evaluator = autoeval.fit(lambda x: model(x)[..., 1], *half_empty(0), recipe=recipe, sets=80, set_size=4)
    images = half_empty(1)[0]
    images[[3, 5]] = 0.55 * images[[3, 5]]
    assert {each.number for each in evaluator.estimate(images).ranking[:2]} == {3, 5}


def test_ignored_pixels_count_for_nothing(annotated):
    images, masks = shapes(4, 0, noise=0.15)
    seed_set = read_seed(model, images, np.where(np.arange(24) < 6, 255, masks), ignore=255)
    labelled = Dataset.of(open_images(images), seed_set.images.labels)
    assert measure(seed_set.model, SEGMENTATION.scorer(seed_set.model), labelled) == pytest.approx(
        true_dice(images[:, :, 6:], masks[:, :, 6:]), abs=0.005
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (model, x, y[:-1]), "16 images but 15 masks"),
        (lambda x, y: (model, x, y[:, 1:]), "sizes differ: image 0 is 24 x 20"),
        (lambda x, y: (model, x, y * 0), "masks are empty"),
        (lambda x, y: (model, x, y * 3), "--classes"),
        (lambda x, y: (model, x[:1], y[:1]), "at least 2"),
        (lambda x, y: (model, x, np.zeros(16, int)), "segmenter needs masks"),
        (lambda x, y: (lambda z: model(z).argmax(axis=3), x, y), "predicted classes"),
        (lambda x, y: (lambda z: jax.nn.sigmoid(model(z)), x, y), "do not add up to 1"),
        (lambda x, y: (lambda z: model(z)[:, 2:-2, 2:-2], x, y), "maps of 16 x 20"),
        (lambda x, y: (lambda z: model(z)[:, :, 2:-2], x, y), "maps of 20 x 20"),
        (lambda x, y: (lambda z: model(z)[..., np.array([0, 2, 1])], x, y), "stand for background, 2, 1"),
        (lambda x, y: (lambda z: -model(z)[..., 1], x, y == 1), "stand for foreground, background"),
        (lambda x, y: (model, x, "no such folder"), "no file or folder"),
    ],
)
def test_bad_input_names_its_cause(annotated, change, message):
    with pytest.raises(InputError, match=message):
        autoeval.fit(*change(*annotated))


@pytest.mark.slow
def test_the_commands_with_an_onnx_file_and_a_label_that_is_never_annotated(
    annotated, target, few_ops, tmp_path, monkeypatch, capsys
):
    def command(line):
        monkeypatch.setattr(sys, "argv", ["autoeval", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().out

    weights = {
        "w": np.pad(WEIGHTS.T, [(0, 1), (0, 0)])[..., None, None],
        "b": np.append(BIAS, np.float32(-9)),
    }
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w", "b"], ["logits"])],
        "segmenter",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, 20, 24])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["n", 4, 20, 24])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9),
        tmp_path / "m.onnx",
    )
    monkeypatch.chdir(tmp_path)
    save_folder(tmp_path / "seed", *annotated)
    save_folder(tmp_path / "new", *shapes(16, 5))
    (tmp_path / "narrow.json").write_text(
        json.dumps(Recipe("narrow", [Step("brightness", 0.3, 1)]).to_dict())
    )

    status, printed = command(
        "fit --model m.onnx --labelled seed/images --masks seed/masks --classes 1=disc,2=box,3=star "
        "--recipe narrow.json --sets 24 --set-size 2 --out e"
    )
    assert not status and f"{true_dice(*annotated)[0]:.3f}" in printed
    status, printed = command("estimate e new --model m.onnx --json --fail-under 1")
    (found,) = json.loads(printed)
    assert status == 3 and (found["metric"], found["accuracy"], found["images"]) == ("dice", None, 16)
    assert found["by_label"]["star"] is None is found["interval_by_label"]["star"]
    assert found["value"] == pytest.approx(true_dice(*shapes(16, 5)).mean(), abs=0.05)
    assert found["warnings"][0]["code"] == "missing_classes" and found["ranking"][0]["image"].endswith(".png")
    assert found["ranking"][0]["image"] in command("estimate e new --model m.onnx")[1]


def test_pairs_of_images_and_masks_are_read_once(tmp_path):
    (images, masks), target = shapes(24, 0), shapes(12, 1, noise=0.1)
    small = {"classes": NAMES, "recipe": DIMMING, "sets": 40, "set_size": 8, "intervals": False}
    pairs = zip(map(Image.fromarray, images), map(Image.fromarray, masks), strict=True)
    fitted = autoeval.fit(model, pairs, **small)
    assert fitted.seed_accuracy == pytest.approx(true_dice(images, masks).mean(), abs=1e-4)
    result, expected = fitted.estimate(zip(*target, strict=True)), fitted.estimate(target[0])
    assert result.by_label == pytest.approx(expected.by_label, abs=1e-5)
    assert [one.image for one in result.ranking] == [one.image for one in expected.ranking]
    records = [{"image": image.transpose(2, 0, 1), "mask": mask} for image, mask in zip(*target, strict=True)]
    assert autoeval.compare(fitted, {"t": iter(records)}).truth["t"] == pytest.approx(
        true_dice(*target).mean(), abs=1e-4
    )
    pytest.importorskip("webdataset")
    parts = autoeval.split(records, duplicates=False)
    truth = autoeval.compare(fitted, {"t": parts.save(tmp_path)[0]}).truth["t"]
    assert truth == pytest.approx(true_dice(*(array[parts.training] for array in target)).mean(), abs=1e-4)
