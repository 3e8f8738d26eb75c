"""The encoder's second opinion, and the bank of outputs from which sets are remixed."""

import shutil
import sys
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from sklearn.preprocessing import normalize

import autoeval
from autoeval import InputError, Recipe, Step
from autoeval.cli import main
from autoeval.data.preprocessing import Preprocessing
from autoeval.evaluator.checks import try_opinions
from autoeval.evaluator.config import Options
from autoeval.evaluator.fit import open_arguments
from autoeval.evaluator.slices import Slicer
from autoeval.metaset.representation import Encoded
from autoeval.methods.tuning import FOR_SMALL_PHOTOGRAPHS, Tuning
from autoeval.models.adapters import as_model
from autoeval.opinions.probe import fit_probe, probe_logits
from autoeval.shifts import recipe as built_in
from autoeval.shifts.sampler import SeedImages, make_sampler
from autoeval.tasks import class_checks as label_rules
from autoeval.tasks.classification import CLASSIFICATION
from tests.helpers import BRIEF_TUNING, LIGHT_WIDE, PAPERS_METHODS

STEPS = [("rotation", -60, 60), ("invert", 0, 2), ("noise", 0.05, 0.6)] * 4
RECIPE = replace(
    built_in.PHOTO,
    steps=[Step(*each, probability=0.15, spread=0.3, family=str(n)) for n, each in enumerate(STEPS)],
)
BRIEF = replace(built_in.PHOTO, steps=[Step("brightness", 0, 1)], choose=1, shifts=4)


def ignoring_polarity(images):
    """A good encoder: the model fails on a negative, and this does not."""
    return jnp.abs(images - images[:, :1, :1]).reshape(len(images), -1)


def useless(images):
    return jnp.sin(1000 * images.sum(axis=(1, 2, 3))[:, None] * jnp.arange(1, 17))


def codes(result):
    return [each.code for each in result.warnings]


def errors_of(evaluator, held_out):
    images, labels = (each[:200] for each in held_out)
    half_negative = np.concatenate([images[:100], 255 - images[100:]])
    comparison = autoeval.compare(evaluator, {"clean": (images, labels), "half": (half_negative, labels)})
    assert comparison.truth["clean"] - comparison.truth["half"] > 0.3
    return comparison.rmse


@pytest.fixture(scope="module")
def fitted(own_model, seed_set, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    return autoeval.fit(
        own_model, *seed_set, recipe=RECIPE, encoder=ignoring_polarity, metaset=folder
    ), folder


@pytest.mark.slow
def test_a_good_encoder_judges_the_model_and_replaces_the_companion(fitted, held_out):
    errors = errors_of(fitted[0], held_out)
    assert errors["ensemble"] < 0.1 and errors["encoder_agreement"] < 0.1
    assert "companion_agreement" not in errors and not fitted[0].warnings


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["useless", "the model's own"])
def test_an_encoder_that_adds_nothing_is_not_trusted(kind, own_model, seed_set, held_out):
    encoder = useless if kind == "useless" else own_model
    settings = {"recipe": BRIEF, "sets": 8, "companion": False, "only": ["ensemble"], "intervals": False}
    with_it, without = (
        errors_of(autoeval.fit(own_model, *seed_set, encoder=each, **settings), held_out)["ensemble"]
        for each in (encoder, None)
    )
    assert with_it < without + 0.02


@pytest.mark.slow
def test_images_of_no_class_count_as_wrong_and_are_warned_about(fitted, own_model, held_out):
    images, labels = (each[:200] for each in held_out)
    bars = np.zeros_like(images[:40])
    bars[:, :, [1, 2, 9, 10]] = np.random.default_rng(0).integers(200, 256, (40, 12, 4, 1))
    clean, mixed = (fitted[0].estimate(each) for each in (images, np.concatenate([images[:160], bars])))
    assert clean.unknown_share < 0.02 and "unknown_classes" not in codes(clean)
    assert mixed.unknown_share == pytest.approx(0.2, abs=0.03) and "unknown_classes" in codes(mixed)
    truth = np.sum(own_model(images[:160] / np.float32(255)).argmax(axis=1) == labels[:160]) / 200
    assert mixed.value == pytest.approx(truth, abs=0.06)


