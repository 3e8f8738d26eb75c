"""What a model says about itself is read and believed: timm, Transformers, ONNX and DINOv2."""

import hashlib
import inspect
import json
import shutil
from dataclasses import asdict, fields
from functools import partial

import numpy as np
import onnx
import pytest

import autoeval
from autoeval import InputError
from autoeval.cli.models import open_together
from autoeval.cli.options import ModelFlags
from autoeval.core.options import ModelOptions
from autoeval.data.labels import checked_names, class_indices
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.readers import open_images
from autoeval.models.inspection import GivenModel
from autoeval.models.onnx import lacks_normalisation
from autoeval.opinions.encoder import EncoderWeights, encoder_model, stored_encoder
from autoeval.tasks.class_checks import check_predictions
from tests.evaluator.test_encoder import save_small_dinov2
from tests.fixtures import cases
from tests.fixtures.interface import public_interface
from tests.models.test_own_models import save_onnx
from tests.models.test_pytorch_modules import (
    NAMES,
    our_outputs,
    pictures_in,
    pipeline_logits,
    saved_transformer,
)

torch = pytest.importorskip("torch")


@pytest.fixture
def timm():
    return pytest.importorskip("timm")


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a folder's files in Hugging Face's cache, as a repository's newest commit, and goes offline."""
    pytest.importorskip("transformers")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    # Before version 5, Transformers has its own copy of that setting.
    monkeypatch.setattr("transformers.utils.hub.TRANSFORMERS_CACHE", str(tmp_path / "hub"), raising=False)

    def put(name, folder, commit):
        root = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        for each in ("blobs", "refs", f"snapshots/{commit * 40}"):
            (root / each).mkdir(parents=True, exist_ok=True)
        for path in folder.iterdir():
            blob = shutil.copy(path, root / "blobs" / hashlib.sha256(path.read_bytes()).hexdigest())
            (root / "snapshots" / (commit * 40) / path.name).symlink_to(blob)
        (root / "refs" / "main").write_text(commit * 40)
        return root / "snapshots" / (commit * 40) / "model.safetensors"

    return put


def zero_second_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def loaded_transformer(folder):
    return saved_transformer("vit", folder).AutoModelForImageClassification.from_pretrained(folder)


@pytest.mark.parametrize("recorded_in", ["id2label", "label2id"])
def test_class_names_go_by_their_numbers_even_if_those_are_text(tmp_path, recorded_in):
    net, names = loaded_transformer(tmp_path), [f"dish {letter}" for letter in "abcdefghijkl"]
    net.classifier, net.config.num_labels = torch.nn.Linear(16, 12), 12
    by_text = sorted((str(index), name) for index, name in enumerate(names))
    vars(net.config)[recorded_in] = dict(
        by_text if recorded_in == "id2label" else (each[::-1] for each in by_text)
    )
    images = np.random.default_rng(0).random((24, 32, 32, 3), np.float32)
    with torch.no_grad():
        predicted = net(torch.tensor(2 * images - 1).permute(0, 3, 1, 2)).logits.argmax(1)
    result = autoeval.score(images, np.array(names)[predicted], model=net)
    assert result.accuracy == 1 and len(result.classes) > 2


def test_classes_may_be_numbered_from_one(tmp_path):
    (net := loaded_transformer(tmp_path)).config.id2label = {index: f"LABEL_{index}" for index in range(5)}
    net.config.label2id = {"a": 5, "b": 4, "c": 3, "d": 2, "e": 1}
    assert GivenModel(net).known_classes(None) == tuple("edcba")


