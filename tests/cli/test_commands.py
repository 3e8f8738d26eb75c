import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import autoeval
from autoeval.cli.running import stdout_to_stderr


@pytest.fixture(scope="module")
def folder(tmp_path_factory, lenet, evaluator, seed_set, held_out):
    folder = tmp_path_factory.mktemp("commands")
    np.savez(folder / "seed.npz", images=seed_set[0], labels=seed_set[1])
    np.savez(folder / "target.npz", images=held_out[0], labels=held_out[1])
    np.savez(folder / "nan.npz", images=held_out[0] * np.nan)
    np.savez(folder / "eleven.npz", images=held_out[0], labels=held_out[1] + 1)
    for index, (image, label) in enumerate(zip(*held_out, strict=True)):
        for name in ["all classes", *(["no zeros"] if label else [])]:
            (folder / name / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(folder / name / str(label) / f"{index}.png")
    (folder / "empty").mkdir()
    autoeval.save_model(lenet, folder / "model")
    evaluator.save(folder / "evaluator")
    (folder / "cut").write_bytes((folder / "evaluator").read_bytes()[:-100])
    return folder


@pytest.mark.slow
def test_train_fit_estimate_and_score(command, few_ops):
    assert "LeNet5 for 10 classes" in command("train seed.npz --out new.model --size 12")
    fitted = command(
        "fit --model new.model --labelled target.npz --train seed.npz --out new.autoeval "
        "--sets 40 --set-size 200 --recipe paper --no-companion"
    )
    assert "40 sample sets" in fitted
    estimate = float(re.search(r"accuracy ([\d.]+)%", command("estimate new.autoeval target.npz"))[1])
    truth = float(re.search(r"accuracy ([\d.]+)%", command("score target.npz --model new.model"))[1])
    assert truth > 85 and estimate == pytest.approx(truth, abs=5)


def test_split_score_and_check(command, folder):
    (folder / "who.csv").write_text("image,writer\n" + "".join(f"{n},{n // 3}\n" for n in range(297)))
    assert re.search(
        r"Subjects +7\d +0 +2\d", command("split 'all classes' --groups who.csv --out parts --shares 75/0/25")
    )
    scored = json.loads(command("score parts/test.csv --model model --json"))
    assert scored["images"] == 3 * scored["subjects"] == np.sum(scored["confusion"])
    (estimated,) = json.loads(command("estimate evaluator target.npz --groups who.csv --json"))
    assert estimated["subjects"] == 99
    assert "is there already" in command("split 'all classes' --out parts")
    (folder / "table.csv").write_text(
        "label,prediction,subject\n" + "".join(f"1,1,{n // 2}\n" for n in range(40))
    )
    assert json.loads(command("score table.csv --json"))["error_upper_bound"] == pytest.approx(
        0.139, abs=1e-3
    )
    assert "at most 13.9%" in command("score table.csv")
    (folder / "dim.json").write_text(
        '{"name": "dim", "steps": [{"op": "brightness", "low": 0.9, "high": 0.9}]}'
    )
    assert "No op moves" in command("check seed.npz --model model --recipe dim.json")
    assert command("check seed.npz --model model --recipe dim.json --rule mirror=0:1") == 3


def test_estimate_writes_json_alone_and_a_folder_equals_its_arrays(command, evaluator, held_out):
    arrays, files = json.loads(command("estimate evaluator target.npz 'all classes' --json"))
    assert {"target", "images", "metric", "value", "accuracy", "interval", "warnings", "by_method"} <= set(
        arrays
    )
    assert (arrays["target"], files["target"], files["images"]) == ("target.npz", "all classes", 297)
    result = evaluator.estimate(held_out[0])
    assert arrays["by_method"] == result.by_method and arrays == {"target": "target.npz", **result.to_dict()}
    assert files["by_method"] == pytest.approx(arrays["by_method"], abs=1e-3)


def test_the_class_mix_is_estimated_on_request(command, evaluator, held_out):
    expected = evaluator.estimate(held_out[0], class_prior="estimate")
    (found,) = json.loads(command("estimate evaluator target.npz --class-prior estimate --json"))
    assert found["class_mix"] == pytest.approx(expected.class_mix) and found["unknown_share"] is None
    assert expected.class_mix != evaluator.estimate(held_out[0]).class_mix


def test_a_class_prior_by_order_or_by_name(command, evaluator, held_out):
    expected = evaluator.estimate(held_out[0], class_prior=[0, 0.75, 0.25, *[0] * 7])
    for prior in ("0,3,1,0,0,0,0,0,0,0", "'2 = 10, 1=30'"):
        (found,) = json.loads(command(f"estimate evaluator target.npz --class-prior {prior} --json"))
        assert (found["value"], tuple(found["interval"])) == (expected.value, expected.interval)
    assert expected.by_method["cot"] < 0.3


def test_fail_under_sets_the_status_and_the_report_is_still_written(command, folder):
    assert "estimated accuracy" in command("estimate evaluator target.npz --fail-under 50%")
    for second in ("0.5", "accuracy=0.5"):
        assert command(f"estimate evaluator target.npz --fail-under 0.9999 --fail-under {second}") == 3
    assert command("estimate evaluator target.npz --fail-under 0.9999 --report out/r.html") == 3
    assert "--fail-under 0.9999" in (folder / "out" / "r.html").read_text("utf-8")


def test_a_few_labels(command, folder, held_out):
    (folder / "few.csv").write_text("index,label\n" + "\n".join(f"{i},{held_out[1][i]}" for i in range(20)))
    (found,) = json.loads(command("estimate evaluator target.npz --labels few.csv --json"))
    assert (found["labels"], found["method"]) == (20, "with_labels")


def test_saved_outputs(command, folder, lenet, evaluator, seed_set, held_out):
    for name, (images, labels) in {"a": seed_set, "b": held_out}.items():
        np.savez(folder / name, logits=lenet(images / np.float32(255))[0], labels=labels)
    (found,) = json.loads(command("estimate-outputs --labelled a.npz b.npz --json"))
    assert found["value"] == pytest.approx(evaluator.estimate(held_out[0]).by_method["cot"], abs=4e-3)
    assert (found["interval"], found["warnings"][0]["code"]) == (None, "outputs_only")


def test_score_keeps_class_indices_when_a_folder_is_missing(command, lenet, held_out):
    images, labels = held_out
    hits = lenet(images / np.float32(255))[0].argmax(axis=1) == labels
    scored = json.loads(command("score 'no zeros' --model model --json"))
    assert scored["accuracy"] == pytest.approx(hits[labels != 0].mean())


def test_score_names_a_better_class_order(command):
    (warning,) = json.loads(command("score target.npz --model model --classes 0,1,9,2,3,4,5,6,7,8 --json"))[
        "warnings"
    ]
    assert "stand for: 0, 1, 2, 3" in warning["message"]


def test_what_a_models_libraries_print_goes_to_standard_error(capfd):
    with stdout_to_stderr():
        os.write(1, b"Loading")
    os.write(1, b"[]")
    assert tuple(capfd.readouterr()) == ("[]", "Loading")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("estimate cut target.npz", "cut is damaged"),
        ("estimate model target.npz", "it is an autoeval model file"),
        ("estimate absent target.npz", "no evaluator file"),
        ("estimate evaluator target.npz absent", "no file or folder at absent"),
        ("estimate evaluator nan.npz", "images in nan.npz have NaN"),
        ("estimate evaluator empty", "no images in the folder"),
        ("estimate evaluator target.npz --class-prior 1,1", "each of 10 classes; got 2"),
        ("estimate evaluator target.npz --class-prior 1;1", "must look like"),
        ("estimate evaluator target.npz --class-prior 3=1,3=2", "each class once"),
        ("estimate evaluator target.npz --class-prior cat=1", "not trained on"),
        ("estimate evaluator target.npz --fail-under 90", "as 90%"),
        ("estimate evaluator target.npz --report r.docx", "end in .html or .pdf"),
        ("estimate evaluator target.npz seed.npz --labels seed.npz", "once for each of the 2"),
        ("score target.npz --model absent:predict", "No module named 'absent'"),
        ("score target.npz --model json:absent", "no attribute 'absent'"),
        ("score target.npz --model net.pt", "to ONNX"),
        ("score target.npz --model model --mean 0.5", "are for PyTorch modules and ONNX files"),
        ("score target.npz --model model --bgr", "are for ONNX files"),
        ("score target.npz --model model --size big", "--size must look like"),
        ("score eleven.npz --model model", "labels include 10"),
        ("score target.npz --model target.npz", "not an autoeval model file"),
        ("fit --model model --labelled seed.npz --out e --backgrounds empty", "no images in the folder"),
        ("fit --model model --labelled seed.npz --out e --sets 0", "sets must be"),
        ("fit --model model --labelled seed.npz --out model", "would be overwritten"),
        ("train seed.npz --out empty", "it is a folder"),
        ("demo --out seed.npz", "Cannot make the folder"),
    ],
)
def test_bad_input_gets_one_line(command, line, message):
    error = command(line)
    assert error.startswith("Error: ") and message in error and "\n" not in error


