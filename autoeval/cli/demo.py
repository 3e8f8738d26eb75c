"""The demo: trains a model, fits an evaluator and compares its estimates, all on bundled data."""

from pathlib import Path

import jax

from autoeval.audit.compare import compare
from autoeval.audit.comparison import Comparison
from autoeval.cli.demo_digits import SIDE, handwriting, unseen_targets
from autoeval.core.storage import check_writable
from autoeval.evaluator.fitting import fit
from autoeval.models.training import train
from autoeval.report.sheet import save_sheet
from autoeval.report.writing import write_report

SHEET, SCATTER, REPORT, EVALUATOR = "sample_sets.png", "fd_accuracy.png", "report.html", "digits.autoeval"

# The default, the paper's two regressors, and the usual baselines.
_SHOWN_METHODS = ("ensemble", "linear", "mlp", "average_confidence", "atc_mc", "cot", "cott")


def run_demo(out: Path) -> Comparison:
    check_writable(out / SHEET)
    training, seed_set, held_out = handwriting(jax.random.key(0))
    model = train(*training, size=SIDE, channels=3)
    evaluator = fit(model, *seed_set, train=training[0], sets=320, set_size=200)
    comparison = compare(evaluator, unseen_targets(held_out), methods=_SHOWN_METHODS)
    evaluator.save(out / EVALUATOR)
    comparison.plot_metaset(out / SCATTER)
    save_sheet(evaluator, *seed_set, None, out / SHEET)
    write_report(out / REPORT, evaluator, comparison.estimates)
    return comparison
