"""A data set is read back as it was written, in every layout that tools export."""

import csv
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import autoeval
from autoeval import InputError
from autoeval.data.labels import class_indices
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.class_names import parse_classes
from autoeval.io.files import image_names
from autoeval.io.labelled import open_dataset
from autoeval.io.masks.legend import read_names
from autoeval.io.masks.pairs import masks_for, open_annotated
from autoeval.io.readers import open_images
from tests.helpers import open_labelled

IN_PAIRS = [n // 2 for n in range(12)]
SPLITS = ("train", "valid", "test")


def save(root, *names):
    """Saves noise, in whose first pixel is each file's number."""
    for number, name in enumerate(names):
        pixels = np.random.default_rng(number).integers(0, 256, (20, 20, 3), np.uint8)
        pixels[0, 0] = number
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name, "PNG")
    return root


def table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def in_folders(pattern):
    def write(root, labels):
        names = [pattern.format(label=label, n=n, split=SPLITS[n % 3]) for n, label in enumerate(labels)]
        return (save(root, *names),)

    return write


def with_a_table(in_table="img {n}.png", on_disk="img {n}.png", header=("file", "label")):
    def write(root, labels):
        save(root / "images", *(on_disk.format(n=n) for n in range(len(labels))))
        rows = [(in_table.format(n=n), label) for n, label in enumerate(labels)]
        return root / "images", table(root / "mine.csv", [header, *rows] if header else rows)

    return write


def in_each_split(write_table):
    def write(root, labels):
        save(root, *(f"{SPLITS[n % 3]}/{n // 3}.png" for n in range(len(labels))))
        for at, split in enumerate(SPLITS):
            write_table(root / split, {f"{n}.png": label for n, label in enumerate(labels[at::3])}, labels)
        return (root,)

    return write


def one_hot(folder, labels, everything):
    classes = sorted({*everything, "other"})
    rows = [[name, *(f" {int(label == each)}" for each in classes)] for name, label in labels.items()]
    table(folder / "_classes.csv", [["filename", *(f" {each}" for each in classes)], *rows])


def json_lines(folder, labels, _):
    lines = (json.dumps({"file_name": name, "label": label}) for name, label in labels.items())
    (folder / "metadata.jsonl").write_text("\r\n".join(lines) + "\n\n")


def as_json(content):
    def write(root, labels):
        save(root / "images", *(f"{n}.png" for n in range(len(labels))))
        (root / "mine.json").write_text(
            json.dumps(content({f"{n}.png": each for n, each in enumerate(labels)}))
        )
        return root / "images", root / "mine.json"

    return write


LAYOUTS = {
    "class folders": in_folders("{label}/{n}.png"),
    "splits above classes": in_folders("{split}/{label}/{n}.png"),
    "named splits": in_folders("seg_{split}/{label}/{n}.png"),
    "splits below classes": in_folders("{label}/{split}/{n}.png"),
    "unpacked archive": in_folders("pets-main/images/{split}/{label}/{n}.png"),
    "no header": with_a_table(header=None),
    "no header or suffixes": with_a_table("img {n}", header=None),
    "uploaded": with_a_table("/data/upload/3/8f3a2b1c-img {n}.png", header=("image", "choice")),
    "served": with_a_table("/data/local-files/?d=" + quote("pets/img ") + "{n}.png"),
    "signed address": with_a_table("https://example.com/a/img%20{n}.png?token=a/b"),
    "renamed on export": with_a_table(on_disk="img {n}_png.rf.0123456789abcdef0123456789abcdef.jpg"),
    "a column for each class": in_each_split(one_hot),
    "JSON lines": in_each_split(json_lines),
    "JSON dict": as_json(dict),
    "JSON records": as_json(lambda labels: [{"image": k, "labels": [v]} for k, v in labels.items()]),
}

WITH_SPLITS = {name for name in LAYOUTS if "split" in name} | {
    "unpacked archive",
    "a column for each class",
    "JSON lines",
}

CLASSES = ["cat", "great dane", "猫", "Café", "person", "y", "7", "train", "tench, Tinca"]
LABELS = st.lists(st.sampled_from(CLASSES), min_size=6, max_size=12).filter(lambda each: len(set(each)) > 1)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(labels=LABELS)
def test_a_set_is_read_back(layout, labels):
    with TemporaryDirectory() as root:
        images, *labels_file = LAYOUTS[layout](Path(root), labels)
        images = autoeval.Files(images, where={"split": "*"}) if layout in WITH_SPLITS else images
        found = open_dataset(images, next(iter(labels_file), None), None, None)
        pixels = found.source.read(found.indices, Preprocessing(20, 20, 3)).images
    numbers = np.rint(255 * pixels[:, 0, 0, 0]).tolist()
    assert dict(zip(numbers, found.labels.tolist(), strict=True)) == dict(enumerate(labels))
    assert found.subjects is None and not found.source.notices


