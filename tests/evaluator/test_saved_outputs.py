import numpy as np
import pytest
from scipy.special import expit, softmax

from autoeval import InputError, estimate_from_outputs

NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


@pytest.fixture(scope="module")
def saved(lenet, seed_set, held_out):
    sets = seed_set[0], np.roll(held_out[0], 1, axis=2)
    return *(np.asarray(lenet(images / np.float32(255))[0], float) for images in sets), seed_set[1]


@pytest.fixture(scope="module")
def expected(saved):
    return estimate_from_outputs(*saved[:2], labels=saved[2])


def test_the_answers_are_an_evaluators_and_are_called_weaker(expected, default_evaluator, held_out):
    full = default_evaluator.estimate(np.roll(held_out[0], 1, axis=2)).by_method
    assert expected.by_method == pytest.approx({name: full[name] for name in expected.by_method}, abs=4e-3)
    assert {"atc_mc", "cot", "cott", "doc", "average_confidence"} <= set(expected.by_method)
    assert expected.interval is None and "weaker" in expected.warnings[0].message


def _csv(header, row, sign=","):
    def write(path, scores, labels):
        lines = [sign.join(row(i, s, label)) for i, (s, label) in enumerate(zip(scores, labels, strict=True))]
        path.with_suffix(".csv").write_text("\n".join([sign.join(header), *lines] if header else lines))
        return path.with_suffix(".csv")

    return write


def _npz(path, scores, labels):
    np.savez(path, probabilities=softmax(scores, axis=1), labels=labels)
    return path.with_suffix(".npz")


WITH_LABELS = {
    "npz": _npz,
    "pandas": _csv(["", *map(str, range(10)), "label"], lambda i, s, y: [str(i), *map(str, s), str(y)]),
    "named columns": _csv(
        ["File", "True label", *(f"prob_{name}" for name in NAMES[::-1]), "Prediction"],
        lambda i, s, y: [f"{i}.png", NAMES[y], *(str(p).replace(".", ",") for p in softmax(s)[::-1]), "one"],
        ";",
    ),
    "further columns": _csv(
        ["entropy", *"abcdefghi", "y", "max_prob", "Remarks", "label"],
        lambda i, s, y: ["0.5", *map(str, softmax(s)), str(softmax(s).max()), "checked", str(y)],
    ),
    "percentages": _csv(["y", *"abcdefghij"], lambda i, s, y: [str(y), *(f"{100 * p}%" for p in softmax(s))]),
}
WITHOUT_LABELS = {
    "npy": lambda path, scores, labels: np.save(path, scores) or path.with_suffix(".npy"),
    "savetxt": lambda path, scores, labels: np.savetxt(f"{path}.txt", scores) or f"{path}.txt",
    "no header": _csv([], lambda i, s, y: map(str, s)),
    "numbered header": _csv(list(map(str, range(10))), lambda i, s, y: map(str, s)),
    "header from 1": _csv(list(map(str, range(1, 11))), lambda i, s, y: map(str, s)),
    "any header": _csv([f"logit {k}" for k in range(10)], lambda i, s, y: map(str, s)),
}


@pytest.mark.parametrize("form", WITH_LABELS | WITHOUT_LABELS)
def test_files_equal_arrays(form, saved, expected, tmp_path):
    (seed, target, labels), write = saved, (WITH_LABELS | WITHOUT_LABELS)[form]
    np.save(tmp_path / "labels.npy", labels)
    files = write(tmp_path / "seed", seed, labels), write(tmp_path / "target", target, [0] * len(target))
    found = estimate_from_outputs(*files, labels=None if form in WITH_LABELS else tmp_path / "labels.npy")
    assert found.images == 297 and found.by_method == pytest.approx(expected.by_method, abs=4e-3)


def test_one_column_stands_for_two_classes():
    rng = np.random.default_rng(0)
    seed, target = 4 * rng.standard_normal(500), rng.standard_normal(300)
    labels = rng.random(500) < expit(seed)
    expected = estimate_from_outputs(
        np.c_[0 * seed, seed], np.c_[0 * target, target], labels=labels
    ).by_method
    for form in (lambda each: each, expit, lambda each: 100 * expit(each)):
        found = estimate_from_outputs(form(seed), form(target), labels=labels)
        assert found.by_method == pytest.approx(expected, abs=4e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s, t, y: (s, t[:, :9], y), "10 classes, and the target's 9"),
        (lambda s, t, y: (s, t * np.nan, y), "NaN"),
        (lambda s, t, y: (s, t.argmax(axis=1), y), "predicted classes"),
        (lambda s, t, y: (s, np.insert(softmax(t, axis=1), 5, 0, axis=0), y), "row 5.*do not sum to 1"),
        (lambda s, t, y: (s, t, None), "no labels"),
        (lambda s, t, y: (s, t, y[1:]), "499 labels"),
        (lambda s, t, y: (s, t, NAMES[y]), "stand for: zero, one, two"),
        (lambda s, t, y: (s, "absent.npy", y), "There is no .npy"),
    ],
)
def test_bad_outputs_name_the_cause(saved, change, message):
    seed, target, labels = change(*saved)
    with pytest.raises(InputError, match=message):
        estimate_from_outputs(seed, target, labels=labels)


def test_a_table_of_labels_is_matched_by_file_name(saved, expected, tmp_path):
    seed, target, labels = saved
    outputs = _csv(["file", *"abcdefghij"], lambda i, s, y: [f"val/{i}.png", *map(str, s)])
    rows = sorted(f"{index}.png,{label}" for index, label in enumerate(labels))
    (table := tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]))
    found = estimate_from_outputs(outputs(tmp_path / "seed", seed, labels), target, labels=table)
    assert found.by_method == pytest.approx(expected.by_method, abs=4e-3)
    table.write_text("\n".join(["file,label", *rows[1:]]))
    with pytest.raises(InputError, match=r"no label for val/0\.png"):
        estimate_from_outputs(tmp_path / "seed.csv", target, labels=table)


def test_tied_scores_give_the_seed_accuracy_on_the_seed_set():
    labels = np.arange(1000) % 4
    one_hot = np.eye(4)[np.where(np.arange(1000) < 800, labels, 3 - labels)]
    found = estimate_from_outputs(one_hot, one_hot, labels=labels).by_method
    assert [found[name] for name in ("atc_mc", "atc_ne", "cott")] == pytest.approx([0.8] * 3, abs=0.01)


def test_classes_that_the_labelled_set_lacks_are_named(saved):
    seed, target, labels = saved
    warnings = estimate_from_outputs(seed[labels < 8], target, labels=labels[labels < 8]).warnings
    assert any(each.code == "missing_classes" and "8, 9" in each.message for each in warnings)


def test_a_mix_that_the_model_estimates_for_itself_is_right_without_a_shift_and_warned_about():
    rng = np.random.default_rng(0)
    seed_labels, labels = np.arange(3000) % 3, rng.choice(3, 3000, p=[0.8, 0.15, 0.05])
    seed, target = (2 * np.eye(3)[each] + rng.normal(size=(3000, 3)) for each in (seed_labels, labels))
    result = estimate_from_outputs(seed, target, labels=seed_labels, class_prior="estimate")
    assert result.class_mix == pytest.approx({"0": 0.8, "1": 0.15, "2": 0.05}, abs=0.03)
    assert "estimated from the model's own predictions" in result.warnings[-1].message
    unchanged = estimate_from_outputs(seed, seed, labels=seed_labels, class_prior="estimate")
    assert [each.code for each in unchanged.warnings] == ["outputs_only"]