@pytest.mark.slow
def test_a_noisy_camera_is_not_taken_for_unknown_classes(fitted, own_model, held_out, monkeypatch):
    images, labels = held_out[0] / np.float32(255), held_out[1]
    images[:90] += np.random.default_rng(0).normal(0, 0.3, images[:90].shape)
    images = images.clip(0, 1)
    result, truth = fitted[0].estimate(images), np.mean(own_model(images).argmax(axis=1) == labels)
    assert "unknown_classes" not in codes(result) and result.value == pytest.approx(truth, abs=0.06)
    assert fitted[0].estimate(images, by="auto").value == result.value
    monkeypatch.setattr(Slicer, "without_false_unknowns", lambda _: None)
    assert "unknown_classes" in codes(fitted[0].estimate(images))


@pytest.mark.slow
def test_a_remixed_set_drawn_again_has_its_accuracy(fitted, own_model, seed_set):
    evaluator = fitted[0]
    assert len(evaluator.metaset) == 320 and evaluator.settings["set_size"] == 96
    for number in (2, 43, 100, 201, 319):
        drawn = autoeval.draw_set(*seed_set, number, **evaluator.settings)
        accuracy = np.mean(own_model(drawn.images).argmax(axis=1) == drawn.labels)
        assert evaluator.metaset.accuracy[number] == pytest.approx(accuracy)


@pytest.mark.slow
def test_an_encoder_of_ones_own_is_passed_again_and_checked(fitted, own_model, held_out, tmp_path):
    fitted[0].save(path := tmp_path / "evaluator")
    loaded = autoeval.load(path, model=own_model, encoder=ignoring_polarity)
    assert loaded.estimate(held_out[0][:200]) == fitted[0].estimate(held_out[0][:200])
    with pytest.raises(InputError, match="an encoder of your own"):
        autoeval.load(path, model=own_model)
    with pytest.raises(InputError, match="encoder's features for its test patterns differ"):
        autoeval.load(path, model=own_model, encoder=useless)


def test_more_sets_need_no_forward_passes_and_a_stopped_bank_goes_on(own_model, seed_set, tmp_path):
    seen = []

    def model(images):
        seen.append(len(images))
        return own_model(images)

    def table_and_images(sets):
        seen.clear()
        settings = {"recipe": BRIEF, "set_size": 128, "on_host": True, "companion": False, **PAPERS_METHODS}
        return autoeval.make_metaset(model, *seed_set, sets=sets, metaset=tmp_path, **settings).table, sum(
            seen
        )

    first, for_everything = table_and_images(20)
    more, for_checks = table_and_images(40)
    assert for_everything - for_checks == 5 * 128 and len(more) == len(first) + 20
    for path in [*tmp_path.glob("sets_*"), tmp_path / "outputs_2.safetensors"]:
        path.unlink()
    again, for_one_set = table_and_images(40)
    assert for_one_set - for_checks == 128
    np.testing.assert_array_equal(again.columns["fd"], more.columns["fd"])


@pytest.mark.parametrize(
    ("side", "classes", "given", "expected"),
    [
        (47, 7, {}, ("wide", None, 200, 256)),
        (48, 7, {}, ("photo", 40, 320, 96)),
        (224, 1000, {}, ("photo", 24, 192, 480)),
        (224, 7, {"sets": 100}, ("photo", None, 100, 96)),
        (224, 7, {"set_size": 50}, ("photo", 76, 608, 50)),
        (224, 7, {"recipe": "paper"}, ("paper", None, 200, 256)),
    ],
)
def test_the_default_sizes_follow_their_rule(side, classes, given, expected):
    images = SeedImages(np.zeros((1, side, side, 3)), np.arange(classes))
    settings = Options(**given).with_defaults(CLASSIFICATION, images)
    assert (settings.recipe.name, settings.recipe.shifts, settings.sets, settings.set_size) == expected


