"""Each study, run on very little data."""

import math
import shutil
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

import autoeval
from autoeval import Recipe, Step
from experiments import (
    ablations,
    bars,
    benchmark,
    common,
    datasets,
    deployment,
    digit_choices,
    digits,
    duplicates,
    features,
    few_labels,
    fields,
    mask_speed,
    natural,
    networks,
    photographs,
    ranking,
    replication,
    robustness,
    score_cost,
    segmentation,
    settings,
    slices,
)
from experiments.common import PAPER_RECIPE, Preset, Workspace
from experiments.render import DATA, errors, read_results, rmse, where
from experiments.tables import title_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_studies")]
QUICK = Preset.QUICK
SETS = {"sets": 48, "set_size": 50}
LIGHT_STEPS = [Step("brightness", 0.5, 1, probability=0.15, family=str(index)) for index in range(12)]


def written(out):
    return read_results(out / DATA), (out / "results.md").read_text("utf-8")


@pytest.fixture
def parts(tmp_path):
    source = (
        "import autoeval\ntop = autoeval.Representation('top', lambda o, _: o.logits.max(1), reduce='mean')"
    )
    (tmp_path / "ideas.py").write_text(source)
    return tmp_path / "ideas.py"


@pytest.fixture(autouse=True)
def lenet_for_all(monkeypatch, tmp_path_factory):
    """Every study gets a LeNet-5 in the place of its classifier, and shares the training with the others."""
    shared, train = Workspace(tmp_path_factory.getbasetemp() / "models", QUICK), Workspace.train

    def lenet(self, training, size=None, seed=0, **options):
        return train(shared, training, epochs=None if size else 20, size=size, seed=seed, channels=3)

    monkeypatch.setattr(Workspace, "train", lenet)


def test_digits_has_a_users_parts_and_resumes(small_data, parts, tmp_path, monkeypatch):
    monkeypatch.setitem(digits.SIZES, QUICK, settings.Sizes((0,), {"epochs": 1}, SETS, as_authors=True))
    digits.main(small_data, tmp_path, parts=parts)
    first, page = written(tmp_path)
    assert "svhn_test" in first.settings["missing"]
    assert Recipe.from_dict(first.settings["recipe"]) == settings.AUTHORS_RECIPE
    for method, title in {"mlp": "Network regression", "linear_top": "linear_top"}.items():
        (row,) = first.of("estimate", method=method).itertuples()
        line = f"| {title} | {100 * row.estimate:.2f} | {100 * abs(row.estimate - row.truth):.2f} |"
        assert row.target == "USPS" and line in page.replace("*", "")
    assert {"fd_accuracy.png", "sample_sets.png"} < {path.name for path in tmp_path.iterdir()}

    digits.main(small_data, tmp_path, parts=parts)
    again, _ = written(tmp_path)
    assert list(again.of("validation").rmse) == list(first.of("validation").rmse)
    assert first.of("fit").seconds.notna().all() and again.of("fit").seconds.isna().all()


def test_the_choices_and_the_replication_agree_on_unscaled_features(small_data, tmp_path, monkeypatch):
    monkeypatch.setitem(digit_choices.SIZES, QUICK, settings.Sizes((0,), {"epochs": 1}, SETS))
    chosen = digit_choices.Choice(PAPER_RECIPE, networks={"One": {"mlp_networks": 1}})
    choices = {"Unscaled": digit_choices.Choice(PAPER_RECIPE, unscaled=True), digit_choices.CHOSEN: chosen}
    monkeypatch.setattr(digit_choices, "CHOICES", choices)
    with pytest.raises(autoeval.InputError, match="no digit domain but SVHN and USPS"):
        digit_choices.main(small_data, tmp_path)
    data = shutil.copytree(small_data, tmp_path / "data")
    shutil.copy(data / "digits" / "usps_test.npz", data / "digits" / "mnist_m.npz")
    digit_choices.main(data, tmp_path)
    results, page = written(tmp_path)
    rows = results.of("estimate", choice=digit_choices.CHOSEN, method="mlp")
    assert list(rows.target) == ["mnist_m"] * 2 and f"| {100 * np.ptp(rows.estimate):.2f} |\n" in page
    rhos = list(results.of("fit", network=digit_choices.CHOSEN).rho)

    ours = replication.Setup(PAPER_RECIPE, *SETS.values())
    monkeypatch.setattr(replication, "digit_setups", lambda *sizes: {replication.OURS: ours})
    replication.main(small_data, tmp_path, setting=[settings.Name.DIGITS])
    results, page = written(tmp_path)
    (fit,) = results.of("fit").itertuples()
    assert rhos == pytest.approx([fit.rho_unscaled, fit.rho], abs=1e-3)
    assert fit.rho != pytest.approx(fit.rho_unscaled, abs=1e-3)
    assert results.of("estimate").estimate.nunique() == 4 and "authors_mlp on unit features" in page


