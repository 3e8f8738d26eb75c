"""`--threshold`, and watching any figure with `--fail-under` and `monitor`."""

import json
import logging
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score, recall_score

import autoeval
from autoeval import InputError
from autoeval.cli import main
from autoeval.metrics.figures import checked_figure
from tests.fixtures import cases
from tests.helpers import DIMMING

NAMES = ["good", "<b>$nine$ 九"]
NINE = f"recall:{NAMES[1]}"
MONITOR = ["monitor", "evaluator", "days", "--history", "history.json", "--model", "own.py:detector"]
CODE = """
import numpy as np
weights = np.load(__file__.replace("own.py", "weights.npy"))
def tagger(images): return images.reshape(len(images), -1) @ weights[:-1] + weights[-1]
def detector(images): return tagger(images)[:, 0]
"""


def save(folder, images):
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image[..., 0]).save(folder / f"{index:03}.png")


def write_labels(path, labels):
    rows = "".join(f"{index:03}.png,{label}\n" for index, label in enumerate(labels))
    path.write_text(f"file,label\n{rows}", "utf-8")


@pytest.fixture(scope="module")
def weights(digits):
    from sklearn.linear_model import LogisticRegression

    rows, labels = digits[0][:1000].reshape(1000, -1) / 255, digits[1][:1000]
    fits = [LogisticRegression().fit(rows, marks) for marks in (labels == 9, labels > 4)]
    return np.float32([[*fit.coef_[0], *fit.intercept_] for fit in fits]).T


def logits_of(images, weights):
    return images.reshape(len(images), -1) / np.float32(255) @ weights[:-1] + weights[-1]


@pytest.fixture(scope="module")
def fitted(weights, seed_set, quick_fit):
    def detector(images):
        return (images.reshape(len(images), -1) @ weights[:-1] + weights[-1])[:, 0]

    settings = {"classes": NAMES, "only": ["ensemble"], "intervals": True, "threshold": 0.3, "sets": 12}
    return quick_fit(detector, seed_set[0], (seed_set[1] == 9).astype(int), **settings)


@pytest.fixture
def dim(held_out):
    """The detector misses many nines here, which hardly shows in its accuracy."""
    return np.uint8(held_out[0] * 0.62)


@pytest.fixture
def run(tmp_path, fitted, weights, held_out, monkeypatch, capsys, caplog):
    """Returns a command's status, and all that it printed."""
    caplog.set_level(logging.NOTSET, "autoeval")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    fitted.save("evaluator")
    np.save("weights.npy", weights)
    Path("own.py").write_text(CODE)
    save(Path("days/day 1"), held_out[0])

    def run(*line):
        monkeypatch.setattr(sys, "argv", ["autoeval", *line])
        with pytest.raises(SystemExit) as ended:
            main()
        code, printed = ended.value.code or 0, "".join(capsys.readouterr())
        return (1, code) if isinstance(code, str) else (code, printed)

    return run


def test_a_figure_is_named_as_labels_are():
    known = ["accuracy", "macro_f1", "recall:Hair crack", "f1:a:b"]
    typed = [" Macro-F1", "recall:hair_crack", "f1:a:b"]
    assert [checked_figure(text, known) for text in typed] == known[1:]
    for wrong in ("auroc", "recall", "recall:dent", "accuracy:a:b"):
        with pytest.raises(
            InputError, match=r"accuracy, macro_f1, recall:CLASS, f1:CLASS\. .*: Hair crack, a:b"
        ):
            checked_figure(wrong, known)


def test_fail_under_takes_any_figure_and_refuses_a_wrong_one_first(run, dim, monkeypatch):
    save(Path("dim"), dim)
    line = ["estimate", "evaluator", "days/day 1", "dim", "--model", "own.py:detector", "--fail-under"]
    assert run(*line, "0.9", "--fail-under", "auroc=90%")[0] == 0
    status, printed = run(*line, "0.9", "--fail-under", f"{NINE}=0.7")
    assert status == 3 and f"Estimated recall of {NAMES[1]} under 70.00%: dim (" in printed
    status, printed = run(*line, f"{NINE}=0.1", "--class-prior", "1,0")
    assert status == 3 and "has no estimate" in printed
    monkeypatch.delattr(autoeval.Evaluator, "estimate")
    for wrong in ([*line, "top5_accuracy=0.5"], [*MONITOR, "--watch", "recall:dent"]):
        status, printed = run(*wrong)
        assert status == 1 and "auroc, average_precision, precision:CLASS" in printed


def test_a_report_gives_the_verdict_on_each_required_figure(run, fitted, dim):
    save(Path("dim"), dim)
    line = ["estimate", "evaluator", "dim", "--model", "own.py:detector", "--report", "command.html"]
    assert run(*line, "--fail-under", f"{NINE}=0.7")[0] == 3
    autoeval.write_report("python.html", fitted, {"dim": fitted.estimate(dim)}, fail_under={NINE: 0.7})
    for page in (Path(f"{name}.html").read_text("utf-8") for name in ("command", "python")):
        assert page.index("That is below the required 70%") < page.index("No clear drop in accuracy")