def test_one_label_is_regression_unless_it_is_declared_or_a_segmenters(tmp_path):
    net, images = loaded_transformer(tmp_path), np.random.default_rng(0).random((24, 32, 32, 3), np.float32)
    net.classifier, net.config.num_labels = torch.nn.Linear(16, 1), 1
    with pytest.raises(InputError, match=r"regression.*multi_label_classification"):
        GivenModel(net)
    GivenModel(type("OwnForSemanticSegmentation", (type(net),), {})(net.config))
    net.config.problem_type = "multi_label_classification"
    with torch.no_grad():
        positive = net(torch.tensor(2 * images - 1).permute(0, 3, 1, 2)).logits[:, 0] > 0
    assert autoeval.score(images, positive.long().numpy(), model=net).accuracy == 1


def test_regression_is_refused_by_name(tmp_path):
    (net := loaded_transformer(tmp_path)).config.problem_type = "regression"
    net.save_pretrained(tmp_path)
    for given in (net, f"hf:{tmp_path}"):
        with pytest.raises(InputError, match="its problem is regression"):
            GivenModel(given)


def test_a_multilabel_configuration_decides_the_task(tmp_path, quick_fit):
    (net := loaded_transformer(tmp_path)).config.problem_type = "multi_label_classification"
    net.save_pretrained(tmp_path)
    images = np.random.default_rng(0).random((24, 32, 32, 3), np.float32)
    with torch.no_grad():
        marks = (net(torch.tensor(2 * images - 1).permute(0, 3, 1, 2)).logits > 0).numpy()
    lists = [np.flatnonzero(row).tolist() for row in marks]  # Not multi-hot, so they show no task.
    assert autoeval.score(images, lists, model=f"hf:{tmp_path}").macro_f1 == 1
    assert quick_fit(net, images, lists, sets=8, set_size=8).metric == "macro_f1"
    with pytest.raises(InputError, match="multi_label_classification"):
        autoeval.score(images, marks.argmax(axis=1), model=net, task="classification")


@pytest.mark.parametrize("settings", [{"num_classes": 0}, {"features_only": True}])
def test_a_timm_model_without_a_head_is_refused(timm, settings):
    with pytest.raises(InputError, match="num_classes=0"):
        GivenModel(timm.create_model("test_resnet", **settings))


def test_a_head_without_weights_is_no_head(timm, tmp_path):
    distilled = timm.create_model("deit_tiny_distilled_patch16_224", num_classes=0, depth=1)
    resnet, convnext = timm.create_model("test_resnet"), timm.create_model("test_convnext")
    vit = loaded_transformer(tmp_path)
    resnet.fc = convnext.head = vit.classifier = torch.nn.Sequential()
    for net in (distilled, resnet, convnext, vit):
        with pytest.raises(InputError, match="no classification head"):
            GivenModel(net)


def test_a_timm_model_gets_the_input_that_it_was_built_for(timm, photos):
    def shape_for(net, **settings):
        assert our_outputs(net, photos, **settings).logits.shape == (24, 3)
        return GivenModel(net, **settings).preprocessing_for(open_images(photos)).input_shape

    vit = timm.create_model("vit_tiny_patch16_224", num_classes=3, depth=1, img_size=(32, 48), in_chans=1)
    assert shape_for(vit) == (32, 48, 1)
    grey = timm.create_model("test_resnet", num_classes=3, in_chans=1)
    grey.pretrained_cfg["mean"] = (0.485, 0.456, 0.406)
    with pytest.raises(InputError, match="Give the `mean` and `std`"):
        GivenModel(grey)
    assert shape_for(grey, mean=0.4, std=0.2) == (160, 160, 1)


@pytest.mark.parametrize("architecture", ["test_resnet", "dla46_c"])
def test_timm_never_leaves_a_head_random(timm, tmp_path, architecture):
    from safetensors.torch import save_file

    net = timm.create_model(architecture, num_classes=5)
    settings = {"model_args": {"num_classes": 5}, "pretrained_cfg": net.pretrained_cfg}
    (tmp_path / "config.json").write_text(json.dumps({"architecture": architecture} | settings))
    save_file(weights := net.state_dict(), tmp_path / "model.safetensors")
    assert has_weights_of(f"timm:{tmp_path}", net)
    del weights["fc.weight"]
    save_file(weights, tmp_path / "headless.safetensors")
    with pytest.raises(InputError, match=r"fc\.weight"):
        GivenModel(f"timm:{tmp_path}/headless.safetensors")


