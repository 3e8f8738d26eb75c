"""The forms in which a multi-label model's labels come."""

import json

import numpy as np
import pandas
import pytest
from PIL import Image

import autoeval
from autoeval import InputError
from autoeval.data.labels import Classes
from autoeval.io.multilabel import open_multilabel, open_photographs

NAMES = ("person", "traffic light", "cat")
MARKS = [[1, 1, 0], [0, 0, 0], [0, 0, 1], [1, 0, 1]]
FILES = ["1.png", "2.png", "3.png", "10.png"]
SETS = [[NAMES[k] for k in np.flatnonzero(row)] for row in MARKS]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for name in FILES:
        Image.new("L", (4, 4)).save(tmp_path / "images" / name)
    return tmp_path / "images"


def marks_in(images, labels=None, names=NAMES):
    found, named = open_multilabel(images, labels, None, names)
    assert found.subjects is None
    marks = named.aligned(found.labels, Classes(3, names, independent=True)).tolist()
    by_name = dict(zip(map(found.source.name, found.indices), marks, strict=True))
    return [by_name[name] for name in FILES if name in by_name]


def table(header, cells):
    return "\n".join([header, *(f"{name},{cell}" for name, cell in zip(FILES, cells, strict=True))])


TABLES = {
    "columns": table("file,cat,blurry,person,Traffic_light", ["0,1,1,1", "0,0,0,0", "1,1,0,0", "1,0,1,0"]),
    "words": table("file,person,traffic light,cat", ["TRUE,yes,", ",,", "0.0,no,1.0", "1,False,1"]),
    "semicolons": table("file,labels", ["person; traffic light", "", "Cat", "cat;person"]),
    "padded": table("file,labels", ["person;traffic light\0", "", "cat", "cat;person"]),
    "bars": table("Image Index,Finding Labels", ["person|traffic light", "No Finding", "cat", "cat|person"]),
    "lists": table("file,tags", [f'"{names}"' for names in SETS]),
    "numbers": table("file,target", ["0 1", "", "2", "2 0"]),
    "a row for each": table("file,label", ["person", "", "cat", "cat"])
    + "\n1.png,traffic light\n10.png,person",
    "no header": table("", ["person|traffic light", "", "cat", "cat|person"]),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_is_read_as_the_labels_as_the_images_and_in_their_folder(form, folder):
    (folder / "labels.csv").write_text(TABLES[form])
    assert (
        marks_in(folder, folder / "labels.csv")
        == marks_in(folder / "labels.csv")
        == marks_in(folder)
        == MARKS
    )


def test_columns_keep_their_order_also_if_every_row_has_one_label(folder):
    (folder / "labels.csv").write_text(table("file,z,y,x", ["1,0,0", "0,1,0", "0,1,0", "1,0,0"]))
    assert open_multilabel(folder, None, None, None)[1].assumed_for(Classes(3)) == ("z", "y", "x")
    assert marks_in(folder, names=None) == [[1, 0, 0], [0, 1, 0], [0, 1, 0], [1, 0, 0]]


def test_a_split_is_chosen_and_subjects_are_read(folder):
    rows = ["cat,val,a", ",train,a", "person,val,b", "cat;person,val,b"]
    (folder / "labels.csv").write_text(table("file,labels,split,patient", rows))
    with pytest.raises(InputError, match="split"):
        marks_in(folder)
    found, _ = open_multilabel(autoeval.Files(folder, where={"split": "val"}), None, None, NAMES)
    assert len(found.indices) == 3 and sorted(found.subject_ids) == [0, 1, 1]


def test_values_in_memory_and_json_lines_are_read(folder):
    lines = (
        json.dumps({"file_name": name, "labels": names}) for name, names in zip(FILES, SETS, strict=True)
    )
    (folder / "metadata.jsonl").write_text("\n".join(lines))
    assert marks_in(folder) == MARKS
    order = [FILES.index(name) for name in open_photographs(folder).names]
    np.save(folder.parent / "labels.npy", in_order := np.array(MARKS)[order])
    for labels in (
        in_order.astype(bool).tolist(),
        folder.parent / "labels.npy",
        pandas.DataFrame(in_order[:, ::-1], columns=NAMES[::-1]),
        [SETS[place] for place in order],
        dict(zip(FILES[::-1], SETS[::-1], strict=True)),
        dict(zip(FILES[::-1], MARKS[::-1], strict=True)),
    ):
        assert marks_in(folder, labels) == MARKS


@pytest.mark.parametrize("rows", [np.float32(MARKS), SETS, ["|".join(names) for names in SETS]])
def test_pairs_and_records_bring_their_labels(rows):
    image = np.zeros((8, 8, 3), np.uint8)
    for records in (((image, row) for row in rows), [{"image": image, "labels": row} for row in rows]):
        found, named = open_multilabel(records, None, None, NAMES)
        assert named.aligned(found.labels, Classes(3, NAMES)).tolist() == MARKS


def test_a_coco_file_gives_whole_photographs_with_those_that_have_no_object(folder):
    ids = {"cat": 17, "zebra": 24, "person": 1, "traffic light": 10}
    content = {
        "images": [{"id": place, "file_name": name} for place, name in enumerate(FILES)][::-1],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "annotations": [
            {"image_id": place, "category_id": ids[name]} for place in range(4) for name in [*SETS[place] * 2]
        ],
    }
    (path := folder.parent / "instances.json").write_text(json.dumps(content))
    assert marks_in(path) == marks_in(folder, path) == MARKS and len(open_photographs(path)) == 4
    with pytest.raises(InputError, match=r"4 columns \(cat, zebra, person, traffic light\).*`classes`"):
        marks_in(path, names=None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("file,labels", ["cat;preson", "", "", ""]), "preson, which the model was not trained on"),
        (table("file,person,cat", ["1,1"] * 4), "say nothing of traffic light"),
        (
            table("file,person,traffic light,cat", ["1,1,0", "0,-1,0"] * 2),
            "line 3: traffic light must be 0 or 1",
        ),
        (TABLES["words"] + "\n2.png,1,1,1", "line 6: this image is listed twice"),
        (table("file,width,height", ["640,480"] * 4), "a column of 0 and 1 for each label"),
    ],
)
def test_a_faulty_table_is_refused(text, message, folder):
    (folder / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        marks_in(folder)
