"""The commands for a model in use: `monitor`, `choose`, and `estimate` on several targets."""

import csv
import json
import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import autoeval
from autoeval.cli.monitoring import run_monitor
from autoeval.monitoring.history import locked
from tests.fixtures import cases

MONITOR = "monitor evaluator days --history history.json"


def save(folder, images):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image[..., 0]).save(folder / f"{index}.png")


def write_labels(path, labels):
    path.write_text("file,label\n" + "".join(f"{n}.png,{label}\n" for n, label in enumerate(labels)))


@pytest.fixture(autouse=True)
def restored_logging(caplog):
    """`run_monitor` silences the logger, and only a whole command restores it."""
    caplog.set_level(logging.NOTSET, "autoeval")


@pytest.fixture
def moved(held_out):
    return np.roll(held_out[0], 2, axis=2)


@pytest.fixture
def folder(tmp_path, evaluator, held_out, moved, monkeypatch):
    """Commands get the session's evaluator, whose programs are compiled already."""
    evaluator.save(tmp_path / "evaluator")
    monkeypatch.setattr(autoeval, "load", lambda *_, **__: evaluator)
    save(tmp_path / "days" / "day 9", held_out[0])
    save(tmp_path / "moved", moved)
    return tmp_path


@pytest.fixture
def estimated(monkeypatch):
    """The names of the folders that have been estimated."""
    names, estimate = [], autoeval.Evaluator.estimate
    monkeypatch.setattr(
        autoeval.Evaluator,
        "estimate",
        lambda self, path, **kw: names.append(path.name) or estimate(self, path, **kw),
    )
    return names


def test_only_new_and_changed_days_are_estimated(command, folder, estimated, held_out, moved, lenet):
    assert command(MONITOR) == "" and command(MONITOR) == "" and estimated == ["day 9"]
    save(folder / "days" / "day 10", moved)
    (folder / "days" / "day 11").mkdir()
    assert command(f"{MONITOR} --report r.html") == 3 and estimated == ["day 9", "day 10"]
    assert "day 10: Accuracy has fallen from" in (folder / "r.html").read_text("utf-8")

    # The old alert is not raised again once a good day follows.
    save(folder / "days" / "day 11", held_out[0])
    assert command(MONITOR) == ""
    write_labels(folder / "days" / "day 10" / "labels.csv", held_out[1])
    write_labels(folder / "days" / "day 9.csv", held_out[1][:40])
    days = json.loads(command(f"{MONITOR} --json"))
    assert [(each["target"], each["alert"]) for each in days] == [
        ("days/day 9", False),
        ("days/day 10", True),
        ("days/day 11", False),
    ]
    truth = autoeval.score(moved, held_out[1], model=lenet).accuracy
    assert days[1]["truth"] == {
        "value": pytest.approx(truth),
        "interval": None,
        "labels": 297,
        "origin": "labels.csv",
    }
    assert (days[0]["truth"]["labels"], days[2]["truth"]) == (40, None) and days[0]["value"] == days[2][
        "value"
    ]
    assert command(f"{MONITOR} --fail-under 0.9999") == 3


def test_monitor_has_the_keys_of_estimate_and_keeps_days_that_are_gone(command, folder, held_out):
    (expected,) = json.loads(command("estimate evaluator 'days/day 9' --json"))
    assert json.loads(command(f"{MONITOR} --json")) == [expected | {"alert": False, "truth": None}]
    shutil.rmtree(folder / "days" / "day 9")
    for label in range(10):
        save(folder / "days" / "sorted" / str(label), held_out[0][held_out[1] == label])
    (day,) = json.loads(command(f"{MONITOR} --json --report r.html"))
    assert day["truth"]["value"] > 0.9 and "day 9" in (folder / "r.html").read_text("utf-8")


def test_labels_overrule_the_verdict_and_other_subfolders_are_none(command, folder, held_out):
    for hour in (7, 8):
        save(folder / "days" / "day 8" / f"{hour:02}", held_out[0][hour % 2 :: 2])
    write_labels(folder / "days" / "day 9.csv", (held_out[1] + 1) % 10)
    for _ in range(2):
        by_hour, wrong = json.loads(command(f"{MONITOR} --json --report days/reports/r.html"))
    assert (by_hour["truth"], wrong["alert"]) == (None, False)
    page = (folder / "days" / "reports" / "r.html").read_text("utf-8")
    assert "misleads here" in page and "The labels from day 9.csv show" in page and "Do not rely" in page


def test_a_collapsed_class_is_printed_once(command, folder, held_out, monkeypatch):
    save(folder / "days" / "day 10", held_out[0][held_out[1] != 7])
    save(folder / "days" / "day 11", held_out[0])
    monkeypatch.setattr(
        "autoeval.evaluator.drops._STANDARD_ERRORS", 100
    )  # It is printed without an alert too.
    assert "A class has collapsed: 7" in command(MONITOR) and command(MONITOR) == ""


