"""The commands for a model in use: `monitor`, `choose`, and `estimate` on several targets."""

import csv
import json
import logging
import re
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import autoeval
from autoeval.cli import main
from autoeval.cli.estimating import run_monitor
from autoeval.io.shards import write_shard
from autoeval.io.sources import FileImages
from autoeval.monitoring import monitor as updating
from autoeval.monitoring.history import Contents, holds_days, in_day_order, locked
from autoeval.monitoring.truth import _has_class_folders
from tests.fixtures import cases
from tests.io.test_streams import png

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
def monitor(folder, monkeypatch, capsys):
    """Runs `monitor` as cron does. Returns its status, and all that cron would mail."""
    monkeypatch.chdir(folder)

    def run(*options):
        monkeypatch.setattr(sys, "argv", ["autoeval", *MONITOR.split(), "--report", "r.html", *options])
        with pytest.raises(SystemExit) as ended:
            main()
        code, printed = ended.value.code or 0, "".join(capsys.readouterr())
        return (1, printed + code) if isinstance(code, str) else (code, printed)

    return run


def days_in(folder):
    return json.loads((folder / "history.json").read_text())["days"]


def leading_day(folder):
    return re.search(
        r">([^<>]+): (No clear|Accuracy has|The estimate)", (folder / "r.html").read_text("utf-8")
    )[1]