@pytest.fixture
def banked(own_model, seed_set, monkeypatch):
    """Makes a meta-set of the default sizes, as for photographs, with a recipe that compiles quickly."""
    monkeypatch.setitem(built_in.BUILT_IN, "photo", replace(BRIEF, shifts=24))

    def make(encoder, **options):
        images, labels = seed_set[0].repeat(4, axis=1).repeat(4, axis=2), seed_set[1]
        options |= {"encoder": lambda x: encoder(x[:, ::4, ::4]), "companion": False}
        return autoeval.make_metaset(lambda x: own_model(x[:, ::4, ::4]), images, labels, **options)

    return make


def test_a_good_encoder_makes_the_bank_small_until_another_method_is_asked_for(banked):
    metaset = banked(ignoring_polarity, intervals=False)
    assert (metaset.settings["recipe"]["shifts"], metaset.settings["set_size"]) == (12, 48)
    assert len(autoeval.fit_estimators(metaset, only=["ensemble"]).metaset) == 96
    full = autoeval.fit_estimators(metaset, only=["linear"], method="linear")
    assert (len(full.metaset), full.settings["set_size"]) == (320, 96)


def test_a_banks_imbalanced_remixes_hide_no_drop(banked, held_out):
    evaluator = autoeval.fit_estimators(banked(ignoring_polarity, intervals=False), only=["ensemble"])
    usual = evaluator.estimate(held_out[0].repeat(4, axis=1).repeat(4, axis=2))
    assert evaluator.alerts([usual]) == [False]
    assert evaluator.alerts([replace(usual, value=evaluator.seed_accuracy - 0.1)]) == [True]
    assert evaluator._state.record.unshifted_deviation == 0


@pytest.mark.slow
def test_a_named_folder_gets_the_whole_bank_and_serves_later_fits(banked, tmp_path):
    first = banked(ignoring_polarity, metaset=tmp_path)
    for options in ({"sets": 340}, {"method": "linear"}):
        assert banked(ignoring_polarity, metaset=tmp_path, **options).settings == first.settings


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "options"), [(useless, {}), (ignoring_polarity, {"method": "linear"})])
def test_the_bank_stays_whole_if_an_estimator_must_learn_from_it(banked, encoder, options):
    metaset = banked(encoder, **options)
    assert (metaset.settings["recipe"]["shifts"], metaset.settings["set_size"]) == (40, 96)


