import json
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import autoeval
from autoeval import InputError
from autoeval.data.subjects import assign_roles, checked_subjects, effective_count
from autoeval.io.labelled import read_subjects
from autoeval.io.readers import open_images
from tests.helpers import open_labelled


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 8, 8), np.uint8)


def roles_of(result):
    return result.training, result.validation, result.test


def subjects_of(path, **more):
    return read_subjects(path, open_images(path), **more)


@given(st.integers(0, 2**16), st.integers(3, 40), st.integers(1, 4))
def test_each_subject_has_exactly_one_role(seed, subjects, classes):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(subjects), rng.integers(1, 6, subjects))
    roles = roles_of(
        autoeval.split(noise(len(groups)), rng.integers(0, classes, len(groups)), groups=groups, seed=seed)
    )
    assert sorted(np.concatenate(roles)) == list(range(len(groups)))
    assert sum(len(set(groups[each])) for each in roles) == subjects and all(map(len, roles))


@pytest.mark.parametrize("subjects", [60, 1000])
def test_classes_get_their_shares(subjects):
    groups = np.repeat(np.arange(subjects), 2)
    labels = np.array([0, 0, 0, 1])[groups % 4]
    result = autoeval.split(noise(len(groups)), labels, groups=groups)
    for numbers, share in zip(roles_of(result), (0.6, 0.2, 0.2), strict=True):
        assert np.bincount(labels[numbers]) == pytest.approx(share * np.bincount(labels))
    assert not result.warnings


def test_the_balance_is_near_the_best_possible():
    shares, gaps = np.array([0.6, 0.2, 0.2]), []
    every = np.array(list(product(range(3), repeat=8)))
    for rng in map(np.random.default_rng, range(20)):
        subject_ids = np.repeat(np.arange(8), rng.integers(1, 9, 8))
        classes = rng.integers(0, 3, len(subject_ids))
        members = np.eye(3)[classes]
        due = shares[:, None] * members.sum(axis=0)
        tried = np.vstack([assign_roles(subject_ids, classes, shares), every[:, subject_ids]])
        counts = np.einsum("tnr,nk->trk", np.eye(3)[tried], members)
        distances = ((counts - due) ** 2 / due).sum(axis=(1, 2))
        gaps.append(distances[0] - distances.min())
    assert np.median(gaps) < 1e-9 and max(gaps) < 1


def test_the_seed_fixes_the_split():
    a, b, c = (autoeval.split(noise(50), seed=seed).test.tolist() for seed in (0, 0, 1))
    assert a == b != c


def test_a_copy_without_a_subject_takes_its_originals():
    images, groups = noise(30), [*np.repeat(np.arange(15), 2), *[None] * 30]
    result = autoeval.split(np.concatenate([images, images]), groups=groups)
    assert np.array_equal(result.groups[:30], result.groups[30:])
    assert (len(set(result.groups)), result.duplicates) == (15, 30)
    assert (
        len(set(autoeval.split(np.concatenate([images, images]), groups=groups, duplicates=False).groups))
        == 45
    )


def test_a_subject_is_its_collection_and_its_number():
    pairs = [("a", 1), ("b", 1), ("a", "1.0E+00"), ("A", 1.0), ("a", 11), ("a1", 1), ("a", None), ("a", None)]
    assert checked_subjects(pairs, 8).subject_ids.tolist() == [0, 1, 0, 0, 2, 3, 4, 5]
    assert effective_count(np.repeat(np.arange(20), 2)) == 20
    assert effective_count(np.array([0] * 98 + [1, 2])) < 1.1