@pytest.fixture
def estimated(monkeypatch):
    """The names of the folders that have been estimated."""
    names, estimate = [], autoeval.Evaluator.estimate
    monkeypatch.setattr(
        autoeval.Evaluator,
        "estimate",
        lambda self, path, **kw: names.append(Path(path).name) or estimate(self, path, **kw),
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
    accuracy = autoeval.score(moved, held_out[1], model=lenet).accuracy
    assert days[1]["truth"] == {
        "value": pytest.approx(accuracy),
        "interval": None,
        "labels": 297,
        "origin": "labels.csv",
    }
    assert (days[0]["truth"]["labels"], days[2]["truth"]) == (40, None) and days[0]["value"] == days[2][
        "value"
    ]
    assert command(f"{MONITOR} --fail-under 0.9999") == 3


def test_monitor_has_the_keys_of_estimate_and_keeps_days_that_are_gone(command, folder, held_out):
    (expected,) = json.loads(command("estimate evaluator 'days/day 9' --by auto --json"))
    assert json.loads(command(f"{MONITOR} --json")) == [expected | {"alert": False, "truth": None}]
    shutil.rmtree(folder / "days" / "day 9")
    for label in range(10):
        save(folder / "days" / "sorted" / str(label), held_out[0][held_out[1] == label])
    (day,) = json.loads(command(f"{MONITOR} --json --report r.html"))
    assert day["truth"]["value"] > 0.9 and "day 9" in (folder / "r.html").read_text("utf-8")


def test_labels_that_contradict_the_estimate_raise_an_alert(monitor, folder, held_out):
    save(folder / "days" / "day 10", held_out[0])
    assert monitor() == (0, "")
    write_labels(folder / "days" / "day 9.csv", (held_out[1] + 1) % 10)
    status, printed = monitor()
    assert status == 3 and re.fullmatch(r"day 9: .*with labels \d\.\d%.*contradict the estimate\n", printed)
    assert monitor() == (0, "")
    shutil.rmtree(folder / "days" / "day 10")
    write_labels(folder / "days" / "day 11.csv", (held_out[1] + 1) % 10)
    save(folder / "days" / "day 11", held_out[0])
    assert monitor("--report", "days/reports/r.html")[0] == monitor("--report", "days/reports/r.html")[0] == 3
    page = (folder / "days" / "reports" / "r.html").read_text("utf-8")
    assert "misleads here" in page and "The labels from day 11.csv show" in page and "Do not rely" in page


@pytest.mark.parametrize("names", [["1", "2"], ["07", "08"], ["7"], [f"0{n}" for n in range(10)]])
def test_cameras_and_hours_are_labels_only_if_asked_for(monitor, folder, held_out, names):
    shutil.rmtree(folder / "days" / "day 9")
    for place, name in enumerate(names):
        save(folder / "days" / "day 9" / name, held_out[0][place :: len(names)])
    assert monitor() == (0, "") and days_in(folder)["day 9"]["truth"] is None
    assert monitor("--assume", "outer-classes")[0] == 3 and days_in(folder)["day 9"]["truth"]["value"] < 0.3


@pytest.mark.parametrize(
    ("names", "is_plain"), [(["seven"], False), (["seven", "left", "right"], False), (["one", "Seven"], True)]
)
def test_named_folders_are_labels_if_several_are_classes(names, is_plain):
    released = Path(cases.__file__).parent / "0b495f1"
    evaluator = autoeval.load(released / "custom.autoeval", **cases.load_arguments("custom", released))
    source = FileImages(Path("day"), [f"{name}/0.png" for name in names])
    assert _has_class_folders(source, evaluator) == is_plain


@pytest.mark.parametrize("left", [0, 3, 200])
def test_a_thinned_day_keeps_its_record_and_its_alert_is_not_repeated(monitor, folder, moved, held_out, left):
    save(day := folder / "days" / "day 1", moved)
    write_labels(day / "labels.csv", held_out[1])
    assert monitor()[0] == 3
    before = days_in(folder)["day 1"]
    for number in range(left, len(moved)):
        (day / f"{number}.png").unlink()
    assert monitor() == monitor() == (0, "")
    assert days_in(folder)["day 1"] | {"signature": ""} == before | {"signature": ""}


@pytest.mark.parametrize("rows", [None, 40])
def test_a_truth_outlasts_its_labels(monitor, folder, held_out, rows):
    write_labels(table := folder / "days" / "day 9.csv", held_out[1])
    monitor()
    before = days_in(folder)["day 9"]["truth"]
    write_labels(table, held_out[1][:rows]) if rows else table.unlink()
    status, printed = monitor()
    assert (
        (status, "do not replace the 297" in printed) == (1, True) if rows else (status, printed) == (0, "")
    )
    assert days_in(folder)["day 9"]["truth"] == before
    write_labels(table, held_out[1])
    assert monitor() == (0, "")


@pytest.mark.parametrize("rows", [20, 297])
def test_labels_for_what_is_left_of_a_day_are_a_sample_of_it(monitor, folder, held_out, rows):
    monitor()
    for number in range(20, 297):
        (folder / "days" / "day 9" / f"{number}.png").unlink()
    write_labels(folder / "days" / "day 9.csv", held_out[1][:rows])
    assert monitor() == (0, "")
    day = days_in(folder)["day 9"]
    assert (day["estimate"]["images"], day["truth"]["labels"]) == (297, 20)
    assert day["truth"]["interval"][0] < day["truth"]["value"] - 0.1


def test_a_folder_that_is_filled_anew_keeps_its_earlier_record(monitor, folder, moved):
    monitor()
    before = days_in(folder)["day 9"]["estimate"]
    save(folder / "days" / "day 9", moved)
    assert monitor()[0] == 3 and leading_day(folder) == "day 9"
    assert [each["estimate"] for each in days_in(folder)["day 9"]["earlier"]] == [before]
    assert "day 9 (earlier 1)" in (folder / "r.html").read_text("utf-8")


@pytest.mark.parametrize("is_refilled", [False, True])
def test_a_renamed_day_counts_once_and_the_newest_leads(monitor, folder, moved, digits, is_refilled):
    days = folder / "days"
    (days / "day 9").rename(days / "incoming")
    assert monitor() == (0, "")
    (days / "incoming").rename(days / "2027-03-08")
    save(days / "2027-03-09", moved)
    if is_refilled:
        save(days / "incoming", digits[0][:297])
    assert monitor()[0] == monitor()[0] == 3 and leading_day(folder) == "2027-03-09"
    assert set(days_in(folder)) == {"2027-03-08", "2027-03-09", *["incoming"] * is_refilled}
    assert not any(each["earlier"] for each in days_in(folder).values())


def test_an_archived_day_keeps_its_name_and_the_archive_does_not_lead(monitor, folder, moved):
    save(folder / "days" / "day 10", moved)
    monitor()
    (folder / "days" / "archive").mkdir()
    (folder / "days" / "day 9").rename(folder / "days" / "archive" / "day 9")
    assert monitor()[0] == 3 and leading_day(folder) == "day 10" and "day 9" in days_in(folder)


@pytest.mark.parametrize(
    "names",
    [
        ["zzz archive", "2026-12-31", "2027-1-2", "2027_01_10", "20270111", "2027-01-12T08", "2027-01-12T20"],
        ["archive 2026", "28.02.2027", "01.03.2027", "13.03.2027"],
        ["12-31-2026", "01-02-2027", "02-01-2027"],
        ["28 February 2027", "1st Mar 2027", "2 April 2027"],
        ["old", "week 9", "Week_10"],
        ["archive", "1"],
        ["backup-2026-12-31", "week 9", "week 10"],
        ["2026-12-31 export", "week 9", "week 10"],
        ["archive_20270201", "2027-03"],
        ["backup-2027-12-31", "2027-03-08", "2027-03-09"],
        ["2026-12", "2027-01"],
    ],
)
def test_days_are_ordered_by_their_names_whatever_their_times(names):
    assert in_day_order({name: -place for place, name in enumerate(names)}) == names


@pytest.mark.parametrize(
    "names",
    [
        ["backup2", "thursday", "friday", "monday"],
        ["2027-03-01", "friday", "monday"],
        ["02-03-2027", "01-04-2027"],
        ["03-04-2027", "04-03-2027"],
        ["30.03.27", "31.03.27", "01.04.27"],
        ["310327", "010427"],
        ["Mar 30", "Mar 31", "Apr 01"],
        ["Dec 31", "Jan 1"],
        ["Sun 31", "Mon 1"],
        ["31-Mar-27", "1-Apr-27"],
        ["12-30", "12-31", "01-01"],
        ["week 51", "week 52", "week 1"],
        ["11-2026", "12-2026", "01-2027"],
        ["week 1", "week 2", "week 3", "2027-03-08", "2027-03-09"],
    ],
)
def test_times_order_what_names_cannot(names):
    assert in_day_order({name: place for place, name in enumerate(names)}) == names


@pytest.mark.parametrize("added", [90, 150])
def test_a_day_that_loses_and_gains_images_is_estimated_anew(monitor, folder, held_out, moved, added):
    write_labels(table := folder / "days" / "day 9.csv", held_out[1])
    monitor()
    before, day = days_in(folder)["day 9"], folder / "days" / "day 9"
    for path in [table, *(day / f"{number}.png" for number in range(147, 297))]:
        path.unlink()
    save(day / "later", moved[:added])
    assert monitor()[0] == 3
    after = days_in(folder)["day 9"]
    assert (after["estimate"]["images"], after["truth"], after["earlier"]) == (147 + added, None, [before])


def test_new_images_in_a_large_day_are_noticed_outside_its_sample():
    large = Contents(100_000, np.arange(1000, dtype=">u4").tobytes().hex(), 0, 5)
    assert Contents(1, "ffff0000", 5, 5).changes_since(large) == (99_999, False)
    assert Contents(1, "ffff0000", 6, 6).changes_since(large) == (99_999, True)


def test_a_file_that_is_completed_or_saved_again_starts_no_new_record(monitor, folder):
    whole = (path := folder / "days" / "day 9" / "0.png").read_bytes()
    for content in (whole[:20], whole, whole + b"tag"):
        path.write_bytes(content)
        assert monitor() == (0, "") and not days_in(folder)["day 9"]["earlier"]
    assert days_in(folder)["day 9"]["estimate"]["images"] == 297


@pytest.mark.parametrize("left", ["3 images", "none", "no folder"])
def test_late_labels_that_cannot_be_used_are_named_once(monitor, folder, held_out, left):
    save(day := folder / "days" / "day 1", held_out[0][:100])
    monitor()
    shutil.rmtree(day)
    if left != "no folder":
        save(day, held_out[0][: 3 * (left == "3 images")])
    (folder / "days" / "day 1.csv").write_text("file,label\n50.png,1\n")
    status, printed = monitor()
    assert status == 1 and "labels are not used" in printed and monitor() == (0, "")


def test_a_table_is_used_or_named(monitor, folder, held_out):
    for name in ("day 9.CSV", "day 9.tsv", "day 9_labels.csv"):
        write_labels(path := folder / "days" / name, held_out[1])
        assert monitor() == (0, "") and days_in(folder)["day 9"]["truth"]["origin"] == name
        path.unlink()
    (folder / "days" / "cameras.csv").write_text("camera,place,since\n1,door,2020\n")
    for name in ("labels.csv", "day 9.xlsx", "day 9/my labels.txt"):
        write_labels(path := folder / "days" / name, held_out[1])
        status, printed = monitor()
        assert status == 1 and path.name in printed and "cameras" not in printed
        path.unlink()


def test_nested_days_are_refused(monitor, folder, held_out):
    for name in ("08", "09"):
        save(folder / "days" / "2027-03" / name, held_out[0])
    status, printed = monitor()
    assert status == 1 and "08, 09 look like days" in printed and list(days_in(folder)) == ["day 9"]
    assert monitor("--assume", "no-classes") == (0, "") and "2027-03" in days_in(folder)
    assert (
        holds_days("2027", ["03/08"]) and holds_days("cam1", ["2027-03-08"]) and holds_days("Mar 2027", ["8"])
    )
    assert not holds_days("2027-03-08", ["08"]) and not holds_days("archive", ["2027-03-08"])
    assert not holds_days("2027-03", list("0123456789")) and not holds_days("2027-03", ["."])


def test_files_of_another_format_get_a_line_unless_they_go_with_an_image(monitor, folder):
    day = folder / "days" / "day 9"
    for number in range(297):
        (day / f"{number}.raw").touch()
        (day / f"note {number}.json").touch()
    assert monitor() == (0, "")
    for number in range(900):
        (day / f"scan {number}.dcm").touch()
    status, printed = monitor()
    assert status == 1 and "900 of 1,197 files are in no format that is read" in printed


def test_a_link_to_a_day_is_no_second_day_and_a_dangling_one_is_named(monitor, folder):
    (folder / "days" / "latest").symlink_to("day 9")
    assert monitor() == (0, "") and list(days_in(folder)) == ["day 9"]
    (folder / "days" / "day 10").symlink_to(folder / "unmounted")
    status, printed = monitor()
    assert status == 1 and "day 10 is not estimated" in printed


def test_unreadable_blank_and_loose_images_each_get_a_line_and_a_status(monitor, folder, held_out):
    for number in range(400):
        (folder / "days" / "day 9" / f"cut {number}.png").write_bytes(b"cut")
    status, printed = monitor()
    assert status == 1 and "400 of 697 images cannot be read" in printed
    assert "400 of the files cannot be read" in (folder / "r.html").read_text("utf-8")
    save(folder / "days" / "day 8", 0 * held_out[0])
    save(folder / "days" / "day 10", held_out[0])
    status, printed = monitor()
    assert status and "blank" in printed and "day 9" not in printed and monitor() == (0, "")
    save(folder / "days", held_out[0][:5])
    status, printed = monitor()
    assert status == 1 and "5 images lie loose" in printed


@pytest.mark.parametrize("when", ["_scan", "_update_day"])
def test_a_folder_that_vanishes_holds_nothing_back(monitor, folder, moved, monkeypatch, when):
    for name in ("day 1", "day 2"):
        save(folder / "days" / name, moved)
    step = getattr(updating, when)
    monkeypatch.setattr(
        updating,
        when,
        lambda *given: shutil.rmtree(folder / "days" / "day 2", ignore_errors=True) or step(*given),
    )
    status, printed = monitor()
    assert status == 3 and printed.startswith("day 1: ") and list(days_in(folder)) == ["day 1", "day 9"]


def test_a_report_that_fails_holds_back_no_alert(monitor, folder, moved, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    save(folder / "days" / "day 10", moved)
    monkeypatch.setattr("autoeval.cli.estimating.save_history_report", fail)
    status, printed = monitor()
    assert status == 3 and "ALERT" in printed and "No space left" in printed


def test_a_linked_private_history_stays_so(monitor, folder):
    (real := folder / "private.json").touch(0o600)
    (folder / "history.json").symlink_to(real)
    assert monitor() == (0, "") and (folder / "history.json").is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600 and list(days_in(folder)) == ["day 9"]


def test_labels_in_a_column_of_another_name_are_not_passed_over(monitor, folder):
    (folder / "days" / "day 9" / "few.csv").write_text("image,label,stands_for,mine\n0.png,,297,4\n")
    status, printed = monitor()
    assert status == 1 and "If they are in the column mine" in printed


def test_a_collapsed_class_is_raised_once(monitor, folder, held_out, monkeypatch):
    save(
        folder / "days" / "day 10",
        np.where((held_out[1] == 7)[:, None, None, None], 255 - held_out[0], held_out[0]),
    )
    save(folder / "days" / "day 11", held_out[0])
    monkeypatch.setattr("autoeval.evaluator.alerts._STANDARD_ERRORS", 100)  # There is no drop then.
    status, printed = monitor()
    assert status == 3 and "A class has collapsed: 7" in printed and monitor() == (0, "")


def test_a_harmless_change_of_the_class_mix_raises_nothing(monitor, folder, held_out):
    monitor()
    save(folder / "days" / "day 10", held_out[0][held_out[1] < 5])
    assert monitor() == (0, "")


def test_a_segmenter_is_monitored_and_scored_by_later_masks(tmp_path, capsys):
    path = Path(cases.__file__).parent / "17a4833" / "dice.autoeval"
    evaluator = autoeval.load(path, **cases.load_arguments("dice", path.parent))
    images, masks = cases.IMAGES[1500:1512], cases.MASKS[1500:1512]
    save(tmp_path / "days" / "1" / "images", images[..., None])
    save(tmp_path / "days" / "1" / "masks", np.uint8(masks)[..., None])
    settings = {"bit_depth": None}
    run_monitor(
        path,
        autoeval.Files(tmp_path / "days"),
        tmp_path / "h",
        lambda: evaluator,
        settings,
        tmp_path / "r.pdf",
        {},
        True,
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
        patch.setattr("autoeval.cli.estimating._print_lines", lambda *_: exit(137))
        assert command(MONITOR) == 137
    assert command(MONITOR) == 3 and command(MONITOR) == "" and estimated == ["day 1", "day 9"]


def test_a_second_run_waits_for_the_first(folder, evaluator, estimated):
    paths, settings = [folder / name for name in ("evaluator", "days", "history.json")], {"bit_depth": None}
    paths[1] = autoeval.Files(paths[1])
    with ThreadPoolExecutor(2) as pool:
        with locked(paths[2]):
            runs = [
                pool.submit(run_monitor, *paths, lambda: evaluator, settings, None, {}, False)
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
        (lambda text: re.sub(r'"version": \d+', '"version": 99', text), "Upgrade"),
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


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("label", "species").replace(",,", ",7,", 1),
        lambda text: text.replace("stands_for\n", "stands_for,mine\n").replace("\n", ",7\n", 2),
        lambda text: text + "ask Ada about these\n",
        lambda text: "Started on Monday\n" + text,
        lambda text: text.replace(",", ";").replace(";;", ";7;", 1),
    ],
)
def test_choose_replaces_only_a_table_that_nobody_has_touched(command, folder, change):
    line, path = "choose evaluator moved --count 5 --out few.csv", folder / "few.csv"
    assert command(line) == command(f"{line} --seed 1") == ""
    path.write_text(typed := change(path.read_text()))
    assert "would be lost" in command(line) and path.read_text() == typed


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("chance\n", "chance,label\n", 1),
        lambda text: re.sub(r"png,\d", "png,corrected", text, count=1),
        lambda text: "image,label,stands_for\n0.png,7,1\n",
    ],
)
def test_predictions_replace_only_a_table_that_nobody_has_touched(command, folder, change):
    line, path = "estimate evaluator moved --predictions p.csv", folder / "p.csv"
    assert "estimated" in command(line.replace("moved", "'days/day 9'")) and "estimated" in command(line)
    path.write_text(typed := change(path.read_text()))
    assert "would be lost" in command(line) and path.read_text() == typed


