"""NannyML's confidence-based performance estimation, run by NannyML itself."""

import os
import warnings
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
import pandas
from jaxtyping import Float
from scipy.special import softmax

from autoeval.data.images import Indices
from autoeval.methods.confusion import Confusion

Logits = Float[np.ndarray, "n k"]


def installed_version() -> str | None:
    return version("nannyml") if find_spec("nannyml") else None


def fit_cbpe(logits: Logits, labels: Indices) -> Callable[[Logits], tuple[float, Confusion]]:
    """Calibrates on the seed set. Returns a function that estimates a target's macro F1 and confusion."""
    # NannyML reports its use to its makers unless these are set.
    os.environ.update(NML_DISABLE_USAGE_LOGGING="1", NML_DISABLE_USER_ANALYTICS="1")
    import nannyml

    classes = range(logits.shape[1])
    estimator = nannyml.CBPE(
        metrics=["f1", "confusion_matrix"],
        y_pred_proba={k: f"p{k}" for k in classes},
        y_pred="predicted",
        y_true="label",
        problem_type="classification_multiclass",
        chunk_number=1,
    )
    with warnings.catch_warnings(action="ignore"):  # It advises more chunks, but a target is one.
        estimator.fit(_as_table(logits).assign(label=labels))

    def estimate(target: Logits) -> tuple[float, Confusion]:
        with warnings.catch_warnings(action="ignore"):
            table = estimator.estimate(_as_table(target)).filter(period="analysis").to_df()
        values = table.xs("value", axis=1, level=1).iloc[-1]
        return float(values["f1"]), np.array(
            [[values[f"true_{a}_pred_{b}"] for b in classes] for a in classes]
        )

    return estimate


def _as_table(logits: Logits) -> pandas.DataFrame:
    table = pandas.DataFrame(softmax(np.asarray(logits, float), axis=1)).add_prefix("p")
    return table.assign(predicted=np.asarray(logits).argmax(axis=1))