def test_the_natural_studies_agree_where_they_overlap(coco_data, tmp_path, monkeypatch):
    paper, default = {"sets": 16, "set_size": 24, "validation_sets": 6}, {"sets": 48, "set_size": 24}
    sizes = settings.Sizes((0,), {"pretrained": "LeNet-5", "size": 12}, paper, default, as_authors=True)
    monkeypatch.setitem(natural.SIZES, QUICK, sizes)
    monkeypatch.setattr(common, "AVERAGED_NETWORKS", {})
    monkeypatch.setitem(settings.SIZES[settings.Name.NATURAL], QUICK, sizes)
    monkeypatch.setattr(ablations, "_FEWER", (2, 1))

    def run(study):
        study.main(coco_data, tmp_path / study.TITLE, work=tmp_path)
        return written(tmp_path / study.TITLE)

    results, page = run(natural)
    rows = results.of("estimate")
    assert results.settings["missing"] == ["pascal"] and "10 + 6 sets of 24" in page
    plain, *_ = where(rows, method="ensemble").itertuples()
    assert plain.truth > 0.5, "labels must be matched by name although a class folder is missing"
    error = math.sqrt(plain.truth * (1 - plain.truth) / 33)
    assert f"| caltech | {100 * plain.truth:.1f} ± {100 * error:.1f}; {100 * plain.estimate:.1f}" in page

    results, _ = run(robustness)
    assert results.settings["missing"] == ["digits/mnist", "pascal"]
    assert list(results.of("estimate", target="caltech").estimate) == pytest.approx(
        list(rows.estimate), abs=1e-6
    )

    ablated, _ = run(ablations)
    found = ablated.of("estimate", method="ensemble").groupby(["sets", "set_size"]).estimate.first()
    assert found[48, 24] == pytest.approx(plain.estimate, abs=1e-6)
    assert list(found.index) == [(24, 24), (48, 6), (48, 24)]
    assert (
        ablated.of("estimate", method="linear").groupby(["sets", "set_size"]).estimate.first().nunique() > 1
    )


def test_the_benchmark_runs_on_the_domains_that_are_there(small_data, tmp_path, monkeypatch):
    monkeypatch.setitem(benchmark.SIZES, QUICK, benchmark.Sizes((0,), 1, 3, 0, *SETS.values(), 48))
    monkeypatch.setattr(benchmark, "_command_seconds", lambda evaluator, images: 0)
    times = benchmark.Benchmark._times
    monkeypatch.setattr(
        benchmark.Benchmark, "_times", lambda self, metaset, methods: times(self, metaset, list(methods)[:1])
    )
    benchmark.main(small_data, tmp_path)
    results, page = written(tmp_path)
    assert "svhn_test" in results.settings["missing"] and f"## {benchmark.CONVNET}" in page
    for method in ("ensemble", "cott", "mlp", "agreement"):
        rows = results.of("estimate", setting=benchmark.LENET, method=method)
        assert f"| {title_of(method)} | {100 * rmse(rows):.2f} |" in page.replace("*", "")
        assert results.of("unseen families", method=method).rmse.item() > 0
    assert not (tmp_path / "work" / "rows").exists()


def test_photographs_are_scored_as_score_does(collection, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "PHOTOGRAPH_SIDE", 12)
    benchmark.main(out=tmp_path, collection=[collection])
    results, page = written(tmp_path)
    whole, thinned, two = results.of("estimate", method="ensemble").itertuples()
    assert (whole.source, whole.target) == ("plain", "moved") and whole.images > thinned.images > two.images
    training = datasets.two_fifths(datasets.read_class_folders(collection / "plain", 12), 0)[0]
    model = Workspace(tmp_path, QUICK).train(training, size=12)
    assert whole.truth == pytest.approx(autoeval.score(collection / "moved", model=model).accuracy)
    assert 0 < two.class_mix_error < 1 and "| plain | moved | head |" in page


