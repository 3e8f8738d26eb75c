"""Nothing in a table or a folder is pooled, passed over or made a class in silence."""

import numpy as np
import pytest
from sklearn.metrics import recall_score

import autoeval
from autoeval import Files, InputError
from autoeval.io.readers import open_images
from tests.helpers import open_labelled
from tests.io.test_layouts import save, table

SPLITS = ["train"] * 4 + ["id_val"] * 2 + ["test"] * 2
LABELS = ["cat", "dog"] * 3 + ["", ""]


def in_a_table(root, header="split", splits=SPLITS):
    names = [f"{n}.png" for n in range(8)]
    rows = zip(names, LABELS, splits, "abababab", strict=True)
    return table(save(root, *names) / "metadata.csv", [("file", "label", header, "site"), *rows])


@pytest.mark.parametrize(
    ("header", "splits"),
    [
        ("split", SPLITS),
        ("Usage", SPLITS),
        ("split", "00001122"),
        ("fold", "00001122"),
        ("is_valid", "00001100"),
    ],
)
@pytest.mark.parametrize("given_as", ["table", "folder", "both"])
def test_a_column_of_splits_needs_a_choice(tmp_path, header, splits, given_as):
    path = in_a_table(tmp_path, header, splits)
    images, labels = {"table": (path, None), "folder": (tmp_path, None), "both": (tmp_path, path)}[given_as]
    with pytest.raises(InputError, match=f"several splits.*--where {header}="):
        open_labelled(images, labels)
    source, indices, found = open_labelled(Files(images, where={header: splits[4]}), labels)
    assert [source.name(each) for each in indices] == ["4.png", "5.png"] and found.tolist() == ["cat", "dog"]
    assert list(open_images(Files(images, where={header: splits[4]})).names) == ["4.png", "5.png"]


def test_choices_combine_and_a_wrong_one_is_named(tmp_path):
    path = in_a_table(tmp_path)
    assert open_images(Files(path, where={"split": ["train", "test"], "site": "b"})).names == [
        "1.png",
        "3.png",
        "7.png",
    ]
    assert len(open_images(Files(path, where={"split": "*"}))) == 8
    for given, message in [
        (path, "several splits"),
        (Files(path, where={"site": "a"}), "several splits"),
        (Files(path, where={"split": "val"}), "has only id_val, test, train"),
        (Files(path, where={"camera": "1"}), "no column camera"),
        (Files(tmp_path, where={"camera": "1"}), "has the column camera"),
    ]:
        with pytest.raises(InputError, match=message):
            open_images(given)


@pytest.mark.parametrize(
    "pattern", ["{split}/{label}/0.png", "{label}/{split}/0.png", "x_{split}/{label}/0.png"]
)
def test_folders_of_splits_need_a_choice(tmp_path, pattern, own_model):
    save(tmp_path, *(pattern.format(split=s, label=c) for s in ("train", "val") for c in ("cat", "dog")))
    for refused in (lambda: autoeval.score(tmp_path, model=own_model), lambda: autoeval.train(tmp_path)):
        with pytest.raises(InputError, match=r"several splits.*--where split=\w*val"):
            refused()
    chosen = Files(tmp_path, where={"split": "x_val" if "x_" in pattern else "val"})
    source, indices, labels = open_labelled(chosen)
    assert labels.tolist() == ["cat", "dog"] and all("val" in source.name(each) for each in indices)
    assert open_images(chosen).names == [source.name(each) for each in indices]


def test_an_array_file_is_chosen_from_by_its_table(tmp_path, own_model, held_out):
    np.save(tmp_path / "images.npy", held_out[0])
    rows = [(label, "train" if n < 200 else "test") for n, label in enumerate(held_out[1])]
    labels = table(tmp_path / "labels.csv", [("label", "split"), *rows])
    found = autoeval.score(Files(tmp_path / "images.npy", where={"split": "test"}), labels, model=own_model)
    assert found.confusion == autoeval.score(held_out[0][200:], held_out[1][200:], model=own_model).confusion