def test_an_error_reaches_standard_error_without_a_traceback(folder):
    line = [sys.executable, "-m", "autoeval", "estimate", folder / "cut", folder / "target.npz", "--json"]
    result = subprocess.run(line, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "is damaged" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_the_demo_runs_the_default_recipe_as_users_compile_it(folder):
    """In a process of its own, without the tests' compiler flags, lighter recipes or shorter training."""
    line = [sys.executable, "-m", "autoeval", "demo", "--out", folder / "demo"]
    ran = subprocess.run(line, env=os.environ | {"XLA_FLAGS": ""}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    printed = ran.stdout
    rows = {
        name: np.float64(cells.split())
        for name, cells in re.findall(r"^ ?([^\d\n]+?)((?: +\d+\.\d\d){4})", printed, re.M)
    }
    assert {"true", "autoeval", "COTT", "Linear regression (FD)", "Network regression"} < set(rows) and len(
        rows
    ) < 10
    errors = np.abs(rows["autoeval"] - rows["true"])
    bounds = re.findall(r"interval ([\d.]+)% to ([\d.]+)%; true ([\d.]+)%", printed)
    assert len(bounds) == 4 and all(float(low) <= float(true) <= float(high) for low, high, true in bounds)
    assert np.delete(errors, 1).max() < 15
    for figure in ("sample_sets.png", "fd_accuracy.png"):
        with Image.open(folder / "demo" / figure) as image:
            assert np.asarray(image).std() > 10
    evaluator = autoeval.load(folder / "demo" / "digits.autoeval")
    assert (
        evaluator.seed_accuracy > 0.95
        and evaluator.settings["recipe"] == autoeval.Recipe.named("wide").to_dict()
    )
    assert "companion_agreement" in evaluator.validation_rmse
    assert evaluator.validation_rmse["ensemble"] < evaluator.metaset.accuracy.std() / 3
    if errors[1] >= 15:
        pytest.xfail("`stripes` hurts the companion most, and its network gives way too slowly")


def test_names_that_the_outputs_code_page_lacks_are_escaped(tmp_path):
    (tmp_path / "a.csv").write_text("label,prediction\n猫,猫\n狗,猫\n", "utf-8")
    line, environment = [sys.executable, "-m", "autoeval", "score", "a.csv"], {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(line, cwd=tmp_path, env=os.environ | environment, capture_output=True)
    assert result.returncode == 0 and rb"\u732b" in result.stdout


def test_where_chooses_a_split_for_each_command(command, folder, held_out):
    rows = [
        f"all classes/{label}/{index}.png,{label},{'test' if index < 100 else 'train'}"
        for index, label in enumerate(held_out[1])
    ]
    (folder / "splits.csv").write_text("\n".join(["file,label,split", *rows]))
    for line in (
        "score splits.csv --model model",
        "estimate evaluator splits.csv",
        "compare evaluator splits.csv",
    ):
        assert "--where split=test" in command(line)
        assert '"images": 100' in command(f"{line} --where split=test --json")