def save_timm(timm, folder, seed=0, name="model.safetensors"):
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    net, _ = timm.create_model("test_resnet.r160_in1k"), folder.mkdir(exist_ok=True)
    save_file(net.state_dict(), folder / name)
    (folder / "config.json").write_text(
        json.dumps({"architecture": "test_resnet", "pretrained_cfg": net.pretrained_cfg})
    )
    return net


def has_weights_of(name, net):
    return torch.equal(GivenModel(name).model.module.fc.weight, net.fc.weight)


@pytest.mark.parametrize("name", ["net", "C:\\models\\net", "run@2#1"])
def test_timm_loads_the_file_that_is_named_and_never_a_pickle(timm, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    last, best = save_timm(timm, tmp_path / name), save_timm(timm, tmp_path / name, 1, "best.safetensors")
    for pickle in ("epoch1.pth", "pytorch_model.bin"):
        torch.save(best.state_dict(), tmp_path / name / pickle)
    monkeypatch.delattr(torch, "load")
    assert has_weights_of(f"timm:{name}", last) and has_weights_of(f"timm:{name}/best.safetensors", best)
    assert (
        GivenModel(f"timm:{name}/best.safetensors").model.name == f"timm:{tmp_path / name}/best.safetensors"
    )
    (tmp_path / name / "model.safetensors").unlink()
    with pytest.raises(InputError, match="no weights at"):
        GivenModel(f"timm:{name}")


def test_transformers_does_not_load_another_file_than_the_one_that_is_named(tmp_path):
    saved_transformer("vit", tmp_path)
    shutil.copy(tmp_path / "model.safetensors", tmp_path / "best.safetensors")
    assert GivenModel(f"hf:{tmp_path}/model.safetensors").known_classes(None)[0] == NAMES[0]
    with pytest.raises(InputError, match="a folder of its own"):
        GivenModel(f"hf:{tmp_path}/best.safetensors")
    settings = json.loads((path := tmp_path / "config.json").read_text())
    path.write_text(json.dumps(settings | {"transformers_weights": "best.safetensors"}))
    assert GivenModel(f"hf:{tmp_path}/best.safetensors").known_classes(None)[0] == NAMES[0]
    with pytest.raises(InputError, match=r"reads this folder's best\.safetensors"):
        GivenModel(f"hf:{tmp_path}/model.safetensors")
    path.write_text(json.dumps(settings | {"transformers_weights": "adapter_model.bin"}))
    with pytest.raises(InputError, match="no safetensors file"):
        GivenModel(f"hf:{tmp_path}")


def test_a_timm_name_opens_offline_from_timms_own_cache(timm, tmp_path, publish):
    net = save_timm(timm, tmp_path / "net")
    (tmp_path / "net" / "config.json").unlink()
    publish("timm/test_resnet.r160_in1k", tmp_path / "net", "a")
    pinned = GivenModel("timm:test_resnet.r160_in1k").model.name
    newer = save_timm(timm, tmp_path / "net", 1)
    publish("timm/test_resnet.r160_in1k", tmp_path / "net", "b")
    assert has_weights_of(pinned, net) and has_weights_of("timm:timm/test_resnet.r160_in1k", newer)


def test_an_evaluator_keeps_its_models_revision(photos, tmp_path, publish, quick_fit):
    saved_transformer("resnet", tmp_path / "net")
    weights = publish("lab/net", tmp_path / "net", "a")
    evaluator = quick_fit("hf:lab/net", photos, sets=8, set_size=16, encoder=None)
    evaluator.save(tmp_path / "e")
    saved_transformer("vit", tmp_path / "net")
    publish("lab/net", tmp_path / "net", "b")
    for model in (None, "hf:lab/net"):
        assert (
            autoeval.load(tmp_path / "e", model=model).estimate(photos).value
            == evaluator.estimate(photos).value
        )
    zero_second_half(weights)
    with pytest.raises(InputError, match=r"download .* is damaged"):
        autoeval.load(tmp_path / "e")


def test_the_encoder_keeps_its_revision_and_a_damaged_one_is_named(tmp_path, publish):
    convert = Preprocessing(48, 48, 3)
    save_small_dinov2(tmp_path / "old", 0), save_small_dinov2(tmp_path / "new", 1)
    weights = publish("lab/dino", tmp_path / "old", "a")
    record = EncoderWeights(**json.loads(json.dumps(asdict(encoder_model("lab/dino", convert).original))))
    publish("lab/dino", tmp_path / "new", "b")
    assert stored_encoder(record, None, convert).original.sha256 == record.sha256
    for name, path in {
        f"lab/dino@{'a' * 40}": weights,
        tmp_path / "new": tmp_path / "new" / "model.safetensors",
    }.items():
        zero_second_half(path)
        with pytest.raises(InputError, match="is damaged"):
            encoder_model(name, convert)


@pytest.mark.slow
def test_a_test_size_is_stated_and_can_be_used(timm, photos, capsys):
    net = timm.create_model("resnet18.a1_in1k").eval()
    our_outputs(net, photos)
    assert "test size of its own, 288 x 288" in capsys.readouterr().err
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(net, use_test_size=True))
    with torch.no_grad():
        logits = net(torch.stack(list(map(prepare, pictures_in(photos)[0]))))
    np.testing.assert_allclose(our_outputs(net, photos, size=288).logits, logits, atol=1e-4)