def test_equal_numbers_in_two_files_stay_apart_and_are_saved_so(tmp_path):
    for seed, name in enumerate("ab"):
        given = {"labels": np.arange(20) % 2, "groups": np.arange(20) // 2, "masks": noise(20, seed) > 99}
        np.savez(tmp_path / f"{name}.npz", images=noise(20, seed), **given)
    result = autoeval.split([tmp_path / "a.npz", tmp_path / "b.npz"])
    paths = result.save(tmp_path / "out")
    assert [len(set(subjects_of(path).subject_ids)) for path in paths] == [12, 4, 4]
    test = np.load(paths[2])
    assert np.array_equal(test["images"], np.concatenate([noise(20, 0), noise(20, 1)])[result.test])
    assert np.array_equal(test["masks"], test["images"] > 99)
    assert [name[0] for name in test["collections"]] == ["ab"[each // 20] for each in result.test]
    assert test["groups"].tolist() == (result.test % 20 // 2).tolist()
    with pytest.raises(InputError, match="is there already"):
        result.save(tmp_path / "out")


def test_data_sets_of_one_name_stay_apart_and_saved_copies_share_a_subject(tmp_path):
    for seed in (0, 1):
        np.savez(tmp_path / "data.npz", images=noise(20, seed), groups=np.arange(20) // 2)
        autoeval.split(tmp_path / "data.npz").save(tmp_path / str(seed))
    assert len(set(autoeval.split([tmp_path / f"{seed}/training.npz" for seed in (0, 1)]).groups)) == 12
    groups = [*"abcde", *[None] * 15]
    saved = autoeval.split(np.concatenate([noise(10)] * 2), groups=groups).save(tmp_path / "copies")
    assert [np.bincount(subjects_of(each).subject_ids).tolist() for each in saved] == [
        [2] * 6,
        [2] * 2,
        [2] * 2,
    ]
    assert set("abcde") <= {name for each in saved for name in subjects_of(each).names}


def test_a_class_named_like_a_missing_value_reads_back(folder):
    (folder / "cat").rename(folder / "-")
    assert set(
        open_labelled(autoeval.split(folder, classes=["-", "=dog"]).save(folder.parent / "out")[0])[2]
    ) == {"-", "=dog"}


@pytest.fixture
def folder(tmp_path):
    for index, image in enumerate(noise(20)):
        (tmp_path / "images" / ["cat", "=dog"][index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "images" / ["cat", "=dog"][index % 2] / f"{index}.png")
    return tmp_path / "images"


def test_files_are_saved_as_tables_that_read_back(folder):
    rows = "".join(f"{index}.png;P{index // 2}\r\n" for index in range(20))
    (folder.parent / "who.csv").write_text(f"Study 1\r\n\r\nImage;Patient ID\r\n{rows}", "utf-16")
    (folder / "cat" / "0.png").write_bytes(b"damaged")
    result = autoeval.split(folder, groups=folder.parent / "who.csv")
    assert [each.code for each in result.warnings] == ["unreadable_images"] and np.sum(result.groups < 0) == 1
    for path, numbers in zip(result.save(folder.parent / "out"), roles_of(result), strict=True):
        source, _, labels = open_labelled(path)
        stems = [int(name.rpartition("/")[2].removesuffix(".png")) for name in source.names]
        assert len(stems) == len(numbers) and labels.tolist() == [["cat", "=dog"][each % 2] for each in stems]
        assert subjects_of(path).names.tolist() == [f"P{each // 2}" for each in stems]
        assert ",=dog" not in path.read_text("utf-8")


def test_a_coco_file_is_split_by_photograph(folder):
    images = [{"id": n, "file_name": f"cat/{2 * n}.png", "width": 8, "height": 8} for n in range(10)]
    boxes = [
        {"id": n, "image_id": n // 2, "category_id": 1, "bbox": [4 * (n % 2), 0, 4, 8]} for n in range(20)
    ]
    path = folder.parent / "objects.json"
    path.write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "x"}]})
    )
    saved = autoeval.split(path).save(folder.parent / "out")
    assert [np.bincount(subjects_of(each).subject_ids).tolist() for each in saved] == [
        [2] * 6,
        [2] * 2,
        [2] * 2,
    ]
    assert open_images(saved[2]).decode(0).picture.height == 8


def test_a_table_of_files_and_subjects_has_no_labels(folder):
    (folder / "list.csv").write_text("file,subject\n0.png,a\n2.png,a\n")
    assert subjects_of(folder / "list.csv").subject_ids.tolist() == [0, 0]
    with pytest.raises(InputError, match="no column named label"):
        open_labelled(folder / "list.csv")
    (folder / "list.csv").write_text("Patients,\nfile,writer\n0.png,a\n2.png,a\n")
    assert subjects_of(folder / "list.csv") is None and open_labelled(folder / "list.csv")[2].tolist() == [
        "a",
        "a",
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0.png,a\n0.png,b", "two subjects: a and b"),
        ("0.png,1.23457E+11", "rounded"),
        ("0.png,", "no subject"),
    ],
)
def test_bad_tables_of_subjects(folder, rows, message):
    (folder / "who.csv").write_text(f"file,subject\n{rows}\n")
    with pytest.raises(InputError, match=message):
        subjects_of(folder, groups=folder / "who.csv")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"groups": [0] * 5 + [1] * 5}, "Each of 3 roles needs a subject, and there are 2"),
        ({"groups": [1, 2]}, "for each of the 10 images"),
        ({"shares": (0.8, 0.2)}, "three weights"),
        ({"shares": (1, -1, 1)}, "three weights"),
    ],
)
def test_bad_arguments(given, message):
    with pytest.raises(InputError, match=message):
        autoeval.split(noise(10), **given)


def test_shares_that_cannot_be_met_are_named():
    result = autoeval.split(noise(10), list("aaaaaaaabb"), groups=[0] * 8 + [1, 2])
    assert "80%, 10%, 10%" in result.warnings[0].message and "lacks" in result.warnings[1].message
    assert len(autoeval.split(noise(10), shares=(4, 0, 1)).validation) == 0