def test_a_head_on_the_encoder_learns_its_classes(collection, published_encoder):
    data = datasets.read_class_folders(collection / "moved", datasets.PHOTOGRAPH_SIDE)
    training = data.take(np.flatnonzero(np.isin(data.labels, ["0", "1"]))[::2])
    model = photographs.train_classifier(None, photographs.Classifier.TRANSFORMER, training, 0)
    assert autoeval.score(*training[:2], model=model).accuracy == 1


@pytest.fixture
def rows_as_features(monkeypatch):
    """Each backbone gives some top rows of pixels, in an order that shows no picture."""

    def backbone(name):
        rows = {"top": 3}.get(name, 12)
        return lambda images: images[:, :rows, :, 0].reshape(len(images), -1)[
            :, np.random.default_rng(0).permutation(12 * rows)
        ]

    monkeypatch.setattr(datasets, "PHOTOGRAPH_SIDE", 12)
    monkeypatch.setitem(fields.SIDES, features.RESNET, 12)
    for module in (features, ranking, slices):
        monkeypatch.setattr(module, "backbone", backbone)


@pytest.mark.parametrize("method", [None, "cot"])
def test_ranking_prefers_the_model_that_sees_the_whole_image(
    collection, tmp_path, monkeypatch, rows_as_features, method
):
    monkeypatch.setattr(ranking, "BACKBONES", ("whole", "top"))
    ranking.main([collection], tmp_path, method=method)
    results, page = written(tmp_path)
    whole, top = results.of("estimate", method="rank").itertuples()
    assert whole.truth > top.truth and whole.estimate > top.estimate and "| rank | 1.00; 0.00 |" in page


def test_each_field_gets_the_constants_of_the_others(collection, tmp_path, rows_as_features):
    shutil.copytree(collection, tmp_path / "copy")
    fields.main(tmp_path, tmp_path / "out", collection=[collection, tmp_path / "copy"])
    results, page = written(tmp_path / "out")
    assert results.of("constants").collection.tolist() == ["None", collection.name, "copy"]
    assert (
        set(results.of("estimate", case=fields.GIVEN).mix_source) == {"given"}
        and "| 20 random labels |" in page
    )


def test_planted_faults_are_scored(handwriting, tmp_path, monkeypatch, rows_as_features):
    monkeypatch.setattr(
        slices,
        "photo_recipe",
        lambda shifts: Recipe("dim", [Step("brightness", 0.5, 1)], companion_images=0.5, shifts=shifts),
    )
    collection = tmp_path / "digits"
    for number, (image, label) in enumerate(zip(*handwriting, strict=True)):
        (folder := collection / "ab"[number % 2] / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(image, number % 2, axis=1)).save(folder / f"{number}.png")
    monkeypatch.setattr(slices, "FEWEST_NAMED", 40)
    monkeypatch.setattr(slices, "SHARES", (0.4,))
    slices.main(tmp_path, tmp_path / "out", collection=[collection])
    results, page = written(tmp_path / "out")
    (turned,) = results.of("found", case=slices.ONE, fault="turned").itertuples()
    assert turned.cost > 0.5 and turned.purity > slices.PURE and "| turned | 1 | 100 | 100 |" in page
    assert not results.of("unshifted").is_found.any() and len(results.of("familiar")) == 2


def test_few_labels_narrow_the_interval(small_data, tmp_path, monkeypatch):
    monkeypatch.setitem(few_labels.SIZES, QUICK, ((0,), 1, *SETS.values(), 20))
    few_labels.main(small_data, tmp_path)
    for method in (few_labels.OURS, few_labels.EXACT):
        rows = written(tmp_path)[0].of("labels", method=method)
        assert (
            list(rows.labels) == [20, 50, 200]
            and (np.diff(rows.width) < 0).all()
            and rows.coverage.mean() > 0.8
        )