WEIGHTS = np.random.default_rng(0).normal(0, 0.1, (3 * 32 * 32, 3)).astype(np.float32)
FOLDERS = ["tench", "golden_retriever", "Airliner"]


def with_metadata(folder, metadata, name="net.onnx", kind=onnx.TensorProto.FLOAT, side=32):
    network = onnx.load(path := save_onnx(folder / name, ["n", 3, side, side], WEIGHTS, kind))
    onnx.helper.set_model_props(network, metadata)
    onnx.save(network, path)
    return path


ULTRALYTICS = {
    "author": "Ultralytics",
    "task": "classify",
    "imgsz": "[32, 32]",
    "names": str(dict(enumerate(FOLDERS))),
}


def test_an_ultralytics_export_gets_its_crop_and_its_names(photos, tmp_path, quick_fit):
    steps = pytest.importorskip("torchvision.transforms")
    prepare = steps.Compose([steps.Resize(32), steps.CenterCrop(32), steps.ToTensor()])
    logits = torch.stack(list(map(prepare, pictures_in(photos)[0]))).flatten(1).numpy() @ WEIGHTS
    path = with_metadata(tmp_path, ULTRALYTICS)
    np.testing.assert_allclose(our_outputs(path, photos).logits, logits, atol=1e-4)
    assert autoeval.score(photos, model=path).classes == FOLDERS
    evaluator = quick_fit(path, photos, sets=8, set_size=16, encoder=None)
    evaluator.save(tmp_path / "e")
    assert (
        autoeval.load(tmp_path / "e", model=path).estimate(photos).by_method
        == evaluator.estimate(photos).by_method
    )
    with pytest.raises(InputError, match="problem is detect"):
        autoeval.load_onnx(with_metadata(tmp_path, ULTRALYTICS | {"task": "detect"}))


