"""One PyTorch network, as a function and as an ONNX file, from folders of images."""

import json
import runpy

import numpy as np
import pytest
from PIL import Image

import autoeval

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]

CODE = """
from pathlib import Path
import torch
from torch import nn

print("Loading the network")
net = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(800, 10)).eval()
if (weights := Path(__file__).with_name("weights.pt")).exists():
    net.load_state_dict(torch.load(weights, weights_only=True))

def predict(images):
    return net((torch.from_numpy(images).permute(0, 3, 1, 2) - 0.25) / 0.5)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, digits, seed_set, held_out):
    folder = tmp_path_factory.mktemp("pytorch")
    (folder / "digit_net.py").write_text(CODE)
    torch.manual_seed(0)
    code = runpy.run_path(str(folder / "digit_net.py"))
    optimiser = torch.optim.Adam(code["net"].train().parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        logits = code["predict"](digits[0][:1000] / np.float32(255))
        torch.nn.functional.cross_entropy(logits, torch.from_numpy(digits[1][:1000])).backward()
        optimiser.step()
    torch.save(code["net"].state_dict(), folder / "weights.pt")
    torch.onnx.export(code["net"].eval(), (torch.zeros(8, 1, 12, 12),), folder / "net.onnx")
    sets = {"validation": seed_set, "production": (np.roll(held_out[0], 1, axis=2), held_out[1])}
    for name, (images, labels) in sets.items():
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            (folder / name / NAMES[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).convert("RGB").save(folder / name / NAMES[label] / f"{index}.png")
    (folder / "classes.txt").write_text("\n".join(NAMES))
    return folder


@pytest.mark.slow
def test_a_network_and_its_onnx_file_give_the_same_estimate(command, folder, held_out, few_ops, capsys):
    common = "--labelled validation --classes classes.txt --sets 160 --set-size 200 --no-companion"
    assert "Saved a." in command(f"fit --model digit_net:predict --out a {common}")
    assert "Saved b." in command(f"fit --model net.onnx --mean 0.25 --std 0.5 --out b {common}")
    (a,) = json.loads(command("estimate a production --model digit_net.py:predict --json"))
    (b,) = json.loads(command("estimate b production --model net.onnx --json"))
    assert a["value"] == pytest.approx(b["value"], abs=0.01)

    def interval(name, model, **options):
        """Each fold's training magnifies rounding, and the largest errors set the interval. So it has one."""
        settings = {"classes": NAMES, "sets": 160, "set_size": 200, "companion": False, **options}
        made = autoeval.make_metaset(model, "validation", metaset=f"{name}.metaset", **settings)
        return (
            autoeval.fit_estimators(made, only=["ensemble"], tuning={"folds": 1})
            .estimate("production")
            .interval
        )

    predict = runpy.run_path(str(folder / "digit_net.py"))["predict"]
    assert interval("a", predict) == pytest.approx(interval("b", "net.onnx", mean=0.25, std=0.5), abs=0.01)
    # A lost normalisation, channel or class order would move these, and they rest on nothing learned.
    with torch.no_grad():
        shifted = np.roll(held_out[0], 1, axis=2) / np.float32(255)
        chances = predict(shifted).softmax(1).numpy()
    capsys.readouterr()
    for estimate in (a, b):
        assert estimate["by_method"]["average_confidence"] == pytest.approx(
            chances.max(axis=1).mean(), abs=1e-4
        )
    line = "score production --model net.onnx --mean 0.25 --std 0.5 --classes classes.txt --json"
    assert json.loads(command(line))["accuracy"] == pytest.approx(
        np.mean(chances.argmax(axis=1) == held_out[1])
    )
    (clean,) = json.loads(command("estimate b validation --model net.onnx --json"))
    truth = json.loads(command(line.replace("production", "validation")))["accuracy"]
    assert clean["value"] == pytest.approx(truth, abs=0.05) and a["value"] < truth - 0.15
    assert "another model" in command("estimate a production --model net.onnx")
    assert "Name that model again" in command("estimate a production")