def test_a_corrected_prediction_stays_whatever_is_estimated_next(command, folder):
    line, path = "estimate evaluator moved --predictions p.csv", folder / "p.csv"
    command(line)
    (folder / ".p.csv.sha256").unlink()
    assert "estimated" in command(line)  # The same rows need no checksum.
    typed = re.sub(r"png,(\d)", lambda found: f"png,{(int(found[1]) + 1) % 10}", path.read_text(), count=1)
    path.write_text(typed)
    for target in ("moved", str(folder / "moved"), "'days/day 9'"):
        assert "would be lost" in command(line.replace("moved", target)) and path.read_text() == typed


def test_no_other_output_replaces_a_record(command, folder, held_out):
    command(MONITOR)
    np.savez(folder / "set.npz", images=held_out[0], labels=held_out[1])
    np.save(folder / "mask.npy", np.eye(4, dtype=np.uint8))
    for line, name in {
        "train set.npz --out history.json": "history.json",
        "train set.npz --out evaluator": "evaluator",
        "compare evaluator set.npz --latex table.tex": "table.tex",
        "segmentation score mask.npy mask.npy --report scores.csv": "scores.csv",
    }.items():
        if not (path := folder / name).exists():
            assert command(line) == command(line) and path.exists()
            path.write_bytes(path.read_bytes() + b"A note\n")
        before = path.read_bytes()
        assert "would be lost" in command(line) and path.read_bytes() == before