@pytest.mark.parametrize("header", ["prediction", "pred_label", "split"])
def test_predictions_or_splits_beside_the_files_are_no_labels(tmp_path, header):
    path = table(save(tmp_path, "0.png") / "a.csv", [("file", header), ("0.png", "train")])
    with pytest.raises(InputError, match="no column named label"):
        open_labelled(path)


@pytest.mark.parametrize(
    "value", ["-1", "-100", "?", "None", "<NA>", "unknown", "Unlabeled", "not labelled", "TBD", "#REF!"]
)
@pytest.mark.parametrize("given_as", ["table", "folders", "list"])
def test_a_value_for_no_label_is_left_out_or_named_as_ambiguous(tmp_path, value, given_as, caplog):
    labels = ["cat", "dog", value]
    names = [f"{each}/0.png" if given_as == "folders" else f"{n}.png" for n, each in enumerate(labels)]
    given = save(tmp_path, *names), labels if given_as == "list" else None
    if given_as == "table":
        table(tmp_path / "labels.csv", [("file", "label"), *zip(names, labels, strict=True)])
    with pytest.raises(InputError, match=r"may be a class or mean .no label.*--classes"):
        open_labelled(*given)
    assert open_labelled(*given, classes=["cat", "dog"])[2].tolist() == ["cat", "dog"]
    assert "1 of 3 images have no label" in caplog.text
    assert sorted(open_labelled(*given, classes=labels)[2]) == sorted(labels)


@pytest.mark.parametrize(
    ("labels", "is_clear"),
    [([-1, 1], True), ([-1, 0, 1], False), ([0, 1, 255], False), ([3, 207, 255], True)],
)
def test_numbers_for_no_label(labels, is_clear):
    images = np.zeros((len(labels), 4, 4))
    if is_clear:
        assert open_labelled(images, labels)[2].tolist() == labels
    else:
        with pytest.raises(InputError, match="no label"):
            open_labelled(images, labels)
        assert open_labelled(images, labels, [0, 1])[2].tolist() == [0, 1]


def test_rows_without_a_label_are_not_scored(tmp_path):
    path = table(tmp_path / "a.csv", [("label", "prediction"), (0, 0), (1, 1), (-1, 1)])
    for given in [(path,), ([0, 1, 1], [0, 1, -1]), (np.eye(2)[[0, 1, 1]], [0, 1, -1])]:
        with pytest.raises(InputError, match="no label"):
            autoeval.score(*given)
        result = autoeval.score(*given, classes=[0, 1])
        assert (result.images, result.accuracy) == (2, 1)
    assert autoeval.score(["none", "cat"], ["none", "none"]).accuracy == 0.5


RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(2, size=200)
CHANCES = (0.2 * TRUTH + RANDOM.uniform(0, 0.45, 200)).round(3)
CUT = np.int64(CHANCES > 0.25)


def columns(path, **named):
    return table(path / "a.csv", [list(named), *zip(*named.values(), strict=True)])


@pytest.mark.parametrize("name", ["pred_label", "Predicted Category", "y_hat", "model prediction", "preds"])
def test_a_column_of_predictions_wins_over_the_probabilities(tmp_path, name):
    result = autoeval.score(columns(tmp_path, target=TRUTH, **{name: CUT}, probability=CHANCES))
    assert result.recall == pytest.approx(recall_score(TRUTH, CUT)) and result.recall > 0.8


def test_a_column_of_classes_with_an_unknown_name_must_be_named(tmp_path, capsys):
    path = columns(tmp_path, label=TRUTH, decision=CUT, probability=CHANCES)
    with pytest.raises(InputError, match=r"column decision.*--predictions"):
        autoeval.score(path)
    assert autoeval.score(path, predictions="decision").recall == pytest.approx(recall_score(TRUTH, CUT))
    likeliest = autoeval.score(path, predictions="probability")
    assert likeliest.recall == pytest.approx(recall_score(TRUTH, CHANCES > 0.5))
    assert "look like classes: decision" in capsys.readouterr().err