@pytest.mark.parametrize(
    ("metadata", "prepare"),
    [
        ({}, lambda x: x),
        ({"mean": "[0.5, 0.4, 0.3]", "std": "0.2"}, lambda x: (x - [0.5, 0.4, 0.3]) / 0.2),
        ({"mean": "127.5", "std": "127.5"}, lambda x: 2 * x - 1),
        (
            {"Image.NominalPixelRange": "NominalRange_0_255", "Image.BitmapPixelFormat": "Bgr8"},
            lambda x: 255 * x[..., ::-1],
        ),
    ],
)
def test_an_onnx_files_normalisation_is_used_and_each_assumption_stated(tmp_path, metadata, prepare, capsys):
    images = np.random.default_rng(0).random((4, 32, 32, 3), np.float32)
    model = autoeval.load_onnx(with_metadata(tmp_path, metadata | {"classes": '["b", "no", "a"]'}))
    expected = prepare(images).transpose(0, 3, 1, 2).reshape(4, -1) @ WEIGHTS
    np.testing.assert_allclose(model(images), expected, atol=1e-5 * np.abs(expected).max())
    assert autoeval.score(images[:, :20], ["a", "b", "no", "a"], model=model).classes == ["b", "no", "a"]
    said = capsys.readouterr().err
    assert "stretched to 32 x 32" in said and ("pixels from 0 to 1" in said) == (not metadata)


BGR, TO_255 = {"Image.BitmapPixelFormat": "Bgr8"}, {"Image.NominalPixelRange": "NominalRange_0_255"}


@pytest.mark.parametrize(
    ("metadata", "options", "prepare"),
    [
        (BGR, {}, lambda x: x[..., ::-1] / 255),
        (BGR | TO_255, {"scale": 255}, lambda x: x[..., ::-1]),
        (BGR | TO_255, {"kind": onnx.TensorProto.UINT8}, lambda x: x[..., ::-1]),
        (TO_255 | {"mean": "[124, 117, 104]"}, {}, lambda x: x - [124, 117, 104]),
        (TO_255 | {"mean": "0", "std": "1"}, {}, lambda x: x),
        (TO_255, {"mean": [124, 117, 104]}, lambda x: x - [124, 117, 104]),
        (TO_255, {"scale": 1}, lambda x: x / 255),
        ({"Image.NominalPixelRange": "Normalized_1_1"}, {}, lambda x: x / 127.5 - 1),
        ({"mean": "[0, 0, 0]", "std": "[255, 255, 255]"}, {}, lambda x: x / 255),
        ({"mean": "0", "std": "255"}, {"scale": 255}, lambda x: x / 255),
        ({"mean": "127.5", "std": "127.5"}, {"scale": 255}, lambda x: x / 127.5 - 1),
        ({"mean": "127.5", "std": "127.5"}, {"mean": 0, "std": 0.5}, lambda x: x / 127.5),
        (
            {"mean": "(0.5, 0.4, 0.3)", "std": "[0.2 0.2 0.2]"},
            {},
            lambda x: (x / 255 - [0.5, 0.4, 0.3]) / 0.2,
        ),
        ({"mean": "imagenet"}, {"mean": 0.5, "std": 0.5}, lambda x: x / 127.5 - 1),
        (ULTRALYTICS, {"scale": 255}, lambda x: x),
    ],
)
def test_every_part_of_an_onnx_files_normalisation_counts(tmp_path, metadata, options, prepare):
    pixels, options = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3)), dict(options)
    path = with_metadata(tmp_path, metadata, kind=options.pop("kind", onnx.TensorProto.FLOAT))
    expected = prepare(pixels).transpose(0, 3, 1, 2).reshape(4, -1) @ WEIGHTS
    found = autoeval.load_onnx(path, **options)(np.float32(pixels / 255))
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("mean", "scale"), [("imagenet", None), ("imagenet", 255), ("0.5", 255)])
def test_a_mean_that_cannot_be_used_must_be_given(tmp_path, mean, scale):
    with pytest.raises(InputError, match="--mean and --std"):
        autoeval.load_onnx(with_metadata(tmp_path, {"mean": mean, "std": "0.5"}), scale=scale)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("('cat', 'dog', 'ant')", ("cat", "dog", "ant")),
        ('{"ant":2,"cat":0,"dog":1}', ("cat", "dog", "ant")),
        ("{1: 'cat', 2: 'dog', 3: 'ant'}", ("cat", "dog", "ant")),
        ("cat\r\ndog, hound\r\nant\r\n", ("cat", "dog, hound", "ant")),
        ('{"1": 0, "2": 1, "0": 2}', ("1", "2", "0")),
        ('{"1": "0", "2": "1", "0": "2"}', ("2", "0", "1")),
        ("{0: 'cat', 2: 'dog', 5: 'ant'}", None),
        ("['cat' 'dog'", None),
    ],
)
def test_an_onnx_files_names_are_read_in_any_usual_form_or_can_be_given(tmp_path, text, names, capsys):
    model = autoeval.load_onnx(with_metadata(tmp_path, {"labels": text}))
    assert GivenModel(model).known_classes(None) == names
    assert ("class names are not used" in capsys.readouterr().err) == (names is None)