def test_labels_that_are_not_random_are_refused(command, folder, held_out):
    command("estimate evaluator moved --predictions p.csv")
    command("choose evaluator moved --count 50 --out chosen.csv")
    rows, chosen = (
        list(csv.DictReader((folder / each).read_text().splitlines())) for each in ("p.csv", "chosen.csv")
    )

    def estimate(labelled, columns=("target", "image", "prediction", "chance"), every=rows):
        lines = [",".join([*columns, "label"])]
        for row in every:
            label = str(held_out[1][int(row["image"][:-4])]) if row in labelled else ""
            lines.append(",".join([*map(row.get, columns), label]))
        (folder / "typed.csv").write_text("\n".join(lines))
        return command("estimate evaluator moved --labels typed.csv")

    by_chance = sorted(rows, key=lambda row: float(row["chance"]))
    commonest = Counter(row["prediction"] for row in rows).most_common(1)[0][0]
    for picked in (
        by_chance[:50],
        by_chance[:5],
        by_chance[-50:],
        [r for r in rows if r["prediction"] == commonest],
    ):
        assert "not a random sample" in estimate(picked) and "not a random" in estimate(picked, ["image"])
    assert "50 of them labelled" in estimate(rows[::6]) and "297 of them labelled" in estimate(rows)
    assert "lost its column stands_for" in estimate(chosen[:20], ["image"], chosen)