def test_rival_columns_must_be_named(tmp_path):
    with pytest.raises(InputError, match=r"pred_\w or pred_\w.*--predictions"):
        autoeval.score(columns(tmp_path, label=TRUTH, pred_a=CUT, pred_b=TRUTH))
    path = columns(tmp_path, label=TRUTH, target=CUT, prediction=CUT)
    with pytest.raises(InputError, match=r"label or target.*--labels"):
        autoeval.score(path)
    assert autoeval.score(path, "target").accuracy == 1
    names = np.array(["cat", "dog"])
    both = columns(tmp_path, label=names[TRUTH], pred_index=CUT, pred_name=names[CUT])
    assert autoeval.score(both).accuracy == np.mean(TRUTH == CUT)


def test_predictions_of_several_splits_need_a_choice(tmp_path):
    path = columns(
        tmp_path, label=TRUTH, prediction=[*TRUTH[:100], *CUT[100:]], split=np.repeat(["train", "test"], 100)
    )
    with pytest.raises(InputError, match="--where split=test"):
        autoeval.score(path)
    assert autoeval.score(Files(path, where={"split": "test"})).accuracy == np.mean((TRUTH == CUT)[100:])


def test_classes_that_differ_by_a_full_stop_must_be_listed():
    with pytest.raises(InputError, match=r"'cat', 'cat\.'.*--classes"):
        autoeval.score(["cat", "cat"], ["cat", "cat."])
    assert autoeval.score(["cat", "cat"], ["cat", "cat."], classes=["cat", "cat."]).accuracy == 0.5


def test_the_labelled_file_decides_what_one_column_holds():
    logits, target = 4 * (TRUTH - 0.5) + RANDOM.normal(0, 2, 200), RANDOM.uniform(0, 1, 200)
    found = autoeval.estimate_from_outputs(logits, target, labels=TRUTH)
    in_pairs = (np.stack([0 * each, each], axis=1) for each in (logits, target))
    assert found.by_method == pytest.approx(
        autoeval.estimate_from_outputs(*in_pairs, labels=TRUTH).by_method, abs=1e-3
    )
    with pytest.raises(InputError, match="Save both in the same way"):
        autoeval.estimate_from_outputs(target, logits, labels=TRUTH)