@pytest.fixture
def photographs(seed_set, own_model, monkeypatch):
    """A model with large enough images for "auto", which finds no network."""

    def refuse(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    images = seed_set[0][:120].repeat(4, axis=1).repeat(4, axis=2)
    return lambda x: own_model(x[:, ::4, ::4]), images, seed_set[1][:120]


def test_without_a_network_fit_warns_and_goes_on(photographs, quick_fit):
    evaluator = quick_fit(*photographs, recipe=BRIEF, sets=8, set_size=24, companion=False)
    assert codes(evaluator) == ["no_encoder"] and "no route" in evaluator.warnings[0].message
    with pytest.raises(InputError, match="cannot be fetched"):
        quick_fit(*photographs, recipe=BRIEF, encoder="facebook/dinov2-base")


def test_small_images_get_the_encoder_if_only_it_can_learn_their_classes(seed_set, own_model, monkeypatch):
    """Colour decides the class, and the companion is blind to it."""

    def colour(images):
        return jnp.concatenate([images.mean(axis=(1, 2)), jnp.ones((len(images), 1))], axis=1)

    opened = []
    monkeypatch.setattr(
        "autoeval.opinions.encoder._default_encoder",
        lambda convert: opened.append(1) or as_model(colour, convert),
    )
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    images = rng.random((200, 12, 12, 3)) / 2 + 0.2 * np.array([[1, 0, 0], [0, 0, 2.6]])[labels, None, None]

    def needs_encoder(model, images, labels, **options):
        task, given, data, asked = open_arguments(model, images, labels, options)
        return try_opinions(task, asked, task.read_seed_set(given, data))[0]

    assert not needs_encoder(own_model, *seed_set) and not opened
    assert (
        not needs_encoder(lambda x: colour(x)[:, ::2], images.clip(0, 1), labels, encoder=None) and not opened
    )
    assert needs_encoder(lambda x: colour(x)[:, ::2], images.clip(0, 1), labels)
    settings = Options(sets=100).with_defaults(CLASSIFICATION, SeedImages(images, labels), need_encoder=True)
    assert settings.are_photographs and (settings.recipe.name, settings.recipe.shifts) == ("photo", 40)
    assert settings.tuning == FOR_SMALL_PHOTOGRAPHS != Tuning()
    own = Options(tuning={"cluster_share": 0.7}).with_defaults(
        CLASSIFICATION, SeedImages(images, labels), True
    )
    assert (own.tuning.cluster_share, own.tuning.readable_doubt) == (0.7, settings.tuning.readable_doubt)


def test_saved_outputs_and_features_give_the_default_of_a_fit(quick_fit, lenet, seed_set, held_out):
    settings = {
        "recipe": BRIEF,
        "sets": 8,
        "set_size": 48,
        "only": ["ensemble"],
        "encoder": ignoring_polarity,
    }
    target = np.concatenate([held_out[0][:100], 255 - held_out[0][100:200]])
    fitted = quick_fit(lenet, *seed_set, **settings).estimate(target)
    both = [images / np.float32(255) for images in (seed_set[0], target)]
    logits, features = zip(*map(lenet, both), strict=True)
    saved = autoeval.estimate_from_outputs(
        *logits, labels=seed_set[1], features=features, encoded=list(map(ignoring_polarity, both))
    )
    assert saved.metrics == pytest.approx(fitted.metrics, abs=1e-3) and saved.mix_source == fitted.mix_source
    assert saved.to_pandas().chance.tolist() == pytest.approx(fitted.to_pandas().chance.tolist(), abs=1e-2)


@pytest.mark.parametrize(
    ("first", "then", "part"),
    [
        ({"recipe": LIGHT_WIDE}, {}, "recipe"),
        ({"recipe": BRIEF}, {"recipe": BRIEF, "encoder": useless}, "encoder"),
    ],
)
def test_a_metaset_that_was_begun_with_other_defaults_is_refused(photographs, tmp_path, first, then, part):
    settings = {"sets": 4, "set_size": 24, "companion": False, "metaset": tmp_path, **PAPERS_METHODS}
    autoeval.make_metaset(*photographs, encoder=None, **first, **settings)
    with pytest.raises(InputError, match=f"differs from this run in: .*{part}"):
        autoeval.make_metaset(*photographs, **then, **settings)


def test_more_sets_in_a_folder_of_remixes_keep_its_shifts(photographs, tmp_path):
    task = replace(CLASSIFICATION, photograph_recipe=BRIEF)
    settings = {"task": task, "set_size": 24, "companion": False, "encoder": None, **PAPERS_METHODS}
    autoeval.make_metaset(*photographs, sets=4, recipe=BRIEF, metaset=tmp_path, **settings)
    continued = autoeval.make_metaset(*photographs, sets=8, metaset=tmp_path, **settings)
    assert continued.settings["recipe"]["shifts"] == 4 and continued.table.numbers.max() == 7


def save_small_dinov2(folder, seed):
    shapes = {"embeddings.cls_token": (1, 1, 64), "embeddings.position_embeddings": (1, 17, 64)}
    shapes |= {f"encoder.layer.0.layer_scale{n}.lambda1": (64,) for n in (1, 2)}
    layers = {"embeddings.patch_embeddings.projection": (64, 3, 14, 14), "layernorm": (64,)}
    names = [f"attention.attention.{each}" for each in ("query", "key", "value")]
    for name in [*names, "attention.output.dense", "mlp.fc1", "mlp.fc2", "norm1", "norm2"]:
        layers[f"encoder.layer.0.{name}"] = (64,) if "norm" in name else (64, 64)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": (64,)}
    rng = np.random.default_rng(seed)
    folder.mkdir()
    weights = {name: 0.1 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return folder


@pytest.mark.slow
def test_weights_are_stored_by_name_and_hash(quick_fit, lenet, seed_set, tmp_path, monkeypatch, capsys):
    weights, other = (save_small_dinov2(tmp_path / name, n) for n, name in enumerate(["weights", "other"]))
    evaluator = quick_fit(lenet, *seed_set, recipe=BRIEF, encoder=weights, companion=False, set_size=24)
    evaluator.save(path := tmp_path / "evaluator")
    np.save(tmp_path / "target.npy", seed_set[0][:24])
    expected = evaluator.estimate(tmp_path / "target.npy")
    assert autoeval.load(path).estimate(tmp_path / "target.npy") == expected

    def run(*flags):
        monkeypatch.setattr(
            sys, "argv", ["autoeval", "estimate", *map(str, [path, tmp_path / "target.npy", *flags])]
        )
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or capsys.readouterr().out

    moved = shutil.move(weights, tmp_path / "moved")
    assert "give that folder as --encoder" in run()
    assert "are not those that the evaluator was fitted with" in run("--encoder", other)
    assert f"{expected.value:.1%}" in run("--encoder", moved)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": useless, "recipe": "paper"}, "keeps no `companion_images`"),
        ({"encoder": 3}, "encoder must be"),
        ({"encoder": "dinov2"}, "no weights at dinov2"),
        (
            {"encoder": useless, "recipe": Recipe("few", BRIEF.steps, companion_images=0.01)},
            "too few labelled",
        ),
    ],
)
def test_an_encoder_that_cannot_be_used_is_refused(own_model, seed_set, settings, message):
    with pytest.raises(InputError, match=message):
        autoeval.fit(own_model, *seed_set, **settings)


