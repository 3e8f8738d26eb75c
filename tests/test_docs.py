"""The manual's examples run and print what it says, its links work, and its reference is complete."""

import json
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import nbformat
import numpy as np
import pytest
import yaml
from PIL import Image, ImageFilter

import autoeval
from autoeval.cli import main
from autoeval.methods.builtin import joined
from autoeval.shifts.rules import KINDS
from autoeval.tasks.choice import TASKS
from tests.fixtures.interface import public_interface

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
RECORDED = sorted(ROOT.glob("experiments/results/*/results.md"))

# The pages whose Python examples run below. The README's is the same as that of the first.
START = ["index.md"]
OWN_MODEL = ["how-to/own-model.md", "how-to/use-estimates.md"]
SEGMENTATION = ["how-to/segmentation.md"]
SOUND_EVALUATION = ["how-to/sound-evaluation.md"]
EXTEND = ["how-to/extend.md"]
ENGINE = ["how-to/engine.md"]
METRICS = ["how-to/metrics.md"]
SLICES = ["how-to/slices.md"]
EXPORT = ["how-to/export.md"]
DATA = ["how-to/data.md"]
CHECKPOINTS = ["how-to/checkpoints.md"]

# The smallest side that counts as a photograph's. With the manual's 224 px, their test would take minutes.
SIDE = 48

ESTIMATE = r"stimated accuracy (\d+\.\d)%, 90% interval \d+\.\d% to \d+\.\d%"


def read(page):
    return (DOCS / page).read_text("utf-8")


def examples(language, *pages):
    blocks = [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", read(page), re.S)]
    return [re.sub(r"(?<![\d.])224\b", str(SIDE), block) for block in blocks]


def commands(*pages):
    lines = "".join(examples("sh", *pages)).replace("\\\n", "").splitlines()
    return [shlex.split(line) for line in lines if line.startswith("autoeval ")]


def links(page):
    return [(page.parent / each).resolve() for each in re.findall(r"\]\((?!http)([^)#]+)", read(page))]


def first_column(text):
    return re.findall(r"^\| `(\w+)` \|", text, re.M)


def test_links_work_in_the_repository():
    assert not [target for page in PAGES + RECORDED for target in links(page) if not target.exists()]


def test_every_recorded_result_is_linked():
    assert set(RECORDED) <= {target for page in PAGES for target in links(page)}


def test_the_reference_has_every_public_name():
    shown = re.findall(r"^::: autoeval\.(\w+)$", read("reference/python.md"), re.M)
    assert sorted(shown) == sorted(autoeval.__all__)


def test_the_reference_has_every_warning_code():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("autoeval/**/*.py"))
    codes = re.findall(r'Notice\(\s*"(\w+)"', source) + re.findall(r'"(overlaps_\w+)"', source)
    assert set(first_column(read("reference/warnings.md"))) == set(codes)


def test_the_reference_has_every_kind_of_op():
    section = read("reference/built-ins.md").partition("### Kinds of ops")[2].partition("\n## ")[0]
    assert first_column(section) == list(KINDS)


def test_every_built_in_estimator_has_its_published_name_and_reference():
    methods = joined(
        group for task in TASKS.values() for group in (task.every_method(), *task.extra_scores.values())
    )
    assert {estimator.name for estimator in methods.estimators} == set(autoeval.METHODS)
    lines = read("reference/built-ins.md").partition("## References")[2].splitlines()
    for name, (title, reference) in autoeval.METHODS.items():
        (line,) = (line for line in lines if f"`{name}`" in line)
        assert title in line and (reference or "This library") in line


def test_the_citation_names_this_release_and_the_paper():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))
    assert citation["version"] == autoeval.__version__
    assert citation["references"][0]["title"] in autoeval.METHODS["mlp"].reference


def test_the_gallery_is_what_its_script_writes():
    assert read("reference/ops.md") == runpy.run_path(DOCS / "gallery.py")["page"]()
    assert first_column(read("reference/ops.md")) == list(autoeval.OPS)
    assert f"[{len(autoeval.OPS)} ops]" in read(ROOT / "README.md")


def test_the_layers_are_those_that_are_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"][
        "contracts"
    ]
    section = read("reference/development.md").partition("## Layers")[2].partition("\n## ")[0]
    assert first_column(section) == contracts[0]["layers"]


def test_the_commands_shown_have_those_options():
    interface = public_interface()
    for words in commands(*PAGES):
        name = next(name for count in (3, 2) if (name := " ".join(words[:count])) in interface)
        options = {each.rstrip("=") for each in interface[name]}
        assert {word for word in words if word.startswith("--")} <= options, words


def test_no_python_example_is_left_out():
    groups = START, OWN_MODEL, SEGMENTATION, SOUND_EVALUATION, EXTEND, ENGINE, METRICS, SLICES, EXPORT, DATA
    run = {DOCS / page for pages in (*groups, CHECKPOINTS) for page in pages}
    assert {page for page in PAGES if examples("python", page)} == {ROOT / "README.md", *run}
    assert examples("python", ROOT / "README.md") == examples("python", *START)