def test_saved_outputs_have_no_further_class(tmp_path):
    scores = {"label": TRUTH, "cat": 0.5 - CHANCES, "dog": CHANCES - 0.5001}
    plain = autoeval.estimate_from_outputs(*[columns(tmp_path, **scores)] * 2)
    path = columns(tmp_path, **scores, pred_label=np.int64(CHANCES > 0.5), patient_id=np.arange(200) // 2)
    assert autoeval.estimate_from_outputs(path, path).by_method == plain.by_method
    for extra, message in [
        ({"camera": np.arange(200) % 3}, "camera .* would count as a class"),
        ({"pred_label": CUT}, "not always the class with the highest score"),
        ({"split": np.arange(200) % 3}, "several splits"),
    ]:
        with pytest.raises(InputError, match=message):
            autoeval.estimate_from_outputs(*[columns(tmp_path, **scores, **extra)] * 2)


def test_an_input_that_cannot_be_used_names_the_true_cause(own_model, seed_set, tmp_path):
    (tmp_path / "net.pth").touch()
    for given, message in [
        ((own_model, seed_set[0], (each for each in seed_set[1])), "labels are a generator"),
        ((own_model, seed_set[0], np.ones((500, 3), int)), "multi-hot"),
        ((own_model, seed_set[0], np.eye(10)[seed_set[1]]), "one-hot"),
        ((tmp_path / "net.pth", *seed_set), "load_state_dict.*weights_only"),
        ((f"timm:{tmp_path / 'net.pth'}", *seed_set), "load_state_dict"),
        (({"fc.weight": 1}, *seed_set), "Load them into the module"),
    ]:
        with pytest.raises(InputError, match=message):
            autoeval.fit(*given)


@pytest.mark.parametrize("pattern", ["{}", "images/seg_{}"])
@pytest.mark.parametrize("given_as", ["table", "both", "bare names"])
def test_folders_of_splits_need_a_choice_when_a_table_has_the_labels(tmp_path, pattern, given_as):
    names = [f"{pattern.format(split)}/{n}.png" for n, split in enumerate(["train", "train", "test"])]
    listed = [each.rpartition("/")[2] for each in names] if given_as == "bare names" else names
    path = table(save(tmp_path, *names) / "all.csv", [("file", "label"), *zip(listed, "aba", strict=True)])
    images, labels = (path, None) if given_as == "table" else (tmp_path, path)
    with pytest.raises(InputError, match=r"several splits.*--where split=\w*test"):
        open_labelled(images, labels)
    source, indices, _ = open_labelled(Files(images, where={"split": names[2].split("/")[-2]}), labels)
    assert [source.name(each) for each in indices] == names[2:]
    assert len(open_labelled(Files(images, where={"split": "*"}), labels)[1]) == 3


def test_a_table_with_a_split_of_its_own_may_mix_the_folders(tmp_path):
    names = [f"{split}/{label}/{n}.png" for split in ("train", "test") for label in "ab" for n in range(5)]
    training = autoeval.split(root := save(tmp_path / "d", *names)).save(tmp_path / "parts")[0]
    assert "/train/" in training.read_text("utf-8") and "/test/" in training.read_text("utf-8")
    assert len(open_labelled(training)[1]) == len(open_images(training)) == 12
    for column in ("split", "usage"):
        rows = [(name, "a", "val" if n % 2 else "train") for n, name in enumerate(names)]
        path = table(root / "mine.csv", [("file", "label", column), *rows])
        for images, labels in [(path, None), (root, path)]:
            assert len(open_labelled(Files(images, where={column: "val"}), labels)[1]) == 10


@pytest.mark.parametrize(
    "folders", [["freight train", "steam train"], ["test tube", "bullet train", "cat", "dog", "fox"]]
)
def test_class_folders_in_a_table_are_no_splits(tmp_path, folders):
    rows = [(f"{each}/0.png", n) for n, each in enumerate(folders)]
    path = table(save(tmp_path, *dict(rows)) / "a.csv", [("file", "label"), *rows])
    assert len(open_labelled(path)[1]) == len(open_labelled(tmp_path, path)[1]) == len(folders)


@pytest.mark.parametrize(
    ("name", "values", "example"),
    [
        ("Usage", ["Training", "PublicTest", "PrivateTest"], "PrivateTest"),
        ("part", ["trainset", "testset"], "testset"),
        ("part", ["TrainData", "TestData"], "TestData"),
        ("part", ["train", "query", "gallery"], "gallery"),
        ("part", ["train", "ood"], "ood"),
        ("set", ["train", "unseen"], "unseen"),
        ("test", [True, False], "True"),
        *((name, [0, 1], "0") for name in ("train", "in_train")),
        *((name, [0, 1, 2], "1") for name in ("fold_id", "cv_fold", "splits", "subset")),
    ],
)
def test_splits_are_known_by_their_names_or_values(tmp_path, name, values, example):
    path = columns(tmp_path, label=TRUTH, prediction=CUT, **{name: np.resize(values, 200)})
    with pytest.raises(InputError, match=f"several splits.*--where {name}={example},"):
        autoeval.score(path)
    assert autoeval.score(Files(path, where={name: example})).images <= 100


@pytest.mark.parametrize(
    ("name", "values"),
    [("split", ["VAL", "val"]), ("train", [0.1, 0.9]), ("subset", ["in", "out"]), ("by", ["car", "train"])],
)
def test_other_columns_are_no_splits(tmp_path, name, values):
    path = columns(tmp_path, label=TRUTH, prediction=CUT, **{name: np.resize(values, 200)})
    assert autoeval.score(path).images == 200


def test_predictions_for_the_files_of_several_splits_need_a_choice(tmp_path):
    files = [f"{'train' if n < 100 else 'test'}/{n}.png" for n in range(200)]
    path = columns(tmp_path, file=files, label=TRUTH, prediction=CUT)
    with pytest.raises(InputError, match="--where split=test"):
        autoeval.score(path)
    assert autoeval.score(Files(path, where={"split": "test"})).accuracy == np.mean((TRUTH == CUT)[100:])


@pytest.mark.parametrize(
    ("header", "second", "is_refused"),
    [
        (("label", "true_label"), "abb", True),
        (("class", "ground_truth"), "abb", True),
        (("label", "corrected_label"), ["", "", "c"], True),
        (("label", "category"), "abb", True),
        (("label", "true_label"), "ABA", False),
        (("label", "true_label"), ["", "", ""], False),
        (("label", "class_id"), "010", False),
        (("label", "category"), "xxx", False),
        (("label", "ignored"), "abb", False),
    ],
)
def test_a_second_column_of_labels_must_agree(tmp_path, header, second, is_refused):
    names = ["0.png", "1.png", "2.png"]
    path = table(
        save(tmp_path, *names) / "a.csv", [("file", *header), *zip(names, "aba", second, strict=True)]
    )
    if is_refused:
        with pytest.raises(InputError, match=f"column {header[1]}.*Name the right column `label`"):
            open_labelled(tmp_path, path)
    else:
        assert open_labelled(tmp_path, path)[2].tolist() == list("aba")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("p_label", [0, 1]),
        ("p_class", [0, 1]),
        ("decision", ["no", "yes"]),
        ("decision", ["negative", "positive"]),
        ("decision", [0, 0]),
    ],
)
def test_predictions_in_any_spelling_are_not_passed_over(tmp_path, name, words):
    path = columns(tmp_path, target=TRUTH, **{name: np.array(words)[CUT]}, probability=CHANCES)
    with pytest.raises(InputError, match=f"may be in the column {name}"):
        autoeval.score(path)
    found = autoeval.score(path, predictions=name, classes=words if isinstance(words[0], str) else None)
    assert found.accuracy == np.mean(CUT * (words[0] != words[1]) == TRUTH)


