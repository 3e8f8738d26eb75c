"""Runs each command once, so that every dependency does some real work. It needs no development tools.

Its arguments are further modules to import.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import autoeval


def command(line: str) -> str:
    return subprocess.run(
        [sys.executable, "-m", "autoeval", *line.split()], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
for extra in ("huggingface_hub", "onnxruntime", "pycocotools.mask", *sys.argv[1:]):
    import_module(extra)

released = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "17a4833"
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(folder, "compiled"))
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
    digits = load_digits()
    for number, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        Path(f"digits/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.pad(np.uint8(image * 255 / 16), 2)).save(f"digits/{label}/{number}.png")
    # The default recipe with one op in the place of its many, which compiles quickly.
    steps = [autoeval.Step("rotation", -60, 60, probability=0.1, family=str(each)) for each in range(12)]
    Path("recipe.json").write_text(json.dumps(replace(autoeval.Recipe.named("wide"), steps=steps).to_dict()))

    command("split digits --out parts --shares 50,35,15")
    command("train parts/training.csv --out model --size 12 --channels 1")
    Path("pixels.py").write_text("def encode(images):\n    return images.reshape(len(images), -1)\n")
    encoder = "--encoder pixels.py:encode"
    sizes = f"--sets 60 --set-size 100 {encoder}"
    command(f"fit --model model --labelled parts/validation.csv --out fitted --recipe recipe.json {sizes}")
    truth = json.loads(command("score parts/test.csv --model model --json"))["accuracy"]
    (estimate,) = json.loads(command(f"estimate fitted parts/test.csv {encoder} --report report.pdf --json"))
    assert truth > 0.9 and abs(estimate["value"] - truth) < 0.1, (truth, estimate)

    stored = autoeval.load(released / "paper.autoeval")
    result = stored.estimate("parts/test.csv")
    autoeval.write_report("report.html", stored, {"test": result})
    assert f"{result.value:.1%}" in Path("report.html").read_text("utf-8")
    assert Path("report.pdf").read_bytes().startswith(b"%PDF")
print(f"Python {sys.version.split()[0]}: estimated {estimate['value']:.1%}, and measured {truth:.1%}.")