def test_split_folders_are_named(tmp_path, capsys):
    save(
        tmp_path,
        *(f"{split}/{label}/{n}.png" for split in ("train", "val") for label in "ab" for n in range(5)),
    )
    result = autoeval.split(tmp_path)
    assert "Class a" in str(result) and "train, val" in result.warnings[0].message
    assert f"Found 20 images in {tmp_path}; 2 classes (a, b) from the subfolders' names; no subjects" in (
        capsys.readouterr().err
    )


def test_split_folders_alone_are_no_labels(tmp_path):
    save(tmp_path, "train/0.png", "val/1.png")
    assert open_dataset(tmp_path, None, None, None, needs_labels=False).labels is None
    with pytest.raises(InputError, match=r"train/0\.png has no label.*--labels"):
        open_labelled(tmp_path)
    assert open_labelled(tmp_path, classes=["val", "train"])[2].tolist() == ["train", "val"]


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["monday/cat", "monday/dog", "tuesday/cat", "tuesday/dog"], None),
        (["monday/cat", "monday/dog", "tuesday/cat"], None),
        (["cat/s1", "cat/s2"], None),
        (["7/1", "7/2"], list(range(10))),
        ([f"{a}/{b}" for a in (0, 7) for b in (1, 2, 3)], None),
        ([f"{a}/{b}" for a in (0, 7) for b in (1, 2, 3)], list(range(10))),
    ],
)
def test_either_level_may_hold_the_classes(tmp_path, folders, classes):
    save(tmp_path, *(f"{each}/0.png" for each in folders))
    with pytest.raises(InputError, match="--assume outer-classes or inner-classes"):
        open_labelled(tmp_path, classes=classes)
    for level, word in enumerate(["outer-classes", "inner-classes"]):
        found = open_labelled(autoeval.Files(tmp_path, assume=word), classes=classes)[2]
        assert found.tolist() == [each.split("/")[level] for each in folders]


@pytest.mark.parametrize(
    ("folders", "labels"),
    [(["cat/s1", "cat/s2"], ["cat", "cat"]), (["monday/cat", "monday/dog"], ["cat", "dog"])],
)
def test_known_classes_settle_the_level(tmp_path, folders, labels):
    save(tmp_path, *(f"{each}/0.png" for each in folders))
    assert open_labelled(tmp_path, classes=["cat, Felis catus", "dog", "fox"])[2].tolist() == labels


@pytest.mark.parametrize("labels", [("cat", "dog"), ("second", "first"), ("first", "first"), (0, 0)])
def test_a_table_that_contradicts_the_folders_is_refused(tmp_path, labels):
    save(tmp_path, "first/0.png", "second/1.png")
    for agreeing in [("First", "second"), (0, 1)]:
        table(tmp_path / "labels.csv", zip(["0.png", "1.png"], agreeing, strict=True))
        assert open_labelled(tmp_path)[2].tolist() == ["first", "second"]
    path = table(tmp_path / "labels.csv", zip(["0.png", "1.png"], labels, strict=True))
    with pytest.raises(InputError, match=r"labels\.csv has the label.*--labels.*--assume outer-classes"):
        open_labelled(tmp_path)
    assert open_labelled(tmp_path, path)[2].tolist() == list(map(str, labels))
    assert open_labelled(autoeval.Files(tmp_path, assume="outer-classes"))[2].tolist() == ["first", "second"]


@pytest.mark.parametrize(
    ("files", "classes", "labels"),
    [
        (["freight train/0", "passenger train/1"], None, ["freight train", "passenger train"]),
        (["photo/0", "picture/1"], None, ["photo", "picture"]),
        (["train_v2/cat/0", "val_v2/dog/1"], None, ["cat", "dog"]),
        (["car/a/0", "model train/b/1", "steam train/c/2"], None, ["car", "model train", "steam train"]),
        (["2024/images/cat/0", "2024/images/dog/1"], None, ["cat", "dog"]),
        (["train/cat/0", "train/dog/1"], ["cat", "dog", "train"], ["cat", "dog"]),
        (["test/cat/0", "test/dog/1", "train/train/cat/2"], None, ["cat", "dog", "cat"]),
    ],
)
def test_classes_may_be_named_like_other_folders(tmp_path, files, classes, labels):
    save(tmp_path, *(f"{name}.png" for name in files))
    assert (
        open_labelled(autoeval.Files(tmp_path, where={"split": "*"}), classes=classes)[2].tolist() == labels
    )