def test_a_setting_or_the_likeliest_class_in_words_is_no_rival(tmp_path):
    words = np.where(CHANCES > 0.5, "yes", "no")
    path = columns(tmp_path, target=TRUTH, decision=words, seed=0 * TRUTH, probability=CHANCES)
    assert autoeval.score(path).accuracy == np.mean((CHANCES > 0.5) == TRUTH)


@pytest.mark.parametrize(
    "value",
    [
        *("\N{EM DASH}", "\N{EN DASH}", "\\N", "#N/A N/A", "(blank)", "not available", "not applicable"),
        *("not set", "no data", "n.d.", "missing_value", "99"),
    ],
)
def test_a_value_for_no_label_is_no_class_unless_it_is_predicted(tmp_path, value):
    path = columns(tmp_path, label=[0, 1, value], prediction=[0, 1, 1])
    with pytest.raises(InputError, match="no label"):
        autoeval.score(path)
    assert autoeval.score(path, classes=[0, 1]).accuracy == 1
    assert autoeval.score(columns(tmp_path, label=[0, 1, value], prediction=[0, 1, value])).images == 3


def test_two_ways_to_write_the_negative_class_are_not_three_classes():
    for given in [(CUT, 2 * TRUTH - 1), (2 * CUT - 1, TRUTH)]:
        with pytest.raises(InputError, match=r"Beside 1.*--classes"):
            autoeval.score(*given)
        assert autoeval.score(*given, classes=[-1, 0, 1]).classes == ["-1", "0", "1"]
    assert autoeval.score(2 * CUT - 1, 2 * TRUTH - 1).accuracy == np.mean(TRUTH == CUT)