def test_a_segmenter_is_monitored_and_scored_by_later_masks(tmp_path, capsys):
    path = Path(cases.__file__).parent / "17a4833" / "dice.autoeval"
    evaluator = autoeval.load(path, **cases.load_arguments("dice", None))
    images, masks = cases.IMAGES[1500:1512], cases.MASKS[1500:1512]
    save(tmp_path / "days" / "1" / "images", images[..., None])
    save(tmp_path / "days" / "1" / "masks", np.uint8(masks)[..., None])
    settings = {"bit_depth": None}
    run_monitor(
        path, tmp_path / "days", tmp_path / "h", lambda: evaluator, settings, tmp_path / "r.pdf", None, True
    )
    (day,) = json.loads(capsys.readouterr().out)
    truth = autoeval.compare(evaluator, {"day": (images, masks)}).truth["day"]
    assert (day["images"], day["metric"], day["truth"]["value"]) == (12, "dice", pytest.approx(truth))


def test_a_bad_day_is_an_error_that_stops_no_other(command, folder, estimated):
    (folder / "days" / "day 1").mkdir()
    (folder / "days" / "day 1" / "cut.png").touch()
    (folder / "days" / "day 9.csv").write_text("file,label\n0.png,cat\n")
    error = command(MONITOR)
    assert error.startswith("Error: day 1: No image") and "day 9: The labels include cat" in error
    assert list(json.loads((folder / "history.json").read_text())["days"]) == ["day 9"]


def test_an_interrupted_run_resumes_and_still_raises_its_alert(
    command, folder, estimated, moved, monkeypatch
):
    save(folder / "days" / "day 1", moved)
    with monkeypatch.context() as patch:
        patch.setattr("autoeval.cli.monitoring._print_lines", lambda _: exit(137))
        assert command(MONITOR) == 137
    assert command(MONITOR) == 3 and command(MONITOR) == "" and estimated == ["day 1", "day 9"]


def test_a_second_run_waits_for_the_first(folder, evaluator, estimated):
    paths, settings = [folder / name for name in ("evaluator", "days", "history.json")], {"bit_depth": None}
    with ThreadPoolExecutor(2) as pool:
        with locked(paths[2]):
            runs = [
                pool.submit(run_monitor, *paths, lambda: evaluator, settings, None, None, False)
                for _ in range(2)
            ]
            with pytest.raises(TimeoutError):
                runs[0].result(0.5)
            assert not estimated
        assert [each.result() for each in runs] == [None, None] and estimated == ["day 9"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-30], "is damaged"),
        (lambda text: "[1, 2]", "is not a monitor's history"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "Upgrade"),
        (lambda text: text.replace('"evaluator": "', '"evaluator": "0'), "another evaluator"),
    ],
)
def test_a_history_that_does_not_fit_is_left_alone(command, folder, change, message):
    command(MONITOR)
    (path := folder / "history.json").write_text(changed := change(path.read_text()))
    assert message in command(MONITOR) and path.read_text() == changed


def test_several_targets_get_a_line_each_and_a_table_of_their_images(command, folder):
    assert len(command("estimate evaluator 'days/day 9' moved --predictions p.csv").splitlines()) == 2
    assert command("estimate evaluator 'days/day 9' moved --methods").count("atc_mc") == 2
    rows = list(csv.DictReader((folder / "p.csv").read_text("ascii").splitlines()))
    assert len(rows) == 2 * 297 and list(rows[0]) == ["target", "image", "prediction", "chance"]


def test_chosen_images_are_labelled_and_come_back(command, folder, held_out, moved, lenet):
    command("choose evaluator moved --count 50 --out chosen.csv")
    header, *rows = csv.reader((folder / "chosen.csv").read_text("ascii").splitlines())
    assert header[:2] == ["image", "label"] and len(rows) == 50 and not any(row[1] for row in rows)

    def estimate(lines):
        (folder / "chosen.csv").write_text("\n".join([";".join(header), *lines]))
        return command("estimate evaluator moved --labels chosen.csv --json")

    filled = [f"{name};{held_out[1][int(name[:-4])]};{size},0" for name, _, size in rows]
    (whole,), (part,) = json.loads(estimate(filled)), json.loads(estimate(filled[:20]))
    assert (
        whole["interval"][0]
        <= autoeval.score(moved, held_out[1], model=lenet).accuracy
        <= whole["interval"][1]
    )
    incomplete = [
        any(each["code"] == "labels_incomplete" for each in result["warnings"]) for result in (whole, part)
    ]
    assert (whole["labels"], part["labels"], incomplete) == (50, 20, [False, True])
    assert "line 2: stands_for must stay" in estimate(["0.png;1;", *filled[:3]])
    assert "would be lost" in command("choose evaluator moved --out chosen.csv")
    assert "from 1 to 297" in command("choose evaluator moved --count 298 --out more.csv")
