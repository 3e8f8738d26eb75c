"""The renderer, the recorded results, and what the studies may import."""

import ast
import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from pandas import DataFrame
from pandas.testing import assert_frame_equal

import autoeval
from autoeval.methods.tuning import Tuning
from experiments import benchmark, digits, features, fields, metrics, ranking, slices
from experiments.common import PAPER_METHODS
from experiments.render import (
    DATA,
    Results,
    by_seed,
    coverage,
    errors,
    markdown,
    parts_of,
    read_results,
    render,
    rmse,
    spread,
    where,
)
from experiments.speed.benchmark import earlier_rows
from experiments.tables import Table, title_of

ROOT = Path(__file__).parents[2]
RECORDED = ROOT / "experiments" / "results"


def recorded(name):
    return read_results(RECORDED / name / DATA)


def private_uses(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("autoeval."))
        elif isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "autoeval":
            yield from (
                alias.name
                for alias in node.names
                if node.module != "autoeval" or alias.name not in autoeval.__all__
            )
        elif isinstance(node, ast.Attribute) and not re.fullmatch(r"__\w+__|_replace", node.attr):
            owner = ast.unparse(node.value)
            if (
                node.attr not in autoeval.__all__
                if owner == "autoeval"
                else node.attr[0] == "_" and owner != "self"
            ):
                yield node.attr


def test_only_the_speed_benchmark_uses_private_names():
    users = {
        path.name for path in ROOT.glob("experiments/*.py") if any(private_uses(path.read_text("utf-8")))
    }
    assert users == {"score_cost.py", "mask_speed.py"}
    assert {path.parent.name for path in ROOT.glob("experiments/*/*.py")} == {"speed"}
    sample = (
        "import autoeval.core\nfrom autoeval import fit, io\nautoeval.cli, autoeval.fit, evaluator._state"
    )
    assert list(private_uses(sample)) == ["autoeval.core", "io", "cli", "_state"]


@pytest.mark.parametrize("folder", sorted(RECORDED.iterdir()), ids=lambda folder: folder.name)
def test_a_recorded_page_is_what_its_data_renders(folder):
    results = read_results(folder / DATA)
    assert re.fullmatch(r"[0-9a-f]{7,}", results.settings["commit"])
    assert markdown(parts_of(results)) == (folder / "results.md").read_text("utf-8")


