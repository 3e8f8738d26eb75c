"""PyTorch, timm and Transformers models, as users pass them."""

import copy
import json
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

import autoeval
from autoeval import InputError
from autoeval.data.labels import class_indices
from autoeval.io.readers import open_images
from autoeval.models.inspection import GivenModel
from tests.helpers import outputs_on

torch = pytest.importorskip("torch")
nn = torch.nn

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
NAMES = ["tench, Tinca tinca", "crane", "golden retriever", "crane", "airliner"]


def pictures_in(folder):
    source = open_images(folder)
    return [Image.open(folder / name).convert("RGB") for name in source.names], source.names


def our_outputs(model, folder, **settings):
    given, source = GivenModel(model, **settings), open_images(folder)
    convert = given.preprocessing_for(source)
    images = source.read(np.arange(len(source)), convert).images
    np.testing.assert_array_equal(convert(images), images)
    return given.adapted(convert).run(images)


def true_classes(names):
    return np.array([{"t": 0, "g": 2, "A": 4}[name[0]] for name in names])


def saved_transformer(kind, folder, **processing):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    labels = {"id2label": dict(enumerate(NAMES))}
    if kind == "vit":
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        settings = transformers.ViTConfig(
            image_size=32, patch_size=8, initializer_range=0.5, **sizes, **labels
        )
        processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    else:
        settings = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], **labels)
        processor = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 32}}
        processor |= {"crop_pct": 0.85, "resample": 3, "image_mean": MEAN, "image_std": STD}
    transformers.AutoModelForImageClassification.from_config(settings).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor | processing))
    return transformers


def pipeline_logits(transformers, name, pictures):
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    net = transformers.AutoModelForImageClassification.from_pretrained(name)
    with torch.no_grad():
        return net, net(
            **AutoImageProcessor.from_pretrained(name, backend="pil")(pictures, return_tensors="pt")
        ).logits.numpy()


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_transformers_model_scores_as_in_its_own_pipeline(kind, photos, tmp_path):
    pictures, names = pictures_in(photos)
    net, logits = pipeline_logits(saved_transformer(kind, tmp_path), tmp_path, pictures)
    ours = our_outputs(net, photos)
    np.testing.assert_allclose(ours.logits, logits, atol=1e-4)
    assert ours.features.shape == (24, 16)
    result = autoeval.score(photos, model=f"hf:{tmp_path}")
    assert result.accuracy == np.mean(logits.argmax(axis=1) == true_classes(names))
    losses = nn.functional.cross_entropy(torch.tensor(logits), torch.tensor(true_classes(names)))
    assert result.cross_entropy == pytest.approx(losses.item(), abs=1e-4)


def test_a_pipeline_that_cannot_be_copied_needs_the_nearest_one(photos, tmp_path):
    saved_transformer(
        "resnet", tmp_path, image_processor_type="LevitImageProcessor", crop_size=32, crop_pct=None
    )
    with pytest.raises(InputError, match=r"cannot be copied.*--aspect"):
        autoeval.score(photos, model=f"hf:{tmp_path}")
    assert autoeval.score(photos, model=f"hf:{tmp_path}", aspect="crop").images == 24


@pytest.mark.parametrize(
    "processing",
    [
        {"do_resize": False, "do_center_crop": True, "crop_size": {"height": 16, "width": 16}},
        {"do_resize": False, "do_center_crop": True, "crop_size": {"height": 96, "width": 96}},
        {"do_center_crop": False, "size": {"max_height": 32, "max_width": 32}},
        {"do_center_crop": False, "do_resize": False},
    ],
)
def test_a_processor_that_changes_the_shape_is_never_ignored(photos, tmp_path, processing):
    saved_transformer("resnet", tmp_path, image_processor_type="BitImageProcessor", **processing)
    given = GivenModel(f"hf:{tmp_path}", size=32)
    np.testing.assert_allclose(given.model.normalisation[:2], [MEAN, STD], atol=1e-5)
    with pytest.raises(InputError, match="cannot be copied") if any(processing.values()) else nullcontext():
        given.preprocessing_for(open_images(photos))


def test_a_timm_model_scores_as_in_its_own_pipeline(photos):
    timm = pytest.importorskip("timm")
    net = timm.create_model("resnet18.a1_in1k").eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    with torch.no_grad():
        maps = net.forward_features(torch.stack(list(map(prepare, pictures_in(photos)[0]))))
        features, logits = net.forward_head(maps, pre_logits=True), net.forward_head(maps)
    ours = our_outputs(net, photos)
    np.testing.assert_allclose(ours.logits, logits, atol=1e-4)
    np.testing.assert_allclose(ours.features, features, atol=1e-4)
    assert {"n01440764 tench, Tinca tinca", "n02690373 airliner"} <= set(
        autoeval.score(photos, model=net).classes
    )
    net.fc = nn.Linear(512, 3)  # Its configuration still names 1,000 classes.
    assert autoeval.score(photos, model=net).classes == ["Airliner", "golden_retriever", "tench"]