@pytest.mark.slow
def test_the_built_site_is_complete_and_loads_nothing_from_the_network(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(build, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stderr

    pages = {
        path.relative_to(tmp_path).as_posix(): path.read_text("utf-8") for path in tmp_path.rglob("*.html")
    }
    for name in autoeval.__all__:
        assert f'id="autoeval.{name}"' in pages["reference/python.html"]
    for name, items in public_interface().items():
        if name.startswith("autoeval ") and any(each.startswith("--") for each in items):
            section = pages["reference/commands.html"].partition(f'id="{name.replace(" ", "-")}"')[2]
            section = section.partition("<h2")[0]
            assert all(each.rstrip("=") in section for each in items if each.startswith("--")), name
    assert not [
        name for name, page in pages.items() if re.search(r'(src|<link[^>]*href)="(https?:)?//', page)
    ]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs pages' Python examples in order. Returns what they printed, and the names that they made."""
    monkeypatch.chdir(tmp_path)

    def run_pages(pages, **names):
        exec("\n".join(examples("python", *pages)), names)
        return capsys.readouterr().out, names

    return run_pages


@pytest.fixture
def net(digits, tmp_path, monkeypatch):
    """The reader's PyTorch model and files. Threes stand for cats, and eights for dogs."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    chosen = np.isin(digits[1], [3, 8])
    pictures = [
        Image.fromarray(each[..., 0]).convert("RGB").resize((SIDE, SIDE)) for each in digits[0][chosen]
    ]
    labels = np.int64(digits[1][chosen] == 8)
    names = np.array(["cat", "dog"])[labels]

    torch.manual_seed(0)
    pool, head = (
        torch.nn.Sequential(torch.nn.AvgPool2d(SIDE // 8), torch.nn.Flatten()),
        torch.nn.Linear(192, 2),
    )
    pooled = pool((torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225)
    optimiser = torch.optim.Adam(head.parameters(), 0.01)
    for _ in range(100):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(head(pooled[:100]), torch.from_numpy(labels[:100])).backward()
        optimiser.step()

    def save(folder, index, picture):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        picture.save(tmp_path / folder / f"{index}.jpg")

    for index in range(100, 250):
        save(f"validation/{names[index]}", index, pictures[index])
    for index in range(250, len(pictures)):
        save("monday", index, pictures[index])
        save("tuesday", index, pictures[index].filter(ImageFilter.GaussianBlur(SIDE / 11)))
    choose = autoeval.Evaluator.choose

    def choose_and_label(evaluator, target, count, out):
        choose(evaluator, target, count, out)
        filled = re.sub(
            r"(\d+)\.jpg,", lambda found: found[0] + names[int(found[1])], Path(out).read_text("utf-8")
        )
        Path(out).write_text(filled, "utf-8")

    monkeypatch.setattr(autoeval.Evaluator, "choose", choose_and_label)
    logits = head(pooled).detach().numpy()
    np.savez(tmp_path / "validation.npz", logits=logits[100:250], labels=labels[100:250])
    np.save(tmp_path / "tuesday.npy", logits[250:])
    return torch.nn.Sequential(pool, head)


@pytest.mark.slow
def test_a_first_estimate(run):
    printed, names = run(START)
    truth = autoeval.score(names["blurred"], names["labels"][1500:], model=names["model"]).accuracy
    assert float(re.search(ESTIMATE, printed)[1]) == pytest.approx(100 * truth, abs=10)


@pytest.mark.slow
def test_a_pytorch_model_with_photographs(run, few_ops, net, monkeypatch, capsys):
    printed, names = run(OWN_MODEL, net=net)
    assert re.search(r"[Aa]ccuracy\D*(9\d|100)\.\d+%", printed)
    assert len(re.findall(ESTIMATE, printed)) == 3 and "50 of them labelled" in printed
    assert "tuesday" in Path("report.html").read_text("utf-8")

    outputs = []
    for words in commands(*OWN_MODEL):
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit) as ended:
            main()
        assert not ended.value.code
        outputs.append(capsys.readouterr().out)
    fitted, estimated, as_json, from_outputs = outputs
    assert re.search(r"ccuracy.* \d+\.\d+%", fitted) and len(re.findall(ESTIMATE, estimated)) == 2
    assert json.loads(as_json)[0]["value"] == pytest.approx(names["estimates"]["monday"].value, abs=0.05)
    assert re.search(r"tuesday.npy: estimated accuracy \d+\.\d%", from_outputs)


@pytest.mark.slow
def test_a_segmenter(run, few_ops):
    printed, names = run(SEGMENTATION)
    assert re.search(r"cell: \d\.\d+ \(\d\.\d+ to \d\.\d+\)", printed) and "RankedImage(" in printed
    low, high = names["result"].interval
    assert low <= float(printed.splitlines()[-1]) <= high


@pytest.mark.slow
def test_a_sound_evaluation(run, few_ops):
    printed, _ = run(SOUND_EVALUATION)
    assert "13.9%" in printed and "20 subjects" in printed
    assert re.search(r"^keep \[.*quarter_turn", printed, re.M) and "{0: 1, 1: 0} []" in printed


@pytest.mark.slow
def test_the_engine_in_a_training_step(run):
    printed, names = run(ENGINE)
    noise, fog = (np.int32(re.findall(r"\d+", line)) for line in printed.splitlines()[:2])
    assert noise[0] > 80 and fog[0] > fog[2] and printed.endswith("(8, 8, 1)\n")
    assert names["varied"].shape == (16, 8, 8, 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # MLflow's own.
def test_an_estimate_reaches_mlflow_and_prometheus(run, evaluator, held_out, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/runs.db")
    mlflow, parser = pytest.importorskip("mlflow"), pytest.importorskip("prometheus_client.parser")
    result = evaluator.estimate(held_out[0])
    with mlflow.start_run() as active:
        run(EXPORT, result=result)
    logged = mlflow.get_run(active.info.run_id).data.metrics
    assert [logged[name] for name in ("accuracy", "low", "high")] == [result.value, *result.interval]
    assert mlflow.artifacts.load_dict(f"{active.info.artifact_uri}/estimate.json") == result.to_dict()
    (gauge,) = parser.text_string_to_metric_families(Path("autoeval.prom").read_text("utf-8"))
    assert gauge.samples[0].value == result.value


@pytest.mark.slow
def test_a_readers_own_methods(run, few_ops):
    printed, names = run(EXTEND)
    evaluator = names["evaluator"]
    assert evaluator.method == "nearest" and re.search(ESTIMATE, printed)
    for row in ("nearest", "linear_margin"):
        assert re.search(rf"\| {row}\b.*(\| +\d+\.\d\d )+\|", printed)
    assert str({"nearest": evaluator.validation_rmse["nearest"]}) in printed
    assert evaluator.validation_rmse["nearest"] < evaluator.metaset.accuracy.std()
    assert "10, 3) [" in printed and "clipping" in printed
    assert re.search(r"^linear\\_margin & [\d.]+ & [\d.]+ ", printed, re.M)


@pytest.mark.slow
def test_the_notebook_ends_in_a_table_with_the_readers_representation(few_ops, tmp_path, monkeypatch):
    notebook = nbformat.read(ROOT / "examples" / "workbench.ipynb", 4)
    nbformat.validate(notebook)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    monkeypatch.chdir(tmp_path)
    exec(code.replace("SEEDS = (0, 1, 2)", "SEEDS = (0,)"), names := {})

    table, errors = (tmp_path / "workbench" / "table.tex").read_text("utf-8"), names["comparison"].rmse
    assert "& blurred & moved & turned &" in table
    for name in ("ensemble+margin", "forest"):
        assert re.search(rf"^{re.escape(name)} .* {100 * errors[name]:.2f} &", table, re.M)
    assert errors["ensemble+margin"] != errors["ensemble"]


@pytest.mark.slow
@pytest.mark.usefixtures("few_ops")
def test_data_where_it_lies(run, net, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    settings = {"size": SIDE, "mean": 0.45, "std": 0.225, "encoder": None, "companion": False}
    printed, names = run(DATA, net=net, settings=settings | {"sets": 200, "set_size": 50})
    evaluator = names["evaluator"]
    assert evaluator.seed_accuracy == pytest.approx(autoeval.score("validation", model=evaluator).accuracy)
    assert re.search(ESTIMATE, printed)[1] == f"{100 * evaluator.estimate('validation').value:.1f}"


def test_a_timm_checkpoint_becomes_a_folder(run, tmp_path):
    timm, torch = map(pytest.importorskip, ("timm", "torch"))
    trained = timm.create_model("resnet10t", num_classes=2).eval()
    torch.save({"epoch": 3, "state_dict": trained.state_dict()}, tmp_path / "model_best.pth.tar")
    pictures = [
        *map(Image.fromarray, np.random.default_rng(0).integers(256, size=(4, 60, 80, 3), dtype="u1"))
    ]
    for number, picture in enumerate(pictures):
        (folder := tmp_path / "validation" / ["cat", "dog"][number % 2]).mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"{number}.png")
    _, names = run(CHECKPOINTS)
    transform = timm.data.create_transform(**names["trained_with"], interpolation="bicubic")
    logits = trained(torch.stack([*map(transform, pictures)]))
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor([0, 1, 0, 1])).item()
    assert autoeval.score("validation", model="timm:best").cross_entropy == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("few_ops")
def test_the_metrics_that_people_ship_by(run, monkeypatch):
    monkeypatch.setattr(autoeval, "fit", partial(autoeval.fit, encoder=None, sets=48, set_size=50))
    images = np.random.default_rng(0).random((400, 8, 8, 3), np.float32)

    def tagger(batch):
        return 8 * batch[:, 0, 0] - 6

    multi_hot = tagger(images) + np.random.default_rng(1).logistic(size=(400, 3)) > 0
    data = {"images": images, "new_images": images[::-1] ** 2, "multi_hot": multi_hot, "tagger": tagger}
    printed, _ = run(METRICS, **data, labels=multi_hot[:, 0].astype(int), detector=lambda x: tagger(x)[:, 0])
    assert "Recall of class defect" in printed and "Macro F1: " in printed
