import csv

from autoeval.metrics.errors import with_spread
from experiments.pages import Table, write_page


def test_a_table_comes_as_markdown_csv_and_latex(tmp_path):
    rows = [
        ["Accuracy, %", "A & B"],
        ["linear_fd", with_spread([0.1, 0.3])],
        ["@own", "-0.50"],
        ["+1+1", "-"],
    ]
    page = write_page(tmp_path, ["# Title", Table("LeNet-5: errors", rows)])
    assert page == (tmp_path / "results.md").read_text("utf-8") and "| linear_fd   | 20.00 ± 14.14 |" in page
    with (tmp_path / "tables" / "lenet_5_errors.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [*rows[:2], ["'@own", "-0.50"], ["'+1+1", "-"]]
    latex = " ".join((tmp_path / "tables" / "lenet_5_errors.tex").read_text("utf-8").split())
    assert (
        r"\begin{tabular}{lr} \toprule Accuracy, \% & A \& B \\ \midrule linear\_fd & 20.00 $\pm$ 14.14 \\"
        in latex
    )
