"""The tuned constants of the built-in methods.

An evaluator stores the values that it was fitted with, so changing a default here moves no stored estimate
and needs no new version of a method. A new constant needs its former value in `migrations/`.
"""

import math
from collections.abc import Mapping, Sized
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Self

from autoeval.core.errors import InputError, check_int, listed


@dataclass(frozen=True)
class RowTuning:
    """The constants on which the meta-set's rows depend."""

    # The check of the label rules may run the model on this many images, for each one in the sample sets.
    rule_check_share: float = 1 / 30

    # Signals from the model's own outputs.
    sinkhorn_iterations: int = 10
    k_means_iterations: int = 3
    # Multiplies cosines to class centroids before a softmax.
    centroid_sharpness: float = 10.0
    # The model's features are clustered in parts of about this many images, or with 0 not at all. Clusters
    # get cleaner with more images, so a large target clustered at once would seem easier than it is.
    cluster_part: int = 192
    # A seed image is closer to its class's centroid because it helped to form it. This is the largest such
    # gain that is accepted, in standard deviations of the cosines.
    largest_leak: float = 0.05

    # An opinion must reach this share of the model's lead over always guessing the commonest class.
    smallest_lead: float = 0.5

    # The companion needs this many reserved images for each class.
    companion_fewest_images: int = 10
    companion_learning_rate: float = 0.025
    # It trains on as many images as this many sets have, within two caps. The number does not follow `sets`,
    # so asking for more sets does not change the rows of the first ones.
    companion_sets: int = 500
    companion_most_images: int = 2**18
    companion_most_copies: int = 200

    # The encoder's probe learns from at most this many images, or so many for each class if that is more.
    probe_images: int = 1000
    probe_images_a_class: int = 10
    # The inverse of its regularisation, for features whose total variance is 1.
    probe_inverse_penalty: float = 15.0
    # A few EM steps adapt it to a set. Many more would follow clusters that are not the classes.
    probe_em_steps: int = 5
    probe_sharpness: float = 20.0
    # How far a cluster's centroid is drawn to where the seed set's class means would put it.
    probe_anchoring: float = 0.5
    # Multiplies the probe's logits for a centroid, which has less noise than an image.
    probe_centroid_sharpness: float = 2.0

    # Unknown classes. The similarity at this quantile stands for the clear examples of a class or a set.
    clear_quantile: float = 0.75
    # Copies among the seed images would raise their class's scale. So cosines from `copy_cosine` up are left
    # out, and the scale is at most `widest_spread` times the lower quartile.
    copy_cosine: float = 0.98
    widest_spread: float = 1.5
    # With fewer seed images of the predicted class, its real members would seem unknown.
    fewest_references: int = 10
    # An image is unknown below this share of the similarity of its class's clear examples.
    unknown_in_class: float = 0.6
    # Unknown images can fill a class on their own, so there is also a limit for the whole set. It falls
    # steeply with the set's similarity, since a shift lowers that much more for some classes than for others.
    unknown_in_set: float = 0.65
    unknown_steepness: int = 4
    # A new class forms a cluster, so each similarity is averaged with those of the image's neighbours.
    most_neighbours: int = 10
    images_a_neighbour: int = 20

    def of_rows(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(RowTuning)}

    def changed(self, values: Mapping[str, Any] | None) -> Self:
        """Returns a copy with the user's or a file's values. It refuses unknown names and other types."""
        known = vars(self)
        if not isinstance(values, Mapping | None):
            raise InputError(f"tuning must be a dict from names to numbers; got {values!r}.")
        checked = {}
        for name, value in (values or {}).items():
            if name not in known:
                raise InputError(
                    f"There is no tuned constant {name!r}. There are: {listed(list(known), 99)}."
                )
            checked[name] = _like(getattr(type(self), name), value, name)
        return replace(self, **checked)