def test_saved_outputs_take_a_threshold(run, weights, seed_set, held_out):
    np.savez("seed.npz", logits=logits_of(seed_set[0], weights)[:, :1], labels=(seed_set[1] == 9).astype(int))
    np.save("target.npy", logits_of(held_out[0], weights)[:, :1])
    line = ["estimate-outputs", "target.npy", "--labelled", "seed.npz", "--fail-under", "recall:1=0.6"]
    assert [run(*line, "--threshold", at)[0] for at in ("0.2", "90%")] == [0, 3]


def test_a_monitor_catches_a_fall_in_one_classs_recall(run, dim, weights, held_out):
    watching = [*MONITOR, "--watch", NINE, "--watch", "auroc", "--report", "r.html"]
    assert run(*watching) == (0, "")
    save(Path("days/day 2"), dim)
    assert "ALERT" not in run(*MONITOR)[1]
    status, printed = run(*watching)
    assert (
        status == 3 and f"ALERT: a drop in recall of {NAMES[1]} from" in printed and "in AUROC" not in printed
    )
    page = Path("r.html").read_text("utf-8")
    assert page.index("day 2: Recall of &lt;b&gt;$nine$ 九 has fallen") < page.index(
        "No clear drop in accuracy"
    )
    assert "AUROC over time" in page and "<b>$" not in page and "Nothing for now" not in page

    write_labels(Path("days/day 2.csv"), np.array(NAMES)[(held_out[1] == 9).astype(int)])
    truth = recall_score(held_out[1] == 9, logits_of(dim, weights)[:, 0] > np.log(0.3 / 0.7))
    assert f", with labels {truth:.1%}; AUROC" in run(*watching)[1]
    save(Path("days/day 3"), held_out[0][::-1])
    assert run(*watching) == (0, ""), "an alert is raised once"
    day = json.loads(run(*watching, "--json")[1])[1]
    assert day["alert"] and [own["alert"] for own in day["watched"].values()] == [True, False]
    assert day["watched"][NINE]["truth"]["value"] == pytest.approx(truth)
    assert run(*watching, "--fail-under", "auroc=1")[0] == 3


def test_a_released_history_can_be_watched(run, monkeypatch):
    released = Path(cases.__file__).with_name("0b495f1")
    cases.write_days(Path("earlier"))
    shutil.copy(released / "history.json", "earlier.json")
    before = json.loads(Path("earlier.json").read_text())["days"]
    monkeypatch.delattr(autoeval.Evaluator, "estimate")
    line = ["monitor", str(released / "paper.autoeval"), "earlier", "--history", "earlier.json"]
    status, printed = run(*line, "--watch", "recall:3", "--fail-under", "macro_f1=0.8", "--report", "r.pdf")
    assert (
        status == 3
        and "a drop in recall of 3" in printed
        and "under the required 80.0% in macro F1" in printed
    )
    after = json.loads(Path("earlier.json").read_text())["days"]
    assert all(after[name]["estimate"] == day["estimate"] for name, day in before.items())
    assert "Fit it again" in run(*line, "--watch", "macro_f1")[1]


def test_a_multilabel_model_goes_through_the_commands(run, weights, seed_set, held_out, dim):
    def tags_of(digits):
        return [" ".join(["nine"] * int(digit == 9) + ["large"] * int(digit > 4)) for digit in digits]

    save(Path("seed"), seed_set[0])
    write_labels(Path("seed/labels.csv"), tags_of(seed_set[1]))
    Path("dim.json").write_text(json.dumps(DIMMING.to_dict()))
    model = [
        "--model",
        "own.py:tagger",
        "--classes",
        "nine,large",
        "--threshold",
        "nine=0.3",
        "--channels",
        "1",
    ]
    sets = ["--recipe", "dim.json", "--sets", "8", "--set-size", "50", "--out", "tagger"]
    assert 'task="multilabel"' in run("fit", *model[:-4], "--labelled", "seed", *sets)[1]
    assert run("fit", *model, "--task", "multilabel", "--labelled", "seed", *sets)[0] == 0

    save(Path("days/day 2"), dim)
    write_labels(Path("days/day 2/labels.csv"), tags_of(held_out[1]))
    marks, predicted = np.c_[held_out[1] == 9, held_out[1] > 4], logits_of(dim, weights) > [np.log(3 / 7), 0]
    truth = f1_score(marks, predicted, average="macro")
    assert f"Macro F1: {truth:.2%}" in run("score", "days/day 2", *model, "--task", "multilabel")[1]
    status, printed = run("monitor", "tagger", *MONITOR[2:-1], model[1], "--watch", "recall:nine")
    assert status == 3 and f"with labels {truth:.1%}" in printed and "a drop in recall of nine" in printed
