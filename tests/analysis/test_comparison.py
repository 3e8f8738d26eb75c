import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, root_mean_squared_error

import autoeval
from autoeval.core.tables import is_bare_table, latex_table, markdown_table, print_table


@pytest.fixture(scope="module")
def targets(held_out):
    return {"clean": held_out, r"moved $\x$": (np.roll(held_out[0], 1, axis=2), held_out[1])}


def test_truth_and_rmse_equal_scikit_learns(evaluator, lenet, targets):
    comparison = autoeval.compare(evaluator, targets)
    truth = [accuracy_score(y, lenet(x / np.float32(255))[0].argmax(axis=1)) for x, y in targets.values()]
    estimates = [evaluator.estimate(images).by_method["mlp"] for images, _ in targets.values()]
    assert list(comparison.truth.values()) == pytest.approx(truth)
    assert comparison.rmse["mlp"] == pytest.approx(root_mean_squared_error(truth, estimates))
    assert f"{100 * estimates[1]:.2f}" in str(comparison)


def test_labels_score_an_estimate_and_do_not_change_it(evaluator, held_out):
    comparison = autoeval.compare(evaluator, {"right": held_out, "wrong": (held_out[0], held_out[1][::-1])})
    assert comparison.estimates["right"] == comparison.estimates["wrong"]
    assert comparison.truth["wrong"] < 0.3


@pytest.fixture(scope="module")
def comparison(evaluator, targets):
    return autoeval.compare([evaluator, evaluator], targets, methods=["cot", "ensemble"])


def test_the_plot_has_each_methods_estimates_and_intervals(comparison, tmp_path):
    figure = comparison.plot(tmp_path / "plot.png")
    for axes, method in zip(figure.axes, ["cot", "ensemble"], strict=True):
        for point, bar, name in zip(axes.lines[1:], axes.collections, comparison.truth, strict=True):
            result = comparison.estimates[name]
            assert point.get_xydata()[0] / 100 == pytest.approx(
                (comparison.truth[name], result.by_method[method])
            )
            assert bar.get_segments()[0][:, 1] / 100 == pytest.approx(result.interval_by_method[method])
    comparison.plot_metaset(tmp_path / "sets.png")
    with Image.open(tmp_path / "sets.png") as picture:
        assert (213, 94, 0, 255) in [colour for _, colour in picture.getcolors(10**6)], "a target's marker"


def test_the_tables_agree(comparison):
    frame, cases = comparison.to_pandas(), comparison.to_pandas(long=True)
    assert frame["rmse"].to_dict() == comparison.rmse and frame["rmse_std"].eq(0).all()
    of_cot = cases[cases.method == "cot"]
    assert len(of_cot) == 4 and root_mean_squared_error(of_cot.truth, of_cot.estimate) == pytest.approx(
        frame.rmse["cot"]
    )
    assert frame.difference["cot"] == comparison.difference("cot", "ensemble").value
    assert (
        frame.attrs["seeds"] == [0, 0]
        and frame.attrs["fits"][0]["versions"]["autoeval"] == autoeval.__version__
    )
    latex = comparison.to_latex()
    assert rf"{100 * frame.rmse['cot']:.2f} $\pm$ 0.00" in latex and r"moved \$\textbackslash{}x\$" in latex


def cells_of(comparison):
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in str(comparison).splitlines()
    )
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def test_tables_have_published_names_and_the_best_in_bold(comparison):
    cells, (best, other) = cells_of(comparison), sorted(comparison.rmse, key=comparison.rmse.get)
    assert list(cells) == ["true", "COT", "autoeval"]
    figure = f"{100 * comparison.rmse[best]:.2f} ± 0.00"
    assert cells[autoeval.METHODS[best].title]["RMSE"] == f"**{figure}**"
    assert "*" not in cells[autoeval.METHODS[other].title]["RMSE"]
    assert r"\textbf{" + figure.replace("±", r"$\pm$") + "}" in comparison.to_latex()
    assert "& Rank correlation & R$^2$ &" in comparison.to_latex() and is_bare_table(comparison.to_latex())


@pytest.fixture(scope="module")
def nested(evaluator, held_out):
    targets = {
        f"{name}/{by}": (np.roll(held_out[0], by, axis), held_out[1])
        for name, axis in (("down", 1), ("across", 2))
        for by in (1, 2)
    }
    return autoeval.compare(evaluator, targets | {"clean": held_out}, methods=["cot", "ensemble"])


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        ("parent", ["down", "down", "across", "across", "clean"]),
        ("name", ["1", "2", "1", "2", "clean"]),
        (len, ["6", "6", "8", "8", "5"]),
        ({"down/1": "a", "down/2": "b", "across/1": "b", "across/2": "b", "clean": "a"}, list("abbba")),
    ],
)
def test_a_groups_rmse_is_that_of_its_targets(nested, by, groups):
    grouped = nested.grouped(by)
    cases, cells = grouped.to_pandas(long=True).query("method == 'cot'"), cells_of(grouped)["COT"]
    assert cases["group"].tolist() == groups and grouped.rmse == nested.rmse and "down/1" not in cells
    for group, own in cases.groupby("group"):
        expected = root_mean_squared_error(own.truth, own.estimate)
        assert grouped.to_pandas()[f"rmse {group}"]["cot"] == pytest.approx(expected)
        assert cells[f"RMSE, {group}"].strip("*") == f"{100 * expected:.2f}"


@pytest.mark.parametrize(("by", "message"), [("folder", "grouped by"), (3, "grouped by"), ({}, "lack")])
def test_groups_that_do_not_fit_are_refused(nested, by, message):
    with pytest.raises(autoeval.InputError, match=message):
        nested.grouped(by)


def test_a_class_prior_reaches_every_estimate(evaluator, held_out):
    prior = np.arange(1, 11)
    found = autoeval.compare(evaluator, {"clean": held_out}, class_prior=prior).estimates["clean"]
    assert found.mix_source == "given" and found == evaluator.estimate(held_out[0], class_prior=prior)


def test_an_unknown_method_is_refused(evaluator, targets):
    with pytest.raises(autoeval.InputError, match="no method 'cott2'"):
        autoeval.compare(evaluator, targets, methods=["cott2"])


def test_users_text_stays_text_in_tables(capsys):
    rows = [["name", "[bold]x"], ["a|b", "[/]"]]
    print_table(rows)
    printed = capsys.readouterr().out
    assert "[bold]x" in printed and "[/]" in printed
    assert r"a\|b" in markdown_table(rows)
    assert r"{}[1] a\_b & 5\% \& \#\{\} \textless{} -{}-{} \\" in latex_table([["[1] a_b", "5% & #{}\n< --"]])
