import csv
import io

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from PIL import Image

from autoeval.core.errors import InputError
from autoeval.io.label_tables import read_label_table
from autoeval.io.masks.legend import read_names
from autoeval.io.predictions import read_outputs, read_predictions
from autoeval.io.tables import read_text

UNICODE = ["utf-8", "utf-8-sig", "utf-16"]


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def save(content, encoding="utf-8", name="table.csv"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return folder / name

    return save


@pytest.mark.parametrize("labels", [["猫", "狗"], ["≥5", "<5"], ["Café", "Zoë"], ["고양이", "собака"]])
@pytest.mark.parametrize("encoding", UNICODE)
def test_a_small_table_keeps_its_letters(save, labels, encoding):
    path = save("file,label\na.png,{}\nb.png,{}\n".format(*labels), encoding)
    assert read_label_table(path).labels == labels


@pytest.mark.parametrize("newline", ["\r\n", "\n", "\r"])
def test_windows_1252_opens(save, newline):
    path = save(newline.join(["file;label", "a.png;5 €", "b.png;Café"]), "cp1252")
    assert read_label_table(path).labels == ["5 €", "Café"]


def test_the_whole_file_decides_its_encoding(save):
    text = "cat\n" * 300_000 + "Café\n"
    assert read_text(save(text)) == read_text(save(text, "cp1252")) == text


@seed(0)
@settings(deadline=None, database=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufeff"), min_size=1))
def test_valid_utf_8_is_read_as_utf_8(save, text):
    assert read_text(save(text)) == text


def saved_by(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        saved_by(lambda file: Image.new("L", (8, 8)).save(file, "PNG")),
        saved_by(lambda file: np.save(file, np.zeros(4))),
        saved_by(lambda file: np.savez(file, labels=np.arange(4))),
        np.random.default_rng(0).bytes(1000),
        "label\n猫、犬\n".encode("shift_jis"),
    ],
    ids=["PNG", "npy", "zip", "random", "Shift JIS"],
)
def test_a_file_that_is_not_text_is_refused(save, content, caplog):
    with pytest.raises(InputError, match=r"table\.csv is not a text file\. Save it in UTF-8"):
        read_label_table(save(content))
    assert not caplog.records


def test_an_empty_file_is_refused(save):
    with pytest.raises(InputError, match=r"table\.csv is empty"):
        read_label_table(save(""))


@pytest.mark.parametrize(
    ("content", "names", "labels"),
    [
        ("file|label\na.png|cat\nb.png|dog\n", ["a.png", "b.png"], ["cat", "dog"]),
        ("Run 7, final\n\nfile\tlabel\na.png\tcat\n", ["a.png"], ["cat"]),
        ("Draft; do not edit\nfile,label\na.png,cat\n", ["a.png"], ["cat"]),
        ("Labels; March\nfile,label\na.png,cat\n", ["a.png"], ["cat"]),
        ("# file, label\na.png\tcat\nb.png\tdog\n", ["a.png", "b.png"], ["cat", "dog"]),
        ("file,\tlabel\na.png,cat\n", ["a.png"], ["cat"]),
        ("a;1.png\nb.png\nc.png\n", ["a;1.png", "b.png", "c.png"], None),
        ("sep=;\nfile;label\na.png;cat\n", ["a.png"], ["cat"]),
        (";\n" * 40 + "file;label\na.png;cat\n", ["a.png"], ["cat"]),
        ("file;label\neye, left.png;tench, Tinca\n", ["eye, left.png"], ["tench, Tinca"]),
        ("file,label\na.png,cat|dog\nb.png,cat;dog\n", ["a.png", "b.png"], ["cat|dog", "cat;dog"]),
        ("file,label,note; remark\na.png,cat,\n", ["a.png"], ["cat"]),
        ('"file";"label"\n"a.png";"men\'s"\n', ["a.png"], ["men's"]),
        ("file;label\na.png\nb.png;dog\n", ["a.png", "b.png"], ["", "dog"]),
        ("a.png,cat|dog\nb.png,dog\n", ["a.png", "b.png"], ["cat|dog", "dog"]),
        ("a 1.png\tgreat dane\n", ["a 1.png"], ["great dane"]),
        ("n01/a.JPEG 3\nn02/b.JPEG 14\n", ["n01/a.JPEG", "n02/b.JPEG"], ["3", "14"]),
        ("true label\ngreat dane\ncat|dog\n", None, ["great dane", "cat|dog"]),
        ("a 1.png\nb 2.png\n", ["a 1.png", "b 2.png"], None),
    ],
)
def test_label_tables_in_many_layouts(save, content, names, labels):
    table = read_label_table(save(content))
    assert (table.names, table.labels) == (names, labels)


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-0.25\n2,3.5\n",
        "1,5;-0,25\n2;3,5\n",
        "1,5\t-0,25\n2\t3,5\n",
        '"1,5","-0,25"\n2,"3,5"\n',
        "Logits, final\ncat;dog\n1,5;-0,25\n2,0;3,5\n",
        "1.500e+00 -2.500e-01\n2.000e+00 3.500e+00\n",
        "1.5 -0.25 \n2 3.5 \n",
    ],
)
def test_saved_outputs_in_many_layouts(save, content):
    assert read_outputs(save(content), "outputs", labelled=False).scores.tolist() == [[1.5, -0.25], [2, 3.5]]


def test_a_column_of_numbers_in_brackets_is_not_skipped(save):
    with pytest.raises(InputError, match=r"'\(0\.25\)' under 'dog' is not a logit"):
        read_outputs(save("file,cat,dog\na.png,1.5,(0.25)\n"), "outputs", labelled=False)


def test_a_title_may_name_a_column(save):
    table = read_predictions(save("Model A, label, run 3\nlabel;prediction\ncat;dog\n"), (), None)
    assert (table.labels.tolist(), table.predicted.tolist()) == (["cat"], ["dog"])


def test_a_column_name_may_contain_another_delimiter(save):
    table = read_predictions(save("label,prediction,H(y|x)\ncat,dog,0.25\n"), (), None)
    assert (table.labels.tolist(), table.predicted.tolist()) == (["cat"], ["dog"])


@pytest.mark.parametrize(
    "content",
    ["artery\noptic disc\n", "name;value\nartery;1\noptic disc;2\n", "id\tname\n1\tartery\n2\toptic disc"],
)
def test_label_names_are_a_list_or_a_table(save, content):
    assert read_names(save(content, name="names.txt")) == {1: "artery", 2: "optic disc"}


def test_label_names_without_a_header_are_not_taken_for_a_list(save):
    assert read_names(save("100,artery\n200,vein\n", name="names.txt")) == {100: "artery", 200: "vein"}


CELLS = st.text("abé猫≥5 ,;|\t\"'", min_size=1, max_size=8).filter(lambda cell: cell == cell.strip())


@seed(0)
@settings(max_examples=300, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(CELLS.map("{}.png".format), CELLS), min_size=1, max_size=40),
    title=st.sampled_from(["", "March\n", "Run 7, final\n\n", "Draft; do not edit\n"]),
    delimiter=st.sampled_from("\t;|,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(UNICODE),
)
def test_a_table_is_read_as_it_was_written(save, rows, title, delimiter, quoting, newline, encoding):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=newline)
    writer.writerows([("file", "label"), *rows])
    table = read_label_table(save(title + text.getvalue(), encoding))
    assert list(zip(table.names, table.labels, strict=True)) == rows