def test_hub_names_refuse_pickles_and_models_without_a_head(photos, tmp_path):
    transformers = saved_transformer("vit", tmp_path / "whole")
    net = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "whole")
    net.vit.save_pretrained(tmp_path / "headless")
    net.config.save_pretrained(tmp_path / "pickled")
    torch.save(net.state_dict(), tmp_path / "pickled" / "pytorch_model.bin")
    for folder, cause in {"headless": "no weights for classifier", "pickled": "safetensors"}.items():
        with pytest.raises(InputError, match=cause):
            autoeval.score(photos, model=f"hf:{tmp_path / folder}")


def test_an_evaluator_opens_its_model_by_name(photos, tmp_path, quick_fit, monkeypatch):
    saved_transformer("resnet", tmp_path / "net")
    monkeypatch.chdir(tmp_path)
    evaluator = quick_fit("hf:net", photos, sets=8, set_size=16, encoder=None)
    evaluator.save(tmp_path / "e")
    monkeypatch.chdir(photos)
    assert autoeval.load(tmp_path / "e").estimate(photos).by_method == evaluator.estimate(photos).by_method
    saved_transformer("vit", tmp_path / "net")
    with pytest.raises(InputError, match="another model"):
        autoeval.load(tmp_path / "e")


class Bare(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Linear(400, 10)  # Declared first, and run last.
        self.body = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout())

    def forward(self, images):
        return self.head(self.body(images).view(len(images), -1))


def test_a_bare_module_is_normalised_and_left_as_it_was(seed_set, quick_fit, tmp_path):
    net = Bare().double()
    net.body[2].eval()
    weights, modes = copy.deepcopy(net.state_dict()), [each.training for each in net.modules()]
    evaluator = quick_fit(net, *seed_set, sets=8, mean=0.25, std=0.5)
    evaluator.save(tmp_path / "e")
    outputs = outputs_on(autoeval.load(tmp_path / "e", model=net)._state.model, seed_set[0])

    assert [each.training for each in net.modules()] == modes and not net.head._forward_pre_hooks
    assert all(torch.equal(value, net.state_dict()[name]) for name, value in weights.items())
    with torch.no_grad():
        features = (
            net.eval().body((torch.tensor(seed_set[0] / 255).permute(0, 3, 1, 2) - 0.25) / 0.5).flatten(1)
        )
        np.testing.assert_allclose(outputs.logits, net.head(features), atol=1e-5)
    np.testing.assert_allclose(outputs.features, features, atol=1e-5)
    with pytest.raises(InputError, match="another model"):
        autoeval.load(tmp_path / "e", model=net, mean=0)


class Wrapped(Bare):
    def __init__(self, wrap):
        super().__init__()
        self.wrap = wrap

    def forward(self, images):
        return self.wrap(super().forward(images))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:`torch.jit")
@pytest.mark.parametrize(
    "make",
    [
        lambda: Wrapped(lambda logits: (logits, None, -logits)),
        lambda: Wrapped(lambda logits: {"pred": logits}),
        lambda: nn.DataParallel(Bare()),
        pytest.param(
            lambda: torch.jit.freeze(torch.jit.script(Bare().eval())),
            marks=pytest.mark.skipif(
                not hasattr(torch.jit, "freeze"), reason="this PyTorch has no TorchScript"
            ),
        ),
    ],
)
def test_other_kinds_of_module_score_alike(make, seed_set):
    found, expected = (autoeval.score(*seed_set, model=each, mean=0, std=1) for each in (make(), Bare()))
    assert found.cross_entropy == pytest.approx(expected.cross_entropy, abs=1e-5)


def test_normalisation_is_never_guessed_or_ignored(seed_set, own_model):
    with pytest.raises(InputError, match="Give the `mean` and `std`"):
        autoeval.score(*seed_set, model=Bare())
    with pytest.raises(InputError, match="are for PyTorch modules"):
        autoeval.score(*seed_set, model=own_model, mean=0.5, std=0.5)


def test_folders_may_use_any_of_a_classes_names():
    labels = np.array(["Tinca_tinca", "golden_retriever", "tench"])
    assert class_indices(labels, 5, NAMES).tolist() == [0, 2, 0]
