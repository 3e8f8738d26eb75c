import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import autoeval
from autoeval import InputError, Step
from autoeval.data.preprocessing import Preprocessing
from autoeval.shifts import recipe as built_in
from experiments.benchmark import collection, collection_cases, command


@pytest.fixture
def folder(tmp_path, digits):
    for domain, (images, labels) in {
        "plain": (digits[0][:300], digits[1][:300]),
        "moved": (np.roll(digits[0][300:450], 1, axis=2), digits[1][300:450]),
    }.items():
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (path := tmp_path / "digits" / domain / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(path / f"{number}.png")
    return tmp_path / "digits"


@pytest.mark.slow
def test_every_pair_is_run_and_estimated_as_estimate_does(folder, lenet, tmp_path, monkeypatch):
    steps = [Step("rotation", -60, 60, probability=0.1, family=str(index)) for index in range(12)]
    monkeypatch.setitem(built_in.BUILT_IN, "photo", replace(built_in.PHOTO, steps=steps))
    monkeypatch.setattr(collection, "INPUT", Preprocessing(12, 12, 1))
    monkeypatch.setattr(collection, "train_classifier", lambda *_: lenet)
    monkeypatch.setattr(collection, "AUTO", lambda images: images.reshape(len(images), -1))
    states, learn = [], collection_cases.learn
    monkeypatch.setattr(collection_cases, "learn", lambda *a, **k: states.append(learn(*a, **k)) or states[0])
    command.main(out=tmp_path, collection=[folder])

    results = json.loads((tmp_path / "results.json").read_text())
    (run,), as_it_is = results["runs"], results["summary"][0]
    whole, thinned, two = run["cases"]
    assert (run["source"], whole["target"]) == ("plain", "moved")
    assert whole["images"] > thinned["images"] > two["images"]
    assert whole["truth"] == pytest.approx(autoeval.score(folder / "moved", model=lenet).accuracy)
    result = autoeval.Evaluator(states[0]).estimate(folder / "moved")
    assert result.by_method == pytest.approx(
        {name: whole["estimates"][name] for name in result.by_method}, abs=1e-3
    )
    told = autoeval.Evaluator(states[0]).estimate(folder / "moved", class_prior="estimate")
    assert whole["estimates"]["mix estimated"] == pytest.approx(told.value, abs=1e-3)
    assert as_it_is["rmse"]["atc_dist"] == pytest.approx(abs(whole["estimates"]["atc_dist"] - whole["truth"]))
    assert "| plain " in (tmp_path / "results.md").read_text("utf-8")


def test_bad_collections_name_the_cause(folder, tmp_path):
    with pytest.raises(InputError, match="no domain 'sketch'"):
        command.main(out=tmp_path, collection=[folder], source=["sketch"])
    with pytest.raises(InputError, match="two or more domains"):
        command.main(out=tmp_path, collection=[folder / "plain" / "0"])
    (folder / "moved" / "3").rename(folder / "moved" / "three")
    with pytest.raises(InputError, match="lacks classes of the others: 3"):
        command.main(out=tmp_path, collection=[folder])


@pytest.mark.parametrize(("unknown", "expected"), [(100, 250), (10, 50)])
def test_a_fifth_of_a_target_is_from_the_classes_that_the_model_lacks(unknown, expected):
    labels = np.repeat([0, 1, -1], [100, 100, unknown])
    (_, known), (_, mixed) = collection_cases.with_unknown_images(labels, np.random.default_rng(0))
    assert sorted(known) == list(range(200))
    assert len(set(mixed)) == expected and np.mean(labels[mixed] < 0) == 0.2