def test_an_ultralytics_export_without_a_size_has_that_of_its_input(photos, tmp_path):
    expected = our_outputs(with_metadata(tmp_path, ULTRALYTICS), photos).logits
    metadata = {"author": "Ultralytics", "task": "classify"}
    np.testing.assert_array_equal(our_outputs(with_metadata(tmp_path, metadata), photos).logits, expected)
    with pytest.raises(InputError, match=r"does not record its image size.*--size"):
        our_outputs(with_metadata(tmp_path, metadata, side="side"), photos)


def test_a_shared_normalisation_is_for_the_onnx_files_that_record_none(tmp_path):
    paths = [str(with_metadata(tmp_path, ULTRALYTICS, "own.onnx")), str(with_metadata(tmp_path, {}))]
    options = ModelFlags(mean="0.5", std="0.25", outputs="logits").parsed()
    own, plain = (each.model.options for each in open_together(paths, options).values())
    assert (own["mean"], own["outputs"], plain["mean"]) == ([0], ["logits"], [0.5])
    assert open_together(paths[:1], options)[paths[0]].model.options["mean"] == [0.5]
    assert list(map(lacks_normalisation, paths)) == [False, True]


@pytest.mark.filterwarnings("ignore")  # The exporter's own.
def test_an_export_of_transformers_is_read_with_the_files_beside_it(photos, tmp_path):
    net, logits = pipeline_logits(saved_transformer("resnet", tmp_path), tmp_path, pictures_in(photos)[0])
    (path := tmp_path / "onnx" / "model.onnx").parent.mkdir()
    torch.onnx.export(net, (torch.zeros(8, 3, 32, 32),), path, input_names=["pixel_values"], dynamo=False)
    np.testing.assert_allclose(our_outputs(path, photos).logits, logits, atol=1e-4)
    assert autoeval.score(photos, model=path).classes[0] == NAMES[0]


def test_imagenets_folders_find_their_classes(timm):
    imagenet = timm.data.ImageNetInfo()
    ids = imagenet.label_names()
    names = list(map(imagenet.label_name_to_description, ids))
    for listed in (names, [f"{a} {b}" for a, b in zip(ids, names, strict=True)]):
        listed = checked_names(listed, 1000)
        assert class_indices(np.array(["Cardigan", "cardigan", "maillot"]), 1000, listed).tolist() == [
            264,
            474,
            638,
        ]
        assert class_indices(np.array(ids), 1000, listed).tolist() == list(range(1000))


def test_a_name_may_be_listed_twice_unless_a_label_uses_it():
    logits = np.eye(5)[[1, 3, 3]]
    assert autoeval.score(logits, [1, 3, 1], classes=NAMES).accuracy == 2 / 3
    with pytest.raises(InputError, match=r"'crane \(1\)' or 'crane \(3\)'"):
        autoeval.score(logits, ["crane"] * 3, classes=NAMES)


