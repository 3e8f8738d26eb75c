from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from autoeval import InputError
from autoeval.evaluator import known_labels
from autoeval.evaluator.estimating import Judged
from autoeval.methods.joint import JointTable
from autoeval.methods.tuning import Tuning


@pytest.fixture(scope="module")
def target(held_out, lenet):
    images = np.roll(held_out[0], 1, axis=2)
    return images, held_out[1], lenet(images / np.float32(255))[0].argmax(axis=1) == held_out[1]


def test_labels_enter_the_value_and_leave_the_other_methods_alone(default_evaluator, target):
    images, labels, hits = target
    plain = default_evaluator.estimate(images)
    result = default_evaluator.estimate(images, labels={index: labels[index] for index in range(100)})
    assert (result.labels, result.method, result.value) == (
        100,
        "with_labels",
        result.by_method["with_labels"],
    )
    assert result.by_method["labels_alone"] == pytest.approx(hits[:100].mean())
    assert plain.by_method.items() <= result.by_method.items()
    assert result.interval[0] <= hits.mean() <= result.interval[1] < result.interval[0] + 0.2


def test_a_table_of_file_names_equals_a_dict_of_numbers(default_evaluator, target, tmp_path):
    images, labels, _ = target
    for index, image in enumerate(images):
        Image.fromarray(image[..., 0]).save(tmp_path / f"{index:03}.png")
    rows = [f"{index:03}.png;{labels[index] if index % 9 == 0 else ''}" for index in range(len(images))]
    (tmp_path / "some.csv").write_text("\n".join(["File;Label", *rows[::-1]]))
    expected = default_evaluator.estimate(images, labels={i: labels[i] for i in range(0, len(images), 9)})
    found = default_evaluator.estimate(tmp_path, labels=tmp_path / "some.csv")
    assert found.labels == 33 and found.interval == pytest.approx(expected.interval, abs=2e-3)


def test_labels_of_few_subjects_widen_the_interval(default_evaluator, target, tmp_path):
    images, labels, _ = target
    rows = "".join(f"{n},{labels[n]},{n // 10}\n" for n in range(40))
    (tmp_path / "some.csv").write_text(f"image,label,subject\n{rows}")
    plain = default_evaluator.estimate(images, labels=dict(enumerate(labels[:40])))
    shared = default_evaluator.estimate(images, labels=tmp_path / "some.csv")
    assert np.ptp(shared.interval) > 2 * np.ptp(plain.interval)


def test_labels_that_contradict_the_estimate_win(default_evaluator, held_out):
    result = default_evaluator.estimate(held_out[0], labels=dict(enumerate((held_out[1][:50] + 1) % 10)))
    assert result.value < 0.1 and result.by_method["ensemble"] > 0.9
    assert "labels_disagree" in [each.code for each in result.warnings]


def test_labelled_images_outside_the_sample_are_judged_too(default_evaluator, held_out):
    def judge(order):
        table = JointTable(
            order, np.arange(2), order % 2, np.full((len(order), 2), 0.5), np.full(2, 0.5), "assumed"
        )
        return Judged(result, table.images, table)

    result = replace(default_evaluator.estimate(held_out[0]), images=50_000)
    known = known_labels.KnownLabels(np.arange(9_990, 10_030), np.zeros(40, int))
    combined = known_labels.with_labels(judge(np.arange(10_000)), known, judge, Tuning()).result
    assert (combined.labels, combined.by_method["labels_alone"]) == (40, 0.5)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({297: 1}, "from 0 to 296"),
        ({0: 10}, "not trained on"),
        ({}, "No image has"),
        ([1, 2], "but 2 labels"),
    ],
)
def test_bad_labels_name_the_cause(default_evaluator, held_out, labels, message):
    with pytest.raises(InputError, match=message):
        default_evaluator.estimate(held_out[0], labels=labels)


def test_labels_added_to_an_estimate_give_what_estimate_gives(default_evaluator, target, tmp_path):
    images, labels, _ = target
    plain, random = default_evaluator.estimate(images), {index: labels[index] for index in range(0, 200, 4)}
    default_evaluator.choose(images, 40, tmp_path / "chosen.csv", seed=3)
    header, *rows = (line.split(",") for line in (tmp_path / "chosen.csv").read_text().splitlines())
    filled = [f"{image},{labels[int(image)]},{weight}" for image, _, weight in rows]
    (tmp_path / "filled.csv").write_text("\n".join([",".join(header), *filled]))
    weights = plain.choose(40, seed=3)
    assert weights == {int(image): int(weight) for image, _, weight in rows}

    for found, given in [
        (plain.with_labels(random), random),
        (plain.with_labels({index: labels[index] for index in weights}, weights), tmp_path / "filled.csv"),
    ]:
        expected = default_evaluator.estimate(images, labels=given)
        assert (found.value, *found.interval) == pytest.approx((expected.value, *expected.interval))
        assert found.metrics == pytest.approx(expected.metrics) and found.labels == expected.labels
        assert found.mix_source == expected.mix_source == "labels"
    with pytest.raises(InputError, match="not chosen"):
        plain.with_labels(random, weights)
    with pytest.raises(InputError, match="as `weights`"):
        plain.with_labels({index: labels[index] for index in weights})
    assert plain.with_labels(random | {1: "?", 2: ""}).labels == len(random)
    with pytest.raises(InputError, match="not judged"):
        plain.with_labels({len(images): 1})
    with pytest.raises(InputError, match="made without labels"):
        expected.with_labels(random)
