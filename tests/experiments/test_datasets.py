"""The studies' data and their stored work."""

from dataclasses import fields

import numpy as np
import pytest

from autoeval import InputError
from experiments import benchmark, datasets, digits, natural, robustness, segmentation
from experiments.bars import draw_bars, with_mirrored_copies
from experiments.common import PAPER_RECIPE, Preset, Workspace
from experiments.photographs import with_unknown_images
from experiments.replication import OURS, Setup, digit_setups, natural_setups
from experiments.segmentation import CORRUPTIONS, RECIPE, cut, halves, with_corrupted


@pytest.mark.parametrize("study", [digits, natural, robustness, segmentation, benchmark])
def test_a_folder_without_the_data_says_how_to_build_it(study, tmp_path):
    with pytest.raises(InputError, match="python -m data_scripts"):
        study.main(tmp_path, tmp_path)


def test_finished_parts_serve_a_stopped_run_on_the_same_inputs_alone(tmp_path):
    (data := tmp_path / "data").mkdir()
    workspace = Workspace(tmp_path, Preset.QUICK)
    workspace.depend_on("sizes", data)
    assert (
        workspace.rows(lambda: [{"value": 1}], seed=0)
        == workspace.rows(list, seed=0)
        == [{"seed": 0, "value": 1}]
    )
    (data / "photograph.jpg").touch()
    workspace.depend_on("sizes", data)
    assert workspace.rows(list, seed=0) == []


@pytest.mark.slow
def test_there_are_16_domains_and_svhn_splits_by_photograph(real_data):
    domains, missing = datasets.read_digit_domains(real_data, kept_back=True)
    if missing:
        pytest.skip(f"the data folder lacks {missing}")
    assert (len(domains), sum(name.startswith(datasets.DIGITS_KEPT_BACK) for name in domains)) == (16, 4)
    training, seed_set = benchmark.split_svhn(domains["svhn_test"], 0)
    assert set(training.groups).isdisjoint(seed_set.groups)
    assert len(training.labels) + len(seed_set.labels) == len(domains["svhn_test"].labels)


def test_a_coco_photograph_has_one_role(coco_data):
    training, seed_set, masks = datasets.read_coco(coco_data, 8, 0)
    assert (sorted(map(int, training.groups)), len(seed_set.labels), len(masks)) == (
        list(range(60, 108)),
        60,
        60,
    )


def test_bad_collections_name_the_cause(collection, tmp_path):
    with pytest.raises(InputError, match="no domain 'sketch'"):
        benchmark.main(out=tmp_path, collection=[collection], source=["sketch"])
    with pytest.raises(InputError, match="two or more domains"):
        benchmark.main(out=tmp_path, collection=[collection / "plain" / "0"])
    (collection / "moved" / "3").rename(collection / "moved" / "three")
    with pytest.raises(InputError, match="lacks classes of the others: 3"):
        benchmark.main(out=tmp_path, collection=[collection])


@pytest.mark.parametrize(("unknown", "expected"), [(100, 250), (10, 50)])
def test_a_fifth_of_a_target_is_from_the_classes_that_the_model_lacks(unknown, expected):
    labels = np.repeat([0, 1, -1], [100, 100, unknown])
    (_, known), (_, mixed) = with_unknown_images(labels, np.random.default_rng(0))
    assert sorted(known) == list(range(200))
    assert len(set(mixed)) == expected and np.mean(labels[mixed] < 0) == 0.2


def test_a_childs_eyes_stay_together(retinas):
    domain = datasets.read_retinas(retinas)[0]["CHASE_DB1"]
    for seed in range(4):
        train, seed_set = halves(domain, seed)
        assert len(train.images) == len(seed_set.images) == 4
        assert len(set(train.groups)) == 2 and not set(train.groups) & set(seed_set.groups)


def test_no_sample_set_has_a_corruption_and_shear_moves_the_masks(retinas):
    used = {step.operation.name for step in RECIPE.steps if step.probability}
    assert not used & {"occlusion", *(step.operation.name for step in CORRUPTIONS)}
    domain = cut(datasets.read_retinas(retinas)[0]["DRIVE"], 8, 48)
    sheared = with_corrupted(domain)["shear"]
    assert np.mean(sheared.labels != domain.labels) > 0.1
    assert np.mean(sheared.images[sheared.labels == 1]) < 135 / 255


def test_the_images_and_their_mirrored_copies():
    bars = draw_bars("training", 30, 0, noise=0)
    vertical = np.where(
        bars.labels[:, None, None] == 1, bars.images[..., 0], bars.images[..., 0].swapaxes(1, 2)
    )
    assert np.all(vertical == vertical[:, :1]) and set(vertical[:, 0].argmax(axis=1)) == {1, 2, 3, 4}
    assert np.all(np.sum(vertical[:, 0] > 0.15, axis=1) == 1) and vertical.max(axis=(1, 2)).min() >= 0.6
    doubled = with_mirrored_copies(bars)
    subjects = doubled.groups[60:, 1].astype(int)
    assert np.array_equal(doubled.images[60:], bars.images[2 * subjects, :, ::-1])
    assert np.array_equal(doubled.labels[60:], bars.labels[2 * subjects])


@pytest.mark.parametrize("setups", [digit_setups(40, 50), natural_setups(PAPER_RECIPE, 40, 50)])
def test_a_set_up_changes_at_most_one_thing(setups):
    for name, setup in setups.items():
        changed = [
            field
            for field in fields(Setup)
            if getattr(setup, field.name) != getattr(setups[OURS], field.name)
        ]
        assert len(changed) <= 1 or name.startswith("Theirs"), name