def test_the_readmes_figures_are_the_recorded_ones():
    text = " ".join((ROOT / "README.md").read_text("utf-8").replace("*", "").split())
    lenet = recorded("benchmark").of("estimate", setting=benchmark.LENET)
    fit, fit_on_photographs, _, estimate = 1 / recorded("speed").of("waiting", side="autoeval").rate
    in_fields = recorded("fields")
    deployed, dice = recorded("deployment"), recorded("segmentation").of("estimate")
    orders = ranking.qualities(recorded("ranking").of("estimate")).groupby("method").rho.mean()

    def of_lenet(figure=rmse, method="ensemble"):
        return 100 * by_seed(lenet, figure, method=method).mean()

    def on_photographs(case, column="rmse"):
        return 100 * fields.cases_of(in_fields, features.RESNET)[case][column]

    def f1(method):
        return f"{100 * errors(deployed.of('macro F1', method=method, collection='digits')).mean():.1f}"

    def with_two_classes(method):
        rows = where(metrics.parts_of(recorded("metrics"))["All"], method=method)
        found = (metrics.mean_of(where(rows, score=score)) for score in ("precision", "recall", "auroc"))
        return "{:.1f}, {:.1f} and {:.1f}".format(*found)

    sliced = recorded("slices")
    named = sliced.of("named", slice="faulty", mix_given=False)
    whole = on_photographs(fields.AS_IT_IS)
    cot = fields.by_collection(in_fields.of("peer", classifier=features.RESNET, method="cot")).rmse.mean()
    phrases = [
        f"{lenet.target.nunique()} real digit domains",
        f"an RMSE of {of_lenet():.1f} points, and of {of_lenet(benchmark.FIGURES['Kept back']):.1f} on",
        f"COT and COTT has {min(of_lenet(method=name) for name in ('atc_mc', 'atc_ne', 'cot', 'cott')):.1f}.",
        f"intervals cover {of_lenet(coverage):.0f}%",
        f"is {whole.mean():.1f} points, where COT has {100 * cot:.1f}.",
        f"from {whole.min():.1f} on everyday objects to {whole.max():.1f} on blood cells",
        f"{on_photographs(fields.GIVEN).mean():.1f} if you give the class mix",
        f"{on_photographs(fields.RANDOM).mean():.1f} with 20 labels",
        f"intervals cover {on_photographs(fields.AS_IT_IS, 'coverage').mean():.0f}%",
        f"mean error of {f1('ours')} points on digits, where NannyML's CBPE has {f1('cbpe')}.",
        f"{deployed.of('fit').false_alerts.mean():.1f} false alerts in {deployed.settings['draws']} days",
        f"catches {deployed.of('drop').caught.mean():.0%} of",
        f"{slices.PURE:.0%} faulty in {(slices.harmful(sliced).purity >= slices.PURE).mean():.0%} of",
        f"slice has a mean error of {100 * errors(named).mean():.1f}",
        f"errors of {with_two_classes(metrics.GIVEN)} points. CBPE has {with_two_classes(metrics.CBPE)}.",
        f"rho of {orders['rank']:.2f}, and of {orders[ranking.WITH_THE_MIX]:.2f} with the class mix given",
        f"validation accuracy has {orders['validation accuracy']:.2f}.",
        f"mean error of {errors(where(dice, method='expected_counts')).mean():.3f}.",
        f"soft Dice has {errors(where(dice, method='calibrated_soft_dice')).mean():.3f}.",
        f"`fit` takes {fit:.0f} seconds for LeNet-5 on digits and {fit_on_photographs:.0f} for a ResNet-18",
        f"`estimate` takes {estimate:.0f} seconds for 10,000 digits",
        f"RMSE on digits is {of_lenet(method=benchmark.WITHOUT_COMPANION):.0f} points",
    ]
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_the_readmes_tables_are_the_recorded_ones():
    text, on_digits = (
        (ROOT / "README.md").read_text("utf-8").replace("*", ""),
        recorded("digits_cpu").of("estimate"),
    )
    on_cifar = [rows for _, rows in recorded("cifar").of("estimate").groupby("model")]
    for columns, methods in (
        ([digits.in_the_paper(on_digits), on_digits], PAPER_METHODS),
        (on_cifar, ["linear", "atc_ne", "cot", "cott", "ensemble"]),
    ):
        for method in methods:
            cells = (f"{100 * by_seed(rows, method=method).mean():.1f}" for rows in columns)
            assert f"| {title_of(method)} | {' | '.join(cells)} |" in text


def test_the_intervals_constants_are_those_that_were_fitted():
    (fitted,) = recorded("fields").of("constants", collection="None").itertuples()
    assert (Tuning().shift_error, Tuning().mix_error) == (fitted.shift_error, fitted.mix_error)


def test_the_fitted_constants_give_intervals_that_cover_nine_in_ten():
    rng = np.random.default_rng(0)
    shift, mix = rng.uniform(0.1, 0.3, 1000), np.tile([0, 0.03], 500)
    causes = {"sampling": 0, "shift": shift, "mix": mix, "collapse": 0, "unknown": 0}
    margins = DataFrame(
        {f"{cause} {side}": size for cause, size in causes.items() for side in ("below", "above")}
    )
    error = np.hypot(0.2 * shift, 3 * mix) * rng.normal(size=1000) / 1.645
    found = fields.fit_constants(margins.assign(error=error, collection="one", case=fields.AS_IT_IS))
    assert found == pytest.approx({"shift_error": 0.2, "mix_error": 3}, rel=0.12)


def test_a_table_comes_as_markdown_csv_and_latex():
    table = Table(
        "errors",
        ["Accuracy, %", "A & B"],
        [["linear_fd", spread([0.1, 0.3])], ["@a|b", "-0.50"], ["+1+1", "-"]],
    )
    assert "| linear_fd | 20.00 ± 14.14 |\n| @a\\|b | -0.50 |" in table.markdown()
    assert list(csv.reader(table.csv().splitlines()))[2:] == [["'@a|b", "-0.50"], ["'+1+1", "-"]]
    start = (
        r"\begin{tabular}{lr} \toprule Accuracy, \% & A \& B \\ \midrule linear\_fd & 20.00 $\pm$ 14.14 \\"
    )
    assert " ".join(table.latex().split()).startswith(start)


