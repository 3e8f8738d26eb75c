"""One camera of three fails: `by` in Python, and in the commands and their reports."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image

import autoeval
from autoeval import InputError
from autoeval.evaluator import target_run
from autoeval.io.labelled import open_dataset
from autoeval.report.verdict import suffering_classes
from tests.report.test_verdict import outcome
from tests.test_docs import SLICES, examples

CAMERAS = np.repeat(["camA", "camB", "<camC>"], 99)
IS_BAD = CAMERAS == "camB"


@pytest.fixture
def images(held_out):
    """The second camera has turned and darkened."""
    return np.where(IS_BAD[:, None, None, None], np.rot90(held_out[0], axes=(1, 2)) // 3, held_out[0])


def save(folder, images):
    for index, (camera, image) in enumerate(zip(CAMERAS, images, strict=True)):
        (folder / camera.strip("<>")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / camera.strip("<>") / f"{index}.png")


@pytest.fixture
def folder(tmp_path, default_evaluator, held_out, images, monkeypatch):
    default_evaluator.save(tmp_path / "evaluator")
    monkeypatch.setattr(autoeval, "load", lambda *_, **__: default_evaluator)
    save(tmp_path / "days" / "day 1", held_out[0])
    save(tmp_path / "days" / "day 2", images)
    return tmp_path


def test_a_named_slice_gets_the_estimate_of_its_images_alone_from_one_pass(
    default_evaluator, images, monkeypatch
):
    passes, run = [], target_run.run
    monkeypatch.setattr(target_run, "run", lambda *given: passes.append(1) or run(*given))
    result = default_evaluator.estimate(images, by=CAMERAS)
    assert len(passes) == 1 and next(iter(result.slices)) == "camB"
    plain = default_evaluator.estimate(images)
    assert (result.value, result.interval) == (plain.value, plain.interval) and not plain.slices
    for name, part in result.slices.items():
        alone = default_evaluator.estimate(images[name == CAMERAS])
        assert part.indices.tolist() == np.flatnonzero(name == CAMERAS).tolist() and part.images == 99
        assert (part.value, *part.interval) == pytest.approx((alone.value, *alone.interval), abs=0.01)
        assert part.metrics == pytest.approx(alone.metrics, abs=0.01) and part.has_dropped == (name == "camB")
    assert result.to_pandas().slice.tolist() == CAMERAS.tolist()


def test_every_way_to_name_slices_agrees(default_evaluator, folder, images):
    day = folder / "days" / "day 2"
    expected = {
        name: part.value for name, part in default_evaluator.estimate(day, by="folder").slices.items()
    }
    names = np.char.strip(CAMERAS, "<>")
    files = [f"{name}/{index}.png" for index, name in enumerate(names)]
    pandas.DataFrame({"file": files, "Camera": names}).to_csv(day / "list.csv", index=False)
    ways = [
        (day / "list.csv", "camera"),
        (day, dict(zip(files, names, strict=True))),
        (images, pandas.Series(names)),
        (
            ({"image": image, "camera": str(name)} for image, name in zip(images, names, strict=True)),
            "camera",
        ),
    ]
    for target, by in ways:
        found = {name: part.value for name, part in default_evaluator.estimate(target, by=by).slices.items()}
        assert found == pytest.approx(expected, abs=0.01)


def test_a_slice_that_the_sample_would_miss_is_still_judged(default_evaluator, held_out):
    images = np.resize(held_out[0], (10_400, 12, 12, 1))
    by = np.full(len(images), np.nan)
    by[last := np.random.RandomState(0).permutation(len(images))[-50:]] = 7
    images[last] = np.rot90(images[last], axes=(1, 2))
    slices = default_evaluator.estimate(images, by=by).slices
    assert {name: part.images for name, part in slices.items()} == {"7": 50, "(none)": 10_350}
    assert slices["7"].value < 0.5 < 0.9 < slices["(none)"].value


def test_a_given_mix_holds_for_the_whole_and_not_for_each_slice(default_evaluator, held_out):
    images, labels = held_out
    slices = default_evaluator.estimate(images, by=labels < 3, class_prior=np.bincount(labels)).slices
    assert min(part.value for part in slices.values()) > 0.85
    mix = sum(
        part.share * np.array([part.class_mix.get(str(k), 0) for k in range(10)]) for part in slices.values()
    )
    assert mix == pytest.approx(np.bincount(labels) / len(labels), abs=0.005)


def test_the_failing_camera_is_found_and_a_sound_target_has_no_slice(default_evaluator, images, held_out):
    worst, *_, rest = default_evaluator.estimate(images, by="auto").slices.values()
    assert IS_BAD[worst.indices].mean() > 0.9 and IS_BAD[rest.indices].mean() < 0.1
    assert worst.value < 0.5 < 0.85 < rest.value and "lower in contrast" in worst.differences
    for chosen in (slice(None), held_out[1] < 4, slice(1), slice(20)):
        assert not default_evaluator.estimate(held_out[0][chosen], by="auto").slices


@pytest.mark.parametrize(
    ("by", "words"),
    [("folder", "needs files"), ("camera", "no column camera"), ([1, 2], "has 2 values"), (3, "must be")],
)
def test_a_wrong_by_is_refused_before_the_models_run(default_evaluator, images, monkeypatch, by, words):
    monkeypatch.setattr(target_run, "run", None)
    with pytest.raises(InputError, match=words):
        default_evaluator.estimate(images, by=by)


def test_a_report_finds_the_camera_unasked_and_blames_no_class(command, folder, default_evaluator):
    worst, _ = default_evaluator.estimate(folder / "days" / "day 2", by="auto").slices.values()
    assert worst.origin == "all from camB" and worst.images >= 0.8 * IS_BAD.sum() and worst.differences
    printed = command("estimate evaluator 'days/day 2' --report r.html")
    page = (folder / "r.html").read_text()
    for text in (printed, page):
        assert worst.description in text
    assert page.index("from camB") < page.index("What to do next") and "Look first at the class" not in page
    assert "No change in its average light" not in page
    command("estimate evaluator 'days/day 1' --report r.html")
    assert "No group of images stands out" in (folder / "r.html").read_text()


def test_a_column_of_the_folders_own_table_names_the_origin(default_evaluator, images, tmp_path):
    for index, image in enumerate(images):
        Image.fromarray(image[..., 0]).save(tmp_path / f"{index}.png")
    columns = {"file_name": [f"{index}.png" for index in range(len(images))], "camera": CAMERAS}
    pandas.DataFrame(columns).to_csv(tmp_path / "metadata.csv", index=False)
    worst, *_ = default_evaluator.estimate(tmp_path, by="auto").slices.values()
    assert worst.origin.endswith("all with the camera camB")


def test_the_command_gives_slices_as_json_and_for_each_image(command, folder):
    command("estimate evaluator 'days/day 2' --predictions p.csv")
    (result,) = json.loads(command("estimate evaluator 'days/day 2' --by folder --json --predictions p.csv"))
    assert next(iter(result["slices"])) == "camB" and result["slices"]["camB"]["images"] == 99
    with (folder / "p.csv").open() as file:
        assert all(row["image"].startswith(row["slice"] + "/") for row in csv.DictReader(file))


def test_names_stay_text(default_evaluator, images, tmp_path):
    result = default_evaluator.estimate(images, by=np.where(IS_BAD, "<b>&", "a"))
    for name in ("r.html", "r.pdf"):
        autoeval.write_report(tmp_path / name, default_evaluator, {"day": result})
    assert "&lt;b&gt;&amp;" in (page := (tmp_path / "r.html").read_text()) and "<b>&" not in page.replace(
        "<b>&lt;", ""
    )
    assert "<b>&" not in result._repr_html_()


def test_the_monitors_alert_day_keeps_its_slices_and_shows_the_files_that_are_left(command, folder, held_out):
    def page_after(status):
        ended = command("monitor evaluator days --history h.json --report r.html")
        assert (ended == 3) == status
        return (folder / "r.html").read_text()

    assert "all from camB" in (page := page_after(True)) and "image/jpeg" in page
    save(folder / "days" / "day 3", held_out[0][::-1])
    assert "Where the model fails in day 2" in (page := page_after(False)) and "image/jpeg" in page
    shutil.rmtree(folder / "days" / "day 2")
    assert "all from camB" in (page := page_after(False)) and "image/jpeg" not in page


@pytest.mark.parametrize(("high", "images", "named"), [(0.95, 50, ["cat"]), (0.97, 50, []), (0.95, 2, [])])
def test_a_class_is_blamed_only_if_it_has_several_images_and_its_whole_interval_fell(high, images, named):
    case = outcome(0.7)
    scores = {"by_class": {"cat": {"recall": 0.2}}, "interval_by_class": {"cat": {"recall": (0, high)}}}
    scores["class_mix"] = {"cat": images / case.result.images}
    assert suffering_classes(case._replace(result=replace(case.result, **scores))) == named


def test_the_manuals_examples(default_evaluator, folder, monkeypatch, capsys):
    shutil.move(folder / "days" / "day 2", folder / "monday")
    monkeypatch.chdir(folder)
    exec("\n".join(examples("python", *SLICES)), {"evaluator": default_evaluator})
    printed = capsys.readouterr().out
    assert printed.startswith("camB 0.") and "all from camB, are lower in contrast" in printed


def test_values_follow_a_tables_rows_or_a_pandas_index(default_evaluator, folder, held_out):
    day, order = folder / "days" / "day 2", np.random.default_rng(0).permutation(len(CAMERAS))
    cameras = [camera.strip("<>") for camera in CAMERAS[order]]
    table = pandas.DataFrame({"file": map("{}/{}.png".format, cameras, order), "camera": cameras})
    table.to_csv(listing := day / "files.csv", index=False)
    expected = default_evaluator.estimate(day, by="folder").to_pandas()
    for target, by in [(listing, cameras), (listing, table.camera), (day, table.set_index("file").camera)]:
        assert default_evaluator.estimate(target, by=by).to_pandas().equals(expected)
    found = open_dataset(listing, held_out[1][order], cameras, None)
    numbers = [int(Path(name).stem) for name in found.source.names]
    assert found.labels.tolist() == held_out[1][numbers].tolist()
    assert found.subjects.names.tolist() == expected.slice.tolist()


def test_dates_and_a_column_named_folder_name_slices(default_evaluator, images):
    days = np.datetime64("2027-01-01", "ns") + IS_BAD * np.timedelta64(1, "D")
    assert list(default_evaluator.estimate(images, by=days).slices) == ["2027-01-02", "2027-01-01"]
    records = [{"image": images[n], "file": f"{n}.png", "folder": CAMERAS[n]} for n in range(len(images))]
    assert set(default_evaluator.estimate(records, by="folder").slices) == set(CAMERAS)
