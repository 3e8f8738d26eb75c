"""Upgrades from version 1 of each format. It gained keys over two releases, so those may be missing."""

from typing import Any

import numpy as np

from autoeval.core.storage import Arrays, Content, prefixed, under
from autoeval.data.duplicates import hashes_of

# The constants that were in the code then. These never change.
_TUNING: dict[str, Any] = {
    "rule_check_share": 1 / 30,
    "sinkhorn_iterations": 10,
    "k_means_iterations": 3,
    "centroid_sharpness": 10.0,
    "cluster_part": 192,
    "largest_leak": 0.05,
    "smallest_lead": 0.5,
    "companion_fewest_images": 10,
    "companion_learning_rate": 0.025,
    "companion_sets": 500,
    "companion_most_images": 262144,
    "companion_most_copies": 200,
    "probe_images": 1000,
    "probe_images_a_class": 10,
    "probe_em_steps": 5,
    "probe_sharpness": 20.0,
    "probe_anchoring": 0.5,
    "probe_centroid_sharpness": 2.0,
    "clear_quantile": 0.75,
    "copy_cosine": 0.98,
    "widest_spread": 1.5,
    "fewest_references": 10,
    "unknown_in_class": 0.6,
    "unknown_in_set": 0.65,
    "unknown_steepness": 4,
    "most_neighbours": 10,
    "images_a_neighbour": 20,
    "network_steps": 1200,
    "network_learning_rate": 0.01,
    "network_weight_decay": 0.1,
    "set_mean_noise": 0.3,
    "trees": 100,
    "smallest_error_scale": 0.01,
    "mlp_weight_decays": (0.03, 0.3, 1.0),
    "mlp_checkpoints": 30,
    "mlp_damping": 8.0,
    "folds": 6,
    "slow_folds": 1,
    "class_error_factor": 1.5,
    "dice_trees": 40,
    "dice_smoothing": 0.05,
}

_EVALUATOR: dict[str, Any] = dict.fromkeys(
    ["output_layout", "on_host", "class_names", "onnx", "pytorch", "second_pytorch", "encoder", "gallery"]
) | {"bfloat16": False, "metric": "accuracy"}
_FACTS: dict[str, Any] = {
    "command": None,
    "seed_recall": None,
    "held_out_rmse": {},
    "unshifted_bias": 0.0,
    "unshifted_deviation": 0.0,
    # Its pictures still serve reports, but are not saved again.
    "saves_pictures": False,
}
_TABLE = {
    "entries": {},
    "label_axes": {"soft_dice": 0, "calibrated_soft_dice": 0, "mask_signals": 1},
    "by_image": ["signals", "encoder_signals", "mask_signals"],
}
# These estimate accuracy, yet a classifier's evaluator had them whatever its metric.
_OF_ACCURACY = (
    *("threshold_0.7", "threshold_0.8", "threshold_0.9", "average_confidence", "doc", "atc_mc", "atc_ne"),
    *("cot", "cott", "companion_agreement", "agreement", "encoder_agreement"),
)


def evaluator(content: Content) -> Content:
    description, arrays = _EVALUATOR | table(content).description, dict(content.arrays)
    facts = description["facts"] = _FACTS | description["facts"]
    facts["seed_images"] = facts.get("seed_images") or facts["set_size"]
    if facts["recipe"].get("shifts"):  # It was that of remixes with other class mixes, and hid real drops.
        facts["unshifted_deviation"] = 0.0
    facts["environment"] = facts.get("environment") or {}
    description.setdefault("task", "segmentation" if description["metric"] == "dice" else "classification")
    if description["task"] == "classification" and description["metric"] != "accuracy":
        for name in set(_OF_ACCURACY) & description["estimators"].keys():
            del description["estimators"][name], facts["validation_rmse"][name]

    description["opinions"] = _opinions(description, arrays)
    description["labels"] = _labels(description, arrays, facts.pop("interval_reach"))
    facts["tuning"] = _tuning_from_versions(description, arrays)
    for name in ("labelled", "training"):
        if (signatures := arrays.pop(f"traces/{name}/signatures", None)) is not None:
            values, planes = hashes_of(signatures)
            arrays |= prefixed(f"traces/{name}", {"hashes": values, "planes": np.asarray(planes)})
    return Content(description, arrays)


def _opinions(description: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    second, weights = description["second_model"], description["encoder"]
    records = {
        "companion": {} if under("companion", arrays) else None,
        "second_model": second and second | {"order": [], "pytorch": description["second_pytorch"]},
        "encoder": None
        if weights is None
        else {"weights": {"revision": None, "architecture": {}} | weights if weights else None},
        "views": {} if description["views"] else None,
    }
    return {name: record for name, record in records.items() if record is not None}


def _labels(
    description: dict[str, Any], arrays: Arrays, overall_quantile: float | None
) -> list[dict[str, Any]]:
    """Gathers each label's numbers. The headline's quantile had a place of its own."""
    facts, found = description["facts"], []
    numbers = {
        name: array.item() for name, array in arrays.items() if name.startswith(("labels/", "quantile/"))
    }
    labels: list[Any] = sorted({int(name.partition("/")[0]) for name in under("labels", arrays)})
    for label in labels or [None]:
        suffix = "" if label is None else f"/{label}"
        quantiles = {name: numbers.get(f"quantile/{name}{suffix}") for name in description["estimators"]}
        quantiles[facts["method"]] = numbers.get(f"labels{suffix}/reach", overall_quantile)
        subjects = numbers.get(f"labels{suffix}/subjects", np.inf)
        found.append(
            {
                "label": label,
                "seed_value": numbers.get(f"labels{suffix}/seed_dice", facts["seed_accuracy"]),
                "error_quantiles": {name: value for name, value in quantiles.items() if value is not None},
                "scatter": numbers.get(f"labels{suffix}/scatter", 1.0),
                "seed_subjects": subjects if np.isfinite(subjects) else None,
            }
        )
    return found


def _tuning_from_versions(description: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """Expresses the earlier versions of the signals and of the ensemble as the present ones, tuned."""
    representations, estimators, tuning = (
        description["representations"],
        description["estimators"],
        dict(_TUNING),
    )
    if representations.get("signals") == 1:
        representations["signals"], tuning["cluster_part"] = 2, 0
    for name in estimators:
        if name.partition("+")[0] == "ensemble" and f"estimator/{name}/trees/roots" in arrays:
            estimators[name] = 3
            arrays.setdefault(f"estimator/{name}/ceiling", np.asarray(np.inf))
    return tuning


def table(content: Content) -> Content:
    return Content(_TABLE | content.description, content.arrays)


def metaset(content: Content) -> Content:
    """Its sets open, but no fit adds to them."""
    return Content(content.description | {"identity": {"release": 2}}, content.arrays)


def bank(content: Content) -> Content:
    description, facts = content.description, content.description["facts"]
    tuning = _TUNING | ({"cluster_part": 0} if facts["versions"].get("signals") == 1 else {})
    return Content(description | {"facts": facts | {"tuning": tuning}}, content.arrays)


def history(stored: dict[str, Any]) -> dict[str, Any]:
    """A day had only its number of images, and a note of whether a run had ended since its estimate."""

    def day(is_announced: bool = False, **known: Any) -> dict[str, Any]:
        contents = {"files": known["estimate"]["images"], "checksums": "", "oldest": 0, "newest": 0}
        announced = ["alert", "class_collapse"] if is_announced else []
        return {"announced": announced, "contents": contents, "earlier": []} | known

    return stored | {"days": {name: day(**known) for name, known in stored["days"].items()}}