def test_a_table_of_methods_has_their_published_names_and_the_best_in_bold():
    rows = [
        ["true", "-", "-", "9.00"],
        ["cot", "10.50 ± 1.00", "0.90", "1.00"],
        ["ensemble, mix given", "9.50", "0.80", "2.00"],
    ]
    table = Table("errors", ["Method", "RMSE", "R²", "Width"], rows)
    assert (
        "| COT | 10.50 ± 1.00 | **0.90** | 1.00 |\n| autoeval, mix given | **9.50** | 0.80 |"
        in table.markdown()
    )
    assert r"autoeval, mix given & \textbf{9.50} & 0.80 &" in table.latex() and "*" not in table.csv()
    assert "| cot | 10.50 ± 1.00 | 0.90 |" in table._replace(header=["Domain", *table.header[1:]]).markdown()


def test_a_long_table_is_stored_exactly_and_rendered_in_every_form(tmp_path):
    stamp = {
        "study": "mask_speed",
        "preset": "quick",
        "commit": "1234567",
        "machine": "a machine",
        "repeats": 2,
    }
    row = {"kind": "time", "labels": 3, "patch": 1, "ours": 0.1 + 0.2, "scikit_learn": 0.9, "target": "007"}
    Results(stamp, DataFrame([row])).write(tmp_path / DATA)
    stored = read_results(tmp_path / DATA)
    assert stored.settings == stamp
    assert_frame_equal(stored.table, DataFrame([row]), check_exact=True, check_dtype=False)
    render([tmp_path])
    assert "| 3 | 1 | 300.0 | 900.0 | 3 |" in (tmp_path / "results.md").read_text("utf-8")
    assert "3,1,300.0,900.0,3" in (tmp_path / "tables" / "times.csv").read_text("utf-8")
    assert "3 & 1 & 300.0 & 900.0 & 3" in (tmp_path / "tables" / "times.tex").read_text("utf-8")


def test_a_released_results_file_opens_whole_and_a_run_goes_on_from_it():
    path = ROOT / "tests" / "fixtures" / "0b495f1" / "results.json"
    stored, parts = json.loads(path.read_text("utf-8")), {}
    for row in earlier_rows(path.parent, stored["preset"]):
        figures = (
            parts.setdefault(row.pop("kind"), {})
            .setdefault(row.pop("work"), {})
            .setdefault(row.pop("side"), {})
        )
        for name, value in row.items():
            unit = name.removeprefix("difference in ")
            (figures if unit == name else figures.setdefault("difference", {}))[unit] = value
    defined = json.loads(
        path.read_text("utf-8"),
        object_hook=lambda item: {key: value for key, value in item.items() if value is not None},
    )
    assert read_results(path).settings | {"parts": parts} == stored | {"parts": defined["parts"]}
    assert parts and not earlier_rows(path.parent, "quick")


def test_errors_weigh_collections_equally_and_count_coverage():
    rows = DataFrame(
        {
            "target": ["optdigits_8x8", "optdigits_32x32", "mfeat_pix"],
            "truth": 0.5,
            "estimate": [0.6, 0.4, 0.8],
            "low": [0.4, 0.3, 0.5],
            "high": [0.7, 0.45, 0.8],
        }
    )
    expected = {
        "RMSE": (0.11 / 3) ** 0.5,
        "RMSE by collection": 0.05**0.5,
        "Kept back": 0.3,
        "Worst": 0.3,
        "Coverage, %": 2 / 3,
        "Width": 0.25,
    }
    assert {name: benchmark.FIGURES[name](rows) for name in expected} == pytest.approx(expected)


def test_rho_and_regret_follow_each_scores_order():
    rows = DataFrame(
        {"method": list("aaabbb"), "truth": [0.5, 0.6, 0.8] * 2, "estimate": [0.1, 0.2, 0.3, 0.9, 0.8, 0.85]}
    )
    scored = ranking.qualities(rows.assign(collection="c", source="s", target="t", seed=0))
    assert [*scored.rho, *scored.regret] == pytest.approx([1, -0.5, 0, 0.3])


@pytest.mark.parametrize(("study", "count"), [("metrics", 10), ("slices", 11)])
def test_the_manuals_tables_are_the_recorded_ones(study, count):
    page, text = (
        path.read_text("utf-8")
        for path in (ROOT / f"docs/results/{study}.md", RECORDED / study / "results.md")
    )
    rows = re.findall(r"^\|.*\d.*\|$", page, re.MULTILINE)
    assert len(rows) == count and [row for row in rows if row not in text] == []