@pytest.mark.parametrize("present", [[3], [1, 4], [0, 2, 4]])
def test_a_probe_learns_the_classes_that_it_has_images_of(present):
    labels = np.repeat(present, 10)
    features = np.float32(np.eye(5)[labels] + 0.1 * np.random.default_rng(0).normal(size=(len(labels), 5)))
    logits = probe_logits(fit_probe(Encoded(features, labels), 5, Tuning())[0], normalize(features))
    np.testing.assert_array_equal(logits.argmax(axis=1), labels)


@pytest.mark.slow
@pytest.mark.parametrize("balanced", [False, True])
def test_a_companion_that_is_asked_for_is_kept_beside_a_good_encoder(balanced, quick_fit, lenet, seed_set):
    """It trains for long enough to pass the check of its accuracy."""
    settings = {"recipe": BRIEF, "sets": 4, "set_size": 24, "tuning": BRIEF_TUNING | {"companion_sets": 1000}}
    evaluator = quick_fit(
        lenet,
        *seed_set,
        encoder=ignoring_polarity,
        method="companion_agreement",
        balanced=balanced,
        **settings,
    )
    assert {"companion_agreement", "encoder_agreement"} <= set(evaluator.validation_rmse)


@pytest.mark.parametrize(("shifts", "expected"), [(None, {"blur", "invert"}), (4, {"invert"})])
def test_with_a_bank_only_the_ops_that_can_swap_classes_are_checked(shifts, expected, monkeypatch):
    recipe = replace(BRIEF, steps=[Step("blur", 0.01, 0.02), Step("invert", 1, 1)], shifts=shifts)
    is_light = np.arange(200) % 2
    images = np.broadcast_to(np.float32(0.1 + 0.8 * is_light)[:, None, None, None], (200, 12, 12, 1))
    model = as_model(lambda x: (x.mean(axis=(1, 2)) - 0.5) * jnp.array([-20, 20]), Preprocessing(12, 12, 1))
    tried, trial = set(), label_rules._trial
    monkeypatch.setattr(label_rules, "_trial", lambda *given: tried.add(given[2]) or trial(*given))
    swaps = label_rules.find_swaps(make_sampler(recipe, SeedImages(images, is_light), None, 0), model, 100)
    assert list(swaps) == ["invert"] and "invert at 1 turns 1 into 0" in swaps["invert"]
    assert {recipe.steps[step].op for step in tried - {-1}} == expected