@pytest.mark.parametrize("folder", ["", "cat/"])
@pytest.mark.parametrize(
    "columns", [{}, {"text": "a photograph"}, {"notes": "", "more": ""}, {"blurry": 1, "night": 1}]
)
def test_a_table_without_labels_still_gives_subjects(tmp_path, folder, columns):
    names = [f"{folder}{n}.png" for n in range(12)]
    rows = [(name, patient, *columns.values()) for name, patient in zip(names, IN_PAIRS, strict=True)]
    table(save(tmp_path, *names) / "metadata.csv", [("file_name", "patient_id", *columns), *rows])
    table(tmp_path / "classes.csv", [("id", "name"), (70, "cat")])
    found = open_dataset(tmp_path, None, None, None, needs_labels=False)
    by_name = dict(zip(found.source.names, found.subjects.names.tolist(), strict=True))
    assert [by_name[name] for name in names] == list(map(str, IN_PAIRS))
    assert (found.labels is None) == (not folder) and not found.source.notices


def test_a_table_beside_the_only_folder_has_the_labels(tmp_path):
    table(save(tmp_path, "scans/0.png", "scans/1.png") / "labels.csv", [("0.png", "cat"), ("1.png", "dog")])
    assert open_labelled(tmp_path)[2].tolist() == ["cat", "dog"]


def test_predictions_are_not_taken_for_labels(tmp_path):
    table(save(tmp_path, "0.png") / "predictions.csv", [("file", "prediction"), ("0.png", "cat")])
    with pytest.raises(InputError, match="has no label"):
        open_labelled(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.csv",
            "file,cat,dog\n" + 4 * "0.png,1,0\n" + "1.png,1,1",
            r"line 6: an image takes one class.*'cat', 'dog'",
        ),
        ("a.csv", "file,cat,dog\n" + 4 * "0.png,1,0\n" + "1.png,0,0", "line 6: the label is missing"),
        ("a.jsonl", '{"file": "0.png", "label": [0, 2]}', "line 1: an image takes one class"),
        ("a.jsonl", '{"file": "0.png", "label": 1}\n{"file": "1.png"}', "line 2: the label is missing"),
        ("a.jsonl", '{"file": "0.png", "label": 1}\n{"file', "line 2, is not valid JSON"),
        ("a.csv", "20240101-0.png,cat\n", "no image named '20240101-0.png'"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, name, text, message):
    save(tmp_path, *(["20240102-0.png"] if "2024" in text else ["0.png", "1.png"]))
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        open_labelled(tmp_path, tmp_path / name)


def test_an_array_takes_a_bare_list_of_labels(tmp_path):
    np.savetxt(tmp_path / "labels.txt", [3, 1, 4])
    assert open_labelled(np.zeros((3, 4, 4)), tmp_path / "labels.txt")[2].tolist() == ["3", "1", "4"]


@pytest.mark.parametrize(
    ("listed", "is_refused"),
    [
        ("monday/a.png", True),
        ("monday/a.jpg", True),
        ("march/tuesday/a.png", True),
        ("C:\\data\\Monday\\a.png", True),
        ("/elsewhere/tuesday/a.png", False),
        ("./a.png", False),
    ],
)
def test_a_table_for_another_folder_is_refused(tmp_path, listed, is_refused):
    labels = table(save(tmp_path, "tuesday/a.png") / "mine.csv", [("file", "label"), (listed, "cat")])
    if is_refused:
        with pytest.raises(InputError, match=r"another folder.*tuesday.*--assume same-images"):
            open_labelled(tmp_path / "tuesday", labels)
    given = autoeval.Files(tmp_path / "tuesday", assume=["same-images"] * is_refused)
    assert open_labelled(given, labels)[2].tolist() == ["cat"]


def test_linked_folders_count_once(tmp_path):
    save(tmp_path, "root/b/0.png", "root/c/1.png", "outside/2.png")
    for link, target in [
        ("b/c", "root/c"),
        ("c/b", "root/b"),
        ("a", "root/c"),
        ("d", "outside"),
        ("e", "outside"),
        ("f", "."),
    ]:
        (tmp_path / "root" / link).symlink_to(tmp_path / target)
    assert image_names(tmp_path / "root") == ["b/0.png", "c/1.png", "d/2.png"]
    assert image_names(tmp_path / "root" / "b") == ["0.png", "c/1.png"]