@dataclass(frozen=True)
class Tuning(RowTuning):
    """All tuned constants. Those below act only on the estimators."""

    # The ensemble's network, which gives the probability that a prediction is correct.
    network_steps: int = 1200
    network_learning_rate: float = 1e-2
    network_weight_decay: float = 0.1
    # Noise on the sets' means, in standard deviations. Without it, the network memorises the sets.
    set_mean_noise: float = 0.3

    # The ensemble's trees, and their weight against the network.
    trees: int = 100
    tree_share: float = 0.5
    # Trees cannot predict more than their best sets' accuracy, but a target can be easier than those. So
    # their weight falls to 0 as the network's estimate rises `tree_fade` above this quantile of the
    # accuracies.
    tree_ceiling: float = 0.98
    tree_fade: float = 0.05

    # An ensemble without the companion takes over as the companion's confidence falls from the first to the
    # second of these below the model's. With no numbers, there is no such fallback.
    fallback_shortfalls: tuple[float, ...] = (0.05, 0.25)

    # Trust in the probe goes from 0 to 1 as it confirms more of the right predictions, and fewer wrong ones.
    trust_by_right: tuple[float, ...] = (0.3, 0.55)
    trust_by_wrong: tuple[float, ...] = (0.3, 0.45)
    # This share of the sets, those nearest to the clean images, show what agreement and accuracy are usual.
    nearest_share: float = 0.25
    # Agreement is too low for a model that is better than the probe. So it takes over only when it and the
    # ensemble have both fallen: the ensemble keeps the weight (value / usual value) to this power.
    agreement_fading: int = 8
    # The ensemble is too low on targets that are easier than the seed set, so a higher agreement lifts it.
    # Much higher agreement means instead that the model and the probe have collapsed onto the same class.
    largest_lift: float = 0.05
    smallest_error_scale: float = 0.01

    # The paper's network. The validation sets choose among the weight decays and the checkpoints.
    mlp_weight_decays: tuple[float, ...] = (0.03, 0.3, 1.0)
    mlp_checkpoints: int = 30
    # The mean and the covariance are scaled down by this, so that their many entries do not drown out FD.
    mlp_damping: float = 8.0

    # Families of shifts are held out in this many groups, and an estimator is refitted without each. One that
    # is slow to fit is refitted only `slow_folds` times, unless it is the one behind `Estimate.value`.
    folds: int = 6
    slow_folds: int = 1

    label_shift_steps: int = 30
    # A confusion matrix is drawn towards the class prior in this many steps. A pull of 1 would meet the prior
    # exactly, which harms targets whose mix is a little off.
    prior_steps: int = 8
    prior_pull: float = 0.8
    # One class's error is larger than the accuracy's, in which the classes' errors partly cancel.
    class_error_factor: float = 1.5

    dice_trees: int = 40
    # Added to both parts of an image's Dice, so that an image with nothing to find scores 1. It is a share of
    # the mean annotated area.
    dice_smoothing: float = 0.05


# With 0 for another count, its step is skipped.
_AT_LEAST_ONE = ("images_a_neighbour", "network_steps", "trees", "mlp_checkpoints", "folds", "dice_trees")

_SHARES = ("clear_quantile", "tree_share", "tree_ceiling", "nearest_share", "prior_pull")
_DIVISORS = ("tree_fade", "mlp_damping", "probe_inverse_penalty", "smallest_error_scale")


def _like(default: Any, value: Any, name: str) -> Any:
    if isinstance(default, tuple) and isinstance(value, list | tuple) and _has_usable_length(value, name):
        return tuple(_like(default[0], item, name) for item in value)
    if isinstance(default, tuple) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(
            f"The tuned constant {name} must be like its default, and not negative; got {value!r}."
        )
    if isinstance(default, int):
        return check_int(name, value, int(name in _AT_LEAST_ONE), 2**31)
    if (name in _SHARES and float(value) > 1) or (name in _DIVISORS and not value):
        raise InputError(f"The tuned constant {name} cannot be {value}.")
    return float(value)


def _has_usable_length(values: Sized, name: str) -> bool:
    """The weight decays are choices. The other tuples are the two ends of a range."""
    if name == "mlp_weight_decays":
        return len(values) > 0
    return len(values) == 2 or (name == "fallback_shortfalls" and not len(values))