@pytest.mark.parametrize("cameras", [("0", "1"), ("camA", "camB")])
@pytest.mark.parametrize("options", [(), ("--by", "camera")])
def test_a_table_of_cameras_is_not_taken_for_labels(monitor, folder, held_out, cameras, options):
    rows = "".join(f"{n}.png,{cameras[n % 2]}\n" for n in range(len(held_out[0])))
    (folder / "days" / "day 9" / "metadata.csv").write_text(f"file_name,camera\n{rows}")
    assert monitor(*options) == (0, "") and days_in(folder)["day 9"]["truth"] is None
    write_labels(folder / "days" / "day 9.csv", held_out[1])
    assert monitor(*options) == (0, "") and days_in(folder)["day 9"]["truth"]["value"] > 0.9


def test_a_day_of_shards_has_its_own_labels_and_keeps_its_record(monitor, folder, held_out):
    pytest.importorskip("webdataset")
    (day := folder / "days" / "day 10").mkdir()
    samples = [{"png": png(image), "cls": b"%d" % label} for image, label in zip(*held_out, strict=True)]
    write_shard(day / "a.tar", samples[:200])
    assert monitor() == (0, "")
    assert days_in(folder)["day 10"]["truth"]["labels"] == 200
    write_shard(day / "a.tar", [{"png": sample["png"]} for sample in samples[100:]])
    assert monitor() == (0, "")
    record = days_in(folder)["day 10"]
    assert record["truth"] is None and record["earlier"][0]["estimate"]["images"] == 200