@pytest.fixture
def with_column(tmp_path):
    def write(name, cells="aabbccddeeff", labels="xy" * 6):
        names = [f"{n}.png" for n in range(len(cells))]
        return table(
            save(tmp_path, *names) / "a.csv",
            [("file", "label", name), *zip(names, labels, cells, strict=True)],
        )

    return write


@pytest.mark.parametrize(
    "name", ["speaker", "Author", "PatientID", "donor_no", "lesion_id", "CowId", "Case No."]
)
def test_a_column_of_subjects_is_found(with_column, name):
    found = open_dataset(with_column(name), None, None, None)
    assert found.subjects.subject_ids.tolist() == IN_PAIRS
    assert f"6 subjects from the column {name}" in found.summary
    assert open_dataset(with_column(name), None, "none", None).subjects is None


@pytest.mark.parametrize(
    ("name", "cells", "labels"),
    [
        ("species_id", "112233445566", "uuvvwwxxyyzz"),
        ("camera_id", "112233445566", "xy" * 6),
        ("cage_id", "112233", "xyxyxy"),
        ("fold_id", "112233445566", "xy" * 6),
        ("user", "aaabbb", "xyxyxy"),
        ("row_id", "123456", "xyxyxy"),
    ],
)
def test_other_ids_are_no_subjects(with_column, name, cells, labels):
    assert (
        open_dataset(with_column(name, cells, labels), None, None, None, needs_labels=False).subjects is None
    )


def test_any_column_can_be_named_as_the_subjects(with_column):
    path = with_column("Schreiber")
    assert "If the column Schreiber names them" in open_dataset(path, None, None, None).summary
    assert autoeval.split(path, groups="schreiber").groups.tolist() == IN_PAIRS
    with pytest.raises(InputError, match=r"no such column\. It has: file, label, Schreiber"):
        autoeval.split(path, groups="writer")


def test_predictions_have_subjects_too_but_a_class_is_none(tmp_path):
    rows = [("cat", "cat", cow, 0.75, 0.25) for cow in "aabbccddeeff"]
    path = table(tmp_path / "a.csv", [("label", "prediction", "cow_id", "cat", "person"), *rows])
    assert autoeval.score(path).subjects == 6


@pytest.mark.parametrize(
    ("photograph", "mask"),
    [
        ("x{}.jpg", "x{}_mask.png"),
        ("x{}.png", "x{}-seg.png"),
        ("x{}.jpg", "mask_x{}.tif"),
        ("x{}.jpg", "x{}.png"),
        ("x{}_sat.jpg", "x{}_mask.png"),
        ("image_{}.png", "mask_{}.png"),
        ("part{}/x.png", "part{}/x_gt.png"),
        ("part{}/images/x.png", "part{}/masks/x.png"),
    ],
)
def test_masks_beside_their_photographs(tmp_path, photograph, mask):
    photographs = [photograph.format(n) for n in range(3)]
    masks = np.uint8(np.arange(20) > np.arange(3)[:, None, None]).repeat(20, axis=1)
    for n, each in enumerate(masks):
        (tmp_path / mask.format(n)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(255 * each).save(tmp_path / mask.format(n))
    assert list(open_images(save(tmp_path, *photographs)).names) == photographs
    annotated = open_annotated(tmp_path, masks_for(tmp_path, None, None))
    assert np.array_equal(annotated.reader(Preprocessing(20, 20, 3), 2, None, None)[0](np.arange(3)), masks)
    predicted = dict(zip(photographs, masks, strict=True))
    assert autoeval.score_masks(predicted, tmp_path).totals["foreground"].dice == 1


@pytest.mark.parametrize(
    "names", [("0.png", "0_mask.png"), ("0.jpg", "0.png"), ("mask/0.png", "no mask/0.png")]
)
def test_photographs_are_not_taken_for_masks(tmp_path, names):
    assert len(open_images(save(tmp_path, *names))) == 2


NAMES = ["cat", "great dane", "no"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "# Our classes\ncat\n\ngreat dane\nno\n"),
        ("a.txt", "cat, great dane, no\n"),
        ("a.txt", "0 cat\n1 great dane\n2 no\n"),
        ("a.txt", "1. cat\n2. great dane\n3. no\n"),
        ("a.txt", "2: no\n0: cat\n1: great dane\n"),
        ("a.txt", "no 2\ncat 0\ngreat dane 1\n"),
        ("a.txt", "1: cat\n5: great dane\n90: no\n"),
        ("a.csv", "ClassId,SignName\n0,cat\n1,great dane\n2,no\n"),
        ("a.txt", "{0: 'cat',\n 1: \"great dane\",\n 2: 'no'}"),
        ("a.txt", "__ignore__\ncat\ngreat dane\nno\n"),
        ("a.csv", "id;Class Name\n2;no\n0;cat\n1;great dane\n"),
        ("a.csv", ",name\n0,cat\n1,great dane\n2,no\n"),
        ("a.csv", '"2.0";"no"\n"0.0";"cat"\n"1.0";"great dane"\n;\n'),
        ("a.json", json.dumps(NAMES)),
        ("a.json", '{"no": 2, "cat": 0, "great dane": 1}'),
        ("config.json", '{"hidden_size": 8, "id2label": {"2": "no", "0": "cat", "1": "great dane"}}'),
        ("a.json", json.dumps({"categories": [{"id": n + 1, "name": each} for n, each in enumerate(NAMES)]})),
        ("a.yaml", "great dane: 1\nno: 2\ncat: 0\n"),
        ("a.csv", "name,number\nno,3\ncat,1\ngreat dane,2\n"),
        ("data.yaml", "nc: 3\nnames: [cat, great dane, no]\n"),
        ("data.yml", "names:\n  0: cat\n  1: great dane\n  2: no\n"),
    ],
)
def test_lists_of_classes(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert parse_classes(tmp_path / name) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["1 euro", "2 euro"],
        ["0", "1", "2"],
        ["type 0", "type 1"],
        ["30 km/h", "50 km/h"],
        ["#", "["],
        ["1,5", "2,5"],
        ["4:3", "16:9"],
    ],
)
def test_numbers_and_signs_may_belong_to_the_names(tmp_path, names):
    (tmp_path / "a.txt").write_text("\n".join(names))
    assert parse_classes(tmp_path / "a.txt") == names


