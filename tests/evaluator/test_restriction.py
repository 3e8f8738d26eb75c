"""With `restrict`, only the labels' classes can be predicted."""

import numpy as np
import pytest

import autoeval
from autoeval import InputError
from autoeval.data.imagenet import imagenet_synsets
from autoeval.data.labels import checked_names, class_indices
from tests.benchmark_copies import WORDNET_IDS

KEPT = np.array([3, 5, 8])
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def of_kept(images, labels):
    return images[np.isin(labels, KEPT)], labels[np.isin(labels, KEPT)]


@pytest.fixture(scope="module")
def few(seed_set):
    return of_kept(*seed_set)


@pytest.fixture(scope="module")
def restricted(quick_fit, own_model, few):
    return quick_fit(own_model, *few, restrict=True, classes=NAMES)


def test_every_form_of_predictions_scores_as_the_kept_logits_do(own_model, few, tmp_path):
    images, labels = few
    logits = own_model(images / np.float32(255))
    expected = autoeval.score(logits[:, KEPT], np.searchsorted(KEPT, labels))
    assert expected.accuracy > autoeval.score(logits, labels).accuracy + 0.02

    probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    header = ",".join(["label", "prediction", *(f"prob_{number}" for number in range(10))])
    rows = np.column_stack([labels, logits.argmax(axis=1), probabilities])
    np.savetxt(tmp_path / "saved.csv", rows, "%.9g", ",", header=header, comments="")
    for result in (
        autoeval.score(images, labels, model=own_model, restrict=True),
        autoeval.score(images, labels, model=own_model, restrict=True, on_host=True),
        autoeval.score(logits, labels, restrict=True),
        autoeval.score(tmp_path / "saved.csv", restrict=True),
    ):
        assert (result.classes, result.confusion) == (["3", "5", "8"], expected.confusion)
        assert result.cross_entropy == pytest.approx(expected.cross_entropy, abs=1e-4)


def test_a_fit_equals_that_of_a_model_with_only_those_outputs(
    restricted, quick_fit, own_model, few, held_out
):
    def cut(images):
        return own_model(images)[:, KEPT], own_model(images)

    images = of_kept(*held_out)[0]
    expected = quick_fit(cut, few[0], np.searchsorted(KEPT, few[1])).estimate(images)
    result = restricted.estimate(images)
    assert result.by_method == pytest.approx(expected.by_method, abs=1e-5)
    assert result.classes == ["three", "five", "eight"]
    assert "missing_classes" not in [warning.code for warning in result.warnings]


def test_labels_and_priors_keep_the_models_own_numbers(restricted, held_out):
    images, labels = of_kept(*held_out)
    for prior in ({3: 1, 8: 3}, {"three": 1, "eight": 3}, [1, 0, 3]):
        mix = restricted.estimate(images, class_prior=prior).class_mix
        assert mix == pytest.approx({"three": 0.25, "five": 0, "eight": 0.75}, abs=0.01)
    truth = autoeval.score(images, labels, model=restricted).accuracy
    assert autoeval.compare(restricted, {"held": (images, labels)}).truth["held"] == pytest.approx(truth)
    assert restricted.estimate(images, labels=dict(enumerate(labels))).value == pytest.approx(truth, abs=0.01)
    with pytest.raises(InputError, match=r"include 0, 1, .* restricted to 3 classes: three, five, eight"):
        autoeval.compare(restricted, {"all": held_out})


def test_it_survives_saving_with_its_other_models(quick_fit, own_model, few, held_out, tmp_path):
    options = {"second_model": own_model, "extra_scores": ["invariance"], "restrict": True}
    fitted = quick_fit(own_model, *few, only=["agreement", "linear_invariance"], **options)
    fitted.save(tmp_path / "file")
    loaded = autoeval.load(tmp_path / "file", model=own_model, second_model=own_model)
    before, after = (evaluator.estimate(held_out[0]) for evaluator in (fitted, loaded))
    assert (after.by_method, after.classes) == (before.by_method, ["3", "5", "8"])
    assert after.by_method["agreement"] == 1
    with pytest.raises(InputError, match="fitted for another model"):
        autoeval.load(tmp_path / "file", model=lambda x: own_model(x)[:, :9], second_model=own_model)


def test_a_stored_metaset_knows_of_it(quick_fit, own_model, few, tmp_path):
    quick_fit(own_model, *few, restrict=True, metaset=tmp_path / "sets")
    with pytest.raises(InputError, match="restrict"):
        quick_fit(own_model, *few, metaset=tmp_path / "sets")


def test_what_cannot_be_restricted_is_refused(own_model, few, restricted):
    images, labels = few
    with pytest.raises(InputError, match="two classes or more, and all are 3"):
        autoeval.fit(own_model, images, 0 * labels + 3, restrict=True)
    with pytest.raises(InputError, match="two classes or more, and all are 1"):
        autoeval.score(np.eye(3), [1, 1, 1], restrict=True)
    with pytest.raises(InputError, match="needs probabilities or logits, since 1 "):
        autoeval.score([0, 1, 2], [0, 1, 1], restrict=True)
    with pytest.raises(InputError, match="`restrict` is for classifiers, and the model is a segmenter"):
        autoeval.fit(lambda x: x - 0.5, images, images[..., 0] > 100, restrict=True)
    with pytest.raises(InputError, match="an evaluator has settled: size"):
        autoeval.score(images, labels, model=restricted, size=8)


def test_some_wordnet_ids_find_the_outputs_of_any_imagenet_model():
    outputs = [0, 134, 517, 638, 639, 999]
    labels, words = np.array(WORDNET_IDS)[outputs], [synset.name for synset in imagenet_synsets().values()]
    reworded = [*words[:134], "crane bird", *words[135:]]
    for names in (None, list(map(str, range(1000))), words, reworded, ["background", *words]):
        count = len(names or words)
        found = class_indices(labels, count, names and checked_names(names, count))
        assert (found - (count - 1000)).tolist() == outputs
    for names in (sorted(words), [words[1], words[0], *words[2:]]):
        with pytest.raises(InputError, match="n01440764"):
            class_indices(labels, 1000, checked_names(names, 1000))

    logits = np.eye(1000)[outputs] + 2 * np.eye(1000)[7]
    assert [autoeval.score(logits, labels, restrict=flag).accuracy for flag in (False, True)] == [0, 1]