def test_deployment_fills_every_table(small_data, tmp_path, monkeypatch):
    monkeypatch.setitem(deployment.SIZES, QUICK, replace(deployment.SIZES[QUICK], sets=48, draws=5))
    deployment.main(small_data, tmp_path)
    results = written(tmp_path)[0]
    assert results.of("fit").seed_images.item() == pytest.approx(300, abs=5)
    assert results.of("labels", method="50 chosen").coverage.item() >= 0.6
    assert {"noise", "blur"} & set(results.of("drop").cause)
    assert len(list((tmp_path / "tables").glob("*.csv"))) == 5


@pytest.mark.skipif(not find_spec("nannyml"), reason="NannyML is not installed")
def test_cbpe_is_right_where_the_scores_are_calibrated():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.6, 0.3, 0.2], 6000)
    labels = (rng.random((6000, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    logits = np.log(probabilities + 1e-12)
    _, confusion = deployment.fit_cbpe(logits[:3000], labels[:3000])(logits[3000:])
    true = np.bincount(3 * labels[3000:] + logits[3000:].argmax(axis=1)).reshape(3, 3)
    np.testing.assert_allclose(confusion, true, atol=60)


def test_segmentation_runs_on_two_domains(retinas, tmp_path, monkeypatch):
    monkeypatch.setattr(
        segmentation, "RECIPE", Recipe("light", LIGHT_STEPS, choose=2, validation_images=0.25)
    )
    monkeypatch.setattr(networks, "_WIDTHS", (4, 4, 4))
    monkeypatch.setitem(segmentation.SIZES, QUICK, segmentation.Sizes(150, 48, 2, (0,), 8, 48))
    segmentation.main(retinas, tmp_path)
    results, page = written(tmp_path)
    rows = results.of("estimate", method="soft_dice")
    assert list(rows.target) == ["CHASE_DB1"] * 6 + ["DRIVE"] * 6 and results.settings["missing"] == ["STARE"]
    assert results.of("fit").seed_dice.min() > 0.8 and where(rows, version="as it is").truth.min() > 0.8
    assert f"| Soft Dice | {errors(rows).mean():.3f} |" in page


def test_bars_show_the_leak_and_the_wrong_rule(tmp_path, monkeypatch):
    steps = [
        Step("quarter_turn", 1, 1, probability=0.5),
        *(replace(step, probability=0.2) for step in LIGHT_STEPS[:11]),
    ]
    monkeypatch.setattr(
        bars,
        "recipe_for",
        lambda rule: Recipe("light", steps, validation_images=0.4, rules={"quarter_turn": rule}),
    )
    monkeypatch.setattr(autoeval, "fit", autoeval.fit.func)  # The label rules are checked.
    monkeypatch.setitem(bars.SIZES, QUICK, ((0,), 40, 200))
    bars.main(tmp_path)
    results = written(tmp_path)[0]
    candidates, (leak,) = results.of("candidate"), results.of("leak").itertuples()
    assert list(candidates.parameters) == [2, 45, 5] and list(results.of("test").accuracy) == [1, 0, 1]
    brightness, *others = candidates.cross_entropy
    assert brightness > 0.6 and max(others) < 0.05
    assert [leak.computed, leak.simulated] == pytest.approx([8.23, 8.23], abs=0.02) and leak.by_subject == 0
    right, wrong = results.of("fit").fillna({"warnings": ""}).itertuples()
    assert results.of("estimate", rule=right.rule, target="Turned").estimate.item() > 0.95
    # Without the rule, sets that look alike have accuracies of 0 and of 1, so the estimate itself is luck.
    assert right.validation_rmse < 0.05 and wrong.validation_rmse > 0.12
    assert "label_rule" in wrong.warnings and "label_rule" not in right.warnings


def test_duplicates_finds_enlarged_copies(small_data, tmp_path):
    duplicates.main(small_data, tmp_path)
    results = written(tmp_path)[0]
    assert results.of("copies", change="Twice the size").found.item() > 0.9
    assert results.of("false matches").images.item() == 1500


def test_the_scores_costs_are_reported(tmp_path, monkeypatch):
    monkeypatch.setitem(score_cost.SIZES, QUICK, (50, 60, 70))
    score_cost.main(tmp_path)
    results, page = written(tmp_path)
    assert f"60 classes and 70 features took {results.of('cost').seconds.item():.1f} s" in page
    monkeypatch.setattr(mask_speed, "_SIDE", 200)
    mask_speed.main(tmp_path)
    assert list(written(tmp_path)[0].of("time").labels) == [1, 1, 20, 20, 150, 150]