@pytest.mark.parametrize("label", ["n01440764", "tench", "Tench, Tinca tinca"])
def test_a_label_may_be_part_of_an_annotated_name(label):
    names = ["n01443537 goldfish, Carassius auratus", "n01440764 tench, Tinca tinca"]
    assert class_indices(np.array([label]), 2, names).tolist() == [1]


def test_mask_values_need_not_count_up(tmp_path):
    (tmp_path / "a.txt").write_text("0 background\n2 dog\n1 cat\n255 void\n")
    assert read_names(tmp_path / "a.txt") == {0: "background", 1: "cat", 2: "dog", 255: "void"}


def test_predictions_beside_their_annotations_are_refused(tmp_path):
    for name in ("a.png", "a_gt.png", "b.png", "b_gt.png"):
        Image.fromarray(np.eye(4, dtype=np.uint8)).save(tmp_path / name)
    with pytest.raises(InputError, match="lack a partner"):
        autoeval.score_masks(tmp_path, {"a": np.eye(4), "b": np.eye(4)})


@pytest.mark.parametrize(
    ("text", "message"), [("0: cat\n1: dog\nfox", "'fox' does not"), ("cat,900\ndog,20", "numbers 900, 20")]
)
def test_an_unclear_list_is_refused(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        parse_classes(tmp_path / "a.txt")


def test_a_number_is_dropped_from_one_side_only():
    assert class_indices(np.array(["1 dog"]), 2, ["cat", "dog"]).tolist() == [1]
    with pytest.raises(InputError, match="not trained on"):
        class_indices(np.array(["70 limit"]), 2, ["50 limit", "stop"])


@pytest.mark.parametrize(
    "text",
    [
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nleaf:128,0,0::\nold stem:128,128,128::\n",
        "0 0 0\tbackground\n128 0 0\tleaf\n128 128 128\told stem\n",
    ],
)
def test_a_list_of_colours_names_rgb_and_palette_masks(tmp_path, text):
    (tmp_path / "labelmap.txt").write_text(text)
    mask = Image.fromarray(np.uint8([[0, 1, 2, 2]]))
    mask.putpalette([0, 0, 0, 128, 0, 0, 128, 128, 128])
    for mode in ("P", "RGB"):
        mask.convert(mode).save(tmp_path / "a.png")
        totals = autoeval.score_masks(*[tmp_path / "a.png"] * 2, labels=tmp_path / "labelmap.txt").totals
        assert {name: row.annotated_area for name, row in totals.items()} == {"leaf": 1, "old stem": 2}


@pytest.mark.parametrize(
    "text", ['0 0 0 0 0 0 0 "background"\n5 255 0 0 1 1 1 "leaf"', "0 background 0 0 0 0\n5 leaf 255 0 0 255"]
)
def test_a_list_may_give_both_value_and_colour(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert read_names(tmp_path / "a.txt") == read_names({0: "background", 5: "leaf", "#ff0000": "leaf"})