def test_names_that_contradict_the_labels_are_reported_and_a_guessed_order_is_refused(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (90, 32, 32, 3), np.uint8)
    predicted = ((images / 255 - 0.5) / 0.5).transpose(0, 3, 1, 2).reshape(90, -1).dot(WEIGHTS).argmax(axis=1)
    scaling = {"mean": "0.5", "std": "0.5"}
    named = with_metadata(tmp_path, scaling | {"names": "a, b, c"})
    (warning,) = autoeval.score(images, np.array(list("bca"))[predicted], model=named).warnings[:1]
    assert "by the names of its outputs" in warning.message and "stand for: b, c, a" in warning.message
    for order in ("bca", "120"):
        with pytest.raises(InputError, match=f"stand for: {', '.join(order)}.*--classes"):
            autoeval.score(images, np.array(list(order))[predicted], model=with_metadata(tmp_path, scaling))


@pytest.mark.parametrize(
    ("names", "outputs", "images"),
    [
        ([f"c{index:02}" for index in range(24)], [1, 0, *range(2, 24)], 50),
        (list(map(str, range(12))), [sorted(map(str, range(12))).index(str(k)) for k in range(12)], 4),
    ],
    ids=["two of many", "numbers sorted as text"],
)
def test_a_guessed_order_is_refused_however_few_classes_or_images_show_it(names, outputs, images):
    pictures = np.eye(25, dtype=np.float32)[np.repeat(outputs, images)].reshape(-1, 5, 5, 1)
    given = {"labels": np.repeat(names, images), "model": lambda x: 9 * x.reshape(-1, 25)[:, : len(names)]}
    with pytest.raises(InputError, match=r"stand for.*--classes"):
        autoeval.score(pictures, **given)
    assert autoeval.score(pictures, **given, classes=np.array(names)[np.argsort(outputs)]).accuracy == 1


@pytest.mark.parametrize(
    "rows",
    [[[0, 50, 0], [0, 0, 50]], [[20, 30, 0], [30, 20, 0]], [[0, 2, 0], [2, 0, 0]]],
    ids=["one way", "hard to tell apart", "too few images"],
)
def test_a_models_own_mistakes_are_not_taken_for_another_order(rows):
    counts = 50 * np.eye(24, dtype=int)
    counts[:2, :3] = rows
    labels, predicted = np.indices(counts.shape).reshape(2, -1).repeat(counts.ravel(), axis=1)
    assert not list(check_predictions(predicted, labels, 24, None, names_assumed=True))


def test_every_function_and_command_takes_the_same_model_options(seed_set):
    options = [field.name for field in fields(ModelOptions)]
    assert [field.name for field in fields(ModelFlags)] == options
    functions = "fit make_metaset make_bank rank score check_recipe draw_set"
    for function in (getattr(autoeval, name) for name in functions.split()):
        assert set(options) <= set(inspect.signature(function).parameters), function
    flags = {f"--{each.replace('_', '-')}=" for each in [*options, "where"]}
    for name in ("fit", "score", "check", "rank"):
        assert flags <= set(public_interface()[f"autoeval {name}"]), name
    bare = {"model": cases.torch_module(), **cases.NORMALISED}
    dimming = autoeval.Recipe("dim", [autoeval.Step("brightness", 0.9, 1)])
    assert autoeval.check_recipe(images=seed_set[0], labels=seed_set[1], recipe=dimming, **bare) == []
    assert len(autoeval.draw_set(*seed_set, 0, set_size=4, recipe=dimming, **bare).images) == 4


def test_an_unknown_keyword_is_a_type_error(own_model, seed_set):
    for call in (
        partial(autoeval.fit, own_model, *seed_set),
        partial(autoeval.make_metaset, own_model, *seed_set),
        partial(autoeval.rank, {"own": own_model}, *seed_set, seed_set[0]),
        partial(autoeval.score, *seed_set, model=own_model),
        partial(autoeval.draw_set, *seed_set, 0),
    ):
        with pytest.raises(TypeError, match="unexpected keyword argument 'chanels'"):
            call(chanels=1)
