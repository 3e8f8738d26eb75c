"""The three studies share one small natural setting and its stored meta-sets."""

import json
import math

import numpy as np
import pytest
from PIL import Image

import autoeval
from autoeval.evaluator.config import set_numbers
from experiments import ablations, natural, natural_data, robustness, settings
from experiments.common import Preset
from experiments.settings import Name, Sets, Sizes
from tests.resnets import saved


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each class is noise with a tint of its own. Both files have photograph 0."""
    data, rng = tmp_path_factory.mktemp("natural"), np.random.default_rng(0)
    names, tints = list(natural_data.CLASSES), rng.random((12, 3))

    def draw(path, label):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(127 * (rng.random((20, 20, 3)) + tints[label]))).save(path)

    for file, numbers in {
        natural_data.WITH_MASKS: range(60),
        natural_data.WITH_BOXES: [0, *range(60, 108)],
    }.items():
        outline = [[2, 2, 18, 2, 10, 18]] if file == natural_data.WITH_MASKS else []
        for number in numbers:
            draw(data / "coco" / "images" / f"{number}.png", number % 12)
        content = {
            "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
            "images": [{"id": n, "file_name": f"{n}.png", "width": 20, "height": 20} for n in numbers],
            "annotations": [
                {"image_id": n, "category_id": n % 12, "bbox": [2, 2, 16, 16], "segmentation": outline}
                for n in numbers
            ],
        }
        (data / "coco" / file).write_text(json.dumps(content))
    for number in range(33):
        label = 1 + number % 11
        draw(data / "imageclef" / "caltech" / natural_data.CLASSES[names[label]] / f"{number}.png", label)
    saved(data / "net.safetensors")
    return data


@pytest.fixture
def results_of(data, light_recipe, tmp_path, monkeypatch):
    sizes = Sizes(
        (0,), Sets(16, 24, 6), Sets(48, 24), {"pretrained": str(data / "net.safetensors"), "size": 32}
    )
    monkeypatch.setitem(settings.SIZES[Name.NATURAL], Preset.QUICK, sizes)

    def run(experiment):
        experiment.main(data, tmp_path / experiment.__name__, work=data)
        return json.loads(
            (tmp_path / experiment.__name__ / "results.json").read_text()
        ), tmp_path / experiment.__name__

    return run


def test_a_photograph_has_one_role(data):
    source = natural_data.open_source(data, 0)
    assert (sorted(source.train.groups), len(source.seed)) == (list(range(60, 108)), 60)


def test_the_papers_split_has_its_counts():
    numbers = set_numbers(1600, 600)
    assert (np.sum(numbers >= 0), np.sum((numbers >= 0) & (numbers % 4 == 3))) == (1600, 600)
    assert set_numbers(1003).tolist() == list(range(-25, 1003))


@pytest.mark.slow
def test_the_studies_agree_where_they_overlap(results_of, monkeypatch):
    results, out = results_of(natural)
    (run,), page = results["runs"], (out / "results.md").read_text("utf-8")
    assert results["missing"] == ["pascal"] and list(run["truth"]) == ["caltech", "caltech-A", "caltech-B"]
    true, estimate = run["truth"]["caltech"], run["methods"]["ensemble"]["caltech"]
    assert true > 0.5, "labels must be matched by name although a class folder is missing"
    assert f"{100 * true:.1f} ± {100 * math.sqrt(true * (1 - true) / 33):.1f}; {100 * estimate:.1f}" in page

    results, out = results_of(robustness)
    study = results["settings"]["natural"]
    assert results["left_out"] == ["The digits setting is left out: the data folder has no digits/mnist."]
    assert len(study["reused"]) == 1 and (out / "natural_errors.png").exists()
    for method, estimates in run["methods"].items():
        assert study["runs"][0]["methods"][method] == pytest.approx(estimates, abs=1e-6), method

    monkeypatch.setattr(ablations, "_FEWER", (2, 1))
    monkeypatch.setitem(ablations._SMALLER, Preset.QUICK, ())
    records = results_of(ablations)[0]["settings"]["natural"]["records"]
    errors = {(each["method"], each["sets"]): each["rmse"] for each in records}
    assert errors["ensemble", 48] == pytest.approx(abs(estimate - true), abs=1e-6)
    assert errors["ensemble", 24] != errors["ensemble", 48] and ("linear", 8) in errors


def test_a_folder_without_the_data_says_how_to_build_it(tmp_path):
    for experiment in (natural, robustness):
        with pytest.raises(autoeval.InputError, match="python -m data_scripts"):
            experiment.main(tmp_path, tmp_path)
